#include "launch/selftest/reference/reference.h"

static double target_of(const pt_cross_entropy *loss, int64_t label, int64_t class) {
    if (label == PT_IGNORED_LABEL)
        return 0;
    int64_t classes = loss->slice.summaries ? loss->slice.all_classes : loss->classes;
    double share = (class == label) * (1.0 - loss->smoothing) + loss->smoothing / (double)classes;
    return share * (loss->class_weights ? loss->class_weights[class] : 1);
}

/* Of a whole row. */
typedef struct {
    double largest, sum, targets;
    int64_t best; /* the first class with the largest logit, if that is in this slice; else -1 */
} row_figures;

static row_figures figures_of(const pt_cross_entropy *loss, int64_t row) {
    const pt_class_slice *slice = &loss->slice;
    const float *logits = FLOATS(loss->logits) + row * loss->stride;
    int64_t best = 0;
    for (int64_t i = 0; i < loss->classes; i++)
        best = logits[i] > logits[best] ? i : best;
    row_figures whole = {logits[best], .best = slice->first_class + best};
    for (int64_t i = 0; i < loss->classes; i++)
        whole.sum += exp(logits[i] - whole.largest);
    for (int other = 0; other < slice->slices && !slice->summarises; other++) {
        pt_logit_summary theirs = slice->summaries[other * loss->rows + row];
        double largest = fmax(whole.largest, theirs.largest);
        if (other == slice->slice)
            continue;
        if (other < slice->slice ? theirs.largest >= logits[best] : theirs.largest > logits[best])
            whole.best = -1;
        whole.sum = whole.sum * exp(whole.largest - largest) + theirs.sum * exp(theirs.largest - largest);
        whole.largest = largest;
    }
    for (int64_t i = 0; i < pt_max(loss->classes, slice->all_classes); i++)
        whole.targets += target_of(loss, loss->labels[row], i);
    return whole;
}

pt_status pt_reference_cross_entropy(pt_device *device, const pt_cross_entropy *loss) {
    const pt_class_slice *slice = &loss->slice;
    double scale = loss->gradient_scale * (loss->loss_scale ? *loss->loss_scale : 1.0);
    for (int64_t row = 0; row < loss->rows; row++) {
        const float *logits = FLOATS(loss->logits) + row * loss->stride;
        float *gradient = loss->gradient ? FLOATS(loss->gradient) + row * loss->stride : NULL;
        int64_t label = loss->labels[row];
        row_figures whole = figures_of(loss, row);
        if (slice->summarises && label != PT_IGNORED_LABEL)
            slice->summaries[slice->slice * loss->rows + row] =
                (pt_logit_summary){(float)whole.largest, (float)whole.sum};
        if (slice->summarises)
            continue;
        loss->totals->correct += whole.best == label;
        double z = whole.largest + log(whole.sum),
               z_weight = label == PT_IGNORED_LABEL
                              ? 0
                              : loss->z_loss * (loss->class_weights ? loss->class_weights[label] : 1);
        for (int64_t i = 0; i < loss->classes; i++) {
            double below = logits[i] - whole.largest, target = target_of(loss, label, slice->first_class + i);
            loss->totals->loss +=
                (slice->first_class + i == label) * (whole.targets * log(whole.sum) + z_weight * z * z) -
                target * below;
            if (gradient)
                gradient[i] =
                    (float)(scale * ((whole.targets + 2 * z_weight * z) * exp(below) / whole.sum - target));
        }
        for (int64_t i = loss->classes; i < loss->stride && gradient; i++)
            gradient[i] = 0;
    }
    return PT_OK;
}

pt_status pt_reference_pointwise_loss(pt_device *device, const pt_pointwise_loss *loss) {
    for (int64_t i = 0; i < loss->count; i++) {
        double scale = loss->gradient_scale * (loss->loss_scale ? *loss->loss_scale : 1.0);
        double x = FLOATS(loss->outputs)[i], y = loss->targets[i];
        double of_zero = loss->class_weights[0] * (1 - y), of_one = loss->class_weights[1] * y;
        loss->totals->loss +=
            loss->binary ? -of_one * log(pt_reference_sigmoid(x)) - of_zero * log(pt_reference_sigmoid(-x))
                         : pow(x - y, 2);
        loss->totals->correct += loss->binary && (x > 0) == (y > 0.5);
        loss->totals->absolute_error += loss->binary ? 0 : fabs(x - y);
        if (loss->gradient)
            FLOATS(loss->gradient)
        [i] = (float)(scale * (loss->binary
                                   ? of_zero * pt_reference_sigmoid(x) - of_one * pt_reference_sigmoid(-x)
                                   : 2 * (x - y)));
    }
    return PT_OK;
}

static pt_update_segment segment_of(const pt_segment_table *table, int64_t element) {
    const pt_update_segment *segment = table->segments;
    while (segment && segment->end <= element)
        segment++;
    return segment ? *segment : (pt_update_segment){.rate_factor = 1};
}

pt_status pt_reference_sum_squares(pt_device *device, const pt_squares *s) {
    pt_range elements = s->table.elements;
    *s->sum = 0;
    for (int64_t i = elements.first; i < elements.first + elements.count; i++) {
        pt_update_segment segment = segment_of(&s->table, i);
        *s->sum += segment.is_duplicate ? 0 : pow(s->gradients[i + segment.gradient_shift], 2);
    }
    return s->start.state ? pt_reference_begin_update(device, &s->start) : PT_OK;
}

pt_status pt_reference_begin_update(pt_device *device, const pt_update_start *start) {
    pt_update_state *state = start->state;
    double scale = state->loss_scale > 0 ? state->loss_scale : 1, clip_norm = start->clip_norm;
    state->norm = (float)(sqrt(state->squared_norm) / scale);
    if (!isfinite(state->squared_norm) && state->loss_scale <= PT_LEAST_LOSS_SCALE)
        state->has_failed = true;
    state->skips = state->has_failed || !isfinite(state->squared_norm);
    if (state->has_failed)
        return PT_OK;
    if (state->skips) {
        state->loss_scale /= 2;
        state->skipped_steps++;
        state->steady_steps = 0;
        return PT_OK;
    }
    if (state->loss_scale > 0 && ++state->steady_steps == PT_STEADY_STEPS_TO_DOUBLE) {
        state->loss_scale *= 2;
        state->steady_steps = 0;
    }
    state->steps++;
    state->gradient_scale =
        (float)((clip_norm == 0 ? 1 : fmin(1, clip_norm / (sqrt(state->squared_norm) / scale + 1e-6))) /
                scale);
    state->first_correction = (float)pow(1 - pow(start->beta1, state->steps), -1);
    state->second_correction = (float)pow(1 - pow(start->beta2, state->steps), -0.5);
    return PT_OK;
}

pt_status pt_reference_update(pt_device *device, const pt_update *u) {
    pt_range elements = u->table.elements;
    for (int64_t i = elements.first; i < elements.first + elements.count && !u->state->skips; i++) {
        pt_update_segment segment = segment_of(&u->table, i);
        int64_t place = i + segment.weight_shift;
        double weight = u->weights[place], decay = segment.weight_decay,
               rate = (double)u->learning_rate * segment.rate_factor;
        if (u->rule == PT_MUON) {
            double gradient = u->state->gradient_scale * weight;
            u->first_moments[i] =
                (float)((1.0 - u->first_rate) * u->first_moments[i] + u->first_rate * gradient);
            u->weights[place] =
                u->nesterov
                    ? (float)((1.0 - u->momentum) * gradient + (double)u->momentum * u->first_moments[i])
                    : u->first_moments[i];
            continue;
        }
        double step =
            (u->is_scaled ? 1.0 : u->state->gradient_scale) * u->gradients[i + segment.gradient_shift] +
            (u->rule == PT_ADAMW ? 0 : decay * weight);
        if (u->rule != PT_SGD) {
            u->first_moments[i] = (float)((1.0 - u->first_rate) * u->first_moments[i] + u->first_rate * step);
            u->second_moments[i] =
                (float)((1.0 - u->second_rate) * u->second_moments[i] + u->second_rate * step * step);
            step = (double)u->first_moments[i] * u->state->first_correction /
                   (sqrt((double)u->second_moments[i]) * u->state->second_correction + u->epsilon);
        } else if (u->first_moments) {
            u->first_moments[i] = (float)((double)u->momentum * u->first_moments[i] + step);
            step = u->nesterov ? step + (double)u->momentum * u->first_moments[i] : u->first_moments[i];
        }
        u->weights[place] = (float)(weight - rate * (step + (u->rule == PT_ADAMW ? decay * weight : 0)));
        if (u->copy)
            ((float *)u->copy)[i + segment.copy_shift] = u->weights[place];
    }
    return PT_OK;
}

pt_status pt_reference_combine(pt_device *device, const pt_combination *c) {
    double squared_norm = c->digits ? 0 : 1;
    for (int place = 0; place < PT_DIGITS && c->digits; place++)
        squared_norm += ldexp(c->digits[place], PT_LEAST_DIGIT_EXPONENT + PT_DIGIT_BITS * place);
    for (int64_t i = 0; i < c->count; i++)
        FLOATS(c->result)
    [i] = (float)((double)c->a_factor * c->a[i] / fmax(sqrt(squared_norm), 1e-7) +
                  (c->b ? (double)c->b_factor * FLOATS(c->b)[i] : 0));
    return PT_OK;
}
