#include "tests/support/testing.h"

#include "runtime/io/formats/safetensors.h"

#include <ftw.h>
#include <limits.h>
#include <unistd.h>

static char scratch[PATH_MAX];

int enter_scratch_folder(void **state) {
    const char *base = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/ptrain-test-XXXXXX", base ? base : "/tmp");
    if (!mkdtemp(scratch) || chdir(scratch) != 0)
        return -1;
    return setenv("TMPDIR", scratch, 1); /* mpiruns that share a session folder race to make and remove it */
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    return remove(path);
}

int leave_scratch_folder(void **state) {
    return chdir("/") != 0 || nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0;
}

static FILE *create(const char *path) {
    FILE *file = fopen(path, "w");
    if (!file)
        stop_test("can't create %s", path);
    return file;
}

void write_bytes(const char *path, const void *bytes, size_t size) {
    FILE *file = create(path);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

void write_text(const char *path, const char *format, ...) {
    FILE *file = create(path);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

void write_npy(const char *path, const char *type, const char *shape, const void *data, size_t size) {
    enum { HEADER = 118 };
    FILE *file = create(path);
    fprintf(file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, HEADER, 0, HEADER - 1,
            pt_phrase_of("{'descr': '%s', 'fortran_order': False, 'shape': %s, }", type, shape).text);
    assert_int_equal(fwrite(data, 1, size, file), size);
    fclose(file);
}

void write_weights(const char *path, const test_tensor *tensors, int count) {
    pt_named_array table[16];
    for (int i = 0; i < count; i++)
        table[i] = (pt_named_array){tensors[i].name, {.type = PT_F32, .shape = tensors[i].shape}};
    FILE *file = create(path);
    assert_ok(pt_safetensors_write_header(file, table, count, NULL));
    for (int i = 0; i < count; i++)
        fwrite(tensors[i].values, sizeof(float), (size_t)pt_shape_count(tensors[i].shape), file);
    fclose(file);
}

char *read_text(const char *path) {
    pt_file file = {0};
    if (pt_file_read(path, &file) != PT_OK)
        stop_test("%s: %s", path, pt_error_message());
    char *text = strndup((const char *)file.bytes, (size_t)file.size);
    pt_file_close(&file);
    return text;
}

pt_status build_graph(pt_graph *graph, pt_shape input, const char *layers, const char *freeze) {
    return build_graph_with((const pt_layer_type *[]){NULL}, graph, input, layers, freeze);
}

pt_status build_graph_with(const pt_layer_type *const *types, pt_graph *graph, pt_shape input,
                           const char *layers, const char *freeze) {
    pt_words lines = {0}, words[128] = {0};
    pt_layer_spec specs[128];
    pt_model_options options = {.layers = specs};
    assert_ok(pt_words_split(&lines, layers, ";"));
    assert_ok(pt_words_split(&options.freeze, freeze ? freeze : "", ","));
    for (; options.layer_count < lines.count; options.layer_count++) {
        pt_words *line = &words[options.layer_count];
        assert_ok(pt_words_split(line, lines.items[options.layer_count], " "));
        specs[options.layer_count] =
            (pt_layer_spec){line->items[0], {line->items + 1, line->count - 1}, "here"};
        for (const pt_layer_type *const *type = types; *type; type++)
            if (strcmp((*type)->name, line->items[1]) == 0)
                specs[options.layer_count].type = *type;
    }
    *graph = (pt_graph){0};
    pt_status status = pt_graph_build(graph, &options, input);
    if (status != PT_OK)
        pt_graph_destroy(graph);
    for (int i = 0; i < lines.count; i++)
        pt_words_destroy(&words[i]);
    pt_words_destroy(&lines);
    pt_words_destroy(&options.freeze);
    return status;
}

int draw(uint64_t *state, int count) {
    return (int)(pt_philox((pt_random){0}, (*state)++).word[0] % (uint32_t)count);
}
