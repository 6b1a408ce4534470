#include "tests/support/runs.h"

#include "runtime/io/formats/safetensors.h"

#include <sys/wait.h>

const char demanding_config[] = "[data]\ndataset = synthetic\nshape = 3,4\nsamples = 96\nvalidation = 0.22\n"
                                "[layers]\nflat = flatten\nfc1 = linear 24\nact1 = relu\ndrop1 = dropout "
                                "0.2\nfc2 = linear 17\nact2 = gelu\n"
                                "fc3 = linear 24\nskip = add with=act1\ndrop2 = dropout 0.1\nfc4 = linear 5\n"
                                "[train]\nepochs = 3\nbatch_size = 18\nlr = 0.02\neps = 1e-3\nweight_decay = "
                                "0.1\nno_decay = *.bias\nclip_norm = 0.8\n"
                                "[output]\nlog_every = 1\n";

static const char prelude[] = "limited() { timeout -k 5 \"${PTRAIN_COMMAND_SECONDS:-300}\" \"$@\"; }; "
                              "ptrain() { limited \"$PTRAIN_PROGRAM\" \"$@\"; }; "
                              "mpirun() { limited \"$PTRAIN_MPIRUN\" --allow-run-as-root "
                              "--oversubscribe --bind-to none \"$@\"; }; ";

outcome shell(const char *format, ...) {
    static char *output, *errors;
    char command[4096], *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    assert_ok(pt_text_set(&line, "%s{ %s\n} </dev/null >output.txt 2>errors.txt", prelude, command));
    int status = system(line);
    free(line);
    free(output);
    free(errors);
    output = read_text("output.txt");
    errors = read_text("errors.txt");
    return (outcome){WEXITSTATUS(status), output, errors};
}

static outcome train_on(const char *device, const char *folder, int workers, const char *arguments) {
    const char *config = strstr(arguments, ".ini");
    assert_non_null(config);
    while (config > arguments && config[-1] != ' ')
        config--;
    outcome result = shell("export PTRAIN_TEST_RUN=1 %.*s; ptrain -n %d device.type=%s device.timeout=120 %s "
                           "output.dir=%s --overwrite",
                           (int)(config - arguments), arguments, workers, device, config, folder);
    if (result.status != 0)
        stop_test("%d workers, %s: exit status %d\n%s", workers, arguments, result.status, result.errors);
    if (strstr(result.errors, "simulator: "))
        stop_test("%s broke a rule of CUDA's:\n%s", arguments, result.errors);
    return result;
}

outcome train(const char *folder, int workers, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return train_on(tested_device_type(), folder, workers, text);
}

void train_reference(const char *folder, const char *arguments) {
    train_on("cpu", folder, 1, arguments);
}

int count_occurrences(const char *text, const char *piece) {
    int count = 0;
    for (text = strstr(text, piece); text; text = strstr(text + 1, piece))
        count++;
    return count;
}

void assert_run_refused(outcome outcome, const char *piece) {
    assert_contains(outcome.errors, piece);
    if (outcome.status != 2 || count_occurrences(outcome.errors, "ptrain: error:") != 1 ||
        strstr(outcome.errors, "samples/s") || *outcome.output)
        stop_test("expected exit status 2 and one message; got %d and:\n%s%s", outcome.status, outcome.errors,
                  outcome.output);
}

json_t *read_metrics(const char *folder) {
    char *text = read_text(pt_phrase_of("%s/metrics.jsonl", folder).text), *rest = text;
    json_t *lines = json_array();
    for (char *line; (line = strtok_r(rest, "\n", &rest));)
        assert_int_equal(json_array_append_new(lines, json_loads(line, 0, NULL)), 0);
    free(text);
    return lines;
}

static void compare_metrics(const char *folder, const char *reference, double tolerance) {
    json_t *found = read_metrics(folder), *expected = read_metrics(reference), *value;
    assert_true(json_array_size(expected) > 0);
    assert_int_equal(json_array_size(found), json_array_size(expected));
    for (size_t line = 0; line < json_array_size(expected); line++) {
        const char *key;
        json_object_foreach (json_array_get(expected, line), key, value) {
            json_t *other = json_object_get(json_array_get(found, line), key);
            bool is_near = json_is_real(value) && json_is_real(other) &&
                           fabs(json_real_value(value) - json_real_value(other)) <= tolerance;
            bool is_newer =
                !other && strcmp(key, "grad_norm") == 0; /* than the release that wrote the line */
            bool is_no_result = strcmp(key, "samples_per_second") == 0 || strcmp(key, "workers") == 0 ||
                                strcmp(key, "resumed_after") == 0;
            if (!is_near && !is_newer && !is_no_result && !json_equal(value, other))
                stop_test("%s, line %zu: %s is %.9g, not %.9g", folder, line + 1, key,
                          json_number_value(other), json_number_value(value));
        }
    }
    json_decref(found);
    json_decref(expected);
}

static pt_safetensors open_weights(const char *folder) {
    pt_safetensors weights = {0};
    assert_ok(pt_safetensors_open(&weights, pt_phrase_of("%s/model.safetensors", folder).text));
    return weights;
}

void assert_runs_match(const char *folder, const char *reference, double tolerance) {
    compare_metrics(folder, reference, tolerance);
    pt_safetensors found = open_weights(folder), expected = open_weights(reference);
    assert_true(expected.count > 0);
    assert_int_equal(found.count, expected.count);
    for (int i = 0; i < expected.count; i++) {
        const pt_array *a = &found.tensors[i].array, *b = &expected.tensors[i].array;
        assert_string_equal(found.tensors[i].name, expected.tensors[i].name);
        assert_true(pt_shape_equal(a->shape, b->shape));
        for (int64_t j = 0; j < pt_shape_count(b->shape); j++)
            if (!(fabs(pt_array_at(a, j) - pt_array_at(b, j)) <= tolerance))
                stop_test("%s: %s[%d] is %.9g, not %.9g", folder, found.tensors[i].name, (int)j,
                          pt_array_at(a, j), pt_array_at(b, j));
    }
    pt_safetensors_close(&found);
    pt_safetensors_close(&expected);
}

void assert_runs_identical(const char *folder, const char *other) {
    assert_runs_match(folder, other, 0);
}

pt_phrase document_json(const char *file, const char *path) {
    json_t *summary = json_load_file(file, 0, NULL), *value = summary;
    pt_words steps = {0};
    assert_ok(pt_words_split(&steps, path, "/"));
    for (int i = 0; i < steps.count; i++)
        value = json_is_array(value) ? json_array_get(value, strtoul(steps.items[i], NULL, 10))
                                     : json_object_get(value, steps.items[i]);
    if (!value)
        stop_test("%s has no %s", file, path);
    pt_phrase text = {""};
    json_dumpb(value, text.text, sizeof text.text - 1, JSON_COMPACT | JSON_ENCODE_ANY);
    pt_words_destroy(&steps);
    json_decref(summary);
    return text;
}

double document_number(const char *file, const char *path) {
    double value;
    assert_ok(pt_parse_real(document_json(file, path).text, (pt_bounds){-INFINITY, INFINITY}, &value));
    return value;
}

pt_phrase summary_json(const char *folder, const char *path) {
    return document_json(pt_phrase_of("%s/summary.json", folder).text, path);
}

double summary_number(const char *folder, const char *path) {
    return document_number(pt_phrase_of("%s/summary.json", folder).text, path);
}

double read_weight(const char *folder, const char *name, int64_t index) {
    pt_safetensors weights = open_weights(folder);
    const pt_array *array = pt_safetensors_find(&weights, name);
    assert_non_null(array);
    double value = pt_array_at(array, index);
    pt_safetensors_close(&weights);
    return value;
}
