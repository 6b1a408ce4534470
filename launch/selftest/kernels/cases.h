/* The trials of each kernel, and what they share. */
#pragma once

#include "launch/selftest/trial.h"

#include <math.h>

#define PT_DECLARE_CHECK(name) pt_trial_function pt_check_##name;
PT_FOR_EACH_KERNEL(PT_DECLARE_CHECK)

/* Those that a kernel has beside its own. */
pt_trial_function pt_check_large_matmul, pt_check_fused_attention, pt_check_sliced_cross_entropy;

#define CHOOSE(trial, options) ((options)[pt_trial_choose(trial, PT_LENGTH(options))])

/* Below, at and past a vector, a warp, a block, and what one thread or one grid takes. */
int64_t pt_choose_count(pt_trial *trial);

/* Buffers with values within a bound either side of 0: of floats, and of the trial's type. */
pt_status pt_take_floats(pt_trial *trial, int64_t count, double bound, void *pointer);
pt_status pt_take_values(pt_trial *trial, int64_t count, double bound, void *pointer);
pt_status pt_take_whole_numbers(pt_trial *trial, pt_type type, int64_t count, int bound, void *pointer);
/* Mostly values of an everyday size, and a few at which careless formulas overflow. */
pt_status pt_take_with_extremes(pt_trial *trial, int64_t count, void *pointer);
/* The result goes to a buffer of its own, or over the operand. */
pt_status pt_take_result(pt_trial *trial, int64_t count, const void *operand, void **result);
pt_status pt_take_gradient(pt_trial *trial, int64_t count, pt_gradient *gradient);
