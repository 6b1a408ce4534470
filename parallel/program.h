/* A step is a program, and a program is data: one array of instructions for each stage, which all its
 * replicas run. Every transfer of the step stands in it, so the checker can prove that it finishes. */
#pragma once

#include "parallel/layout.h"

typedef enum {
    PT_LOAD, /* the inputs on the first stage, and the labels on the last */
    PT_FORWARD,
    PT_LOSS,
    PT_BACKWARD_INPUT,
    PT_BACKWARD_WEIGHT,
    PT_SEND,    /* values to a later stage, or their gradients to an earlier one */
    PT_RECEIVE, /* the reverse */
    PT_REDUCE,  /* sums a bucket over the replicas */
    PT_MEASURE_NORM,
    PT_REDUCE_NORM, /* over the stages */
    PT_WAIT,
    PT_BEGIN_UPDATE,
    PT_UPDATE,
} pt_operation;

typedef struct {
    pt_operation operation;
    int micro_batch;
    int first_node, end_node; /* of forward and backward work */
    int peer;                 /* the other stage of a send or receive */
    int bucket;
    int group; /* neighbouring transfers with one number are posted together; a wait names one */
} pt_instruction;

typedef struct {
    pt_instruction *instructions;
    int count, group_count;
} pt_program;

typedef struct {
    pt_program *stages;
    int stage_count, micro_batches;
} pt_step_program;

typedef enum { PT_EVALUATE, PT_TRAIN, PT_TRAIN_CLIPPED } pt_step_kind;

pt_status pt_step_program_build(pt_step_program *step, const pt_layout *layout, const pt_graph *graph,
                                pt_step_kind kind);
void pt_step_program_destroy(pt_step_program *step);

/* Proves that the step finishes even if every group of transfers blocks its worker, where it is posted, until
 * its peers arrive: the worst that MPI or NCCL may do. */
pt_status pt_step_program_check_transfers(const pt_step_program *step);
/* That, and that nothing is read before it is there. */
pt_status pt_step_program_check(const pt_step_program *step);

bool pt_instruction_is_transfer(const pt_instruction *instruction);
/* Whether a send or receive on `stage` carries gradients. */
bool pt_instruction_carries_gradients(const pt_instruction *instruction, int stage);
/* The end of the group that starts at instruction `first`. */
int pt_program_group_end(const pt_program *program, int first);
