#include "launch/run/resume_check.h"

#include "launch/config/schema.h"

#include "runtime/io/formats/json.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

static bool is_recorded(const pt_key *key) {
    return key->on_resume != PT_IGNORES_CHANGE && !strstr("parallel device output", key->section);
}

/* By "section.key"; NULL for a layer. */
static const pt_key *key_named(const char *name) {
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
        if (strcmp(pt_phrase_of("%s.%s", key->section, key->name).text, name) == 0)
            return key;
    return NULL;
}

static void write_words(FILE *stream, const pt_words *words) {
    for (int i = 0; i < words->count; i++)
        fprintf(stream, "%s%s", i > 0 ? ", " : "", words->items[i]);
}

/* With its numbers spelled one way. */
static void write_layer(FILE *stream, const pt_words *words) {
    for (int i = 0; i < words->count; i++) {
        const char *word = words->items[i], *value = strchr(word, '=') ? strchr(word, '=') + 1 : word;
        char *end;
        double number = strtod(value, &end);
        fprintf(stream, "%s%.*s%s", i > 0 ? " " : "", (int)(value - word), word,
                end > value && !*end ? pt_phrase_of("%.15g", number).text : value);
    }
}

static void write_reals(FILE *stream, const double *values, int count) {
    for (int i = 0; i < count; i++)
        fprintf(stream, "%s%.15g", i > 0 ? ", " : "", values[i]);
}

static void write_value(FILE *stream, const pt_key *key, const pt_job *job) {
    const void *field = (const char *)job->config + key->offset;
    bool is_set = key->fallback || pt_config_text(job->config, key->section, key->name);
    for (int i = 0; i < PT_DATA_ARRAYS && key->kind == PT_KEY_PATH; i++)
        if (strcmp(key->name, pt_data_keys[i]) == 0 && job->data_prints[i] != 0)
            fprintf(stream, "#%016" PRIx64, job->data_prints[i]);
    if (!is_set || !pt_key_suits_model(key, job->config))
        return;
    switch (key->kind) {
    case PT_KEY_INTEGER:
        fprintf(stream, "%" PRId64, *(const int64_t *)field);
        break;
    case PT_KEY_REAL:
    case PT_KEY_PAIR:
        write_reals(stream, field, key->kind == PT_KEY_PAIR ? 2 : 1);
        break;
    case PT_KEY_REALS:
        write_reals(stream, ((const pt_reals *)field)->items, ((const pt_reals *)field)->count);
        break;
    case PT_KEY_BOOLEAN:
        fputs(*(const bool *)field ? "true" : "false", stream);
        break;
    case PT_KEY_CHOICE:
        fputs(key->choices[*(const int *)field], stream);
        break;
    case PT_KEY_WORDS:
        write_words(stream, field);
        break;
    case PT_KEY_SHAPE:
        fputs(pt_shape_text(*(const pt_shape *)field).text, stream);
        break;
    default:
        break;
    }
}

/* Without a key, it records the layer. What is empty is left out. */
static void record(json_t *identity, const pt_job *job, const pt_key *key, const pt_layer_spec *layer) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return;
    if (key)
        write_value(stream, key, job);
    else
        write_layer(stream, &layer->words);
    fclose(stream);
    if (size > 0)
        json_object_set_new(
            identity,
            pt_phrase_of("%s.%s", key ? key->section : "layers", key ? key->name : layer->name).text,
            json_string(text));
    free(text);
}

json_t *pt_identity_of(const pt_job *job) {
    const pt_model_options *model = &job->config->model;
    json_t *identity = json_object();
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
        if (is_recorded(key))
            record(identity, job, key, NULL);
    uint64_t order = 0;
    for (int i = 0; i < model->layer_count; i++) {
        record(identity, job, NULL, &model->layers[i]);
        order = XXH3_64bits_withSeed(model->layers[i].name, strlen(model->layers[i].name), order);
    }
    json_object_set_new(identity, "the order of [layers]", json_sprintf("#%016" PRIx64, order));
    return identity;
}

/* A key that a later release has added changes nothing while it has its default. */
static bool is_at_default(const pt_config *config, const pt_key *key) {
    const char *text = key ? config->settings[key - pt_keys].text : NULL;
    return key && key->fallback && strcmp(key->section, "model") != 0 &&
           (!text || strcmp(text, key->fallback) == 0);
}

static pt_status refuse_change(pt_phrase change) {
    return PT_REFUSE("%s. A run goes on only with its own model, data and batch: its config.ini has "
                     "them. In another output.dir, train.resume_from branches with other data or another "
                     "batch, and --weights starts from its weights alone",
                     change.text);
}

static pt_phrase word_other_content(const char *name) {
    return pt_phrase_of("%s is not what the run was begun with", name);
}

static pt_status compare_value(const char *name, json_t *of_run, json_t *asked, const pt_job *job,
                               const pt_listener *listener) {
    const char *before = json_string_value(json_object_get(of_run, name)),
               *now = json_string_value(json_object_get(asked, name));
    const pt_key *key = key_named(name);
    if (before && now ? strcmp(before, now) == 0 : !before && is_at_default(job->config, key))
        return PT_OK;
    pt_phrase change = (before && *before == '#') || (now && *now == '#')
                           ? word_other_content(name)
                           : pt_phrase_of("%s was %.200s, and is now %.200s", name,
                                          before ? before : "not set", now ? now : "not set");
    bool is_free = key && (key->on_resume == PT_NAMES_CHANGE ||
                           (job->is_branch && key->on_resume == PT_BRANCHES_ON_CHANGE));
    if (!is_free)
        return job->is_branch
                   ? PT_REFUSE("%s. A branch has its parent's model, encoding, loss and optimizer;  "
                               "--weights starts from the weights alone",
                               change.text)
                   : refuse_change(change);
    pt_notify(listener, "%s", change.text);
    return PT_OK;
}

static bool is_of_data(const char *name) {
    const pt_key *key = key_named(name);
    return key && key->kind == PT_KEY_PATH;
}

/* Format 1 also has a hash of the encoding, which a resumed run takes from the checkpoint itself. */
static pt_status compare_some(json_t *of_run, json_t *asked, bool of_data, const pt_job *job,
                              const pt_listener *listener) {
    const char *name;
    json_t *value;
    json_object_foreach (asked, name, value)
        if (!json_object_get(of_run, name) && is_of_data(name) == of_data)
            PT_TRY(compare_value(name, of_run, asked, job, listener));
    json_object_foreach (of_run, name, value)
        if (is_of_data(name) == of_data && strcmp(name, "the data's encoding") != 0)
            PT_TRY(compare_value(name, of_run, asked, job, listener));
    return PT_OK;
}

static pt_status compare(json_t *of_run, bool of_data, const pt_job *job, const pt_listener *listener) {
    json_t *asked = pt_identity_of(job);
    pt_status status = compare_some(of_run, asked, of_data, job, listener);
    json_decref(asked);
    return status;
}

pt_status pt_resume_check_keys(json_t *of_run, const pt_config *config, bool is_branch,
                               const pt_listener *listener) {
    return compare(of_run, false, &(pt_job){.config = config, .is_branch = is_branch}, listener);
}

pt_status pt_resume_check_data(json_t *of_run, const pt_job *job) {
    return compare(of_run, true, job, NULL);
}

pt_status pt_resume_check_content(const pt_content *of_run, const pt_content *found) {
    for (int i = 0; i < PT_DATA_ARRAYS && of_run->is_known && found->is_known; i++)
        if (of_run->hashes[i] != found->hashes[i])
            return refuse_change(word_other_content(pt_phrase_of("data.%s", pt_data_keys[i]).text));
    return PT_OK;
}

void pt_resume_check_arithmetic(const pt_phrase *of_run, const pt_session *session,
                                const pt_listener *listener) {
    pt_phrase now = pt_session_arithmetic(session);
    if (of_run->text[0] && strcmp(of_run->text, now.text) != 0)
        pt_notify(listener,
                  "the bits will differ from those of an unbroken run: it had %s, and goes on with %s",
                  of_run->text, now.text[0] ? now.text : "no train.pieces");
}

static double number_in(const json_t *identity, const char *name) {
    return strtod(pt_json_text(identity, name), NULL);
}

/* Older checkpoints leave these to be worked out, for the same data. */
static pt_sampler sampler_of(const pt_manifest *manifest, const pt_job *job) {
    const pt_dataset *dataset = &job->dataset;
    int64_t batch_size = (int64_t)fmax(number_in(manifest->identity, "train.batch_size"), 1);
    return (pt_sampler){dataset, &dataset->train,
                        pt_min(batch_size, pt_max(dataset->train.count, dataset->test.count))};
}

static int64_t total_steps_of(const pt_manifest *manifest, const pt_job *job) {
    pt_sampler sampler = sampler_of(manifest, job);
    int64_t steps = manifest->total_steps > 0 ? manifest->total_steps
                                              : (int64_t)number_in(manifest->identity, "train.steps");
    return steps > 0 ? steps
                     : pt_sampler_steps_for(&sampler, (int64_t)number_in(manifest->identity, "train.epochs"));
}

pt_data_position pt_resume_position(const pt_manifest *manifest, const pt_job *job) {
    if (!job->is_branch)
        return manifest->origin;
    if (manifest->position.source_count > 0)
        return manifest->position;
    pt_sampler sampler = sampler_of(manifest, job);
    pt_data_position position = pt_sampler_position(&sampler, manifest->outcome.steps);
    const char *print = pt_json_text(manifest->identity, "data.train");
    position.source_count = 1;
    position.sources[0].print = *print == '#' ? strtoull(print + 1, NULL, 16) : 0;
    position.sources[0].samples = job->dataset.train.count;
    return position;
}

static bool are_near(double a, double b, double unit) {
    return fabs(a - b) <= fmax(0.1 * fmax(a, b), 0.01 * unit);
}

/* Another train.lr is asked for in so many words, so the schedules are also compared apart from that. */
pt_status pt_resume_check_rate(const pt_manifest *manifest, const pt_job *job) {
    const json_t *identity = manifest->identity;
    const pt_rate_options *now = &job->config->rate;
    int64_t step = manifest->outcome.steps;
    if (job->config->train.allows_rate_jump || step >= job->total_steps)
        return PT_OK;
    int curve;
    PT_TRY(pt_parse_choice(pt_json_text(identity, "train.lr_schedule"), pt_rate_curve_names, &curve));
    pt_rate_options then = {(pt_rate_curve)curve, number_in(identity, "train.lr"),
                            number_in(identity, "train.min_lr"),
                            (int64_t)number_in(identity, "train.warmup_steps"),
                            (int64_t)number_in(identity, "train.decay_steps")};
    double before = pt_learning_rate(&then, step, pt_max(total_steps_of(manifest, job), step)),
           after = pt_learning_rate(now, step, job->total_steps);
    if (are_near(before, after, 0) || then.peak == 0 || now->peak == 0 ||
        are_near(before / then.peak, after / now->peak, 1))
        return PT_OK;
    pt_phrase way = pt_phrase_of("To fall from there to the end, set train.lr=%.6g train.lr_schedule=wsd "
                                 "train.decay_steps=%lld train.warmup_steps=0%s",
                                 before, (long long)(job->total_steps - step),
                                 now->floor > 0.1 * before ? " train.min_lr=0" : "");
    return PT_REFUSE("after step %s the learning rate would jump from %.3g to %.3g. %s; or accept the jump "
                     "with train.lr_jump=true",
                     pt_text_number(step).text, before, after,
                     before > 0.01 * then.peak
                         ? way.text
                         : "Branch with train.resume_from from a checkpoint before the rate had fallen");
}
