#include "launch/report/tracking/mlflow.h"

#include "launch/config/ini.h"
#include "launch/report/json_output.h"
#include "launch/report/run_paths.h"
#include "runtime/base/clock.h"
#include "runtime/base/thread.h"
#include "runtime/io/formats/json.h"
#include "runtime/io/net/cache.h"
#include "runtime/io/net/download.h"

#include <libgen.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

enum { MOST_METRICS = 900, MOST_PARAMETERS = 100, LONGEST_PARAMETER = 500 }; /* within MLflow's limits */
#define PERIOD 2.0                                                           /* seconds between batches */
#define LONGEST_PAUSE 60.0  /* before a failing server is asked again */
#define LONGEST_GOODBYE 2.0 /* that the run's end waits */

struct pt_mlflow {
    char *url, *folder, *run_id;
    FILE *metrics;
    json_t *unsent;     /* metrics */
    int64_t last_step;  /* of those, */
    int64_t known_step; /* and of what an earlier start has sent */
    bool is_resumed, has_begun;
    char trouble[PT_MESSAGE_SIZE];
    pthread_t thread;
    const char *_Atomic state; /* once the run has ended */
    _Atomic double busy_since; /* or infinity */
    atomic_bool is_failing, is_cancelled, has_ended;
};

pt_status pt_mlflow_check_url(const char *url) {
    if (strchr(url, '@'))
        return PT_REFUSE("output.mlflow is saved with the run, so it takes no password; set "
                         "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN");
    return (strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0) &&
                   !strpbrk(url, "?# ")
               ? PT_OK
               : PT_REFUSE("output.mlflow is a tracking server's URL, such as http://localhost:5000");
}

static json_int_t milliseconds(void) {
    return llround(1e3 * pt_clock_date());
}

/* Drops the body. `*answer`, if it is wanted, has a refusal's error_code too. */
static pt_status ask(pt_mlflow *logger, const char *endpoint, json_t *body, json_t **answer) {
    pt_path url = pt_path_in(logger->url, pt_phrase_of("api/2.0/mlflow/%s", endpoint).text);
    pt_api_call call = {{url.text, pt_variable("MLFLOW_TRACKING_TOKEN", NULL)},
                        pt_variable("MLFLOW_TRACKING_USERNAME", NULL),
                        pt_variable("MLFLOW_TRACKING_PASSWORD", NULL),
                        &logger->is_cancelled};
    long code;
    json_t *document;
    pt_status status = pt_api_ask(&call, body, &code, &document);
    if (status == PT_OK && (code != 200 || !document))
        status = PT_REFUSE("HTTP status %ld %.200s", code,
                           document ? pt_json_text(document, "message") : "without JSON");
    json_decref(body);
    if (answer)
        *answer = document;
    else
        json_decref(document);
    return status;
}

static pt_status find_experiment(pt_mlflow *logger, char **id) {
    const char *name = pt_variable("MLFLOW_EXPERIMENT_NAME", NULL);
    if (!name)
        return pt_text_set(id, "%s", pt_variable("MLFLOW_EXPERIMENT_ID", "0"));
    json_t *found, *made = NULL;
    pt_status status =
        ask(logger, pt_phrase_of("experiments/get-by-name?experiment_name=%s", pt_url_escape(name).text).text,
            NULL, &found);
    if (strcmp(pt_json_text(found, "error_code"), "RESOURCE_DOES_NOT_EXIST") == 0)
        status = ask(logger, "experiments/create", json_pack("{s:s}", "name", name), &made);
    if (status == PT_OK)
        status = pt_text_set(
            id, "%s", pt_json_text(made ? made : json_object_get(found, "experiment"), "experiment_id"));
    json_decref(found);
    json_decref(made);
    return status;
}

/* So that a resumed run goes on with the server's. */
static void remember(const pt_mlflow *logger, int64_t step) {
    pt_document_save(
        json_pack("{s:s, s:s, s:I}", "url", logger->url, "run_id", logger->run_id, "step", (json_int_t)step),
        pt_path_in(logger->folder, PT_MLFLOW_NAME).text);
}

static pt_status recall(pt_mlflow *logger) {
    json_t *record = NULL;
    pt_file_read_json(pt_path_in(logger->folder, PT_MLFLOW_NAME).text, &record);
    bool is_ours = strcmp(pt_json_text(record, "url"), logger->url) == 0;
    logger->is_resumed = is_ours;
    logger->last_step = logger->known_step =
        is_ours ? json_integer_value(json_object_get(record, "step")) : 0;
    pt_status status = is_ours ? pt_text_set(&logger->run_id, "%s", pt_json_text(record, "run_id")) : PT_OK;
    json_decref(record);
    return status;
}

static pt_status create_run(pt_mlflow *logger) {
    char *experiment = NULL;
    json_t *made = NULL;
    pt_path folder = pt_path_in(logger->folder, "");
    pt_status status = find_experiment(logger, &experiment);
    if (status == PT_OK)
        status = ask(logger, "runs/create",
                     json_pack("{s:s, s:o*, s:I}", "experiment_id", experiment, "run_name",
                               json_string(basename(folder.text)), "start_time", milliseconds()),
                     &made);
    if (status == PT_OK)
        status = pt_text_set(&logger->run_id, "%s",
                             pt_json_text(json_object_get(json_object_get(made, "run"), "info"), "run_id"));

    free(experiment);
    json_decref(made);
    return status;
}

/* Empties the list if it is sent. */
static pt_status send_batch(pt_mlflow *logger, const char *kind, json_t *list) {
    if (json_array_size(list) > 0)
        PT_TRY(ask(logger, "runs/log-batch", json_pack("{s:s, s:O}", "run_id", logger->run_id, kind, list),
                   NULL));
    json_array_clear(list);
    return PT_OK;
}

static bool is_parameter_name(const char *key) {
    return strspn(key, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.") == strlen(key);
}

/* MLflow refuses a parameter that changes, so a resumed run keeps its first ones. */
static pt_status send_parameters(pt_mlflow *logger, json_t *keys, json_t *list) {
    const char *key;
    json_t *value;
    PT_TRY(pt_ini_read_flat(pt_path_in(logger->folder, "config.ini").text, keys));
    json_object_foreach (keys, key, value) {
        if (json_string_length(value) <= LONGEST_PARAMETER && is_parameter_name(key))
            json_array_append_new(list, json_pack("{s:s, s:O}", "key", key, "value", value));
        if (json_array_size(list) == MOST_PARAMETERS)
            PT_TRY(send_batch(logger, "params", list));
    }
    return send_batch(logger, "params", list);
}

static pt_status update_run(pt_mlflow *logger, const char *state) {
    json_t *end = strcmp(state, "RUNNING") == 0 ? NULL : json_integer(milliseconds());
    return ask(logger, "runs/update",
               json_pack("{s:s, s:s, s:o*}", "run_id", logger->run_id, "status", state, "end_time", end),
               NULL);
}

static pt_status begin(pt_mlflow *logger) {

    if (!logger->run_id)
        PT_TRY(create_run(logger));
    json_t *keys = json_object(), *list = json_array();
    pt_status status =
        logger->is_resumed ? update_run(logger, "RUNNING") : send_parameters(logger, keys, list);
    json_decref(keys);
    json_decref(list);
    logger->has_begun = status == PT_OK;
    return status;
}

/* Under the names that TensorBoard has. */
static void add_metrics(pt_mlflow *logger, json_t *line) {
    json_int_t step = json_integer_value(json_object_get(line, "step"));
    const char *name;
    json_t *figure;
    if (step <= logger->known_step)
        return;
    logger->last_step = step;
    json_object_foreach (line, name, figure)
        if (json_is_real(figure))
            json_array_append_new(
                logger->unsent, json_pack("{s:s++, s:O, s:I, s:I}", "key", pt_json_text(line, "event"), "/",
                                          name, "value", figure, "step", step, "timestamp", milliseconds()));
}

/* Returns whether more lines may be waiting. */
static bool read_metrics(pt_mlflow *logger) {
    char *text = NULL;
    size_t capacity = 0;
    clearerr(logger->metrics);
    for (ssize_t length; json_array_size(logger->unsent) < MOST_METRICS &&
                         (length = getline(&text, &capacity, logger->metrics)) > 0;) {
        if (text[length - 1] != '\n') { /* it is being written */
            fseek(logger->metrics, -length, SEEK_CUR);
            break;
        }
        json_t *line = json_loads(text, 0, NULL);
        add_metrics(logger, line);
        json_decref(line);
    }
    free(text);
    return json_array_size(logger->unsent) >= MOST_METRICS;
}

static pt_status catch_up(pt_mlflow *logger, const char *state) {
    if (!logger->has_begun) {
        PT_TRY(begin(logger));
        remember(logger, logger->known_step);
    }
    for (bool has_more = true; has_more;) {
        has_more = read_metrics(logger);
        bool has_any = json_array_size(logger->unsent) > 0;
        PT_TRY(send_batch(logger, "metrics", logger->unsent));
        if (has_any || (state && logger->last_step > 0)) /* the last step may get further lines */
            remember(logger, logger->last_step - (has_more || !state));
    }
    return state ? update_run(logger, state) : PT_OK;
}

static void *follow(void *context) {
    pt_mlflow *logger = context;
    for (double pause = PERIOD; !logger->has_ended;) {
        const char *state = logger->state;
        logger->busy_since = pt_clock_wall();
        logger->is_failing = catch_up(logger, state) != PT_OK;
        logger->busy_since = INFINITY;
        snprintf(logger->trouble, sizeof logger->trouble, "%s", logger->is_failing ? pt_error_message() : "");
        pause = logger->is_failing ? fmin(2 * pause, LONGEST_PAUSE) : PERIOD;
        for (double end = pt_clock_wall() + pause; !logger->state && pt_clock_wall() < end;)
            usleep(50000);
        logger->has_ended = state != NULL;
    }
    return NULL;
}

static void destroy(pt_mlflow *logger) {
    if (logger->metrics)
        fclose(logger->metrics);
    json_decref(logger->unsent);
    free(logger->url);
    free(logger->folder);
    free(logger->run_id);
    free(logger);
}

static pt_status start(pt_mlflow *logger, const char *url, const char *folder) {
    int length = (int)strlen(url);
    while (url[length - 1] == '/')
        length--;
    PT_TRY(pt_text_set(&logger->url, "%.*s", length, url));
    PT_TRY(pt_text_set(&logger->folder, "%s", folder));
    PT_TRY(recall(logger));
    logger->unsent = json_array();
    logger->busy_since = INFINITY;
    logger->metrics = fopen(pt_path_in(folder, "metrics.jsonl").text, "re");
    return logger->metrics && pt_thread_start(&logger->thread, follow, logger) == 0
               ? PT_OK
               : PT_FAIL("can't start the logger for output.mlflow");
}

pt_status pt_mlflow_open(pt_mlflow **logger, const char *url, const char *folder) {
    pt_mlflow *opened;
    PT_NEW(opened, 1);
    pt_status status = start(opened, url, folder);
    if (status == PT_OK)
        *logger = opened;
    else
        destroy(opened);
    return status;
}

/* A server that has been failing or silent already gets a tenth of the time. */
void pt_mlflow_close(pt_mlflow *logger, const char *state, const pt_listener *listener) {
    if (!logger)
        return;
    bool is_hopeless = logger->is_failing || pt_clock_wall() - logger->busy_since > LONGEST_GOODBYE;
    double end = pt_clock_wall() + LONGEST_GOODBYE / (is_hopeless ? 10 : 1);
    for (logger->state = state; !logger->has_ended && pt_clock_wall() < end;)
        usleep(2000);
    logger->is_cancelled = true;
    pthread_join(logger->thread, NULL);
    if (logger->is_failing)
        pt_notify(listener, "output.mlflow: %s doesn't have all of this run: %s. --resume sends the rest",
                  logger->url, logger->trouble);
    destroy(logger);
}
