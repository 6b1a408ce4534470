#include "launch/train/mask_files.h"

#include "runtime/data/image/masks.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/images/image.h"

#include <libgen.h>
#include <png.h>

pt_status pt_mask_files_begin(const pt_dataset *dataset, const char *folder) {
    if (!pt_label_form_is_mask(&dataset->form) || pt_label_form_classes(&dataset->form) > PT_WHITE)
        return PT_REFUSE("--output %s: a folder is for masks of up to %d classes; end the name in .npy for "
                         "the raw outputs, or in .csv or .jsonl for a table",
                         folder, PT_WHITE);
    if (dataset->train_set.kind == PT_PHOTO_ROWS && !dataset->schema.framing.stretches)
        return PT_REFUSE("these weights weren't trained on a folder of masks, so they see only an image's "
                         "centre; write a .npy");
    return pt_folder_create(folder);
}

/* It has the output's size to begin with. */
static pt_status take_size_of_photo(const char *path, png_image *mask) {
    pt_file file = {0};
    pt_image photo = {0};
    pt_status status = pt_file_read(path, &file);
    if (status == PT_OK)
        status = pt_image_decode(&file, 1, 0, PT_AS_IN_FORMAT_1, &photo);
    mask->height = (png_uint_32)photo.height;
    mask->width = (png_uint_32)photo.width;
    pt_image_destroy(&photo);
    pt_file_close(&file);
    return PT_AT(status, "%s", path);
}

static pt_status write_png(const char *path, png_image *mask, const unsigned char *pixels) {
    pt_path folder;
    snprintf(folder.text, sizeof folder.text, "%s", path);
    PT_TRY(pt_folder_create(dirname(folder.text)));
    if (pt_file_exists(path))
        return PT_REFUSE("two images would have the mask %s; rename one", path);
    pt_atomic_file atomic = {0};
    pt_status status = pt_atomic_file_open(&atomic, path);
    if (status == PT_OK)
        status = png_image_write_to_stdio(mask, atomic.stream, 0, pixels, 0, NULL)
                     ? pt_atomic_file_commit(&atomic)
                     : PT_FAIL("can't write %s: %s", path, mask->message);
    pt_atomic_file_close(&atomic);
    return status;
}

pt_status pt_mask_files_write(const pt_dataset *dataset, const char *folder, int64_t row,
                              const float *outputs) {
    const pt_sample_set *set = &dataset->train_set;
    pt_shape shown = pt_label_form_shown(&dataset->form);
    int64_t height = shown.size[1], width = shown.size[2];
    png_image mask = {.version = PNG_IMAGE_VERSION, (png_uint_32)width, (png_uint_32)height, PNG_FORMAT_GRAY};
    bool has_photos = set->kind == PT_PHOTO_ROWS;
    if (has_photos)
        PT_TRY(take_size_of_photo(set->photos.items[row], &mask));
    unsigned char *pixels;
    PT_NEW(pixels, (int64_t)mask.height * mask.width);
    for (int64_t pixel = 0; pixel < (int64_t)mask.height * mask.width; pixel++) {
        int64_t guess =
            pt_label_form_guess(&dataset->form, outputs,
                                pt_nearest_place(pixel / mask.width, mask.height, height) * width +
                                    pt_nearest_place(pixel % mask.width, mask.width, width));
        pixels[pixel] =
            (unsigned char)(guess == 1 && dataset->schema.mask_rule == PT_WHITE_IS_ONE ? PT_WHITE : guess);
    }
    pt_status status = write_png(
        pt_mask_path(folder, has_photos ? set->tags.items[row] : pt_phrase_of("%06lld", (long long)row).text)
            .text,
        &mask, pixels);
    free(pixels);
    return status;
}
