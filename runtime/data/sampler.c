#include "runtime/data/sampler.h"

#include "runtime/data/sample.h"
#include "runtime/data/text/windows.h"
#include "runtime/kernels/kernels.h"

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

int64_t pt_batch_row(const pt_batch *batch, int64_t index) {
    int64_t place = batch->places.first + index;
    return pt_samples_row(batch->sampler->samples,
                          batch->order.count > 0 ? pt_permutation_at(&batch->order, place) : place);
}

static pt_random augmentation_of(const pt_batch *batch) {
    return pt_random_for(batch->sampler->dataset->seed, "augment", "", (uint64_t)batch->epoch);
}

pt_status pt_batch_read_inputs(const pt_batch *batch, pt_range part, void *inputs) {
    const pt_sampler *sampler = batch->sampler;
    const pt_dataset *dataset = sampler->dataset;
    pt_random random = augmentation_of(batch);
    for (int64_t i = 0; i < part.count; i++)
        PT_TRY(pt_sample_read_input(
            dataset, sampler->samples->set, pt_batch_row(batch, part.first + i),
            sampler->augments ? &random : NULL,
            pt_element(dataset->has_tokens ? PT_I64 : PT_F32, inputs, i * pt_shape_count(dataset->shape))));
    return PT_OK;
}

void pt_batch_read_labels(const pt_batch *batch, pt_range part, void *labels) {
    const pt_dataset *dataset = batch->sampler->dataset;
    pt_random random = augmentation_of(batch);
    for (int64_t i = 0, width = pt_label_form_count(&dataset->form); i < part.count; i++)
        pt_sample_read_labels(
            dataset, batch->sampler->samples->set, pt_batch_row(batch, part.first + i),
            batch->sampler->augments ? &random : NULL,
            pt_element(dataset->form.kind == PT_CLASS_LABELS ? PT_I64 : PT_F32, labels, i * width));
}

void pt_batch_read_starts(const pt_batch *batch, pt_range part, int32_t *starts) {
    for (int64_t i = 0; i < part.count; i++)
        pt_window_read_starts(batch->sampler->samples->set, pt_batch_row(batch, part.first + i),
                              starts + i * pt_shape_count(batch->sampler->dataset->shape));
}

pt_label_totals pt_batch_count_labels(const pt_batch *batch, const double *class_weights) {
    const pt_dataset *dataset = batch->sampler->dataset;
    int64_t width = pt_label_form_count(&dataset->form), all = batch->places.count * width;
    if (!class_weights && !dataset->ignores_labels)
        return (pt_label_totals){all, (double)all};
    pt_label_totals label_totals = {0};
    pt_random random = augmentation_of(batch);
    for (int64_t i = 0; i < batch->places.count; i++) {
        pt_label_view labels =
            pt_sample_view_labels(dataset, batch->sampler->samples->set, pt_batch_row(batch, i),
                                  batch->sampler->augments ? &random : NULL);
        for (int64_t j = 0; j < width; j++) {
            int64_t label = (int64_t)pt_label_view_at(&labels, j);
            if (label == PT_IGNORED_LABEL)
                continue;
            label_totals.count++;
            label_totals.weight += class_weights ? class_weights[label] : 1.0;
        }
    }
    return label_totals;
}
