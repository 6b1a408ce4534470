#include "runtime/data/image/masks.h"

#include "runtime/data/image/photos.h"
#include "runtime/data/labels.h"
#include "runtime/io/spill.h"

#include "runtime/kernels/learning.h"
#include <math.h>
#include <string.h>
#include <xxhash.h>

typedef struct {
    const pt_dataset *dataset;
    const pt_sample_set *set;
    pt_image mask, photo;
    pt_file file;
    struct {
        unsigned char colour[3];
        int row; /* of the first mask that has used it, and 1 */
    } indices[256];
} reader;

pt_path pt_mask_path(const char *folder, const char *image_name) {
    const char *dot = strrchr(image_name, '.');
    pt_path path;
    snprintf(path.text, sizeof path.text, "%s/%.*s.png", folder,
             (int)(dot && !strchr(dot, '/') ? (size_t)(dot - image_name) : strlen(image_name)), image_name);
    return path;
}

static pt_path path_of(const pt_sample_set *set, int row) {
    const char *name = pt_photo_name(set, set->photos.items[row]);
    pt_path same = pt_path_in(set->labels_path, name);
    if (pt_path_has_suffix(name, ".png") && pt_file_exists(same.text))
        return same;
    pt_path lower = pt_mask_path(set->labels_path, name), upper = lower;
    memcpy(upper.text + strlen(upper.text) - 3, "PNG", 3);
    return !pt_file_exists(lower.text) && pt_file_exists(upper.text) ? upper : lower;
}

/* Either may have been scaled, and a JPEG comes smaller; but other proportions mean that one is turned or
 * cut. */
static pt_status read_pair(reader *reader, int row, const char *path) {
    pt_image *mask = &reader->mask, *photo = &reader->photo;
    pt_image_destroy(mask);
    pt_image_destroy(photo);
    pt_file_close(&reader->file);
    PT_TRY(pt_photo_open(reader->dataset, reader->set->photos.items[row], photo));
    PT_TRY_AT(pt_file_read(path, &reader->file), "%s", path);
    PT_TRY_AT(pt_image_decode_mask(&reader->file, mask), "%s", path);
    double width = (double)photo->width * mask->height / photo->height;
    return fabs(width - mask->width) <= 0.02 * width + 1
               ? PT_OK
               : PT_REFUSE("%s is %d wide and %d high, and its image, upright, has other proportions", path,
                           mask->width, mask->height);
}

/* An editor that makes each file's palette anew gives one colour other indices. */
static pt_status check_palette(reader *reader, int row) {
    pt_range palette = pt_png_palette(&reader->file);
    bool is_used[256] = {0};
    for (int64_t i = 0; palette.count > 0 && i < (int64_t)reader->mask.height * reader->mask.width; i++)
        is_used[reader->mask.pixels[i]] = true;
    for (int64_t index = 0; index < pt_min(palette.count / 3, 256); index++) {
        const unsigned char *colour = reader->file.bytes + palette.first + 3 * index;
        int first = reader->indices[index].row - 1;
        if (is_used[index] && first >= 0 && memcmp(colour, reader->indices[index].colour, 3) != 0)
            return PT_REFUSE(
                "%s and %s give the index %d different colours, so it may not mean one class; save all "
                "masks with one palette, or with the classes as grey values",
                path_of(reader->set, first).text, path_of(reader->set, row).text, (int)index);
        if (is_used[index] && first < 0) {
            memcpy(reader->indices[index].colour, colour, 3);
            reader->indices[index].row = row + 1;
        }
    }
    return PT_OK;
}

/* What follows the masks' values in their file. */
typedef struct {
    int64_t white_pixels;
    int64_t black_and_white, with_others; /* masks; the former have some white */
    int64_t first_with_others;
} census;

static pt_status write_masks(void *context, FILE *stream) {
    reader *reader = context;
    const pt_image *mask = &reader->mask;
    int64_t height = reader->dataset->shape.size[1], width = reader->dataset->shape.size[2];
    census census = {0};
    pt_task_progress progress = {reader->dataset->options->listener, "reading masks"};
    for (int row = 0; row < reader->set->photos.count && !ferror(stream); row++) {
        PT_TRY(read_pair(reader, row, path_of(reader->set, row).text));
        PT_TRY(check_palette(reader, row));
        int64_t white = 0, black = 0;
        for (int64_t pixel = 0; pixel < height * width; pixel++) {
            uint32_t stored =
                pt_image_value(mask, pt_nearest_place(pixel / width, height, mask->height) * mask->width +
                                         pt_nearest_place(pixel % width, width, mask->width));
            int16_t value = (int16_t)(stored == UINT16_MAX ? PT_WHITE : pt_min(stored, INT16_MAX));
            white += value == PT_WHITE;
            black += value == 0;
            fwrite_unlocked(&value, sizeof value, 1, stream);
        }
        bool has_others = white + black < height * width;
        census.first_with_others = census.with_others == 0 ? row : census.first_with_others;
        census.white_pixels += white;
        census.black_and_white += white > 0 && !has_others;
        census.with_others += has_others;
        pt_task_progress_tell(&progress, (row + 1.0) / reader->set->photos.count);
    }
    fwrite(&census, sizeof census, 1, stream);
    return PT_OK;
}

static int64_t count_pixels(const pt_file *masks) {
    return (masks->size - (int64_t)sizeof(census)) / (int64_t)sizeof(int16_t);
}

typedef struct {
    const pt_file *masks;
    int16_t white;
} numbering;

static pt_status write_classes(void *context, FILE *stream) {
    const numbering *numbering = context;
    const int16_t *values = (const void *)numbering->masks->bytes;
    for (int64_t i = 0; i < count_pixels(numbering->masks); i++)
        fwrite_unlocked(values[i] == PT_WHITE ? &numbering->white : &values[i], sizeof *values, 1, stream);
    return PT_OK;
}

static pt_status stamp_all(const pt_dataset *dataset, const pt_sample_set *set, uint64_t *stamp) {
    *stamp = XXH3_64bits_withSeed(dataset->shape.size, 3 * sizeof(int64_t), set->photo_stamp);
    for (int row = 0; row < set->photos.count; row++) {
        pt_path path = path_of(set, row);
        uint64_t own = pt_path_stamp(path.text, &(int64_t){0});
        if (own == 0)
            return PT_REFUSE("%s has no mask: there is no %s", set->photos.items[row], path.text);
        *stamp = XXH3_64bits_withSeed(&own, sizeof own, *stamp);
    }
    return PT_OK;
}

/* Masks of nothing but black and white have two classes. Among others, 255 marks what is left out, as in
 * Pascal VOC and Cityscapes. */
static pt_status number_classes(pt_dataset *dataset, const pt_file *masks, pt_sample_set *set) {
    pt_schema *schema = &dataset->schema;
    census census;
    memcpy(&census, masks->bytes + masks->size - sizeof census, sizeof census);
    bool has_others = census.with_others > 0,
         is_mostly_black_and_white = census.black_and_white >= census.with_others;
    if (schema->mask_rule == PT_NO_MASKS)
        schema->mask_rule = has_others && !is_mostly_black_and_white ? PT_WHITE_IS_IGNORED : PT_WHITE_IS_ONE;
    if (schema->mask_rule == PT_WHITE_IS_ONE && has_others)
        return PT_REFUSE(
            "%s has other values than 0 and 255, unlike most masks that train, in which 255 is a class; "
            "save all alike",
            path_of(set, (int)census.first_with_others).text);
    if (schema->mask_rule == PT_WHITE_IS_IGNORED && census.white_pixels > 0 &&
        dataset->options->label_kind != PT_CLASS_LABELS)
        return PT_REFUSE("%s has other values than 0 and 255, and bce takes only those, or only 0 and 1",
                         path_of(set, (int)census.first_with_others).text);
    if (schema->mask_rule == PT_WHITE_IS_IGNORED && census.white_pixels > 0)
        pt_notify(dataset->options->once,
                  "%s: %.3g%% of the pixels are 255, which is no class but marks what doesn't count",
                  set->labels_path, 100 * (double)census.white_pixels / (double)count_pixels(masks));
    numbering numbering = {masks, schema->mask_rule == PT_WHITE_IS_ONE ? 1 : PT_IGNORED_LABEL};
    return pt_spill(pt_spill_key(masks->stamp, "classes", schema->mask_rule), write_classes, &numbering,
                    &set->labels.storage);
}

pt_status pt_masks_read(pt_dataset *dataset, pt_sample_set *set) {
    if (set->label_files.count > 1 || !pt_is_folder(set->labels_path))
        return PT_REFUSE(
            "%s: images get their labels from their class folders, or from one folder of PNG masks",
            set->labels_path);
    if (dataset->options->label_kind == PT_REAL_LABELS)
        return PT_REFUSE("%s: masks hold classes, which are for cross_entropy or bce", set->labels_path);
    uint64_t stamp;
    PT_TRY(stamp_all(dataset, set, &stamp));
    dataset->schema.framing.stretches = true;
    pt_array_close(&set->labels);
    reader reader = {dataset, set};
    pt_file masks;
    pt_status status = pt_spill(pt_spill_key(stamp, "masks", 0), write_masks, &reader, &masks);
    if (status == PT_OK)
        status = number_classes(dataset, &masks, set);
    set->labels = (pt_array){set->labels.storage.bytes, PT_I16,
                             PT_SHAPE(set->photos.count, dataset->shape.size[1], dataset->shape.size[2]),
                             set->labels.storage};
    pt_file_close(&masks);
    pt_file_close(&reader.file);
    pt_image_destroy(&reader.mask);
    pt_image_destroy(&reader.photo);
    return status;
}
