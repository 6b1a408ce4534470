/* Step programs for chains of equal layers, and their timelines. */
#pragma once

#include "parallel/program/simulate.h"
#include "tests/support/testing.h"

typedef struct {
    pt_graph graph;
    pt_layout layout;
    pt_step_program step;
} plan;

/* Each part has two linear layers, each in a bucket of its own. `freeze` may be NULL. */
plan *make_plan(pt_layout_options options, int replicas, pt_step_kind kind, const char *freeze);
void destroy_plan(plan *plan);

/* A part's forward, input gradient and weight gradient take one unit each, all of it in its second layer. */
double unit_cost(void *transfer_cost, int stage, const pt_instruction *instruction);
