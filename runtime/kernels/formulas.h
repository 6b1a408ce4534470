/* The mathematics of one element, written once for every back end. The including file first defines
 * pt_exp, pt_tanh, pt_erf and pt_log1p, in the way that is fastest on its hardware. */
#pragma once

#include "runtime/kernels/kernels.h"

#include <math.h>

#define PT_SQRT_HALF 0.70710678F
#define PT_NORMAL_PEAK 0.39894228F /* 1 / sqrt(2 pi) */
#define PT_GELU_SLOPE 0.79788456F  /* sqrt(2 / pi) */
#define PT_GELU_CUBIC 0.044715F

PT_INLINE float pt_sigmoid(float x) {
    return 1.0F / (1.0F + pt_exp(-x));
}

PT_INLINE float pt_activate(pt_activation activation, float x) {
    switch (activation) {
    case PT_RELU:
        return x < 0.0F ? 0.0F : x; /* keeps a NaN, so that a diverged run is noticed */
    case PT_SILU:
        return x * pt_sigmoid(x);
    case PT_TANH:
        return pt_tanh(x);
    case PT_SIGMOID:
        return pt_sigmoid(x);
    case PT_GELU:
        return 0.5F * x * (1.0F + pt_erf(x * PT_SQRT_HALF));
    default:
        return x * pt_sigmoid(2.0F * PT_GELU_SLOPE * (x + PT_GELU_CUBIC * x * x * x));
    }
}

PT_INLINE float pt_activate_backward(pt_activation activation, float saved, float gradient) {
    switch (activation) {
    case PT_RELU:
        return saved > 0.0F ? gradient : 0.0F;
    case PT_SILU: {
        float gate = pt_sigmoid(saved);
        return gradient * gate * (1.0F + saved * (1.0F - gate));
    }
    case PT_TANH:
        return gradient * (1.0F - saved * saved);
    case PT_SIGMOID:
        return gradient * saved * (1.0F - saved);
    case PT_GELU:
        return gradient * (0.5F * (1.0F + pt_erf(saved * PT_SQRT_HALF)) +
                           saved * PT_NORMAL_PEAK * pt_exp(-0.5F * saved * saved));
    default: {
        float square = saved * saved;
        float gate = pt_sigmoid(2.0F * PT_GELU_SLOPE * (saved + PT_GELU_CUBIC * square * saved));
        float slope = 2.0F * PT_GELU_SLOPE * (1.0F + 3.0F * PT_GELU_CUBIC * square);
        return gradient * gate * (1.0F + saved * (1.0F - gate) * slope);
    }
    }
}

typedef struct {
    float cosine, sine;
} pt_turn;

/* Of an angle from 0 to 2^24. It has no branch or table, unlike a library's, whose large angles need a stack
 * on a GPU. */
PT_INLINE pt_turn pt_turn_of(float angle) {
    const double right_angle = 1.5707963267948966;
    int quarters = (int)((angle + right_angle / 2) * (1 / right_angle));
    float x = (float)(angle - quarters * right_angle), y = x * x;
    float sine = x + x * y * (-1.0F / 6 + y * (1.0F / 120 + y * (-1.0F / 5040 + y * (1.0F / 362880))));
    float cosine = 1.0F + y * (-0.5F + y * (1.0F / 24 + y * (-1.0F / 720 + y * (1.0F / 40320))));
    pt_turn turn = {(quarters & 1 ? sine : cosine) * ((quarters + 1) & 2 ? -1.0F : 1.0F),
                    (quarters & 1 ? cosine : sine) * (quarters & 2 ? -1.0F : 1.0F)};
    return turn;
}

PT_INLINE float pt_rotation_position(const pt_rotation *rotation, int64_t row) {
    return (float)(rotation->first_position + row % rotation->length -
                   (rotation->document_starts ? rotation->document_starts[row] : 0));
}

PT_INLINE float pt_drop(float x, uint32_t word, float probability, float scale) {
    return x * (pt_random_unit(word) < probability ? 0.0F : scale);
}

/* Box and Muller's transform of one pair of words, in double precision so that back ends round it alike. */
PT_INLINE float pt_draw(const pt_fill *fill, const pt_random_block *words, int index) {
    if (fill->distribution != PT_NORMAL)
        return fill->scale * (fill->distribution == PT_UNIFORM ? pt_random_signed(words->word[index]) : 1.0F);
    double radius = sqrt(-2.0 * log((words->word[index & 2] + 1.0) / 4294967296.0));
    double angle = 6.283185307179586 * pt_random_unit(words->word[index | 1]);
    return (float)(fill->scale * radius * (index % 2 == 0 ? cos(angle) : sin(angle)));
}

/* The inputs that one output pools along an axis; they may reach into the padding. */
PT_INLINE pt_range pt_pooled_range(const pt_pooling *pooling, int64_t place, int64_t inputs,
                                   int64_t outputs) {
    pt_range range = {place * pooling->window.stride - pooling->window.padding, pooling->window.kernel};
    if (pooling->kind == PT_ADAPTIVE_AVERAGE) {
        range.first = place * inputs / outputs;
        range.count = pt_divide_up((place + 1) * inputs, outputs) - range.first;
    }
    return range;
}

/* The outputs that pool one input along an axis. */
PT_INLINE pt_range pt_pooling_outputs(const pt_pooling *pooling, int64_t place, int64_t inputs,
                                      int64_t outputs) {
    int64_t padded = place + pooling->window.padding;
    bool adapts = pooling->kind == PT_ADAPTIVE_AVERAGE;
    int64_t first =
        adapts ? place * outputs / inputs
               : pt_divide_up(pt_max(padded + 1 - pooling->window.kernel, 0), pooling->window.stride);
    int64_t end = adapts ? pt_divide_up((place + 1) * outputs, inputs) : padded / pooling->window.stride + 1;
    pt_range range = {first, pt_min(end, outputs) - first};
    return range;
}

/* One of a channel's four sums, over the pieces in their order. */
PT_INLINE double pt_batch_norm_sum(const pt_batch_norm *norm, int64_t which, int64_t channel) {
    int64_t pieces = pt_max(norm->pieces, 1);
    double sum = 0.0;
    for (int64_t piece = 0; piece < pieces; piece++)
        sum += norm->sums[((which / 2 * pieces + piece) * 2 + which % 2) * norm->channels + channel];
    return sum;
}

PT_INLINE void pt_batch_norm_channel(const pt_batch_norm *norm, int64_t channel) {
    double count = (double)pt_max(norm->count, 1);
    double mean = norm->sums ? pt_batch_norm_sum(norm, 0, channel) / count : norm->running_mean[channel];
    double variance = norm->sums ? pt_batch_norm_sum(norm, 1, channel) / count - mean * mean
                                 : norm->running_variance[channel];
    variance = variance < 0.0 ? 0.0 : variance;
    double inverse = 1.0 / sqrt(variance + norm->epsilon), slope = norm->weight[channel] * inverse;
    if (norm->task == PT_PASS_FORWARD) {
        pt_channel_map map = {(float)mean, (float)slope, 0.0F, norm->bias[channel]};
        norm->maps[channel] = map;
        if (!isfinite((float)variance)) /* fp16 goes on after an overflow */
            return;
        if (norm->momentum > 0.0F && norm->count > 1) { /* one value says nothing of a batch */
            norm->running_mean[channel] += norm->momentum * ((float)mean - norm->running_mean[channel]);
            norm->running_variance[channel] += norm->momentum * ((float)(variance * count / (count - 1.0)) -
                                                                 norm->running_variance[channel]);
        }
        return;
    }
    /* The sums of the output's gradient, and of its product with the normalised input. */
    double plain = norm->sums ? pt_batch_norm_sum(norm, 2, channel) : 0.0;
    double product = norm->sums ? (pt_batch_norm_sum(norm, 3, channel) - mean * plain) * inverse : 0.0;
    if (norm->task == PT_PASS_BACKWARD_DATA) {
        pt_channel_map map = {(float)mean, (float)(-slope * inverse * product / count), (float)slope,
                              (float)(-slope * plain / count)};
        norm->maps[channel] = map;
        return;
    }
    for (int i = 0; i < 2; i++) {
        pt_gradient gradient = i == 0 ? norm->weight_gradient : norm->bias_gradient;
        if (gradient.data)
            gradient.data[channel] = (gradient.accumulate ? gradient.data[channel] : 0.0F) +
                                     (float)(norm->share * (i == 0 ? product : plain));
    }
}

PT_INLINE float pt_map_channel(pt_channel_map map, float input, float gradient) {
    return (input - map.centre) * map.input_slope + gradient * map.gradient_slope + map.offset;
}

/* Subnormal numbers slow a CPU a hundredfold, and moments and probabilities decay into them. */
PT_INLINE float pt_flush_tiny(float x) {
    return fabsf(x) < 1e-30F ? 0.0F : x;
}

/* Cross-entropy's target for one row is `at_label` on its label, plus `spread` times each class's weight. */
typedef struct {
    float at_label, spread, total;
} pt_soft_target;

PT_INLINE pt_soft_target pt_soft_target_of(const pt_cross_entropy *loss, int64_t label) {
    float at_label = (1.0F - loss->smoothing) * (loss->class_weights ? loss->class_weights[label] : 1.0F);
    float spread = loss->smoothing / (float)(loss->slice.summaries ? loss->slice.all_classes : loss->classes);
    pt_soft_target target = {at_label, spread, at_label + spread * loss->weight_sum};
    return target;
}

PT_INLINE float pt_z_weight(const pt_cross_entropy *loss, int64_t label) {
    return loss->z_loss * (loss->class_weights ? loss->class_weights[label] : 1.0F);
}

/* Of a whole row, from its slices'. `*leads` says whether the first of its largest logits is in this one. */
PT_INLINE pt_logit_summary pt_summary_of_row(const pt_cross_entropy *loss, int64_t row, bool *leads) {
    const pt_logit_summary *summaries = loss->slice.summaries + row;
    int leader = 0;
    for (int slice = 1; slice < loss->slice.slices; slice++)
        leader =
            summaries[slice * loss->rows].largest > summaries[leader * loss->rows].largest ? slice : leader;
    pt_logit_summary whole = {summaries[leader * loss->rows].largest, 0.0F};
    for (int slice = 0; slice < loss->slice.slices; slice++)
        whole.sum +=
            summaries[slice * loss->rows].sum * expf(summaries[slice * loss->rows].largest - whole.largest);
    *leads = leader == loss->slice.slice;
    return whole;
}

typedef struct {
    float loss, gradient, correct, absolute_error;
} pt_pointwise_terms;

PT_INLINE pt_pointwise_terms pt_pointwise_terms_of(bool binary, const float class_weights[2], float output,
                                                   float target) {
    pt_pointwise_terms terms = {0.0F, 0.0F, 0.0F, 0.0F};
    if (binary) {
        float of_one = class_weights[1] * target,
              of_both = class_weights[0] + (class_weights[1] - class_weights[0]) * target;
        terms.loss = of_both * (output < 0.0F ? 0.0F : output) - output * of_one +
                     of_both * pt_log1p(pt_exp(-fabsf(output)));
        terms.gradient = pt_flush_tiny(of_both * pt_sigmoid(output) - of_one);
        terms.correct = (output > 0.0F) == (target > 0.5F) ? 1.0F : 0.0F;
    } else {
        float error = output - target;
        terms.loss = error * error;
        terms.gradient = 2.0F * error;
        terms.absolute_error = fabsf(error);
    }
    return terms;
}

PT_INLINE float pt_gradient_factor(float gradient_scale, const float *loss_scale) {
    return loss_scale ? gradient_scale * *loss_scale : gradient_scale;
}

PT_INLINE void pt_adapt_loss_scale(pt_update_state *state) {
    const float lowest = PT_LEAST_LOSS_SCALE, highest = 0x1p30F;
    state->skipped_steps += state->skips;
    state->steady_steps = state->skips ? 0 : (state->steady_steps + 1) % PT_STEADY_STEPS_TO_DOUBLE;
    if (state->steady_steps == 0)
        state->loss_scale = fminf(fmaxf(state->loss_scale * (state->skips ? 0.5F : 2.0F), lowest), highest);
}

PT_INLINE void pt_begin_update(const pt_update_start *start) {
    pt_update_state *state = start->state;
    if (start->digits)
        state->squared_norm = pt_digits_total(start->digits, start->parts);
    double norm = sqrt(state->squared_norm),
           unscale = state->loss_scale > 0.0F ? 1.0 / state->loss_scale : 1.0;
    state->norm = (float)(norm * unscale);
    state->has_failed |= !isfinite(state->squared_norm) && state->loss_scale <= PT_LEAST_LOSS_SCALE;
    state->skips = state->has_failed || !isfinite(state->squared_norm);
    if (state->loss_scale > 0.0F && !state->has_failed)
        pt_adapt_loss_scale(state);
    if (state->skips)
        return;
    double scale = start->clip_norm > 0.0 ? start->clip_norm / (norm * unscale + 1e-6) : 1.0;
    state->steps += 1.0;
    state->gradient_scale = (float)(unscale * (scale > 1.0 ? 1.0 : scale));
    state->first_correction = (float)(1.0 / (1.0 - pow(start->beta1, state->steps)));
    state->second_correction = (float)(1.0 / sqrt(1.0 - pow(start->beta2, state->steps)));
}

/* Returns the new weight. `velocity` starts at zero, and stays equal to the gradient without momentum. */
PT_INLINE float pt_sgd(const pt_update *update, const pt_update_segment *segment, float weight,
                       float gradient, float *velocity) {
    float rate = update->learning_rate * segment->rate_factor;
    gradient += segment->weight_decay * weight;
    *velocity = pt_flush_tiny(update->momentum * *velocity + gradient);
    return weight - rate * (update->nesterov ? gradient + update->momentum * *velocity : *velocity);
}

/* Returns the direction, as torch.optim.Muon finds it. */
PT_INLINE float pt_muon_direction(const pt_update *update, float gradient, float *momentum) {
    *momentum = pt_flush_tiny(*momentum + update->first_rate * (gradient - *momentum));
    return update->nesterov ? gradient + update->momentum * (*momentum - gradient) : *momentum;
}

PT_INLINE float pt_combination_factor(const pt_combination *call) {
    const double least_norm = 1e-7;
    return call->digits ? (float)(call->a_factor / fmax(sqrt(pt_digits_total(call->digits, 1)), least_norm))
                        : call->a_factor;
}

/* Returns the new weight. Adam decays through the gradient, AdamW beside it. */
PT_INLINE float pt_adam(const pt_update *update, const pt_update_state *state,
                        const pt_update_segment *segment, float weight, float gradient, float *first,
                        float *second) {
    float rate = update->learning_rate * segment->rate_factor, decay = segment->weight_decay;
    gradient += (update->rule == PT_ADAM ? decay : 0.0F) * weight;
    weight *= 1.0F - rate * (update->rule == PT_ADAMW ? decay : 0.0F);
    *first = pt_flush_tiny(*first + update->first_rate * (gradient - *first));
    *second = pt_flush_tiny(*second + update->second_rate * (gradient * gradient - *second));
    float denominator = sqrtf(*second) * state->second_correction + update->epsilon;
    return weight - rate * state->first_correction * *first / denominator;
}
