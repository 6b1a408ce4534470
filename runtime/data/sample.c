#include "runtime/data/sample.h"

#include "runtime/data/augment.h"
#include "runtime/data/photos.h"
#include "runtime/data/table.h"
#include "runtime/vectorised.h"

#include <math.h>

static void read_integers(const pt_array *array, pt_range elements, int64_t *values) {
    for (int64_t i = 0; i < elements.count; i++)
        values[i] = (int64_t)pt_array_at(array, elements.first + i);
}

PT_VECTORISED static void scale_bytes(const unsigned char *bytes, int64_t count, float *values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)bytes[i] / 255.0F;
}

/* A random part of the image, or else its centre once it is scaled to cover the sample, as torchvision's
 * Resize and CenterCrop have it. */
static pt_status cut_out(const pt_image *image, pt_shape shape, const pt_random *random, int64_t row,
                         float *values) {
    pt_box from = {0, 0, image->height, image->width},
           wanted = {0, 0, (int)shape.size[shape.rank - 2], (int)pt_shape_last(shape)};
    int64_t height = wanted.height, width = wanted.width;
    if (random) {
        from = pt_augment_choose_box(*random, row, image->height, image->width);
    } else {
        height = pt_min(pt_max(height, (int64_t)wanted.width * image->height / image->width), INT32_MAX);
        width = pt_min(pt_max(width, (int64_t)wanted.height * image->width / image->height), INT32_MAX);
        wanted.top = (int)lrint((double)(height - wanted.height) / 2);
        wanted.left = (int)lrint((double)(width - wanted.width) / 2);
    }
    int64_t count = (int64_t)image->channels * wanted.height * wanted.width;
    unsigned char *planes;
    PT_NEW(planes, count);
    pt_status status = pt_image_resample(image, from, (int)height, (int)width, wanted, planes);
    scale_bytes(planes, count, values);
    free(planes);
    return status;
}

static pt_status read_photo(const char *path, pt_shape shape, const pt_random *random, int64_t row,
                            float *values) {
    pt_image image = {0};
    pt_status status = pt_photo_open(path, shape, &image);
    if (status == PT_OK)
        status = cut_out(&image, shape, random, row, values);
    pt_image_destroy(&image);
    return status;
}

static pt_status read_values(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                             const pt_random *box_random, float *values) {
    const pt_array *array = &set->inputs;
    pt_shape shape = dataset->shape;
    int64_t count = pt_shape_count(shape);
    if (set->kind == PT_PHOTO_ROWS)
        return read_photo(set->photos.items[row], shape, box_random, row, values);
    if (set->kind == PT_TABLE_ROWS)
        pt_table_expand(&dataset->schema.columns, (const float *)array->data + row * array->shape.size[1],
                        values);
    else if (array->type != PT_U8)
        pt_array_read(array, (pt_range){row * count, count}, values);
    else if (!box_random)
        scale_bytes(array->data + row * count, count, values);
    for (int64_t first = 0; first < count && box_random;) {
        pt_image plane = {(int)shape.size[shape.rank - 2], (int)pt_shape_last(shape), 1,
                          (unsigned char *)array->data + row * count + first};
        PT_TRY(cut_out(&plane, shape, box_random, row, values + first));
        first += (int64_t)plane.height * plane.width;
    }
    return PT_OK;
}

static int64_t supplied_index(const pt_dataset *dataset, const pt_sample_set *set, int64_t row) {
    return set == &dataset->test_set ? dataset->options->supplier->train_count + row : row;
}

pt_status pt_sample_read_input(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                               const pt_random *random, void *input) {
    int64_t count = pt_shape_count(dataset->shape);
    const pt_supplier *supplier = dataset->options->supplier;
    if (set->kind == PT_SUPPLIED_ROWS)
        supplier->read_input(supplier->context, dataset, supplied_index(dataset, set, row),
                             random ? (int64_t)random->step : -1, input);
    else if (dataset->has_tokens)
        read_integers(&set->inputs, (pt_range){row * count, count}, input);
    else
        PT_TRY(
            read_values(dataset, set, row, dataset->augmentation.crops_and_resizes ? random : NULL, input));
    if (dataset->has_tokens)
        return PT_OK;
    if (random)
        pt_augment_move(&dataset->augmentation, *random, row, dataset->shape, input);
    pt_scaling_apply(&dataset->schema.inputs, count, input);
    return PT_OK;
}

pt_array pt_sample_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row) {
    const pt_supplier *supplier = dataset->options->supplier;
    pt_shape shape = PT_SHAPE(pt_label_form_count(&dataset->form));
    if (set->kind != PT_SUPPLIED_ROWS)
        return (pt_array){pt_element(set->labels.type, set->labels.data, row * shape.size[0]),
                          set->labels.type, shape};
    supplier->read_labels(supplier->context, dataset, supplied_index(dataset, set, row),
                          dataset->supplied_labels);
    return (pt_array){(unsigned char *)dataset->supplied_labels,
                      dataset->form.kind == PT_CLASS_LABELS ? PT_I64 : PT_F32, shape};
}

void pt_sample_read_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row, void *labels) {
    pt_array given = pt_sample_labels(dataset, set, row);
    int64_t count = given.shape.size[0];
    if (dataset->form.kind == PT_CLASS_LABELS) {
        read_integers(&given, (pt_range){0, count}, labels);
        return;
    }
    pt_array_read(&given, (pt_range){0, count}, labels);
    pt_scaling_apply(&dataset->schema.labels, count, labels);
}
