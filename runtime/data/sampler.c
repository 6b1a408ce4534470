#include "runtime/data/sampler.h"

#include "runtime/data/sample.h"
#include "runtime/data/text/windows.h"
#include "runtime/kernels/kernels.h"
#include <math.h>

static int64_t steps_in(const pt_sampler *sampler, int64_t samples) {
    return sampler->drops_last ? samples / sampler->batch_size : pt_divide_up(samples, sampler->batch_size);
}

int64_t pt_sampler_steps_per_epoch(const pt_sampler *sampler) {
    int64_t count = sampler->samples->count;
    return count > 0 ? pt_max(steps_in(sampler, count), 1) : 0;
}

static pt_permutation order_of(const pt_sampler *sampler, int64_t epoch, int64_t count) {
    return sampler->shuffle
               ? pt_permutation_of(pt_random_for(sampler->dataset->seed, "shuffle", "", (uint64_t)epoch),
                                   count)
               : (pt_permutation){0};
}

/* A step before the origin, as a plan asks for, counts from the start. */
static const pt_data_position *origin_for(const pt_sampler *sampler, int64_t step) {
    static const pt_data_position start;
    return sampler->origin && step >= sampler->origin->step ? sampler->origin : &start;
}

pt_batch pt_sampler_batch(const pt_sampler *sampler, int64_t step) {
    const pt_data_position *origin = origin_for(sampler, step);
    int64_t count = sampler->samples->count, size = sampler->batch_size, since = step - origin->step;
    if (sampler->probabilities) {
        int64_t first = origin->drawn + since * size;
        return (pt_batch){
            sampler, step, first / count, {first, size}, (first + size) / count > first / count};
    }
    int64_t epoch = origin->sources[0].draws / count, first = origin->sources[0].draws % count,
            steps =
                first > 0 ? steps_in(sampler, count - first) : 0; /* that are left of the origin's epoch */
    if (since >= steps) {
        since -= steps;
        steps = pt_max(pt_sampler_steps_per_epoch(sampler), 1);
        epoch += (first > 0) + since / steps;
        since %= steps;
        first = 0;
    }
    first += since * size;
    return (pt_batch){sampler,
                      step,
                      epoch,
                      {first, pt_min(size, count - first)},
                      since + 1 == steps,
                      order_of(sampler, epoch, count)};
}

int64_t pt_sampler_steps_for(const pt_sampler *sampler, int64_t epochs) {
    const pt_data_position *origin = origin_for(sampler, INT64_MAX);
    int64_t count = sampler->samples->count, epoch = origin->sources[0].draws / count,
            first = origin->sources[0].draws % count;
    if (sampler->probabilities)
        return origin->step + pt_divide_up(pt_max(epochs * count - origin->drawn, 0), sampler->batch_size);
    if (epochs <= epoch)
        return origin->step;
    return origin->step + (first > 0 ? steps_in(sampler, count - first) : 0) +
           (epochs - epoch - (first > 0)) * pt_sampler_steps_per_epoch(sampler);
}

/* How many of so many places go to a source, of those that the earlier ones have left. They are spread as
 * evenly as the points of a line are on a screen, so every batch has the mixture. */
static int64_t count_own(const pt_sampler *sampler, int source, int64_t places) {
    double rest = 0;
    for (int later = source; later < sampler->samples->source_count; later++)
        rest += sampler->probabilities[later];
    return rest > 0 ? (int64_t)floor((double)places * (sampler->probabilities[source] / rest) + 0.5) : 0;
}

pt_data_position pt_sampler_position(const pt_sampler *sampler, int64_t step) {
    pt_data_position position = *origin_for(sampler, INT64_MAX);
    pt_batch batch = pt_sampler_batch(sampler, step);
    position.step = step;
    if (!sampler->probabilities) {
        position.drawn = position.sources[0].draws =
            batch.epoch * sampler->samples->count + batch.places.first;
        return position;
    }
    int64_t then = position.drawn, now = position.drawn = batch.places.first;
    for (int source = 0; source < position.source_count; source++) {
        int64_t before = count_own(sampler, source, then), after = count_own(sampler, source, now);
        position.sources[source].draws += after - before;
        then -= before;
        now -= after;
    }
    return position;
}

static int64_t row_of_mixture(const pt_batch *batch, int64_t place) {
    const pt_sampler *sampler = batch->sampler;
    const pt_data_position *origin = origin_for(sampler, batch->step);
    int source = 0;
    int64_t then = origin->drawn;
    for (; source + 1 < sampler->samples->source_count &&
           count_own(sampler, source, place + 1) == count_own(sampler, source, place);
         source++) {
        then -= count_own(sampler, source, then);
        place -= count_own(sampler, source, place);
    }
    const pt_samples *own = &sampler->samples->sources[source];
    int64_t draw =
        origin->sources[source].draws + count_own(sampler, source, place) - count_own(sampler, source, then);
    pt_permutation order = order_of(sampler, draw / own->count, own->count);
    return pt_samples_row(own,
                          order.count > 0 ? pt_permutation_at(&order, draw % own->count) : draw % own->count);
}

int64_t pt_batch_row(const pt_batch *batch, int64_t index) {
    int64_t place = batch->places.first + index;
    if (batch->sampler->probabilities)
        return row_of_mixture(batch, place);
    return pt_samples_row(batch->sampler->samples,
                          batch->order.count > 0 ? pt_permutation_at(&batch->order, place) : place);
}

static pt_random augmentation_of(const pt_batch *batch) {
    return pt_random_for(batch->sampler->dataset->seed, "augment", "", (uint64_t)batch->epoch);
}

enum { MOST_ROWS_AHEAD = 8, MOST_BYTES_AHEAD = 8 << 10, CACHE_LINE = 64 };

/* No processor foresees shuffled rows, so each is asked for while those before it are read. */
typedef struct {
    const pt_batch *batch;
    pt_range part;
    const pt_array *array;
    int64_t row_size, row_bytes, distance, found; /* the last two in rows */
    int64_t rows[MOST_ROWS_AHEAD];
} lookahead;

static lookahead lookahead_of(const pt_batch *batch, pt_range part, const pt_array *array) {
    int64_t size = array->data && !batch->sampler->samples->set->is_paged ? pt_array_row_size(array) : 0,
            bytes = pt_min(size * pt_type_size(array->type), MOST_BYTES_AHEAD / 2);
    return (lookahead){batch, part,  array,
                       size,  bytes, pt_min(MOST_BYTES_AHEAD / pt_max(bytes, 1) + 1, MOST_ROWS_AHEAD)};
}

static int64_t take_row(lookahead *ahead, int64_t index) {
    for (; ahead->found < pt_min(index + ahead->distance, ahead->part.count); ahead->found++) {
        int64_t row = ahead->rows[ahead->found % MOST_ROWS_AHEAD] =
            pt_batch_row(ahead->batch, ahead->part.first + ahead->found);
        const unsigned char *start =
            ahead->row_bytes > 0 ? pt_array_contiguous(ahead->array, row * ahead->row_size, 1).data : NULL;
        for (int64_t byte = 0; byte < ahead->row_bytes; byte += CACHE_LINE)
            __builtin_prefetch(start + byte, 0, 2);
    }
    return ahead->rows[index % MOST_ROWS_AHEAD];
}

pt_status pt_batch_read_inputs(const pt_batch *batch, pt_range part, void *inputs) {
    const pt_sampler *sampler = batch->sampler;
    const pt_dataset *dataset = sampler->dataset;
    pt_random random = augmentation_of(batch);
    const pt_sample_set *set = sampler->samples->set;
    int64_t size = pt_shape_count(dataset->shape);
    lookahead rows = lookahead_of(batch, part, &set->inputs);
    for (int64_t i = 0; i < part.count; i++)
        PT_TRY(pt_sample_read_input(dataset, set, take_row(&rows, i), sampler->augments ? &random : NULL,
                                    pt_element(dataset->has_tokens ? PT_I64 : PT_F32, inputs, i * size)));
    return PT_OK;
}

void pt_batch_read_labels(const pt_batch *batch, pt_range part, void *labels) {
    const pt_dataset *dataset = batch->sampler->dataset;
    const pt_sample_set *set = batch->sampler->samples->set;
    pt_random random = augmentation_of(batch);
    lookahead rows = lookahead_of(batch, part, &set->labels);
    for (int64_t i = 0, width = pt_label_form_count(&dataset->form); i < part.count; i++)
        pt_sample_read_labels(
            dataset, set, take_row(&rows, i), batch->sampler->augments ? &random : NULL,
            pt_element(dataset->form.kind == PT_CLASS_LABELS ? PT_I64 : PT_F32, labels, i * width));
}

void pt_batch_read_starts(const pt_batch *batch, pt_range part, int32_t *starts) {
    for (int64_t i = 0; i < part.count; i++)
        pt_window_read_starts(batch->sampler->samples->set, pt_batch_row(batch, part.first + i),
                              starts + i * pt_shape_count(batch->sampler->dataset->shape));
}

void pt_batch_read_lengths(const pt_batch *batch, pt_range part, int32_t *lengths) {
    for (int64_t i = 0; i < part.count; i++)
        lengths[i] = pt_sample_length(batch->sampler->dataset, batch->sampler->samples->set,
                                      pt_batch_row(batch, part.first + i));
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
            if (label < 0 || (class_weights &&
                              label >= pt_shape_last(dataset->form.output))) /* or is about to be refused */
                continue;
            label_totals.count++;
            label_totals.weight += class_weights ? class_weights[label] : 1.0;
        }
    }
    return label_totals;
}
