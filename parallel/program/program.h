/* A step is a program, and a program is data: one array of instructions for each stage, which all its
 * replicas run. Every transfer of the step stands in it, so the checker can prove that it finishes. */
#pragma once

#include "parallel/layout/layout.h"
#include "parallel/program/instructions.h"

typedef struct {
    pt_operation operation;
    int micro_batch, chunk;
    int first_node, end_node; /* of forward and backward work */
    bool forgets;
    bool gradients; /* travel or are summed, rather than values */
    bool tied;      /* a send or receive moves the bucket's shard of gradients */
    int peer;       /* the other stage of a send or receive */
    pt_mesh_dim dim;
    int bucket;
    int bucket_count; /* of an update, from that one on */
    int group;        /* that a transfer posts, or a wait names */
} pt_instruction;

typedef struct {
    pt_instruction *instructions;
    int count, group_count;
    pt_flat_params flat; /* for its buckets */
} pt_program;

typedef enum { PT_PREDICT, PT_EVALUATE, PT_TRAIN } pt_step_kind;

/* The layout and the graph outlive it. */
typedef struct {
    const pt_layout *layout;
    const pt_graph *graph;
    pt_step_kind kind;
    pt_program *stages;
    int stage_count;
} pt_step_program;

void pt_step_program_destroy(pt_step_program *step);

/* Training evaluates too. */
typedef enum { PT_TO_TRAIN, PT_TO_EVALUATE, PT_TO_PREDICT } pt_purpose;

/* All that a run needs. */
typedef struct {
    pt_step_program training, inference; /* the latter predicts, or else evaluates */
} pt_programs;

void pt_programs_destroy(pt_programs *programs);
/* Marks, by rank, the workers that this one sends to or receives from. */
void pt_programs_mark_peers(const pt_programs *programs, int rank, bool *peers);

/* Proves that all work is done once, that nothing is read before it is there, and that the step finishes even
 * if every group of transfers blocks its worker, where it is posted, until its peers arrive: the worst that
 * MPI or NCCL may do. */
pt_status pt_step_program_check(const pt_step_program *step);

/* Whether the gradients' norm is a sum over several workers. */
bool pt_layout_reduces_norm(const pt_layout *layout);

bool pt_step_program_trains(const pt_step_program *step);
/* The node that PT_LINEAR_LOSS runs, or the node count if the step has no such instruction. */
int pt_step_program_head(const pt_step_program *step);
/* Whether `stage` keeps a copy of the weight of node `tie`, of which another stage has the original. */
bool pt_step_program_copies_tie(const pt_step_program *step, int stage, int tie);

bool pt_instruction_is_transfer(const pt_instruction *instruction);
/* The cut that a send, receive or hand-over on `stage` crosses. */
int pt_instruction_cut(const pt_instruction *instruction, const pt_layout *layout, int stage);
/* As `plan --program` prints it. */
pt_phrase pt_instruction_text(const pt_instruction *instruction, const pt_step_program *step);
