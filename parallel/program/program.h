/* A step is a program, and a program is data: one array of instructions for each stage, which all its
 * workers run. Every transfer of the step stands in it, so the checker can prove that it finishes. */
#pragma once

#include "parallel/layout/layout.h"
#include "parallel/program/instructions.h"
#include "parallel/program/matrix_owners.h"

typedef struct {
    pt_operation operation;
    int micro_batch, chunk;
    int first_node, end_node; /* of forward and backward work */
    bool forgets;
    bool gradients; /* travel or are summed, rather than values */
    bool tied; /* a send or receive moves the bucket's gradients: all of a copy's, and a shard of their sum
                  back */
    int peer;  /* the other stage of a send or receive */
    pt_mesh_dim dim;
    int bucket;
    int bucket_count;               /* of an update, from that one on */
    int group;                      /* that a transfer posts, or a wait names */
    int segment_first, segment_end; /* of which a recompute is part */
    int loss_chunk;
    int round; /* of the sum of pieces over the replicas, or of Muon's matrices */
} pt_instruction;

typedef struct {
    pt_instruction *instructions;
    int count, group_count;
    pt_flat_params flat; /* for its buckets */
    pt_matrix_owners owners;
} pt_program;

/* For writing one. A group is PT_NO_GROUP where there is none to wait for, as after its wait. */
enum { PT_NO_GROUP = -1 };

pt_status pt_program_emit(pt_program *program, pt_instruction instruction);
pt_status pt_program_post(pt_program *program, pt_instruction transfer, int *group);
pt_status pt_program_wait(pt_program *program, int *group);
pt_status pt_program_post_and_wait(pt_program *program, pt_instruction transfer);
pt_status pt_groups_new(int **groups, int count);

typedef enum { PT_PREDICT, PT_EVALUATE, PT_TRAIN } pt_step_kind;

/* The layout, whose graph this is, outlives it. */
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
bool pt_programs_need_urgent_queue(const pt_programs *programs);

/* Proves that all work is done once, that nothing is read before it is there, and that the step finishes even
 * if every group of transfers blocks its worker, where it is posted, until its peers arrive: the worst that
 * MPI or NCCL may do. */
pt_status pt_step_program_check(const pt_step_program *step);

/* Whether the gradients' norm is a sum along a dimension of the mesh, or along any. */
bool pt_layout_reduces_norm_over(const pt_layout *layout, pt_mesh_dim dim);
bool pt_layout_reduces_norm(const pt_layout *layout);

bool pt_step_program_trains(const pt_step_program *step);
/* Whether a bucket is opened, reduced and closed for each micro-batch. A tied one is so for each of its
 * users. */
bool pt_step_program_opens(const pt_step_program *step, const pt_flat_params *flat, int bucket);
int pt_step_program_rounds(const pt_step_program *step); /* of a PT_REDUCE_GRADS */
/* The node that PT_LINEAR_LOSS runs, or the node count if the step has no such instruction. */
int pt_step_program_head(const pt_step_program *step);
/* Whether `stage` keeps a copy of the weight of node `tie`, of which another stage has the original. */
bool pt_step_program_copies_tie(const pt_step_program *step, int stage, int tie);

bool pt_instruction_is_transfer(const pt_instruction *instruction);
pt_queue pt_instruction_queue(const pt_instruction *transfer);
/* Of a tied send or receive: the elements of its bucket that move. */
pt_range pt_instruction_tied_elements(const pt_instruction *transfer, const pt_flat_params *flat);
/* Whether it reads the weights of one of its nodes. */
bool pt_instruction_reads_weights(const pt_instruction *instruction, const pt_graph *graph, int node);
/* The cut that a send, receive or hand-over on `stage` crosses. */
int pt_instruction_cut(const pt_instruction *instruction, const pt_layout *layout, int stage);
/* As `plan --program` prints it. */
pt_phrase pt_instruction_text(const pt_instruction *instruction, const pt_step_program *step);
