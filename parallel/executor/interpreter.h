/* The executor's parts: interpreter.c runs the instructions that compute, comm_ops.c those that move data,
 * and stall_location.c tells where a stalled step stands. */
#pragma once

#include "parallel/executor/state.h"

/* Queues one program's instructions for the step in `buffers`. */
pt_status pt_executor_interpret(pt_executor *executor, const pt_program *program, pt_step_buffers *buffers);
/* Sends all that its LOADs take to the device ahead of them. */
pt_status pt_executor_upload(pt_executor *executor, const pt_program *program, pt_step_buffers *buffers);
double pt_executor_batch_weight(const pt_executor *executor,
                                const pt_step_buffers *buffers); /* the loss's divisor */
/* In step_graphs.c: as pt_executor_interpret, by a graph where the step is steady. It zeroes the tally first.
 */
pt_status pt_executor_queue_program(pt_executor *executor, const pt_program *program,
                                    pt_step_buffers *buffers);
bool pt_executor_is_primary(const pt_executor *executor);
/* Whether the slices each take a part of the loss, rather than all of it. */
bool pt_executor_shares_loss(const pt_executor *executor, bool training);
bool pt_executor_counts_loss(const pt_executor *executor, bool training); /* or only repeats it */

pt_status pt_executor_post(pt_executor *executor, const pt_instruction *instruction);
pt_status pt_executor_wait(pt_executor *executor, int group, pt_step_buffers *buffers);
const char *pt_transfer_awaited_thing(const pt_instruction *transfer);

pt_stall_location pt_executor_locate(void *context); /* the executor */
