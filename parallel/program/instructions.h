/* The instruction set. A row names the functions that prove an instruction ready (check_NAME in checker.c),
 * run it (run_NAME in executor/interpreter.c, or post_NAME in comm_ops.c) and predict its time (time_NAME in
 * planner/time_estimate.c). Each of those files makes its table from these rows, so none can lack one.
 * It works on a pass (one micro-batch in one chunk), on a bucket of parameters, or on the whole step. */
#pragma once

/* clang-format off */
/*    name             on      phase     runs       check         run           time */
#define PT_FOR_EACH_COMPUTE_INSTRUCTION(X) \
    X(LOAD,            PASS,   FORWARD,  ONCE,      load,         load,         load)     /* inputs, or labels */ \
    X(KEEP_INPUTS,     PASS,   FORWARD,  ONCE,      keep_inputs,  keep_inputs,  nothing)  /* of a segment to recompute */ \
    X(FORWARD,         PASS,   FORWARD,  EACH_NODE, forward,      forward,      forward) \
    X(RECOMPUTE,       PASS,   BACKWARD, EACH_NODE, recompute,    recompute,    forward) \
    X(BN_STATS,        PASS,   NONE,     EACH_NODE, bn_stats,     bn_stats,     nothing)  /* before forward or backward */ \
    X(LOSS,            PASS,   LOSS,     ONCE,      loss,         outputs,      loss) \
    X(LINEAR_LOSS,     PASS,   LOSS,     EACH_NODE, linear_loss,  linear_loss,  linear_loss) /* both ways */ \
    X(LOGITS,          PASS,   LOSS,     EACH_NODE, logits,       logits,       logits)   /* a slice, and its summaries */ \
    X(STORE,           PASS,   LOSS,     ONCE,      outputs,      outputs,      nothing)  /* the outputs, for the host */ \
    X(BACKWARD_INPUT,  PASS,   BACKWARD, EACH_NODE, input_grad,   input_grad,   input_grad) \
    X(BACKWARD_WEIGHT, PASS,   BACKWARD, EACH_NODE, weight_grad,  weight_grad,  weight_grad) \
    X(HAND_OVER,       PASS,   NONE,     ONCE,      hand_over,    hand_over,    nothing)  /* to its other chunk */ \
    X(OPEN_BUCKET,     BUCKET, NONE,     ONCE,      open_bucket,  open_bucket,  nothing)  /* ZeRO 2 and 3, or pieces */ \
    X(CLOSE_BUCKET,    BUCKET, NONE,     ONCE,      close_bucket, close_bucket, addition) \
    X(ADD_TIED,        BUCKET, NONE,     ONCE,      add_tied,     add_tied,     addition) /* a copy's gradient */ \
    X(MEASURE_NORM,    STEP,   UPDATE,   ONCE,      norm,         norm,         norm)     /* alone, it begins the update */ \
    X(BEGIN_UPDATE,    STEP,   UPDATE,   ONCE,      begin_update, begin_update, nothing) \
    X(MOMENTUM,        STEP,   UPDATE,   ONCE,      momentum,     momentum,     momentum) /* Muon's directions */ \
    X(ORTHOGONALISE,   STEP,   UPDATE,   ONCE,      matrices,     orthogonalise, orthogonalise) /* a round of them */ \
    X(UPDATE,          BUCKET, UPDATE,   ONCE,      update,       update,       update)   /* all buckets, or a shard */ \
    X(OFFLOAD,         STEP,   UPDATE,   ONCE,      offload,      offload,      nothing)  /* gradients start down */ \
    X(HOST_UPDATE,     BUCKET, UPDATE,   ONCE,      host_update,  host_update,  host_update) \
    X(DEQUANTISE,      BUCKET, NONE,     ONCE,      dequantise,   dequantise,   dequantise) \
    X(FREE_PARAMS,     BUCKET, NONE,     ONCE,      free_params,  free_params,  nothing)  /* unsharded or dequantised */ \
    X(CAST_PARAMS,     BUCKET, NONE,     ONCE,      cast_params,  cast_params,  cast_params) /* to 16 bits */

/* Each posts one group of transfers, which a PT_WAIT names later.
 *    name               on      check            post          time          what it waits for; NULL for a stage */
#define PT_FOR_EACH_TRANSFER_INSTRUCTION(X) \
    X(SEND,              PASS,   send,            to_stage,     to_stage,     NULL) \
    X(RECEIVE,           PASS,   nothing,         to_stage,     to_stage,     NULL) \
    X(SCATTER,           PASS,   scatter,         scatter,      with_primary, "the primary's scatter") \
    X(GATHER,            PASS,   outputs,         gather,       with_primary, "the primary's gather") \
    X(REDUCE_GRADS,      BUCKET, reduce_grads,    reduce_grads, bucket,       "the other replicas' gradients") \
    X(REDUCE_BN_STATS,   PASS,   reduce_bn_stats, bn_stats,     latency,      "the other replicas' batch-norm sums") \
    X(REDUCE_NORM,       STEP,   reduce_norm,     norm,         latency,      "the other workers' gradient norms") \
    X(GATHER_MATRICES,   STEP,   matrices,        matrices,     matrices,     "the other workers' parts of matrices") \
    X(SCATTER_MATRICES,  STEP,   matrices,        matrices,     matrices,     "the other workers' orthogonalised matrices") \
    X(ALL_GATHER_PARAMS, BUCKET, all_gather,      all_gather,   weights,      "the other replicas' weights") \
    X(UNSHARD,           BUCKET, unshard,         unshard,      weights,      "the other replicas' weights") \
    X(GATHER_TOKENS,     PASS,   gather_tokens,   tokens,       tokens,       "the other replicas' embedding gradients") \
    X(ALL_GATHER,        PASS,   exchange,        among_slices, exchange,     "the other slices' rows") \
    X(REDUCE_SCATTER,    PASS,   exchange,        among_slices, exchange,     "the other slices' partial sums") \
    X(GATHER_SUMMARIES,  PASS,   summaries,       among_slices, latency,      "the other slices' summaries of logits") \
    X(GATHER_OUTPUTS,    PASS,   outputs,         among_slices, outputs,      "the other slices' outputs") \
    X(REDUCE_REPLICATED, STEP,   replicated,      among_slices, replicated,   "the other slices' gradients")

#define PT_OPERATION(name, ...) PT_##name,
typedef enum {
    PT_FOR_EACH_COMPUTE_INSTRUCTION(PT_OPERATION) PT_WAIT, PT_FOR_EACH_TRANSFER_INSTRUCTION(PT_OPERATION) PT_OPERATIONS
} pt_operation;
/* clang-format on */
