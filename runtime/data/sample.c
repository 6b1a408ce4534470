#include "runtime/data/sample.h"

#include "runtime/base/vectorised.h"
#include "runtime/data/image/photos.h"
#include "runtime/data/labels.h"
#include "runtime/data/storage/paging.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/data/table/table.h"
#include "runtime/data/text/passages.h"
#include "runtime/data/text/windows.h"
#include "runtime/kernels/kernels.h"

#include <math.h>

static void read_integers(const pt_array *array, int64_t *values) {
    for (int64_t done = 0; done < array->shape.size[0];) {
        pt_array run = pt_array_contiguous(array, done, array->shape.size[0] - done);
        for (int64_t i = 0; i < run.shape.size[0]; i++)
            values[done++] = (int64_t)pt_array_at(&run, i);
    }
}

PT_VECTORISED static void scale_bytes(const unsigned char *bytes, int64_t count, float *values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)bytes[i] / 255.0F;
}

static pt_resizing cover(const pt_image *image, pt_framing framing, pt_box *wanted) {
    double scale = fmax(framing.scale, 1);
    int64_t height = (int64_t)(wanted->height * scale + 1e-6),
            width = (int64_t)(wanted->width * scale + 1e-6);
    pt_resizing size = {(int)pt_min(pt_max(height, width * image->height / image->width), INT32_MAX),
                        (int)pt_min(pt_max(width, height * image->width / image->height), INT32_MAX),
                        framing.is_bicubic};
    double (*whole)(double) = framing.scale > 0 ? floor : rint;
    wanted->top = (int)whole((double)(size.height - wanted->height) / 2);
    wanted->left = (int)whole((double)(size.width - wanted->width) / 2);
    return size;
}

/* A random part of the image, or else what the schema's framing takes. */
static pt_status cut_out(const pt_dataset *dataset, const pt_image *image, const pt_random *random,
                         int64_t row, float *values) {
    pt_shape shape = dataset->shape;
    pt_framing framing = dataset->schema.framing;
    pt_box from = {0, 0, image->height, image->width},
           wanted = {0, 0, (int)shape.size[shape.rank - 2], (int)pt_shape_last(shape)};
    pt_resizing size = random || framing.stretches
                           ? (pt_resizing){wanted.height, wanted.width, framing.is_bicubic}
                           : cover(image, framing, &wanted);
    if (random)
        from = pt_augment_choose_box(*random, row, image->height, image->width);
    if (image->is_deep)
        return pt_image_resample_deep(image, from, size, wanted, values);
    int64_t count = (int64_t)image->channels * wanted.height * wanted.width;
    unsigned char *planes;
    PT_NEW(planes, count);
    pt_status status = pt_image_resample(image, from, size, wanted, planes);
    scale_bytes(planes, count, values);
    free(planes);
    return status;
}

static pt_status read_photo(const pt_dataset *dataset, const char *path, const pt_random *random, int64_t row,
                            float *values) {
    pt_image image = {0};
    pt_status status = pt_photo_open(dataset, path, &image);
    if (status == PT_OK)
        status = cut_out(dataset, &image, random, row, values);
    pt_image_destroy(&image);
    return status;
}

static pt_status read_values(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                             const pt_array *array, const pt_random *box_random, float *values) {
    pt_shape shape = dataset->shape;
    int64_t count = pt_shape_count(shape);
    if (set->kind == PT_PHOTO_ROWS)
        return read_photo(dataset, set->photos.items[row], box_random, row, values);
    if (set->kind == PT_TABLE_ROWS)
        pt_table_expand(&dataset->schema, array, &(pt_scaling){0}, values);
    else if (array->type != PT_U8)
        pt_array_read(array, (pt_range){0, count}, values);
    else if (!box_random)
        scale_bytes(pt_array_contiguous(array, 0, count).data, count, values);
    for (int64_t first = 0; first < count && box_random;) {
        pt_image plane = {(int)shape.size[shape.rank - 2], (int)pt_shape_last(shape), 1,
                          (unsigned char *)pt_array_contiguous(array, 0, count).data + first};
        PT_TRY(cut_out(dataset, &plane, box_random, row, values + first));
        first += (int64_t)plane.height * plane.width;
    }
    return PT_OK;
}

bool pt_sample_is_wide(const pt_dataset *dataset, const pt_array *array) {
    return array->data && array->type != PT_F32 && pt_type_size(array->type) >= 4 &&
           !dataset->schema.is_format_1;
}

static void read_wide(const pt_dataset *dataset, const pt_sample_set *set, const pt_array *row,
                      float *values) {
    const pt_schema *schema = &dataset->schema;
    if (set->kind == PT_TABLE_ROWS) {
        pt_table_expand(schema, row, &schema->inputs, values);
        return;
    }
    pt_scaler scaler = {&schema->inputs};
    for (int64_t i = 0, count = pt_shape_count(dataset->shape); i < count; i++)
        values[i] = pt_scaler_next(&scaler, pt_array_at(row, i));
}

static int64_t supplied_index(const pt_dataset *dataset, const pt_sample_set *set, int64_t row) {
    return set == &dataset->test_set ? dataset->options->supplier->train_count + row : row;
}

/* `stored` is the row of the set's inputs. */
static pt_status read_input(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                            const pt_array *stored, const pt_random *random, void *input) {
    int64_t count = pt_shape_count(dataset->shape);
    const pt_supplier *supplier = dataset->options->supplier;
    bool moves = random && (dataset->augmentation.flips || dataset->augmentation.padding > 0);
    if (!dataset->has_tokens && !moves && dataset->schema.inputs.means.count > 0 &&
        set->kind != PT_PHOTO_ROWS && pt_sample_is_wide(dataset, &set->inputs)) {
        read_wide(dataset, set, stored, input);
        return PT_OK;
    }
    if (set->kind == PT_SUPPLIED_ROWS)
        supplier->read_input(supplier->context, dataset, supplied_index(dataset, set, row),
                             random ? (int64_t)random->step : -1, input);
    else if (set->kind == PT_WINDOW_ROWS)
        pt_window_read_tokens(set, row, input);
    else if (set->kind == PT_PASSAGE_ROWS)
        pt_passage_read_tokens(dataset, set, row, input);
    else if (dataset->has_tokens)
        read_integers(stored, input);
    else
        PT_TRY(read_values(dataset, set, row, stored, dataset->augmentation.crops_and_resizes ? random : NULL,
                           input));
    if (dataset->has_tokens)
        return PT_OK;
    if (random)
        pt_augment_move(&dataset->augmentation, *random, row, dataset->shape, input);
    pt_scaling_apply(&dataset->schema.inputs, count, input);
    return PT_OK;
}

pt_status pt_sample_read_input(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                               const pt_random *random, void *input) {
    PT_TRY(pt_row_check(dataset, set, row));
    bool is_stored = set->kind == PT_ARRAY_ROWS || set->kind == PT_TEXT_ROWS || set->kind == PT_TABLE_ROWS;
    int64_t size = is_stored ? pt_array_row_size(&set->inputs) : 0;
    double *room = NULL;
    if (is_stored && set->is_paged)
        PT_TRY_ALLOCATION(room = malloc((size_t)size * sizeof *room));
    pt_array stored =
        is_stored ? pt_paging_fetch(set, &set->inputs, (pt_range){row * size, size}, room) : (pt_array){0};
    pt_status status = read_input(dataset, set, row, &stored, random, input);
    free(room);
    return status;
}

int32_t pt_sample_length(const pt_dataset *dataset, const pt_sample_set *set, int64_t row) {
    if (set->kind == PT_PASSAGE_ROWS)
        return pt_set_find_record(set, row).count;
    pt_scan scan = {set, &set->inputs};
    int64_t width = pt_shape_count(dataset->shape), length = 1;
    for (int64_t i = 1; i < width; i++)
        length =
            pt_scan_at(&scan, row * width + i) != (double)dataset->options->padding_token ? i + 1 : length;
    return (int32_t)length;
}

pt_array pt_sample_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row) {
    const pt_supplier *supplier = dataset->options->supplier;
    pt_shape shape = PT_SHAPE(pt_label_form_count(&dataset->form));
    if (set->kind != PT_SUPPLIED_ROWS && set->kind != PT_WINDOW_ROWS)
        return pt_paging_fetch(set, &set->labels, (pt_range){row * shape.size[0], shape.size[0]},
                               dataset->label_room);
    if (set->kind == PT_WINDOW_ROWS)
        pt_window_read_labels(set, row, dataset->label_room);
    else
        supplier->read_labels(supplier->context, dataset, supplied_index(dataset, set, row),
                              dataset->label_room);
    return (pt_array){(unsigned char *)dataset->label_room,
                      dataset->form.kind == PT_CLASS_LABELS ? PT_I64 : PT_F32, shape};
}

pt_label_view pt_sample_view_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                                    const pt_random *random) {
    pt_label_view view = {pt_sample_labels(dataset, set, row), random && dataset->augmentation.moves_labels,
                          .padding = dataset->form.kind == PT_CLASS_LABELS ? PT_IGNORED_LABEL : 0};
    if (view.moves)
        view.motion = pt_motion_of(&dataset->augmentation, *random, row, dataset->shape);
    return view;
}

double pt_label_view_at(const pt_label_view *view, int64_t index) {
    int64_t source = view->moves ? pt_motion_source(&view->motion, index) : index;
    return source < 0 ? view->padding : pt_array_at(&view->given, source);
}

void pt_sample_read_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                           const pt_random *random, void *labels) {
    pt_label_view view = pt_sample_view_labels(dataset, set, row, random);
    int64_t count = view.given.shape.size[0];
    pt_scaler scaler = {&dataset->schema.labels};
    if (dataset->form.kind == PT_CLASS_LABELS) {
        for (int64_t i = 0; i < count; i++)
            ((int64_t *)labels)[i] = (int64_t)pt_label_view_at(&view, i);
    } else if (view.moves || pt_sample_is_wide(dataset, &view.given)) {
        for (int64_t i = 0; i < count; i++)
            ((float *)labels)[i] = pt_scaler_next(&scaler, pt_label_view_at(&view, i));
    } else {
        pt_array_read(&view.given, (pt_range){0, count}, labels);
        pt_scaling_apply(scaler.scaling, count, labels);
    }
}
