/* Draws the next token from a model's scores. */
#pragma once

#include "runtime/base/math/random.h"
#include "runtime/base/status.h"

/* Applied in transformers' order: the temperature, then top_k, then top_p. */
typedef struct {
    double temperature; /* 0 takes the likeliest */
    int64_t top_k;      /* 0: all */
    double top_p;       /* 1: all */
} pt_sampling;

/* The scores are finite. */
pt_status pt_sampling_draw(const pt_sampling *sampling, pt_random random, const float *scores, int32_t count,
                           int32_t *token);
