#include "runtime/data/sampler.h"

#include "runtime/kernels.h"

int64_t pt_sampler_steps_per_epoch(const pt_sampler *sampler) {
    return pt_divide_up(sampler->samples->count, sampler->batch_size);
}

pt_batch pt_sampler_batch(const pt_sampler *sampler, int64_t step) {
    int64_t steps = pt_sampler_steps_per_epoch(sampler), count = sampler->samples->count;
    int64_t first = step % steps * sampler->batch_size;
    pt_batch batch = {.sampler = sampler,
                      .step = step,
                      .epoch = step / steps,
                      .places = {first, pt_min(sampler->batch_size, count - first)}};
    if (sampler->shuffle)
        batch.order = pt_permutation_of(
            pt_random_for(sampler->dataset->seed, "shuffle", "", (uint64_t)batch.epoch), count);
    return batch;
}

static int64_t follow(const pt_permutation *order, int64_t place) {
    return order->count > 0 ? pt_permutation_at(order, place) : place;
}

int64_t pt_batch_row(const pt_batch *batch, int64_t index) {
    const pt_samples *samples = batch->sampler->samples;
    return follow(&samples->order, samples->first + follow(&batch->order, batch->places.first + index));
}

static void read_rows(const pt_batch *batch, pt_range part, const pt_array *array, int64_t width,
                      bool as_integers, void *rows) {
    for (int64_t i = 0; i < part.count; i++) {
        int64_t first = pt_batch_row(batch, part.first + i) * width;
        if (!as_integers)
            pt_array_read(array, (pt_range){first, width}, (float *)rows + i * width);
        else
            for (int64_t j = 0; j < width; j++)
                ((int64_t *)rows)[i * width + j] = (int64_t)pt_array_at(array, first + j);
    }
}

void pt_batch_read_inputs(const pt_batch *batch, pt_range part, void *inputs) {
    const pt_dataset *dataset = batch->sampler->dataset;
    const pt_array *array = batch->sampler->samples->inputs;
    int64_t width = pt_shape_count(dataset->shape);
    read_rows(batch, part, array, width, dataset->has_tokens, inputs);
    if (array->type == PT_U8 && !dataset->has_tokens)
        for (int64_t i = 0; i < part.count * width; i++)
            ((float *)inputs)[i] /= 255.0F;
}

void pt_batch_read_labels(const pt_batch *batch, pt_range part, void *labels) {
    const pt_label_form *form = &batch->sampler->dataset->form;
    read_rows(batch, part, batch->sampler->samples->labels, pt_label_form_count(form),
              form->kind == PT_CLASS_LABELS, labels);
}

pt_label_census pt_batch_count_labels(const pt_batch *batch, const double *class_weights) {
    const pt_dataset *dataset = batch->sampler->dataset;
    int64_t width = pt_label_form_count(&dataset->form), all = batch->places.count * width;
    if (!class_weights && !dataset->ignores_labels)
        return (pt_label_census){all, (double)all};
    pt_label_census census = {0};
    for (int64_t i = 0; i < batch->places.count; i++) {
        int64_t first = pt_batch_row(batch, i) * width;
        for (int64_t j = 0; j < width; j++) {
            int64_t label = (int64_t)pt_array_at(batch->sampler->samples->labels, first + j);
            if (label == PT_IGNORED_LABEL)
                continue;
            census.count++;
            census.weight += class_weights ? class_weights[label] : 1.0;
        }
    }
    return census;
}
