/* Losses and updates. */
#pragma once

#include "runtime/kernels/elements.h"

/* Loss kernels add to these. */
typedef struct {
    double loss;           /* weighted, and not yet divided */
    double correct;        /* labels predicted rightly */
    double absolute_error; /* under mse */
} pt_loss_totals;

enum { PT_IGNORED_LABEL = -100 };

typedef struct {
    pt_type type;
    int64_t rows, classes;
    int64_t stride; /* between the rows of the logits, and of their gradient */
    const void *logits;
    const int64_t *labels;      /* (rows) */
    const float *class_weights; /* (classes), or NULL for ones */
    float weight_sum;           /* of all classes */
    float smoothing;
    float gradient_scale;
    const float *loss_scale; /* a further factor of the gradient, or NULL */
    void *gradient;          /* it may be the logits, or NULL */
    pt_loss_totals *totals;
} pt_cross_entropy;

typedef struct {
    pt_type type;
    bool binary; /* cross-entropy on logits; otherwise the squared error */
    int64_t count;
    const void *outputs;
    const float *targets;
    float gradient_scale;
    const float *loss_scale;
    void *gradient; /* or NULL */
    pt_loss_totals *totals;
} pt_pointwise_loss;

/* What all of a step's updates share. It stays on the device, so the host never waits for a norm. */
typedef struct {
    double squared_norm; /* of all gradients */
    double steps;        /* that weren't skipped */
    float gradient_scale;
    float first_correction;  /* 1 / (1 - beta1^steps) */
    float second_correction; /* 1 / sqrt(1 - beta2^steps) */

    /* A scale above 0 halves when the norm isn't finite, which skips the step, and doubles after a steady
     * run. */
    float loss_scale;
    int32_t steady_steps, skipped_steps;
    bool skips;
    bool
        has_failed; /* the norm wasn't finite, and no lower scale could help: every step skips from then on */
} pt_update_state;

enum { PT_STEADY_STEPS_TO_DOUBLE = 2000 };
#define PT_LEAST_LOSS_SCALE 0x1p-24F

typedef enum { PT_ADAMW, PT_ADAM, PT_SGD } pt_update_rule;

typedef struct {
    pt_update_rule rule;
    int64_t count;
    int64_t decayed_count; /* weight decay applies to this many elements, from the first */
    float *weights;
    const float *gradients;
    float *first_moments;  /* NULL for SGD without momentum */
    float *second_moments; /* NULL for SGD */
    const pt_update_state *state;
    float learning_rate, weight_decay, epsilon;
    float momentum;
    bool nesterov;
    float first_rate, second_rate; /* 1 - beta, which a float holds more exactly than beta */
} pt_update;

typedef pt_status pt_cross_entropy_kernel(pt_device *device, const pt_cross_entropy *loss);
typedef pt_status pt_pointwise_loss_kernel(pt_device *device, const pt_pointwise_loss *loss);
typedef pt_status pt_sum_squares_kernel(pt_device *device, int64_t count, const float *values,
                                        bool accumulate, double *sum);
/* Counts a step and derives the rest of `state`. A `clip_norm` of 0 clips nothing. */
typedef pt_status pt_begin_update_kernel(pt_device *device, double clip_norm, double beta1, double beta2,
                                         pt_update_state *state);
typedef pt_status pt_update_kernel(pt_device *device, const pt_update *update);
