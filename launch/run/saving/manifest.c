#include "launch/run/saving/manifest.h"

#include "launch/report/json_output.h"

#include "runtime/io/formats/json.h"
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

/* Every earlier one must stay readable: tests/checkpoints has one of each. */
enum { FORMAT = 1 };

#define AT(field) offsetof(pt_outcome, field)

/* clang-format off */
static const struct {
    const char *name;
    size_t offset;
    pt_type type;
} fields[] = {
    {"step",             AT(steps),                PT_I64},
    {"step_seconds",     AT(step_seconds),         PT_F64},
    {"kept_seconds",     AT(kept_seconds),         PT_F64},
    {"wall_seconds",     AT(wall_seconds),         PT_F64},
    {"date",             AT(wall_date),            PT_F64},
    {"train_loss",       AT(train_loss),           PT_F64},
    {"unlogged_steps",   AT(unlogged.steps),       PT_I64},
    {"unlogged_samples", AT(unlogged.samples),     PT_I64},
    {"unlogged_loss",    AT(unlogged.loss),        PT_F64},
    {"unlogged_seconds", AT(unlogged.seconds),     PT_F64},
    {"test_step",        AT(test.step),            PT_I64},
    {"test_epoch",       AT(test.epoch),           PT_I64},
    {"test_samples",     AT(test.samples),         PT_I64},
    {"test_loss",        AT(test.loss),            PT_F64},
    {"test_accuracy",    AT(test.accuracy),        PT_F64},
    {"test_rmse",        AT(test.rmse),            PT_F64},
    {"test_mae",         AT(test.mae),             PT_F64},
    {"test_has_iou",     AT(test.has_iou),         PT_I32},
    {"test_mean_iou",    AT(test.mean_iou),        PT_F64},
    {"test_has_ema",     AT(test.has_average),     PT_I32},
    {"ema_loss",         AT(test.ema_loss),        PT_F64},
    {"ema_accuracy",     AT(test.ema_accuracy),    PT_F64},
    {"ema_rmse",         AT(test.ema_rmse),        PT_F64},
    {"ema_mae",          AT(test.ema_mae),         PT_F64},
    {"test_is_extra",    AT(has_extra_test),       PT_I32},
    {"test_is_due",      AT(is_test_due),          PT_I32},
    {"grad_norm",        AT(update.norm),          PT_F32},
    {"best_step",        AT(best.step),            PT_I64},
    {"best_loss",        AT(best.loss),            PT_F64},
    {"best_accuracy",    AT(best.accuracy),        PT_F64},
    {"best_rmse",        AT(best.rmse),            PT_F64},
    {"best_mae",         AT(best.mae),             PT_F64},
    {"tests_since_best", AT(evaluations_since_best), PT_I64},
    {"updates",          AT(update.steps),         PT_F64},
    {"loss_scale",       AT(update.loss_scale),    PT_F32},
    {"steady_steps",     AT(update.steady_steps),  PT_I32},
    {"skipped_steps",    AT(update.skipped_steps), PT_I32},
};
/* clang-format on */

static json_t *hex_of(uint64_t checksum) {
    return json_sprintf("%016" PRIx64, checksum);
}

/* Of the document without its own checksum, as compact JSON with sorted keys. */
static json_t *checksum_of(const json_t *document) {
    char *text = json_dumps(document, JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(17));
    json_t *checksum = text ? hex_of(XXH3_64bits(text, strlen(text))) : NULL;
    free(text);
    return checksum;
}

static json_t *digest_document(pt_digest digest) {
    return json_pack("{s:I, s:o}", "bytes", (json_int_t)digest.bytes, "xxh3", hex_of(digest.checksum));
}

static uint64_t number_of(const json_t *hex) {
    return json_is_string(hex) ? strtoull(json_string_value(hex), NULL, 16) : 0;
}

static json_t *data_document(const pt_content *data) {
    json_t *document = json_object();
    for (int i = 0; i < PT_DATA_ARRAYS; i++)
        json_object_set_new(
            document, pt_data_keys[i],
            json_pack("{s:o, s:o}", "stamp", hex_of(data->stamps[i]), "xxh3", hex_of(data->hashes[i])));
    return document;
}

static pt_content read_data(const json_t *document) {
    pt_content data = {.is_known = document != NULL};
    for (int i = 0; i < PT_DATA_ARRAYS; i++) {
        const json_t *entry = json_object_get(document, pt_data_keys[i]);
        data.stamps[i] = number_of(json_object_get(entry, "stamp"));
        data.hashes[i] = number_of(json_object_get(entry, "xxh3"));
    }
    return data;
}

static json_t *position_document(const pt_data_position *position) {
    json_t *sources = json_array();
    for (int i = 0; i < position->source_count; i++)
        json_array_append_new(sources,
                              json_pack("{s:o, s:I, s:I}", "print", hex_of(position->sources[i].print),
                                        "samples", (json_int_t)position->sources[i].samples, "draws",
                                        (json_int_t)position->sources[i].draws));
    return json_pack("{s:I, s:I, s:o}", "step", (json_int_t)position->step, "drawn",
                     (json_int_t)position->drawn, "sources", sources);
}

static int64_t count_in(const json_t *object, const char *key) {
    return pt_max(json_integer_value(json_object_get(object, key)), 0);
}

static pt_data_position read_position(const json_t *document) {
    const json_t *sources = json_object_get(document, "sources");
    pt_data_position position = {count_in(document, "step"), count_in(document, "drawn"),
                                 (int)pt_min((int64_t)json_array_size(sources), PT_MOST_SOURCES)};
    for (int i = 0; i < position.source_count; i++) {
        const json_t *source = json_array_get(sources, (size_t)i);
        position.sources[i].print = number_of(json_object_get(source, "print"));
        position.sources[i].samples = count_in(source, "samples");
        position.sources[i].draws = count_in(source, "draws");
    }
    return position;
}

json_t *pt_parent_document(const pt_parent *parent) {
    return parent->step > 0 ? json_pack("{s:o?, s:I}", "checkpoint", json_string(parent->checkpoint.text),
                                        "step", (json_int_t)parent->step)
                            : NULL;
}

static json_t *document_of(const pt_manifest *manifest) {
    json_t *document = json_pack("{s:i, s:s}", "format", FORMAT, "ptrain", PTRAIN_VERSION),
           *files = json_object();
    for (int i = 0; i < PT_LENGTH(fields); i++) {
        double value = pt_array_at(
            &(pt_array){(const unsigned char *)&manifest->outcome + fields[i].offset, fields[i].type}, 0);
        json_object_set_new(document, fields[i].name,
                            pt_type_is_real(fields[i].type) ? pt_document_number(value)
                                                            : json_integer((json_int_t)value));
    }
    for (int file = 0; file < PT_STATE_FILES; file++)
        json_object_set_new(files, pt_state_file_names[file], digest_document(manifest->digests[file]));
    if (manifest->outcome.best.step > 0)
        json_object_set_new(document, "best_file", digest_document(manifest->outcome.best_digest));
    if (manifest->data.is_known)
        json_object_set_new(document, "data", data_document(&manifest->data));
    if (manifest->arithmetic.text[0])
        json_object_set_new(document, "arithmetic", json_string(manifest->arithmetic.text));
    json_object_set_new(document, "total_steps", json_integer(manifest->total_steps));
    json_object_set_new(document, "origin", position_document(&manifest->origin));
    json_object_set_new(document, "position", position_document(&manifest->position));
    json_object_set_new(document, "parent", pt_parent_document(&manifest->parent));
    json_object_set(document, "run", manifest->identity);
    json_object_set_new(document, "files", files);
    json_object_set_new(document, "checksum", checksum_of(document));
    return document;
}

pt_status pt_manifest_write(const pt_manifest *manifest, const char *folder) {
    pt_atomic_file atomic = {0};
    json_t *document = document_of(manifest);
    pt_status status = pt_atomic_file_open(&atomic, pt_path_in(folder, PT_MANIFEST_NAME).text);
    if (status == PT_OK)
        status = json_dumpf(document, atomic.stream, JSON_INDENT(2) | JSON_REAL_PRECISION(17)) == 0 &&
                         fputc('\n', atomic.stream) != EOF
                     ? pt_atomic_file_commit(&atomic)
                     : PT_FAIL("out of host memory");
    pt_atomic_file_close(&atomic);
    json_decref(document);
    return status;
}

static pt_status check_file(const json_t *document, const char *folder, const char *name) {
    json_t *listed = json_object_get(json_object_get(document, "files"), name);
    pt_digest digest;
    PT_TRY_AT(pt_digest_of_file(pt_path_in(folder, name).text, &digest), "%s", name);
    json_t *found = digest_document(digest);
    bool is_equal = json_equal(found, listed);
    json_decref(found);
    int64_t bytes = json_integer_value(json_object_get(listed, "bytes"));
    if (digest.bytes != bytes)
        return PT_FAIL("%s has %s, not %s", name, pt_text_counted(digest.bytes, "byte").text,
                       pt_text_number(bytes).text);
    return is_equal ? PT_OK : PT_FAIL("%s doesn't match its checksum", name);
}

static void read_fields(const json_t *document, pt_outcome *outcome) {
    for (int i = 0; i < PT_LENGTH(fields); i++) {
        const json_t *value = json_object_get(document, fields[i].name);
        void *field = (char *)outcome + fields[i].offset;
        if (fields[i].type == PT_I64)
            *(int64_t *)field = json_integer_value(value);
        else if (fields[i].type == PT_I32)
            *(int32_t *)field = (int32_t)json_integer_value(value);
        else if (fields[i].type == PT_F32)
            *(float *)field = (float)json_number_value(value);
        else
            *(double *)field = json_is_number(value) ? json_number_value(value) : NAN;
    }
}

static pt_status read_document(pt_manifest *manifest, json_t *document, const char *folder) {
    json_int_t format = json_integer_value(json_object_get(document, "format"));
    if (format > FORMAT)
        return PT_REFUSE("it has the format version %lld, and ptrain %s reads up to %d; resume it with a "
                         "newer ptrain, or remove it to go back to the one before",
                         (long long)format, PTRAIN_VERSION, FORMAT);
    json_t *listed = json_incref(json_object_get(document, "checksum"));
    json_object_del(document, "checksum");
    json_t *found = checksum_of(document);
    bool is_equal = json_equal(found, listed);
    json_decref(found);
    json_decref(listed);
    if (!is_equal)
        return PT_FAIL("%s doesn't match its checksum", PT_MANIFEST_NAME);
    for (int file = 0; file < PT_STATE_FILES; file++)
        PT_TRY(check_file(document, folder, pt_state_file_names[file]));
    read_fields(document, &manifest->outcome);
    const json_t *best = json_object_get(document, "best_file");
    manifest->data = read_data(json_object_get(document, "data"));
    manifest->outcome.best_digest = (pt_digest){json_integer_value(json_object_get(best, "bytes")),
                                                number_of(json_object_get(best, "xxh3"))};
    const char *arithmetic = json_string_value(json_object_get(document, "arithmetic"));
    manifest->arithmetic = pt_phrase_of("%s", arithmetic ? arithmetic : "");
    manifest->total_steps = count_in(document, "total_steps");
    manifest->origin = read_position(json_object_get(document, "origin"));
    manifest->position = read_position(json_object_get(document, "position"));
    const json_t *parent = json_object_get(document, "parent");
    manifest->parent.step = count_in(parent, "step");
    snprintf(manifest->parent.checkpoint.text, sizeof manifest->parent.checkpoint.text, "%s",
             pt_json_text(parent, "checkpoint"));
    manifest->identity = json_incref(json_object_get(document, "run"));
    return PT_OK;
}

pt_status pt_manifest_read(pt_manifest *manifest, const char *folder) {
    *manifest = (pt_manifest){0};
    pt_path path = pt_path_in(folder, PT_MANIFEST_NAME);
    pt_path_kind kind;
    PT_TRY(pt_path_look(path.text, &kind));
    if (kind == PT_ABSENT)
        return PT_FAIL("%s: %s", PT_MANIFEST_NAME, strerror(ENOENT));
    pt_file file = {0};
    json_error_t error;
    bool was_read = pt_file_read(path.text, &file) == PT_OK;
    json_t *document = was_read ? json_loadb((const char *)file.bytes, (size_t)file.size, 0, &error) : NULL;
    pt_file_close(&file);
    if (!document)
        return was_read ? PT_FAIL("%s: %s", PT_MANIFEST_NAME, error.text)
                        : PT_REFUSE("%s: %s", PT_MANIFEST_NAME, pt_error_message());
    pt_status status = read_document(manifest, document, folder);
    json_decref(document);
    return status;
}
