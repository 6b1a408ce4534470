#include "launch/program/commands.h"

#include "launch/program/overview.h"
#include "launch/run_folder.h"
#include "parallel/weights_file.h"

typedef struct {
    const invocation *invocation;
    pt_session session;
    pt_run_folder folder;
    pt_memory_log memory;
} run;

static pt_status show_step(void *context, const pt_train_metrics *step) {
    console_show_step(((run *)context)->invocation->console, step);
    return PT_OK;
}

static pt_status log_steps(void *context, const pt_train_metrics *steps) {
    return pt_run_folder_log(&((run *)context)->folder, pt_document_train_line(steps));
}

static pt_status log_test(void *context, const pt_test_metrics *test) {
    run *run = context;
    console_show_test(run->invocation->console, test);
    return pt_run_folder_log(&run->folder, pt_document_test_line(test, run->session.config->loss.kind));
}

static pt_status report(run *run, const pt_outcome *outcome) {
    PT_TRY(pt_run_folder_write_summary(&run->folder, run->session.config,
                                       pt_document_summary(&run->session, outcome)));
    if (run->invocation->line->json)
        return pt_document_write(pt_document_summary(&run->session, outcome), stdout, false);
    overview_print_outcome(stdout, &run->session, outcome, run->folder.path);
    return PT_OK;
}

static pt_status train(run *run) {
    const invocation *invocation = run->invocation;
    pt_world *world = invocation->world;
    console *console = invocation->console;
    bool is_first = world->rank == 0;
    pt_listener listener = console_listener(console);
    PT_TRY(pt_session_open(&run->session, world, invocation->config, &listener));
    PT_TRY(pt_world_agree(
        world, is_first ? pt_run_folder_open(&run->folder, invocation->config, invocation->line->overwrite)
                        : PT_OK));
    if (is_first)
        overview_print_plan(console, &run->session, run->folder.path);

    pt_observer observer = is_first ? (pt_observer){run, show_step, log_steps, log_test} : (pt_observer){0};
    pt_outcome outcome;
    PT_TRY(pt_memory_log_open(&run->memory, &run->session));
    console_begin_training(console, &run->session);
    PT_TRY(pt_train(&run->session, &observer, &outcome));
    console_end_training(console);
    PT_TRY(pt_weights_save(&run->session.executor, run->folder.weights_path));
    PT_TRY(pt_session_gather_reports(&run->session)); /* saving may have been the peak */
    if (invocation->config->output.memory_log)
        PT_TRY(pt_run_folder_write_memory(&run->folder, &run->memory));
    PT_TRY(show_memory_if_asked(invocation, &run->memory));
    return pt_world_agree(world, is_first ? report(run, &outcome) : PT_OK);
}

pt_status command_train(const invocation *invocation) {
    run run = {.invocation = invocation};
    pt_status status = train(&run);
    abort_if_alone(invocation, status);
    pt_memory_log_close(&run.memory);
    pt_run_folder_close(&run.folder);
    pt_session_close(&run.session);
    return status;
}
