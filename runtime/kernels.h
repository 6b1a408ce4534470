/* The kernel table: all the arithmetic that a back end provides.
 *
 * Kernels are queued on the compute stream. Every pointer is to the device's memory, aligned to its element
 * at least; any count may be zero; an element-wise kernel may write over one of its inputs. The same call
 * on the same device gives the same bits. */
#pragma once

#include "runtime/philox.h"
#include "runtime/status.h"

typedef struct pt_device pt_device;

/* c (rows, columns) = a (rows, depth) · b (depth, columns), each as stored or as its transpose. */
typedef struct {
    int64_t rows, columns, depth;
    const float *a, *b;
    float *c;
    bool transpose_a, transpose_b;
    bool accumulate;   /* add to c; not together with the two below */
    const float *bias; /* (columns) added to each row, or NULL */
    bool relu;         /* applied last; this and a bias need a depth above 0 */
} pt_matmul;

typedef enum { PT_RELU, PT_SILU, PT_TANH, PT_SIGMOID, PT_GELU, PT_GELU_TANH } pt_activation;

/* Element i is dropped by word `first + i` of the sequence, so backward draws forward's mask again. */
typedef struct {
    pt_random random;
    int64_t first;
    float probability;
} pt_dropout;

/* Loss kernels add to these. */
typedef struct {
    double loss;           /* weighted, and not yet divided */
    double correct;        /* labels predicted rightly */
    double absolute_error; /* under mse */
} pt_loss_totals;

enum { PT_IGNORED_LABEL = -100 };

typedef struct {
    int64_t rows, classes;
    const float *logits;        /* (rows, classes) */
    const int64_t *labels;      /* (rows) */
    const float *class_weights; /* (classes), or NULL for ones */
    float weight_sum;           /* of all classes */
    float smoothing;
    float gradient_scale;
    float *gradient; /* (rows, classes), or NULL */
    pt_loss_totals *totals;
} pt_cross_entropy;

typedef struct {
    bool binary; /* cross-entropy on logits; otherwise the squared error */
    int64_t count;
    const float *outputs, *targets;
    float gradient_scale;
    float *gradient; /* or NULL */
    pt_loss_totals *totals;
} pt_pointwise_loss;

/* What all of a step's updates share. It stays on the device, so the host never waits for a norm. */
typedef struct {
    double squared_norm; /* of all gradients, where they are clipped */
    double steps;
    float gradient_scale;
    float first_correction;  /* 1 / (1 - beta1^steps) */
    float second_correction; /* 1 / sqrt(1 - beta2^steps) */
} pt_update_state;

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

typedef struct {
    pt_status (*matmul)(pt_device *device, const pt_matmul *product);
    pt_status (*sum_columns)(pt_device *device, int64_t rows, int64_t columns, const float *matrix,
                             bool accumulate, float *sums);

    pt_status (*activate)(pt_device *device, pt_activation activation, int64_t count, const float *input,
                          float *output);
    /* `saved` is forward's output where pt_activation_saves_output says so, and its input otherwise. */
    pt_status (*activate_backward)(pt_device *device, pt_activation activation, int64_t count,
                                   const float *saved, const float *output_gradient, float *input_gradient);
    pt_status (*dropout)(pt_device *device, const pt_dropout *dropout, int64_t count, const float *input,
                         float *output);
    pt_status (*add)(pt_device *device, int64_t count, const float *a, const float *b, float *sum);
    pt_status (*fill_uniform)(pt_device *device, pt_random random, float bound, int64_t count, float *values);

    pt_status (*cross_entropy)(pt_device *device, const pt_cross_entropy *loss);
    pt_status (*pointwise_loss)(pt_device *device, const pt_pointwise_loss *loss);

    pt_status (*sum_squares)(pt_device *device, int64_t count, const float *values, bool accumulate,
                             double *sum);
    /* Counts a step and derives the rest of `state`. A `clip_norm` of 0 clips nothing. */
    pt_status (*begin_update)(pt_device *device, double clip_norm, double beta1, double beta2,
                              pt_update_state *state);
    pt_status (*update)(pt_device *device, const pt_update *update);
} pt_kernels;

PT_INLINE bool pt_activation_saves_output(pt_activation activation) {
    return activation == PT_RELU || activation == PT_TANH || activation == PT_SIGMOID;
}

/* Whether two products differ only in their data, so that a library's plan for one serves the other. */
PT_INLINE bool pt_matmul_has_same_form(const pt_matmul *a, const pt_matmul *b) {
    return a->rows == b->rows && a->columns == b->columns && a->depth == b->depth &&
           a->transpose_a == b->transpose_a && a->transpose_b == b->transpose_b &&
           a->accumulate == b->accumulate && !a->bias == !b->bias && a->relu == b->relu;
}
