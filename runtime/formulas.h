/* The mathematics of one element, written once for every back end. The including file first defines
 * pt_exp, pt_tanh, pt_erf and pt_log1p, in the way that is fastest on its hardware. */
#pragma once

#include "runtime/kernels.h"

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

PT_INLINE float pt_dropout_scale(float probability) {
    return probability < 1.0F ? 1.0F / (1.0F - probability) : 0.0F;
}

PT_INLINE float pt_drop(float x, uint32_t word, float probability, float scale) {
    return x * (pt_random_unit(word) < probability ? 0.0F : scale);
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
    float spread = loss->smoothing / (float)loss->classes;
    pt_soft_target target = {at_label, spread, at_label + spread * loss->weight_sum};
    return target;
}

typedef struct {
    float loss, gradient, correct, absolute_error;
} pt_pointwise_terms;

PT_INLINE pt_pointwise_terms pt_pointwise_terms_of(bool binary, float output, float target) {
    pt_pointwise_terms terms = {0.0F, 0.0F, 0.0F, 0.0F};
    if (binary) {
        terms.loss = (output < 0.0F ? 0.0F : output) - output * target + pt_log1p(pt_exp(-fabsf(output)));
        terms.gradient = pt_flush_tiny(pt_sigmoid(output) - target);
        terms.correct = (output > 0.0F) == (target > 0.5F) ? 1.0F : 0.0F;
    } else {
        float error = output - target;
        terms.loss = error * error;
        terms.gradient = 2.0F * error;
        terms.absolute_error = fabsf(error);
    }
    return terms;
}

PT_INLINE void pt_begin_update(double clip_norm, double beta1, double beta2, pt_update_state *state) {
    double scale = clip_norm > 0.0 ? clip_norm / (sqrt(state->squared_norm) + 1e-6) : 1.0;
    state->steps += 1.0;
    state->gradient_scale = (float)(scale > 1.0 ? 1.0 : scale);
    state->first_correction = (float)(1.0 / (1.0 - pow(beta1, state->steps)));
    state->second_correction = (float)(1.0 / sqrt(1.0 - pow(beta2, state->steps)));
}

/* Returns the new weight. `velocity` starts at zero, and stays equal to the gradient without momentum. */
PT_INLINE float pt_sgd(const pt_update *update, float decay, float weight, float gradient, float *velocity) {
    gradient += decay * weight;
    *velocity = pt_flush_tiny(update->momentum * *velocity + gradient);
    return weight -
           update->learning_rate * (update->nesterov ? gradient + update->momentum * *velocity : *velocity);
}

/* Returns the new weight. Adam decays through the gradient, AdamW beside it. */
PT_INLINE float pt_adam(const pt_update *update, const pt_update_state *state, float decay, float weight,
                        float gradient, float *first, float *second) {
    gradient += (update->rule == PT_ADAM ? decay : 0.0F) * weight;
    weight *= 1.0F - update->learning_rate * (update->rule == PT_ADAMW ? decay : 0.0F);
    *first = pt_flush_tiny(*first + update->first_rate * (gradient - *first));
    *second = pt_flush_tiny(*second + update->second_rate * (gradient * gradient - *second));
    float denominator = sqrtf(*second) * state->second_correction + update->epsilon;
    return weight - update->learning_rate * state->first_correction * *first / denominator;
}
