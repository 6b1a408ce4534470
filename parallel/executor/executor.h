/* The one executor: it holds a worker's stage and runs its programs, under every layout and on every back
 * end. Steps are queued and later collected, so that on a GPU the host can stay a step ahead. */
#pragma once

#include "parallel/executor/state.h"

/* Of a whole batch, and the same on every worker. */
typedef struct {
    pt_batch batch;
    double learning_rate;
    pt_loss_totals totals;
    pt_label_totals label_totals;
    pt_update_state update;        /* after a training step */
    pt_control_flags flags;        /* that any worker had */
    double seconds;                /* since the step before, by this worker's clock */
    const pt_step_record *records; /* by rank, valid until the next is collected */
    /* On the last stage, of a prediction or where the graph shows them: the rows that this worker has, valid
     * until the next step is queued. */
    const float *outputs;
} pt_step_result;

/* Its stage's weights are still to be drawn or loaded. */
pt_status pt_executor_open(pt_executor *executor, const pt_executor_spec *spec);
pt_status pt_executor_draw_weights(pt_executor *executor);
void pt_executor_close(pt_executor *executor);

/* Every worker makes these calls in the same order. A step may be queued unless the executor is full. */
pt_status pt_executor_queue_training(pt_executor *executor, const pt_batch *batch, double learning_rate);
pt_status pt_executor_queue_inference(pt_executor *executor, const pt_batch *batch);
pt_status pt_executor_collect(pt_executor *executor, pt_step_result *result); /* the oldest step */
/* The time until now is no step's. */
void pt_executor_restart_clock(pt_executor *executor);
/* Keeps the timeline of the step that was just collected in its trace buffer, if it has one. */
pt_status pt_executor_keep_timeline(pt_executor *executor, pt_kept_step kind, double seconds);
bool pt_executor_is_full(const pt_executor *executor);
bool pt_executor_is_empty(const pt_executor *executor);
