/* Consecutive nodes of a graph, with their weights and gradients on one device. */
#pragma once

#include "models/packing.h"

typedef struct {
    pt_device *device;
    const pt_graph *graph;
    uint64_t seed;
    pt_packing packing;
    pt_tensor weights, gradients; /* flat; the padding stays zero */
} pt_stage;

/* Draws the initial weights, which depend on the seed and each parameter's name alone. */
pt_status pt_stage_open(pt_stage *stage, pt_device *device, const pt_graph *graph, pt_range nodes,
                        int64_t bucket_bytes, uint64_t seed);
void pt_stage_close(pt_stage *stage);

bool pt_stage_holds(const pt_stage *stage, int node);
float *pt_stage_weight(const pt_stage *stage, int node, int parameter);
float *pt_stage_gradient(const pt_stage *stage, int node, int parameter); /* NULL if it is frozen */
