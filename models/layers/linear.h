/* A linear layer's three products, which the chunked head uses too. */
#pragma once

#include "models/layer.h"

typedef struct {
    int64_t count;
    int64_t width;          /* of the outputs, with any padding that the weight and the bias have */
    void *inputs, *outputs; /* or their gradients */
} pt_linear_rows;

pt_status pt_linear_forward(const pt_layer_call *call, pt_linear_rows rows);
pt_status pt_linear_backward_input(const pt_layer_call *call, pt_linear_rows rows);
pt_status pt_linear_backward_weight(const pt_layer_call *call, pt_linear_rows rows,
                                    const pt_gradient *gradients);
