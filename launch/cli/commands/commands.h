/* The commands that run on every worker. Only worker 0 prints their results. */
#pragma once

#include "launch/cli/command_line.h"
#include "launch/cli/console.h"
#include "launch/run/memory_log.h"

typedef struct {
    const command_line *line;
    const pt_config *config;
    pt_world *world;
    console *console;
    int *exit_status; /* where a command that succeeds has another than 0 */
} invocation;

pt_status command_train(const invocation *invocation);
pt_status command_infer(const invocation *invocation);
pt_status command_generate(const invocation *invocation);
pt_status command_tokenize(const invocation *invocation);
pt_status command_export(const invocation *invocation);
pt_status command_fetch(const invocation *invocation);
pt_status command_plan(const invocation *invocation);
pt_status command_bench(const invocation *invocation);
pt_status command_bench_kernels(const invocation *invocation);
pt_status command_doctor(const invocation *invocation);
pt_status command_devices(const invocation *invocation);

/* If `status` is an error that the other workers don't know of, says it and ends them all. Call it before
 * cleaning up: they may be waiting, and transfers may be under way. */
void abort_if_alone(const invocation *invocation, pt_status status);
/* Every worker calls these. */
pt_status check_weights_are_named(const invocation *invocation);
pt_status show_memory_if_asked(const invocation *invocation, pt_memory_log *log);
