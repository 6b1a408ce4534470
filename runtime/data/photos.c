#include "runtime/data/photos.h"

#include "runtime/data/labels.h"
#include "runtime/io/unicode.h"

#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { DEEPEST_FOLDER = 16 };

typedef struct {
    pt_dataset *dataset;
    pt_sample_set *set;
    int32_t *labels;
    int64_t strays;
    char *first_stray;
} listing;

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Without what file managers and archivers leave behind. */
static pt_status list_sorted(const char *folder, pt_words *names) {
    PT_TRY(pt_folder_list(folder, names));
    int total = names->count;
    names->count = 0;
    for (int i = 0; i < total; i++) {
        char *name = names->items[i];
        if (name[0] == '.' || strcmp(name, "__MACOSX") == 0 || strcmp(name, "@eaDir") == 0 ||
            strcasecmp(name, "Thumbs.db") == 0 || strcasecmp(name, "desktop.ini") == 0)
            free(name);
        else
            names->items[names->count++] = name;
    }
    if (names->count > 0)
        qsort(names->items, (size_t)names->count, sizeof(char *), compare_names);
    return PT_OK;
}

static bool is_named_as_photo(const char *path) {
    static const char *const suffixes[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png"};
    for (size_t i = 0; i < sizeof suffixes / sizeof(char *); i++)
        if (pt_path_has_suffix(path, suffixes[i]))
            return true;
    return false;
}

static const char *within(const pt_sample_set *set, const char *path) {
    return strcmp(path, set->path) != 0 ? path + strlen(set->path) + 1
           : strrchr(path, '/')         ? strrchr(path, '/') + 1
                                        : path;
}

static pt_status note_stray(listing *listing, const char *path) {
    return listing->strays++ == 0 ? pt_text_set(&listing->first_stray, "%s", within(listing->set, path))
                                  : PT_OK;
}

static pt_status add_all(listing *listing, const char *path, int32_t label, int depth) {
    pt_words *photos = &listing->set->photos;
    if (!pt_is_folder(path)) {
        if (depth > 0 && !is_named_as_photo(path))
            return note_stray(listing, path);
        PT_GROW(listing->labels, photos->count);
        listing->labels[photos->count] = label;
        return pt_words_add(photos, path, strlen(path));
    }
    if (depth > DEEPEST_FOLDER)
        return PT_REFUSE("%s lies more than %d folders deep; does a link lead round in a circle?",
                         within(listing->set, path), DEEPEST_FOLDER);
    pt_words names = {0};
    pt_status status = list_sorted(path, &names);
    for (int i = 0; i < names.count && status == PT_OK; i++)
        status = add_all(listing, pt_path_in(path, names.items[i]).text, label, depth + 1);
    pt_words_destroy(&names);
    return status;
}

static pt_status add_class(listing *listing, const char *name) {
    pt_dataset *dataset = listing->dataset;
    pt_words *classes = &dataset->schema.classes;
    if (!pt_unicode_is_utf8(name))
        return PT_REFUSE("the name of its folder %s isn't UTF-8; rename it", name);
    int label = dataset->learns_classes ? classes->count : 0, before = listing->set->photos.count;
    while (label < classes->count && strcmp(classes->items[label], name) != 0)
        label++;
    if (dataset->learns_classes)
        PT_TRY(pt_words_add(classes, name, strlen(name)));
    else if (classes->count == 0) /* they were numbers */
        PT_TRY_AT(pt_parse_integer(name, (pt_bounds){0, INT32_MAX}, &(int64_t){0}),
                  "the classes have no names, so its folders need numbers");
    else if (label == classes->count)
        return pt_refuse_class(dataset, name);
    PT_TRY(add_all(listing, pt_path_in(listing->set->path, name).text,
                   classes->count == 0 ? (int32_t)strtod(name, NULL) : label, 1));
    if (listing->set->photos.count == before && dataset->learns_classes)
        return PT_REFUSE("its class folder %s has no JPEG or PNG file; remove it", name);
    return PT_OK;
}

static pt_status add_classes(listing *listing, const pt_words *names) {
    const char *folder = listing->set->path;
    if (pt_is_folder(pt_path_in(folder, "train").text) &&
        (pt_is_folder(pt_path_in(folder, "val").text) || pt_is_folder(pt_path_in(folder, "valid").text) ||
         pt_is_folder(pt_path_in(folder, "test").text)))
        return PT_REFUSE("its folders are parts of a data set, not classes; point data.train at its train "
                         "folder, and data.test at another");
    int folders = 0;
    for (int i = 0; i < names->count; i++) {
        pt_path path = pt_path_in(folder, names->items[i]);
        bool is_class = pt_is_folder(path.text);
        folders += is_class;
        PT_TRY(is_class ? add_class(listing, names->items[i]) : note_stray(listing, path.text));
    }
    if (folders < 1 + listing->dataset->learns_classes)
        return PT_REFUSE("it has %s; put each class's images in a folder of its name",
                         pt_text_counted(folders, "class folder").text);
    return PT_OK;
}

static pt_status find_photos(listing *listing) {
    const pt_data_options *options = listing->dataset->options;
    if (options->has_tokens)
        return PT_REFUSE("the model starts with an embedding, so it reads a file of text or tokens, not a "
                         "folder or an image");
    if (options->lacks_labels)
        return add_all(listing, listing->set->path, 0, 0);
    if (!pt_is_folder(listing->set->path) || options->label_kind == PT_REAL_LABELS)
        return PT_REFUSE(
            "images get their labels from a folder of class folders, under cross_entropy or bce");
    pt_words names = {0};
    pt_status status = list_sorted(listing->set->path, &names);
    if (status == PT_OK)
        status = add_classes(listing, &names);
    pt_words_destroy(&names);
    return status;
}

static pt_status choose_shape(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    pt_shape *shape = &dataset->shape;
    if (shape->rank == 0)
        *shape = options->shape.rank > 0          ? options->shape
                 : dataset->schema.shape.rank > 0 ? dataset->schema.shape
                                                  : options->photo_shape;
    if (shape->rank != 3 || (shape->size[0] != 1 && shape->size[0] != 3) ||
        pt_max(shape->size[1], shape->size[2]) > INT16_MAX)
        return PT_REFUSE("images need data.shape: 1 or 3 channels, then a height and a width below 32,768, "
                         "as in 3,224,224");
    return PT_OK;
}

static pt_status check_photo(const char *path, bool decodes) {
    pt_file file = {0};
    pt_image image = {0};
    pt_status status = pt_file_read(path, &file);
    if (status == PT_OK)
        status = decodes ? pt_image_decode(&file, 3, 1, &image) : pt_image_check(&file);
    pt_image_destroy(&image);
    pt_file_close(&file);
    return status;
}

/* Decoding shows every fault, but would hold up a large data set, where only headers and ends are read. */
static pt_status check_own_part(const pt_data_options *options, const pt_sample_set *set, int64_t bytes) {
    int workers = (int)pt_max(options->workers, 1);
    pt_range part = pt_range_piece(set->photos.count, workers, options->worker);
    for (int64_t i = part.first; i < part.first + part.count; i++)
        PT_TRY_AT(check_photo(set->photos.items[i], bytes / workers <= 256 * PT_MIB), "%s",
                  within(set, set->photos.items[i]));
    return PT_OK;
}

static pt_status describe(listing *listing) {
    pt_sample_set *set = listing->set;
    const pt_data_options *options = listing->dataset->options;
    int count = set->photos.count;
    void *stamps, *labels;
    PT_TRY(pt_array_create(PT_U64, PT_SHAPE(count), &set->inputs, &stamps));
    PT_TRY(pt_array_create(PT_I32, PT_SHAPE(count), &set->labels, &labels));
    memcpy(labels, listing->labels, (size_t)count * sizeof(int32_t));
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        const char *name = within(set, set->photos.items[i]);
        struct stat facts;
        int64_t size = stat(set->photos.items[i], &facts) == 0 ? facts.st_size : 0;
        ((uint64_t *)stamps)[i] = XXH3_64bits_withSeed(name, strlen(name), (uint64_t)size);
        bytes += size;
        if (options->lacks_labels)
            PT_TRY(pt_words_add(&set->tags, name, strlen(name)));
    }
    if (options->lacks_labels)
        PT_TRY(pt_words_split(&set->headings, "file", ","));
    return options->only_shapes ? PT_OK : check_own_part(options, set, bytes);
}

static pt_status list(listing *listing) {
    pt_sample_set *set = listing->set;
    set->kind = PT_PHOTO_ROWS;
    listing->set->photos = (pt_words){0};
    PT_TRY(find_photos(listing));
    if (set->photos.count == 0)
        return PT_REFUSE("it holds no JPEG or PNG file%s%s",
                         listing->strays > 0 ? ", only others such as " : "",
                         listing->strays > 0 ? listing->first_stray : "");
    if (listing->strays > 0)
        pt_notify(listing->dataset->options->once,
                  "%s: %s left out, such as %s: only JPEG and PNG files%s are read", set->path,
                  pt_text_counted(listing->strays, "file").text, listing->first_stray,
                  listing->dataset->options->lacks_labels ? "" : " in class folders");
    PT_TRY(choose_shape(listing->dataset));
    return describe(listing);
}

pt_status pt_photos_list(pt_dataset *dataset, pt_sample_set *set) {
    listing listing = {dataset, set};
    pt_status status = list(&listing);
    free(listing.labels);
    free(listing.first_stray);
    return status;
}

pt_status pt_photo_open(const char *path, pt_shape sample, pt_image *image) {
    enum { MARGIN = 4 }; /* so that the smallest random crop still has the sample's resolution */
    pt_file file = {0};
    pt_status status = pt_file_read(path, &file);
    if (status == PT_OK)
        status = pt_image_decode(&file, (int)sample.size[0],
                                 MARGIN * (int)pt_max(sample.size[1], sample.size[2]), image);
    pt_file_close(&file);
    PT_TRY_AT(status, "%s", path);
    return PT_OK;
}
