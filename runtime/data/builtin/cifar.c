#include "runtime/data/builtin/cifar.h"

#include "runtime/io/formats/tar.h"
#include "runtime/io/gzip.h"
#include "runtime/io/spill.h"

#include <fnmatch.h>
#include <libgen.h>
#include <string.h>

enum { CLASSES = 10, CHANNELS = 3, SIDE = 32, PIXELS = CHANNELS * SIDE * SIDE, RECORD = 1 + PIXELS };

#define TRAINING_FILES "data_batch_*.bin"
#define TEST_FILE "test_batch.bin"
#define REFUSE_PICKLES()                                                                                     \
    PT_REFUSE("this is the Python version of CIFAR, whose pickles only Python can read; use the binary "     \
              "version (cifar-10-binary.tar.gz), which data.dataset = cifar10 downloads")

typedef struct {
    const pt_file *files;
    int count;
} batch_list;

/* The first record whose label is out of range, or -1. */
static int64_t find_wrong_label(const pt_file *file) {
    for (int64_t record = 0; record < file->size / RECORD; record++)
        if (file->bytes[record * RECORD] >= CLASSES)
            return record;
    return -1;
}

bool pt_cifar_recognise(const pt_file *file) {
    return file->size > 0 && file->size % RECORD == 0 && find_wrong_label(file) < 0;
}

bool pt_cifar_is_pickled(const pt_file *file) {
    static const char key[] = "batch_label";
    pt_range member;
    if (pt_tar_recognise(file))
        return pt_tar_find(file, "data_batch_1", &member) == PT_OK;
    return file->size > 0 && file->bytes[0] == 0x80 &&
           memmem(file->bytes, (size_t)file->size, key, strlen(key));
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* In the order of their numbers. */
static pt_status list_batches(const char *folder, const char *pattern, pt_words *paths) {
    pt_words names = {0};
    pt_status status = pt_folder_list(folder, &names);
    if (names.count > 1)
        qsort(names.items, (size_t)names.count, sizeof *names.items, compare_names);
    for (int i = 0; i < names.count && status == PT_OK; i++)
        if (fnmatch(pattern, names.items[i], 0) == 0)
            status = pt_words_append(paths, pt_path_in(folder, names.items[i]).text);
    pt_words_destroy(&names);
    return status;
}

static bool holds_pickles(const char *folder) {
    return pt_file_exists(pt_path_in(folder, "data_batch_1").text) ||
           pt_file_exists(pt_path_in(folder, "test_batch").text);
}

bool pt_cifar_is_folder(const char *path) {
    pt_words paths = {0};
    bool is_one =
        pt_is_folder(path) && (holds_pickles(path) || pt_file_exists(pt_path_in(path, TEST_FILE).text) ||
                               (list_batches(path, TRAINING_FILES, &paths) == PT_OK && paths.count > 0));
    pt_words_destroy(&paths);
    return is_one;
}

static pt_status write_pixels(void *context, FILE *stream) {
    const batch_list *batches = context;
    for (int i = 0; i < batches->count; i++)
        for (int64_t place = 0; place < batches->files[i].size && !ferror(stream); place += RECORD)
            fwrite(batches->files[i].bytes + place + 1, 1, PIXELS, stream);
    return PT_OK;
}

static pt_status gather_labels(const pt_file *batches, int count, int64_t records, pt_array *labels) {
    void *data;
    PT_TRY(pt_array_create(PT_U8, PT_SHAPE(records), labels, &data));
    unsigned char *next = data;
    for (int i = 0; i < count; i++)
        for (int64_t place = 0; place < batches[i].size; place += RECORD)
            *next++ = batches[i].bytes[place];
    return PT_OK;
}

pt_status pt_cifar_join(const pt_file *batches, int count, pt_array *inputs, pt_array *labels) {
    int64_t records = 0;
    uint64_t key = 1;
    for (int i = 0; i < count; i++) {
        records += batches[i].size / RECORD;
        key = key == 0 ? 0 : pt_spill_key(batches[i].stamp, "CIFAR's pixels", key);
    }
    PT_TRY(pt_spill(key, write_pixels, &(batch_list){batches, count}, &inputs->storage));
    inputs->data = inputs->storage.bytes;
    inputs->type = PT_U8;
    inputs->shape = PT_SHAPE(records, CHANNELS, SIDE, SIDE);
    return gather_labels(batches, count, records, labels);
}

static pt_status read_batch(const char *path, pt_file *file) {
    PT_TRY(pt_gzip_read(path, file));
    if (pt_cifar_recognise(file))
        return PT_OK;
    if (file->size == 0)
        return PT_REFUSE("the file is empty");
    if (pt_cifar_is_pickled(file))
        return REFUSE_PICKLES();
    if (pt_tar_recognise(file))
        return PT_REFUSE("this is an archive; unpack it with tar, and name the folder");
    if (file->size % RECORD != 0)
        return PT_REFUSE("its %s bytes aren't whole CIFAR-10 records of 3,073 bytes: %s",
                         pt_text_number(file->size).text,
                         file->size % (RECORD + 1) == 0 ? "it seems to be CIFAR-100; save that as .npy files"
                                                        : "it is cut off, or something else");
    int64_t record = find_wrong_label(file);
    return PT_REFUSE("record %s (counted from 0) has the label %d, but those of CIFAR-10 are below %d",
                     pt_text_number(record).text, file->bytes[record * RECORD], CLASSES);
}

static pt_status read_class_names(const char *path, pt_words *names) {
    pt_file file = {0};
    char *text = NULL;
    pt_status status = pt_file_read_up_to(path, 64 * PT_KIB, &file);
    if (status == PT_OK)
        status = pt_text_set(&text, "%.*s", (int)file.size, file.size > 0 ? (const char *)file.bytes : "");
    if (status == PT_OK)
        status = pt_words_split(names, text, "\n");
    free(text);
    pt_file_close(&file);
    return status;
}

static pt_status add_class_names(const char *batch_path, const pt_array *labels, pt_words *names) {
    pt_path beside = pt_path_in(batch_path, ""), path = pt_path_in(dirname(beside.text), "batches.meta.txt");
    if (!names || names->count > 0 || !pt_file_exists(path.text))
        return PT_OK;
    PT_TRY_AT(read_class_names(path.text, names), "%s", path.text);
    for (int64_t i = 0; i < labels->shape.size[0]; i++)
        if (labels->data[i] >= names->count)
            return PT_REFUSE("%s: it names %s, but there is a label %d; give each a line, or remove the file",
                             path.text, pt_text_counted(names->count, "class").text, labels->data[i]);
    return PT_OK;
}

static pt_status choose_files(const char *path, bool is_test, pt_words *paths) {
    if (!pt_is_folder(path))
        return pt_words_append(paths, path);
    const char *pattern = is_test ? TEST_FILE : TRAINING_FILES;
    PT_TRY(list_batches(path, pattern, paths));
    if (paths->count > 0)
        return PT_OK;
    return holds_pickles(path) ? REFUSE_PICKLES() : PT_REFUSE("the folder has no %s", pattern);
}

/* What loading holds on the heap. */
typedef struct {
    pt_words paths;
    pt_file *files;
} loading;

static pt_status load(loading *loading, const char *path, bool is_test, pt_array *inputs, pt_array *labels,
                      pt_words *class_names) {
    pt_words *paths = &loading->paths;
    PT_TRY_AT(choose_files(path, is_test, paths), "%s", path);
    PT_NEW(loading->files, paths->count);
    for (int i = 0; i < paths->count; i++)
        PT_TRY_AT(read_batch(paths->items[i], &loading->files[i]), "%s", paths->items[i]);
    PT_TRY_AT(pt_cifar_join(loading->files, paths->count, inputs, labels), "%s", path);
    return add_class_names(paths->items[0], labels, class_names);
}

pt_status pt_cifar_load(const char *path, bool is_test, pt_array *inputs, pt_array *labels,
                        pt_words *class_names) {
    loading loading = {0};
    pt_status status = load(&loading, path, is_test, inputs, labels, class_names);
    for (int i = 0; i < loading.paths.count && loading.files; i++)
        pt_file_close(&loading.files[i]);
    free(loading.files);
    pt_words_destroy(&loading.paths);
    return status;
}
