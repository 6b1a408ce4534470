/* The learning rate of each step, by the formulas of Hugging Face's schedulers. */
#pragma once

#include "runtime/base/basics.h"

typedef enum { PT_CONSTANT_RATE, PT_COSINE_RATE, PT_LINEAR_RATE, PT_WSD_RATE } pt_rate_curve;

typedef struct {
    pt_rate_curve curve;
    double peak, floor;
    int64_t warmup_steps;
    int64_t decay_steps; /* of warmup-stable-decay; 0: a tenth of all */
} pt_rate_options;

/* `step` counts from 0, so a warm-up's first step has a rate of 0. */
double pt_learning_rate(const pt_rate_options *options, int64_t step, int64_t total_steps);
