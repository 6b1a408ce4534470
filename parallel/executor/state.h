/* What an executor holds, for its parts and its owner. */
#pragma once

#include "models/loss.h"
#include "models/optim/offload.h"
#include "models/pass.h"
#include "parallel/executor/piece_sums.h"
#include "parallel/executor/prefetch.h"
#include "parallel/executor/step_record.h"
#include "parallel/executor/trace_buffer.h"
#include "runtime/base/fault.h"

/* Whether steady steps are replayed as CUDA graphs. Under the last, a capture that fails is an error. */
typedef enum { PT_NO_GRAPHS, PT_GRAPHS_IF_THEY_WORK, PT_GRAPHS } pt_graph_choice;

/* All of it outlives the executor. */
typedef struct {
    pt_communicator *communicator;
    const pt_graph *graph; /* the layout's; the executor puts its own slice in its place */
    const pt_layout *layout;
    const pt_programs *programs;
    const pt_dataset *dataset;
    const pt_loss_options *loss;
    const pt_optimizer_options *optimizer;
    uint64_t seed;
    pt_purpose purpose;
    int loader_threads, host_threads; /* the latter for an offloaded optimizer */
    pt_graph_choice graphs;
    const char *metadata; /* to be saved with the weights, or NULL */
} pt_executor_spec;

/* A group of transfers between its post and its wait. */
typedef struct {
    pt_group *group;
    const pt_instruction *instruction;
    pt_tensor *sent; /* kept alive until then */
    int sent_count;
    pt_tensor buffer;    /* of its own, in which gradients or other slices' parts arrive */
    pt_tensor *operands; /* of a collective among slices: by pass or bucket, then by this worker's slice */
    int operand_count;
} pt_pending_op;

/* Is told as a step is queued. A phase of the kind PT_PHASE_NONE stands for the whole step. */
typedef struct {
    pt_status (*ended)(void *context, const pt_step_buffers *buffers, pt_phase phase); /* or NULL */
    void *context;
} pt_phase_watcher;

/* Looks at what an instruction has just made of one node. */
typedef struct {
    pt_status (*look)(void *context, const pt_pass *pass, pt_operation operation, int node); /* or NULL */
    void *context;
} pt_inspector;

/* A micro-batch in one chunk: one pass, or one for each of this replica's pieces. */
typedef struct {
    pt_pass *passes;
    int count, opened;
} pt_visit;

enum { PT_MAX_STEPS_IN_FLIGHT = 2 };

/* It must stay where it is. Where a worker computes several slices, the first's executor has one for each of
 * the others, and takes them through every instruction with it. Those have no steps, records or settings of
 * their own. */
typedef struct pt_executor {
    pt_executor_spec spec;
    pt_world *world;
    pt_device *device;
    int stage_index, replica, slice;              /* the last is the graph's */
    struct pt_executor *first_slice, *next_slice; /* of this worker */
    pt_tensor norm_digits;
    pt_graph sliced;
    pt_offload offload;
    pt_stage stage;
    pt_optimizer optimizer;
    pt_loss loss;
    pt_visit *visits; /* by micro-batch, then chunk */
    int visit_count;
    pt_piece_sums piece_sums;
    pt_pass_slot whole_batch; /* the primary's inputs, then its outputs and their gradient */
    pt_tensor sums;           /* of a node, between their taking and their collective */
    pt_tensor tied_addend;
    pt_tensor *matrices; /* Muon's, by the program's list: those that it owns, during their round */
    int matrix_count;
    pt_pending_op *pending_ops; /* by group */
    int op_count;
    pt_step_buffers steps[PT_MAX_STEPS_IN_FLIGHT];
    int depth;
    pt_prefetcher prefetcher;  /* on the first stage */
    int64_t queued, collected; /* steps */
    pt_step_record *records;   /* by rank, of the step that was collected last */
    pt_time_breakdown times;   /* this worker's, in the training steps */
    double step_start, paused_before;
    /* Its owner may set these. */
    pt_phase_watcher watcher;
    pt_inspector inspector;
    void (*before_update)(void *context); /* is queued, and may be called several times a step */
    void *update_context;
    pt_control_flags flags;
    pt_trace_buffer *trace;
    pt_sensors *sensors;
    pt_phrase graph_failure; /* why steps aren't replayed as graphs after all, or nothing */
    const pt_fault *fault;   /* once any worker has one, collecting a step fails on all */
} pt_executor;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `own` is declared */
#define PT_FOR_EACH_SLICE(own, executor) for (pt_executor *own = (executor); own; (own) = (own)->next_slice)

PT_INLINE pt_visit *pt_executor_visit(const pt_executor *executor, const pt_instruction *instruction) {
    return &executor->visits[instruction->micro_batch * executor->spec.layout->chunks + instruction->chunk];
}
