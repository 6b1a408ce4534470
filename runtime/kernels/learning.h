/* Losses and updates. */
#pragma once

#include "runtime/base/math/exact_sums.h"
#include "runtime/kernels/elements.h"

/* Loss kernels add to these. */
typedef struct {
    double loss;           /* weighted, and not yet divided */
    double correct;        /* labels predicted rightly */
    double absolute_error; /* under mse */
} pt_loss_totals;

PT_INLINE void pt_loss_totals_add(pt_loss_totals *totals, const pt_loss_totals *more) {
    totals->loss += more->loss;
    totals->correct += more->correct;
    totals->absolute_error += more->absolute_error;
}

enum { PT_IGNORED_LABEL = -100 };

/* Of some of a row's logits. */
typedef struct {
    float largest, sum; /* of the exponentials, below the largest */
} pt_logit_summary;

/* Where workers share the classes, each first summarises its own, and with all summaries then adds its part
 * of the loss. */
typedef struct {
    pt_logit_summary *summaries; /* (slices, rows), or NULL where the classes are all here */
    bool summarises;             /* and nothing else */
    int slice, slices;
    int64_t first_class, all_classes; /* labels and class weights count through all */
} pt_class_slice;

typedef struct {
    pt_type type;
    int64_t rows, classes;
    int64_t stride; /* between the rows of the logits, and of their gradient, which gets zeros in the gaps */
    const void *logits;
    const int64_t *labels;      /* (rows) */
    const float *class_weights; /* (classes), or NULL for ones */
    float weight_sum;           /* of all classes */
    float smoothing;
    float z_loss; /* so much of each row's squared log-sum-exp is added, weighted as its label is */
    float gradient_scale;
    const float *loss_scale; /* a further factor of the gradient, or NULL */
    void *gradient;          /* it may be the logits, or NULL */
    pt_loss_totals *totals;
    pt_class_slice slice;
    const pt_step_scalars *scalars; /* a back end's own, while it captures */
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
    float class_weights[2];         /* of the targets 0 and 1, where it is binary */
    const pt_step_scalars *scalars; /* a back end's own, while it captures */
} pt_pointwise_loss;

/* What all of a step's updates share. It stays on the device, so the host never waits for a norm. */
typedef struct {
    double squared_norm; /* of all gradients */
    double steps;        /* that weren't skipped */
    float gradient_scale;
    float first_correction;  /* 1 / (1 - beta1^steps) */
    float second_correction; /* 1 / sqrt(1 - beta2^steps) */
    float norm;              /* before clipping, and without the loss scale */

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

typedef struct {
    double clip_norm; /* 0 clips nothing */
    double beta1, beta2;
    pt_update_state *state;
    const double *digits; /* (parts, PT_DIGITS) of the squared norm, which they then replace; or NULL */
    int parts;
} pt_update_start;

enum { PT_SEGMENT_ALIGNMENT = 8, PT_SQUARES_BLOCK = 64 };

/* A run of parameters that are updated alike. Elements are numbered through all segments, and that number is
 * their index among the moments. All four counts are multiples of PT_SEGMENT_ALIGNMENT. */
typedef struct {
    int64_t end;
    int64_t weight_shift, gradient_shift; /* from an element's number to its index in those arrays */
    float weight_decay, rate_factor;
    bool is_duplicate;  /* another worker counts it in the norm */
    int64_t copy_shift; /* to its index in the 16-bit copy */
} pt_update_segment;

typedef struct {
    pt_range elements;                 /* whole segments */
    const pt_update_segment *segments; /* from the first of those on; NULL for one with no decay or shift */
} pt_segment_table;

PT_INLINE pt_update_segment pt_segment_at(const pt_segment_table *table, int index) {
    pt_update_segment whole = {table->elements.first + table->elements.count, 0, 0, 0.0F, 1.0F, false, 0};
    return table->segments ? table->segments[index] : whole;
}

typedef struct {
    pt_segment_table table;
    const float *gradients;
    double *sum;
    pt_update_start
        start; /* with a state, whose squared norm is the sum, the kernel goes on as begin_update */
    /* `sum` gets the PT_DIGITS of an exact sum of blocks' sums, so it doesn't matter where between blocks the
     * gradients are divided. Segments are then whole blocks. */
    bool is_exact;
} pt_squares;

/* Of Muon the kernel does only the first part: its `weights` are gradients, which go into the momentum, and
 * become the direction that is to be orthogonalised. */
typedef enum { PT_ADAMW, PT_ADAM, PT_SGD, PT_MUON } pt_update_rule;

typedef struct {
    pt_update_rule rule;
    pt_segment_table table;
    float *weights;
    const float *gradients;
    float *first_moments;  /* NULL for SGD without momentum */
    float *second_moments; /* NULL for SGD and Muon */
    pt_type copy_type;
    void *copy; /* of the weights in 16 bits, which is kept up to date; or NULL */
    const pt_update_state *state;
    float learning_rate, epsilon;
    float momentum;
    bool nesterov;
    float first_rate, second_rate;  /* 1 - beta, which a float holds more exactly than beta */
    bool is_scaled;                 /* the gradients have had the state's scale already */
    const pt_step_scalars *scalars; /* a back end's own, while it captures */
} pt_update;

/* result = a_factor · a + b_factor · b */
typedef struct {
    pt_type type, result_type; /* the first is b's, and the second the same or PT_F32 */
    int64_t count;
    float a_factor;
    const float *a;
    float b_factor;
    const void *b; /* or NULL */
    void *result;
    const double *digits; /* (PT_DIGITS) of a squared norm, by whose root `a` is divided; or NULL */
} pt_combination;

typedef pt_status pt_cross_entropy_kernel(pt_device *device, const pt_cross_entropy *loss);
typedef pt_status pt_pointwise_loss_kernel(pt_device *device, const pt_pointwise_loss *loss);
typedef pt_status pt_sum_squares_kernel(pt_device *device, const pt_squares *squares);
/* Counts a step, and derives the rest of the state from its squared norm. */
typedef pt_status pt_begin_update_kernel(pt_device *device, const pt_update_start *start);
typedef pt_status pt_update_kernel(pt_device *device, const pt_update *update);
typedef pt_status pt_combine_kernel(pt_device *device, const pt_combination *combination);
