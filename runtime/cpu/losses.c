#include "runtime/cpu/internal.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/vector_math.h"

typedef struct {
    const void *loss;
    pt_loss_totals *partial_totals;
} loss_job;

static void run_loss(pt_device *device, int64_t count, int64_t grain, pt_cpu_work *work, const void *loss,
                     pt_loss_totals *totals) {
    pt_loss_totals partial_totals[PT_CPU_MAX_THREADS];
    int parts = pt_cpu_parallel(device, count, grain, work, &(loss_job){loss, partial_totals});
    for (int part = 0; part < parts; part++) {
        totals->loss += partial_totals[part].loss;
        totals->correct += partial_totals[part].correct;
        totals->absolute_error += partial_totals[part].absolute_error;
    }
}

PT_INLINE float largest_of(const float *values, int64_t count) {
    float lanes[PT_LANES], largest = values[0];
    for (int lane = 0; lane < PT_LANES; lane++)
        lanes[lane] = largest;
    PT_FOR_LANES(count, i, lane, lanes[lane] = values[i] > lanes[lane] ? values[i] : lanes[lane]);
    for (int lane = 0; lane < PT_LANES; lane++)
        largest = lanes[lane] > largest ? lanes[lane] : largest;
    return largest;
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

PT_INLINE void cross_entropy_row(const pt_cross_entropy *loss, int64_t row, pt_loss_totals *totals) {
    int64_t classes = loss->classes, label = loss->labels[row];
    const float *logits = loss->logits + row * classes, *weights = loss->class_weights;
    float *gradient = loss->gradient ? loss->gradient + row * classes : NULL;
    if (label == PT_IGNORED_LABEL) {
        if (gradient)
            memset(gradient, 0, (size_t)classes * sizeof(float));
        return;
    }
    pt_soft_target target = pt_soft_target_of(loss, label);
    float largest = largest_of(logits, classes);
    totals->correct += is_predicted(logits, label, largest);

    double below_largest = (double)target.at_label * (largest - logits[label]); /* weighted by the target */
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
    else
        PT_FOR_LANES(classes, i, lane, lanes[lane] += pt_exp(logits[i] - largest));
    double sum = pt_lanes_total(lanes);
    totals->loss += below_largest + target.total * log(sum);
    if (!gradient)
        return;

    float scale = loss->gradient_scale, softmax_scale = (float)(scale * target.total / sum),
          spread = scale * target.spread;
    if (weights)
        for (int64_t i = 0; i < classes; i++)
            gradient[i] = gradient[i] * softmax_scale - spread * weights[i];
    else
        for (int64_t i = 0; i < classes; i++)
            gradient[i] = gradient[i] * softmax_scale - spread;
    gradient[label] -= scale * target.at_label;
}

PT_VECTORISED static void cross_entropy_work(const void *job, pt_range rows, int part) {
    const loss_job *shared = job;
    pt_loss_totals totals = {0};
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        cross_entropy_row(shared->loss, row, &totals);
    shared->partial_totals[part] = totals;
}

pt_status pt_cpu_cross_entropy(pt_device *device, const pt_cross_entropy *loss) {
    run_loss(device, loss->rows, pt_divide_up(PT_CPU_GRAIN, loss->classes), cross_entropy_work, loss,
             loss->totals);
    return PT_OK;
}

PT_INLINE pt_loss_totals pointwise_loop(bool binary, bool with_gradient, const pt_pointwise_loss *loss,
                                        pt_range range) {
    const float *outputs = loss->outputs + range.first, *targets = loss->targets + range.first;
    float *gradient = with_gradient ? loss->gradient + range.first : NULL, scale = loss->gradient_scale;
    double losses[PT_LANES] = {0}, correct[PT_LANES] = {0}, errors[PT_LANES] = {0};
    PT_FOR_LANES(range.count, i, lane, {
        pt_pointwise_terms terms = pt_pointwise_terms_of(binary, outputs[i], targets[i]);
        losses[lane] += terms.loss;
        correct[lane] += terms.correct;
        errors[lane] += terms.absolute_error;
        if (with_gradient)
            gradient[i] = scale * terms.gradient;
    });
    return (pt_loss_totals){pt_lanes_total(losses), pt_lanes_total(correct), pt_lanes_total(errors)};
}

PT_VECTORISED static void pointwise_work(const void *job, pt_range range, int part) {
    const loss_job *shared = job;
    const pt_pointwise_loss *loss = shared->loss;
    if (!loss->gradient)
        shared->partial_totals[part] = pointwise_loop(loss->binary, false, loss, range);
    else if (loss->binary)
        shared->partial_totals[part] = pointwise_loop(true, true, loss, range);
    else
        shared->partial_totals[part] = pointwise_loop(false, true, loss, range);
}

pt_status pt_cpu_pointwise_loss(pt_device *device, const pt_pointwise_loss *loss) {
    run_loss(device, loss->count, PT_CPU_GRAIN, pointwise_work, loss, loss->totals);
    return PT_OK;
}
