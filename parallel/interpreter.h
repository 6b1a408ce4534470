/* The executor's two halves: interpreter.c runs the instructions that compute, and postings.c those that
 * move data. */
#pragma once

#include "parallel/executor.h"

/* Queues one program's instructions for the step in `frame`. */
pt_status pt_executor_interpret(pt_executor *executor, const pt_program *program, pt_frame *frame);
pt_pass *pt_executor_pass(const pt_executor *executor, const pt_instruction *instruction);
bool pt_executor_is_primary(const pt_executor *executor);

pt_status pt_executor_post(pt_executor *executor, const pt_instruction *instruction, const pt_frame *frame);
pt_status pt_executor_wait(pt_executor *executor, int group, pt_frame *frame);
