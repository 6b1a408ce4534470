#include "launch/run/run_folder.h"

#include "launch/job/adapter_config.h"
#include "launch/report/tracking/tensorboard.h"
#include "launch/run/saving/checkpoints.h"
#include "runtime/io/bytes.h"
#include "runtime/io/formats/weights_source.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define METRICS_NAME "metrics.jsonl"

enum { ALWAYS, WITH_MODEL, WITH_GENERATION, WITH_PROCESSOR, WITH_TOKENIZER };

#define TOKENIZER_FILE(name) {name, WITH_TOKENIZER},

/* clang-format off */
static const struct {
    const char *name;
    int when;
} files[] = {
    {METRICS_NAME}, {"summary.json"}, {PT_WEIGHTS_NAME}, {PT_ADAPTER_NAME}, {PT_BEST_NAME}, {"config.ini"},
    {"memory.txt"}, {"memory.json"}, {"trace.json"}, {PT_REPORT_NAME}, {PT_DETAILS_NAME},
    {PT_EMA_NAME}, {PT_SAMPLES_NAME}, {PT_SAMPLED_WEIGHTS_NAME}, {PT_MLFLOW_NAME},
    {PT_MODULE_NAME},
    {PT_ADAPTER_CONFIG_NAME}, {"config.json", WITH_MODEL}, {"generation_config.json", WITH_GENERATION},
    {PT_PROCESSOR_NAME, WITH_PROCESSOR}, PT_FOR_EACH_TOKENIZER_FILE(TOKENIZER_FILE)
};
/* clang-format on */

/* Whether this run writes the file, or would be misread beside another run's. */
static bool is_own(const pt_run_folder *folder, int file) {
    const pt_model_files *model = &folder->model;
    const bool writes[] = {[ALWAYS] = true,
                           [WITH_MODEL] = model->documents.model,
                           [WITH_GENERATION] = model->documents.generation,
                           [WITH_PROCESSOR] = model->documents.processor,
                           [WITH_TOKENIZER] = model->tokenizer_folder};
    return writes[files[file].when];
}

/* With a number after it if another run began in the same second. */
pt_status pt_run_folder_create_new(const char *config_path, const char *kind, char **path) {
    const char *slash = strrchr(config_path, '/'), *name = slash ? slash + 1 : config_path,
               *dot = strrchr(name, '.');
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    PT_TRY(pt_folder_create("runs"));
    for (int number = 1;; number++) {
        PT_TRY(pt_text_set(path, "runs/%.*s-%s%s%s", (int)(dot ? dot - name : (ptrdiff_t)strlen(name)), name,
                           kind, stamp, number > 1 ? pt_phrase_of("-%d", number).text : ""));
        if (mkdir(*path, 0777) == 0)
            return PT_OK;
        if (errno != EEXIST)
            return PT_REFUSE("can't create the folder %s: %s; choose another with output.dir", *path,
                             strerror(errno));
    }
}

static pt_status move_benchmark_aside(const pt_run_folder *folder) {
    const char *const names[] = {PT_PROFILE_NAME, PT_REPORT_NAME, PT_DETAILS_NAME};
    pt_path aside = pt_path_in(folder->path, "bench");
    if (pt_run_folder_has(folder, METRICS_NAME) || pt_file_exists(aside.text) ||
        !pt_run_folder_has(folder, names[0]) || !pt_run_folder_has(folder, names[1]) ||
        !pt_run_folder_has(folder, names[2]))
        return PT_OK;
    PT_TRY(pt_folder_create(aside.text));
    for (size_t i = 0; i < sizeof names / sizeof(char *); i++)
        if (pt_rename(pt_path_in(folder->path, names[i]).text, pt_path_in(aside.text, names[i]).text) != 0)
            return PT_REFUSE("can't move a benchmark's %s to %s: %s", names[i], aside.text, strerror(errno));
    return PT_OK;
}

pt_status pt_run_folder_expand(const char *wanted, char **path) {
    return wanted[0] == '~' ? pt_path_resolve(NULL, wanted, path) : pt_text_set(path, "%s", wanted);
}

pt_status pt_run_folder_claim(pt_run_folder *folder, const pt_config *config) {
    const char *wanted = config->output.dir;
    if (wanted) {
        PT_TRY(pt_run_folder_expand(wanted, &folder->path));
        PT_TRY_AT(pt_folder_create(folder->path), "output.dir");
    } else {
        PT_TRY(pt_run_folder_create_new(config->path, "", &folder->path));
    }
    PT_TRY(pt_folder_lock_take(&folder->lock, folder->path, folder->launcher));
    return move_benchmark_aside(folder);
}

pt_status pt_run_folder_claim_if_there(pt_run_folder *folder, const pt_config *config) {
    char *path = NULL;
    pt_path_kind kind = PT_ABSENT;
    pt_status status = pt_run_folder_expand(config->output.dir, &path);
    if (status == PT_OK)
        status = pt_path_look(path, &kind);
    free(path);
    return status == PT_OK && kind != PT_ABSENT ? pt_run_folder_claim(folder, config) : status;
}

static bool is_a_checkpoint(const pt_run_folder *folder, const char *init) {
    char *checkpoints = realpath(pt_path_in(folder->path, PT_CHECKPOINTS_NAME).text, NULL),
         *start = init ? realpath(init, NULL) : NULL;
    bool does = checkpoints && start && strncmp(start, checkpoints, strlen(checkpoints)) == 0 &&
                start[strlen(checkpoints)] == '/';
    free(checkpoints);
    free(start);
    return does;
}

static bool holds(const pt_run_folder *folder, const char *weights) {
    for (int i = 0; i < PT_LENGTH(files); i++)
        if (pt_run_folder_has(folder, files[i].name) &&
            pt_is_same_file(pt_path_in(folder->path, files[i].name).text, weights))
            return true;
    return pt_is_same_file(folder->path, weights) || is_a_checkpoint(folder, weights);
}

pt_status pt_run_folder_check_parent(const pt_run_folder *folder, const char *checkpoint) {
    return is_a_checkpoint(folder, checkpoint) || pt_is_same_file(folder->path, checkpoint)
               ? PT_REFUSE("%s holds the checkpoint of train.resume_from, which a branch leaves untouched; "
                           "choose another output.dir",
                           folder->path)
               : PT_OK;
}

pt_status pt_run_folder_take_model(pt_run_folder *folder, const pt_job *job) {
    const char *source = job->pretrained.tokenizer_folder, *base = job->config->train.base;
    if (job->graph.has_adapters && base && holds(folder, base))
        return PT_REFUSE("%s holds the base of this run's adapters, which they will always need; choose "
                         "another output.dir",
                         folder->path);
    struct stat theirs, own;
    if (source && (stat(source, &theirs) != 0 || stat(folder->path, &own) != 0))
        return PT_REFUSE("can't copy the tokenizer from %s: %s", source, strerror(errno));
    folder->model = (pt_model_files){
        job->documents,
        source && (theirs.st_dev != own.st_dev || theirs.st_ino != own.st_ino) ? source : NULL,
        job->pretrained.chat.source};
    return PT_OK;
}

void pt_run_folder_close(pt_run_folder *folder) {
    if (folder->metrics)
        fclose(folder->metrics);
    if (folder->events)
        fclose(folder->events);
    pt_folder_lock_release(&folder->lock);
    free(folder->path);
    *folder = (pt_run_folder){0};
}

bool pt_run_folder_has(const pt_run_folder *folder, const char *name) {
    return pt_file_exists(pt_path_in(folder->path, name).text);
}

pt_status pt_run_folder_check_empty(const pt_run_folder *folder) {
    int64_t newest;
    PT_TRY(pt_checkpoints_newest(folder->path, &newest));
    const char *found = newest > 0 ? PT_CHECKPOINTS_NAME : NULL;
    for (int i = 0; i < PT_LENGTH(files) && !found; i++)
        found = is_own(folder, i) && pt_run_folder_has(folder, files[i].name) ? files[i].name : NULL;
    if (!found)
        return PT_OK;
    return PT_REFUSE("%s holds a run already (%s); continue it with --resume, replace it with --overwrite, "
                     "or choose another output.dir",
                     folder->path, found);
}

static bool is_final(const char *name) {
    return strcmp(name, PT_WEIGHTS_NAME) == 0 || strcmp(name, PT_ADAPTER_NAME) == 0;
}

/* Whether this run starts from the file, or from the folder that it is in. */
static bool is_input(const pt_run_folder *folder, const pt_config *config, const char *name) {
    const char *init = config->train.init;
    pt_path path = pt_path_in(folder->path, name);
    return pt_is_same_file(path.text, config->path) || (init && pt_is_same_file(path.text, init)) ||
           (init && pt_is_same_file(folder->path, init) && is_final(name));
}

static pt_status is_signed(const pt_run_folder *folder, bool *is_ours) {
    pt_path path = pt_path_in(folder->path, "config.ini");
    pt_file start = {0};
    pt_status status = pt_file_exists(path.text) ? pt_file_read_start(path.text, PT_KIB, &start) : PT_OK;
    *is_ours = pt_bytes_match(&start, 0, PT_CONFIG_SIGNATURE, (int)strlen(PT_CONFIG_SIGNATURE));
    pt_file_close(&start);
    return PT_AT(status, "%s", path.text);
}

/* By details.json, which a run writes before its first step and with its first checkpoint. */
static pt_status was_cut_short(const pt_run_folder *folder, bool *was) {
    json_t *details;
    PT_TRY(pt_file_read_json(pt_path_in(folder->path, PT_DETAILS_NAME).text, &details));
    const char *state = json_string_value(json_object_get(details, "state"));
    *was = state && (strcmp(state, "Under way") == 0 || strcmp(state, "Failed") == 0) &&
           json_integer_value(json_object_get(details, "saved_step")) == 0;
    json_decref(details);
    return PT_OK;
}

pt_status pt_run_folder_check_unsaved(const pt_run_folder *folder, const pt_config *config,
                                      const pt_listener *listener) {
    bool is_ours, is_unfinished = false;
    PT_TRY(is_signed(folder, &is_ours));
    if (is_ours)
        PT_TRY(was_cut_short(folder, &is_unfinished));
    for (int i = 0; i < PT_LENGTH(files); i++) {
        const char *name = files[i].name;
        bool is_best = strcmp(name, PT_BEST_NAME) == 0, is_model = is_final(name);
        if (!is_own(folder, i) || !pt_run_folder_has(folder, name) ||
            (is_model && is_input(folder, config, name)))
            continue;
        if (is_model || (!is_unfinished && (strcmp(name, "summary.json") == 0 || (is_best && is_ours))))
            return PT_REFUSE(
                "%s holds a run's results, but no checkpoint to resume from; start from its weights "
                "with --weights and another output.dir, or begin again with --overwrite",
                folder->path);
        if (!is_ours)
            return PT_REFUSE(
                "%s holds no run, but a %s that this one would replace; choose another output.dir",
                folder->path, name);
    }
    if (is_ours)
        pt_notify(listener, "the run in %s has no checkpoint yet, so it begins again", folder->path);
    return PT_OK;
}

static pt_status remove_file(const pt_run_folder *folder, const char *name) {
    return pt_file_retire(pt_path_in(folder->path, name).text);
}

pt_status pt_run_folder_clear(const pt_run_folder *folder, const pt_config *config) {
    if (is_a_checkpoint(folder, config->train.init))
        return PT_REFUSE("--overwrite would remove %s, which this run starts from; copy it elsewhere, or "
                         "choose another output.dir",
                         config->train.init);
    PT_TRY(pt_checkpoints_clear(folder->path));
    for (int i = 0; i < PT_LENGTH(files); i++)
        if (is_own(folder, i) &&
            !is_input(folder, config, files[i].name)) /* which stays until its successor is whole */
            PT_TRY(remove_file(folder, files[i].name));
    return PT_OK;
}

pt_status pt_run_folder_check_room(const pt_run_folder *folder, int64_t largest_file, int64_t needed,
                                   int64_t wanted, const pt_listener *listener) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)largest_file)
        return PT_REFUSE(
            "a checkpoint has a file of %s, but this process may write only %s to one; raise ulimit -f",
            pt_text_bytes(largest_file).text, pt_text_bytes((int64_t)limit.rlim_cur).text);
    struct statvfs disk;
    if (statvfs(folder->path, &disk) != 0 || disk.f_blocks == 0) /* some file systems don't say */
        return PT_OK;
    int64_t room = (int64_t)((geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize);
    if (room < needed)
        return PT_REFUSE("%s has no room for a checkpoint and the weights: they need %s, and %s is free; "
                         "make room, or choose another output.dir",
                         folder->path, pt_text_bytes(needed).text, pt_text_bytes(room).text);
    if (room < wanted)
        pt_notify(listener,
                  "%s has %s free, and this run's checkpoints may come to %s; make room, or lower "
                  "output.keep_checkpoints",
                  folder->path, pt_text_bytes(room).text, pt_text_bytes(wanted).text);
    return PT_OK;
}

static pt_status remove_leftovers(const pt_run_folder *folder, bool is_anew) {
    pt_words names = {0};
    pt_status status = pt_folder_list(folder->path, &names);
    for (int i = 0; i < names.count; i++)
        for (int own = 0; own < PT_LENGTH(files) && status == PT_OK; own++)
            if (pt_atomic_file_is_leftover(names.items[i], files[own].name) ||
                (is_anew && pt_tensorboard_is_our_file(names.items[i])))
                status = remove_file(folder, names.items[i]);
    pt_words_destroy(&names);
    return status;
}

static pt_status write_config(const pt_run_folder *folder, const pt_config *config, pt_atomic_file *atomic) {
    pt_config placed = *config;
    placed.output.dir = folder->path;
    PT_TRY(pt_atomic_file_open(atomic, pt_path_in(folder->path, "config.ini").text));
    pt_config_write(&placed, atomic->stream);
    return pt_atomic_file_commit(atomic);
}

static bool has_led_to(const json_t *event, const pt_outcome *outcome) {
    int64_t step = json_integer_value(json_object_get(event, "step")),
            undone_test = outcome->is_test_due      ? outcome->steps
                          : outcome->has_extra_test ? outcome->test.step
                                                    : -1;
    const char *kind = json_string_value(json_object_get(event, "event"));
    return event && step <= outcome->steps && !(step == undone_test && kind && strcmp(kind, "eval") == 0);
}

/* Later steps are about to be done again, and a killed run's last line may be torn. */
static pt_status cut_metrics(const char *path, const pt_outcome *outcome, pt_atomic_file *atomic) {
    PT_TRY(pt_atomic_file_open(atomic, path));
    FILE *old = fopen(path, "re");
    if (!old && errno != ENOENT)
        return PT_FAIL("can't read %s: %s", path, strerror(errno));
    char *line = NULL;
    for (size_t capacity = 0; old && getline(&line, &capacity, old) > 0;) {
        json_t *event = json_loads(line, 0, NULL);
        if (has_led_to(event, outcome))
            fprintf(atomic->stream, "%.*s\n", (int)strcspn(line, "\n"), line);
        json_decref(event);
    }
    int error = old && ferror(old) ? errno : 0;
    free(line);
    if (old)
        fclose(old);
    return error == 0 ? pt_atomic_file_commit(atomic) : PT_FAIL("can't read %s: %s", path, strerror(error));
}

/* A command that goes on with a run may have lost the override that kept more of them. */
static pt_status spare_checkpoints(const pt_run_folder *folder, const pt_config *config) {
    char *text = NULL;
    pt_status status = pt_config_recall(folder->path, "output", "keep_checkpoints", &text);
    bool kept_more = text && strtod(text, NULL) > (double)config->output.keep_checkpoints;
    free(text);
    return status == PT_OK && kept_more ? pt_checkpoints_spare(folder->path) : status;
}

pt_status pt_run_folder_begin(pt_run_folder *folder, const pt_config *config, const char *host,
                              const pt_outcome *outcome) {
    int64_t step = outcome->steps;
    pt_path metrics = pt_path_in(folder->path, METRICS_NAME);
    PT_TRY(pt_run_folder_check(folder));
    PT_TRY(remove_leftovers(folder, step == 0));
    PT_TRY(pt_checkpoints_tidy(folder->path, step));
    if (step > 0)
        PT_TRY(spare_checkpoints(folder, config));
    PT_TRY(remove_file(folder, "summary.json")); /* which only a run that has ended has */
    PT_TRY(remove_file(folder, PT_SAMPLED_WEIGHTS_NAME));
    PT_TRY(remove_file(folder, PT_MODULE_NAME));

    pt_atomic_file files[3] = {0};
    pt_status status = write_config(folder, config, &files[0]); /* first: it marks the rest as ours */
    if (status == PT_OK)
        status = cut_metrics(metrics.text, outcome, &files[1]);
    if (status == PT_OK && pt_run_folder_has(folder, PT_SAMPLES_NAME))
        status = cut_metrics(pt_path_in(folder->path, PT_SAMPLES_NAME).text, outcome, &files[2]);
    if (status == PT_OK)
        status = pt_model_files_write(&folder->model, folder->path);
    for (int i = 0; i < PT_LENGTH(files); i++)
        pt_atomic_file_close(&files[i]);
    PT_TRY(status == PT_OK ? PT_OK : PT_REFUSED);
    PT_TRY(pt_tensorboard_open(&folder->events, folder->path, host, step));
    folder->metrics = fopen(metrics.text, "ae");
    return folder->metrics ? PT_OK : PT_REFUSE("can't write %s: %s", metrics.text, strerror(errno));
}

static pt_status fail_to_log(const pt_run_folder *folder) {
    return PT_FAIL("can't write %s/%s: %s", folder->path, METRICS_NAME, strerror(errno));
}

pt_status pt_run_folder_log(pt_run_folder *folder, json_t *line) {
    pt_status status = pt_document_write(json_incref(line), folder->metrics, true);
    if (status == PT_OK)
        status =
            fflush(folder->metrics) == 0 ? pt_tensorboard_write(folder->events, line) : fail_to_log(folder);
    json_decref(line);
    return status;
}

pt_status pt_run_folder_check(const pt_run_folder *folder) {
    return pt_folder_lock_check(&folder->lock);
}

pt_status pt_run_folder_sync(const pt_run_folder *folder) {
    PT_TRY(pt_run_folder_check(folder));
    return fsync(fileno(folder->metrics)) == 0 ? PT_OK : fail_to_log(folder);
}

pt_status pt_run_folder_write(const pt_run_folder *folder, const char *name, json_t *document) {
    pt_status status = pt_run_folder_check(folder);
    if (status == PT_OK)
        status = pt_document_save(json_incref(document), pt_path_in(folder->path, name).text);
    json_decref(document);
    return status;
}
