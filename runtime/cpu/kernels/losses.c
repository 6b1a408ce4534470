#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

enum { MOST_SPANS = 256 };

/* Its rows are cut into spans without regard to the threads, and the spans' totals are added in order. */
typedef struct loss_job {
    pt_loss_totals (*work)(const struct loss_job *job, pt_range range, int part);
    const void *loss;
    pt_row_buffers buffers;
    int64_t count, span;
    pt_loss_totals *by_span;
} loss_job;

static void spans_work(const void *job, pt_range spans, int part) {
    const loss_job *shared = job;
    for (int64_t span = spans.first; span < spans.first + spans.count; span++) {
        int64_t first = span * shared->span;
        shared->by_span[span] =
            shared->work(shared, (pt_range){first, pt_min(shared->span, shared->count - first)}, part);
    }
}

static void run_loss(pt_device *device, int64_t count, int64_t grain, loss_job job, pt_loss_totals *totals) {
    pt_loss_totals by_span[MOST_SPANS];
    job.count = count;
    job.span = grain * pt_max(pt_divide_up(count, grain * MOST_SPANS), 1);
    job.by_span = by_span;
    int64_t spans = pt_divide_up(count, job.span);
    pt_cpu_parallel(device, spans, 1, spans_work, &job);
    for (int64_t span = 0; span < spans; span++)
        pt_loss_totals_add(totals, &by_span[span]);
}

/* Among equal logits the first wins, as in torch.argmax. */
PT_INLINE bool is_predicted(const float *logits, int64_t label, float largest) {
    if (logits[label] != largest)
        return false;
    int64_t first = 0;
    while (logits[first] != largest)
        first++;
    return first == label;
}

PT_INLINE pt_logit_summary summary_of(const float *logits, int64_t classes) {
    float largest = pt_largest_of(logits, classes);
    double lanes[PT_LANES] = {0};
    PT_FOR_LANES(classes, i, lane, lanes[lane] += pt_exp(logits[i] - largest));
    return (pt_logit_summary){largest, (float)pt_lanes_total(lanes)};
}

PT_INLINE void cross_entropy_row(const pt_cross_entropy *loss, int64_t row, const float *logits,
                                 float *gradient, pt_loss_totals *totals) {
    const pt_class_slice *slice = &loss->slice;
    int64_t classes = loss->classes, label = loss->labels[row] - slice->first_class;
    const float *weights = loss->class_weights ? loss->class_weights + slice->first_class : NULL;
    if (loss->labels[row] == PT_IGNORED_LABEL) {
        if (gradient)
            memset(gradient, 0, (size_t)classes * sizeof(float));
        return;
    }
    if (slice->summarises) {
        slice->summaries[slice->slice * loss->rows + row] = summary_of(logits, classes);
        return;
    }
    pt_soft_target target = pt_soft_target_of(loss, loss->labels[row]);
    bool has_label = label >= 0 && label < classes, leads = true;
    pt_logit_summary whole = slice->summaries ? pt_summary_of_row(loss, row, &leads)
                                              : (pt_logit_summary){pt_largest_of(logits, classes)};
    float largest = whole.largest;
    totals->correct += has_label && leads && is_predicted(logits, label, largest);

    double below_largest =
        has_label ? (double)target.at_label * (largest - logits[label]) : 0; /* weighted by the target */
    if (target.spread > 0.0F) {
        double lanes[PT_LANES] = {0};
        if (weights)
            PT_FOR_LANES(classes, i, lane, lanes[lane] += weights[i] * (largest - logits[i]));
        else
            PT_FOR_LANES(classes, i, lane, lanes[lane] += largest - logits[i]);
        below_largest += target.spread * pt_lanes_total(lanes);
    }

    double lanes[PT_LANES] = {0};
    if (gradient) /* it holds the exponentials until their sum is known */
        PT_FOR_LANES(classes, i, lane, gradient[i] = pt_flush_tiny(pt_exp(logits[i] - largest));
                     lanes[lane] += gradient[i]);
    else if (!slice->summaries)
        PT_FOR_LANES(classes, i, lane, lanes[lane] += pt_exp(logits[i] - largest));
    double sum = slice->summaries ? whole.sum : pt_lanes_total(lanes);
    double log_sum = log(sum), z = largest + log_sum, z_weight = pt_z_weight(loss, loss->labels[row]);
    totals->loss += below_largest + (has_label ? target.total * log_sum + z_weight * z * z : 0);
    if (!gradient)
        return;

    float scale = pt_gradient_factor(loss->gradient_scale, loss->loss_scale),
          softmax_scale = (float)((scale * target.total + 2 * scale * z_weight * z) / sum),
          spread = scale * target.spread;
    if (weights)
        for (int64_t i = 0; i < classes; i++)
            gradient[i] = gradient[i] * softmax_scale - spread * weights[i];
    else
        for (int64_t i = 0; i < classes; i++)
            gradient[i] = gradient[i] * softmax_scale - spread;
    if (has_label)
        gradient[label] -= scale * target.at_label;
}

PT_VECTORISED static pt_loss_totals cross_entropy_work(const loss_job *shared, pt_range rows, int part) {
    pt_loss_totals totals = {0};
    const pt_cross_entropy *loss = shared->loss;
    float *buffer = pt_cpu_row_buffer(&shared->buffers, part, 0);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        pt_range elements = {row * loss->stride, loss->classes};
        float *gradient =
            loss->gradient ? pt_cpu_result_tile(loss->type, loss->gradient, elements, buffer) : NULL;
        cross_entropy_row(loss, row, pt_cpu_read(loss->type, loss->logits, elements, buffer), gradient,
                          &totals);
        if (!gradient)
            continue;
        pt_cpu_commit(loss->type, loss->gradient, elements, gradient);
        memset(pt_element(loss->type, loss->gradient, elements.first + loss->classes), 0,
               (size_t)((loss->stride - loss->classes) * pt_type_size(loss->type)));
    }
    return totals;
}

static pt_row_buffers cross_entropy_buffers(const pt_device *device, const pt_cross_entropy *call) {
    return pt_cpu_row_buffers(device, call->type != PT_F32, call->classes, 1);
}

pt_status pt_cpu_cross_entropy_scratch(pt_device *device, const pt_cross_entropy *call, int64_t *bytes) {
    *bytes = cross_entropy_buffers(device, call).bytes;
    return PT_OK;
}

pt_status pt_cpu_cross_entropy(pt_device *device, const pt_cross_entropy *loss) {
    loss_job job = {cross_entropy_work, loss};
    job.buffers = cross_entropy_buffers(device, loss);
    run_loss(device, loss->rows, pt_cpu_row_grain(loss->classes), job, loss->totals);
    return PT_OK;
}

PT_INLINE pt_loss_totals pointwise_loop(bool binary, const pt_pointwise_loss *loss, pt_range range) {
    float scale = pt_gradient_factor(loss->gradient_scale, loss->loss_scale), buffer[PT_TILE];
    const float weights[] = {loss->class_weights[0], loss->class_weights[1]};
    double losses[PT_LANES] = {0}, correct[PT_LANES] = {0}, errors[PT_LANES] = {0};
    PT_FOR_TILES (tile, range) {
        const float *outputs = pt_cpu_read(loss->type, loss->outputs, tile, buffer),
                    *targets = loss->targets + tile.first;
        float *gradient =
            loss->gradient ? pt_cpu_result_tile(loss->type, loss->gradient, tile, buffer) : buffer;
        PT_FOR_LANES(tile.count, i, lane, {
            pt_pointwise_terms terms = pt_pointwise_terms_of(binary, weights, outputs[i], targets[i]);
            losses[lane] += terms.loss;
            correct[lane] += terms.correct;
            errors[lane] += terms.absolute_error;
            gradient[i] = scale * terms.gradient;
        });
        if (loss->gradient)
            pt_cpu_commit(loss->type, loss->gradient, tile, gradient);
    }
    return (pt_loss_totals){pt_lanes_total(losses), pt_lanes_total(correct), pt_lanes_total(errors)};
}

PT_VECTORISED static pt_loss_totals pointwise_work(const loss_job *shared, pt_range range, int part) {
    const pt_pointwise_loss *loss = shared->loss;
    return loss->binary ? pointwise_loop(true, loss, range) : pointwise_loop(false, loss, range);
}

pt_status pt_cpu_pointwise_loss(pt_device *device, const pt_pointwise_loss *loss) {
    run_loss(device, loss->count, PT_CPU_GRAIN, (loss_job){pointwise_work, loss}, loss->totals);
    return PT_OK;
}
