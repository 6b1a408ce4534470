#include "runtime/data/image/photos.h"

#include "runtime/data/format_1.h"
#include "runtime/data/labels.h"
#include "runtime/io/unicode.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

enum { DEEPEST_FOLDER = 16 };

typedef struct {
    pt_dataset *dataset;
    pt_sample_set *set;
    pt_lexicon classes;
    double *labels;
    int count; /* of them */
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

static bool has_any_suffix(const char *path, const char *const *suffixes) {
    while (*suffixes && !pt_path_has_suffix(path, *suffixes))
        suffixes++;
    return *suffixes != NULL;
}

/* Whatever is meant as an image counts, so that one which can't be read is refused and not left out. */
static pt_status is_image(const listing *listing, const char *path, bool *is_one) {
    static const char *const of_format_1[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", NULL};
    static const char *const others[] = {".webp", ".bmp",  ".gif", ".tif", ".tiff", ".heic",
                                         ".heif", ".avif", ".jxl", ".jp2", ".ppm",  ".pgm",
                                         ".pbm",  ".pnm",  ".tga", ".dcm", ".exr",  NULL};
    *is_one = has_any_suffix(path, of_format_1);
    if (*is_one || pt_format_1_is_resumed(listing->dataset))
        return PT_OK;
    pt_file start = {0};
    pt_status status = pt_file_read_start(path, 4 * PT_KIB, &start);
    *is_one = status == PT_OK && (has_any_suffix(path, others) || pt_image_recognise(&start) ||
                                  pt_image_is_of_other_format(&start));
    pt_file_close(&start);
    return PT_AT(status, "%s", path);
}

const char *pt_photo_name(const pt_sample_set *set, const char *path) {
    return strcmp(path, set->path) != 0 ? path + strlen(set->path) + 1
           : strrchr(path, '/')         ? strrchr(path, '/') + 1
                                        : path;
}

static pt_status note_stray(listing *listing, const char *path) {
    return listing->strays++ == 0
               ? pt_text_set(&listing->first_stray, "%s", pt_photo_name(listing->set, path))
               : PT_OK;
}

static pt_status add_all(listing *listing, const char *path, int32_t label, int depth) {
    pt_words *photos = &listing->set->photos;
    pt_path_kind kind;
    PT_TRY(pt_path_look(path, &kind));
    if (kind != PT_FOLDER) {
        bool is_one = true;
        if (depth > 0)
            PT_TRY(is_image(listing, path, &is_one));
        if (!is_one)
            return note_stray(listing, path);
        PT_GROW(listing->labels, listing->count);
        listing->labels[listing->count++] = label;
        return pt_words_append(photos, path);
    }
    if (depth > DEEPEST_FOLDER)
        return PT_REFUSE("%s lies more than %d folders deep; does a link lead round in a circle?",
                         pt_photo_name(listing->set, path), DEEPEST_FOLDER);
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
    int label, before = listing->set->photos.count;
    int64_t number = 0;
    PT_TRY(pt_lexicon_find(&listing->classes, name, &label));
    if (label == PT_UNKNOWN_NAME && classes->count == 0) /* they were numbers */
        PT_TRY_AT(pt_parse_integer(name, (pt_bounds){0, INT32_MAX}, &number),
                  "the classes have no names, so its folders need numbers");
    else if (label == PT_UNKNOWN_NAME &&
             !(dataset->schema.are_classes_numbered &&
               pt_parse_integer(name, (pt_bounds){0, INT32_MAX}, &number) == PT_OK))
        return pt_refuse_class(dataset, name);
    PT_TRY(add_all(listing, pt_path_in(listing->set->path, name).text,
                   label == PT_UNKNOWN_NAME ? (int32_t)number : label, 1));
    if (listing->set->photos.count == before && dataset->learns_classes)
        return PT_REFUSE("its class folder %s has no image; move it elsewhere", name);
    return PT_OK;
}

static pt_status add_classes(listing *listing, const pt_words *names) {
    const char *folder = listing->set->path;
    if (pt_is_folder(pt_path_in(folder, "train").text) &&
        (pt_is_folder(pt_path_in(folder, "val").text) || pt_is_folder(pt_path_in(folder, "valid").text) ||
         pt_is_folder(pt_path_in(folder, "test").text)))
        return PT_REFUSE("its folders are parts of a data set, not classes; point data.train at its train "
                         "folder, and data.test at another");
    pt_dataset *dataset = listing->dataset;
    pt_words *classes = &dataset->schema.classes;
    PT_TRY(pt_lexicon_open(&listing->classes, classes, dataset->schema.case_rule, dataset->learns_classes));
    int folders = 0;
    for (int i = 0; i < names->count; i++) {
        pt_path path = pt_path_in(folder, names->items[i]);
        pt_path_kind kind;
        PT_TRY(pt_path_look(path.text, &kind));
        folders += kind == PT_FOLDER;
        PT_TRY(kind == PT_FOLDER ? add_class(listing, names->items[i]) : note_stray(listing, path.text));
    }
    if (dataset->learns_classes) {
        PT_TRY(pt_lexicon_settle(&listing->classes));
        pt_renumbering sorted = {0};
        pt_status status = pt_names_sort(classes, NULL, &sorted);
        for (int i = 0; i < listing->set->photos.count && status == PT_OK; i++)
            listing->labels[i] = sorted.numbers[(int)listing->labels[i]];
        free(sorted.numbers);
        PT_TRY(status);
        folders = classes->count;
    }
    if (folders < 1 + listing->dataset->learns_classes)
        return PT_REFUSE("it has %s; put each class's images in a folder of its name",
                         pt_text_counted(folders, "class folder").text);
    return PT_OK;
}

static pt_status find_photos(listing *listing) {
    const pt_data_options *options = listing->dataset->options;
    if (options->has_tokens)
        return PT_REFUSE(
            "the model starts with an embedding, so it reads text or tokens, and this is an image, or a "
            "folder with no shards of a known suffix; a glob names any files, as in FOLDER/*/*.dat");
    if (options->lacks_labels || listing->set->label_files.count > 0)
        return add_all(listing, listing->set->path, 0, 0);
    if (!pt_is_folder(listing->set->path) || options->label_kind == PT_REAL_LABELS)
        return PT_REFUSE("images get their labels from a folder of class folders, under cross_entropy or "
                         "bce, or from a folder of masks in data.train_labels");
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

static pt_status check_photo(const pt_dataset *dataset, const char *path, bool decodes) {
    pt_file file = {0};
    pt_image image = {0};
    pt_status status = pt_file_read(path, &file);
    if (status == PT_OK)
        status = decodes ? pt_image_decode(&file, 3, 1, dataset->schema.background, &image)
                         : pt_image_check(&file);
    pt_image_destroy(&image);
    pt_file_close(&file);
    return status;
}

/* Whoever finds one looks at them all, so that every worker says the same. */
static pt_status refuse_unreadable(const pt_dataset *dataset, const pt_sample_set *set, int found,
                                   bool decodes) {
    char cause[PT_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", pt_error_message());
    int count = 1, first = found;
    for (int i = 0; i < set->photos.count; i++) {
        if (i == found || check_photo(dataset, set->photos.items[i], decodes) == PT_OK)
            continue;
        count++;
        if (i < first) {
            first = i;
            snprintf(cause, sizeof cause, "%s", pt_error_message());
        }
    }
    return PT_REFUSE("%s: %s. %s of its %s can't be read", pt_photo_name(set, set->photos.items[first]),
                     cause, pt_text_number(count).text, pt_text_counted(set->photos.count, "image").text);
}

/* Decoding shows every fault, but would hold up a large data set, where only headers and ends are read. */
static pt_status check_own_part(const pt_dataset *dataset, const pt_sample_set *set, int64_t bytes) {
    int workers = (int)pt_max(dataset->options->workers, 1);
    bool decodes = bytes / workers <= 256 * PT_MIB;
    pt_range part = pt_range_piece(set->photos.count, workers, dataset->options->worker);
    for (int i = (int)part.first; i < part.first + part.count; i++) {
        pt_status status = check_photo(dataset, set->photos.items[i], decodes);
        if (status == PT_REFUSED)
            return refuse_unreadable(dataset, set, i, decodes);
        PT_TRY_AT(status, "%s", pt_photo_name(set, set->photos.items[i]));
    }
    return PT_OK;
}

static pt_status describe(listing *listing) {
    pt_sample_set *set = listing->set;
    const pt_data_options *options = listing->dataset->options;
    int count = listing->count;
    void *stamps, *labels;
    PT_TRY(pt_array_create(PT_U64, PT_SHAPE(count), &set->inputs, &stamps));
    PT_TRY(pt_array_create(PT_I32, PT_SHAPE(count), &set->labels, &labels));

    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        const char *name = pt_photo_name(set, set->photos.items[i]);
        int64_t size;
        uint64_t stamp = pt_path_stamp(set->photos.items[i], &size);
        if (stamp == 0 && errno != ENOENT)
            return PT_REFUSE("%s: %s", name, strerror(errno));
        set->photo_stamp = XXH3_64bits_withSeed(&stamp, sizeof stamp, set->photo_stamp);
        ((int32_t *)labels)[i] = (int32_t)listing->labels[i];
        ((uint64_t *)stamps)[i] = XXH3_64bits_withSeed(name, strlen(name), (uint64_t)size);
        bytes += size;
        if (options->lacks_labels)
            PT_TRY(pt_words_append(&set->tags, name));
    }
    if (options->lacks_labels)
        PT_TRY(pt_words_split(&set->headings, "file", ","));
    return options->only_shapes ? PT_OK : check_own_part(listing->dataset, set, bytes);
}

static pt_status list(listing *listing) {
    pt_sample_set *set = listing->set;
    set->kind = PT_PHOTO_ROWS;

    PT_TRY(find_photos(listing));
    if (set->photos.count == 0)
        return PT_REFUSE("it holds no image%s%s", listing->strays > 0 ? ", only others such as " : "",
                         listing->strays > 0 ? listing->first_stray : "");
    if (listing->strays > 0)
        pt_notify(
            listing->dataset->options->once, "%s: %s left out, such as %s: only images%s are samples",
            set->path, pt_text_counted(listing->strays, "file").text, listing->first_stray,
            listing->dataset->options->lacks_labels || set->label_files.count > 0 ? "" : " in class folders");
    PT_TRY(choose_shape(listing->dataset));
    return describe(listing);
}

pt_status pt_photos_list(pt_dataset *dataset, pt_sample_set *set) {
    listing listing = {dataset, set};
    pt_status status = list(&listing);
    pt_lexicon_close(&listing.classes);
    free(listing.labels);
    free(listing.first_stray);
    return status;
}

pt_status pt_photo_open(const pt_dataset *dataset, const char *path, pt_image *image) {
    pt_shape sample = dataset->shape;
    enum { MARGIN = 4 }; /* so that the smallest random crop still has the sample's resolution */
    pt_file file = {0};
    pt_status status = pt_file_read(path, &file);
    if (status == PT_OK)
        status =
            pt_image_decode(&file, (int)sample.size[0], MARGIN * (int)pt_max(sample.size[1], sample.size[2]),
                            dataset->schema.background, image);
    pt_file_close(&file);
    return PT_AT(status, "%s", path);
}
