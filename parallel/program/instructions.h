/* The instruction set. A row names the functions that prove an instruction ready (check_NAME in checker.c),
 * run it (run_NAME in executor/interpreter.c, or post_NAME in comm_ops.c) and predict its time (time_NAME in
 * planner/time_estimate.c). Each of those files makes its table from these rows, so none can lack one. */
#pragma once

/* clang-format off */
/*    name             phase     runs       check         run           time */
#define PT_FOR_EACH_COMPUTE_INSTRUCTION(X) \
    X(LOAD,            FORWARD,  ONCE,      load,         load,         load)     /* inputs, or labels */ \
    X(KEEP_INPUTS,     FORWARD,  ONCE,      keep_inputs,  keep_inputs,  nothing)  /* of a segment to recompute */ \
    X(FORWARD,         FORWARD,  EACH_NODE, forward,      forward,      forward) \
    X(RECOMPUTE,       BACKWARD, EACH_NODE, recompute,    recompute,    forward) \
    X(BN_STATS,        NONE,     EACH_NODE, bn_stats,     bn_stats,     nothing)  /* before forward or backward */ \
    X(LOSS,            LOSS,     ONCE,      loss,         outputs,      loss) \
    X(LINEAR_LOSS,     LOSS,     EACH_NODE, linear_loss,  linear_loss,  linear_loss) /* both ways */ \
    X(STORE,           LOSS,     ONCE,      outputs,      outputs,      nothing)  /* the outputs, for the host */ \
    X(BACKWARD_INPUT,  BACKWARD, EACH_NODE, input_grad,   input_grad,   input_grad) \
    X(BACKWARD_WEIGHT, BACKWARD, EACH_NODE, weight_grad,  weight_grad,  weight_grad) \
    X(OPEN_BUCKET,     NONE,     ONCE,      open_bucket,  open_bucket,  nothing)  /* under ZeRO 2 */ \
    X(CLOSE_BUCKET,    NONE,     ONCE,      close_bucket, close_bucket, addition) \
    X(ADD_TIED,        NONE,     ONCE,      add_tied,     add_tied,     addition) /* a copy's gradient */ \
    X(MEASURE_NORM,    UPDATE,   ONCE,      norm,         norm,         norm)     /* alone, it begins the update */ \
    X(BEGIN_UPDATE,    UPDATE,   ONCE,      begin_update, begin_update, nothing) \
    X(UPDATE,          UPDATE,   ONCE,      update,       update,       update)   /* all buckets, or a shard */ \
    X(CAST_PARAMS,     NONE,     ONCE,      cast_params,  cast_params,  cast_params) /* to 16 bits */

/* Each posts one group of transfers, which a PT_WAIT names later.
 *    name               check            post          time          what it waits for; NULL for a stage */
#define PT_FOR_EACH_TRANSFER_INSTRUCTION(X) \
    X(SEND,              send,            to_stage,     to_stage,     NULL) \
    X(RECEIVE,           nothing,         to_stage,     to_stage,     NULL) \
    X(SCATTER,           scatter,         scatter,      with_primary, "the primary's scatter") \
    X(GATHER,            outputs,         gather,       with_primary, "the primary's gather") \
    X(REDUCE_GRADS,      reduce_grads,    reduce_grads, bucket,       "the other replicas' gradients") \
    X(REDUCE_BN_STATS,   reduce_bn_stats, bn_stats,     latency,      "the other replicas' batch-norm sums") \
    X(REDUCE_NORM,       reduce_norm,     norm,         latency,      "the other workers' gradient norms") \
    X(ALL_GATHER_PARAMS, all_gather,      all_gather,   bucket,       "the other replicas' weights")

#define PT_OPERATION(name, ...) PT_##name,
typedef enum {
    PT_FOR_EACH_COMPUTE_INSTRUCTION(PT_OPERATION) PT_WAIT, PT_FOR_EACH_TRANSFER_INSTRUCTION(PT_OPERATION) PT_OPERATIONS
} pt_operation;
/* clang-format on */
