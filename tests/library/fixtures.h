/* What the library's tests share: a context, small helpers over the public API, and a program's own layer,
 * loss and source. */
#pragma once

#include "tests/support/devices.h"

#include <ptrain.h>

enum { FEATURES = 6, CLASSES = 4, TRAIN_SAMPLES = 50, TEST_SAMPLES = 11 };

extern ptrain_context *context;
/* The device under test, and another: a second GPU where there is one, and otherwise the CPU. */
extern ptrain_device *tested, *other;

/* Group fixtures, which also enter a scratch folder. */
int open_context(void **state);
int close_context(void **state);

/* `layers` is "name=description" and `settings` "section.key=value", each with semicolons between. */
ptrain_config *make_config(const char *layers, const char *settings);

ptrain_tensor *random_tensor(ptrain_device *device, uint64_t seed, int rank, const int64_t *sizes);
float *values_of(const ptrain_tensor *tensor); /* on the heap */
/* It frees both. */
void assert_same_values(ptrain_tensor *found, ptrain_tensor *expected, double tolerance);
void assert_same_weights(ptrain_model *found, ptrain_model *expected, double tolerance);
int64_t counter_of(ptrain_device *device, ptrain_counter counter);

/* The callbacks' user: while a field is set, they fail in that way. */
typedef struct {
    bool forward, backward_input, backward_parameters, loss, input, labels;
    bool with_bad_label, silently;
    int64_t from_step; /* of the layer */
} sabotage;

extern sabotage faults;

/* "wave WIDTH gain=1": output = gain * sin(input · weightᵀ + phase), plus noise that follows from each row's
 * place in training. make_config defines it. */
extern const ptrain_layer wave_layer;
extern const ptrain_loss cross_entropy_loss; /* the built-in one, written again */
extern const ptrain_loss cosh_loss;          /* log cosh of each error */
extern const ptrain_source class_source, real_source;
