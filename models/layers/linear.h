/* A linear layer's three products, on rows whose outputs lie `stride` apart. The chunked head uses them too.
 */
#pragma once

#include "models/layer.h"

typedef struct {
    int64_t count, stride;
    void *inputs, *outputs; /* or their gradients */
} pt_linear_rows;

pt_status pt_linear_forward(const pt_layer_call *call, pt_linear_rows rows);
pt_status pt_linear_backward_input(const pt_layer_call *call, pt_linear_rows rows);
pt_status pt_linear_backward_weight(const pt_layer_call *call, pt_linear_rows rows,
                                    const pt_gradient *gradients);
