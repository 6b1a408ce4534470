#include "launch/cli/commands/commands.h"

#include "launch/cli/overview.h"
#include "launch/cli/signals.h"
#include "launch/run/run.h"

#include "launch/cli/launcher/link.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static pt_status show_step(void *console, const pt_train_metrics *step) {
    console_show_step(console, step);
    return PT_OK;
}

static pt_status show_logged(void *console, const pt_train_metrics *steps) {
    console_show_logged(console, steps);
    return PT_OK;
}

static pt_status show_test(void *console, const pt_test_metrics *test) {
    console_show_test(console, test);
    return PT_OK;
}

/* As it must be typed. */
static pt_path shell_word(const char *text) {
    pt_path word = {""};
    bool is_plain =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/") == strlen(text);
    FILE *stream = fmemopen(word.text, sizeof word.text - 1, "w");
    if (!stream)
        return word;
    fputs(is_plain ? "" : "'", stream);
    for (; *text; text++)
        fputs(*text == '\'' ? "'\\''" : (char[]){*text, '\0'}, stream);
    fputs(is_plain ? "" : "'", stream);
    fclose(stream);
    return word;
}

static pt_status report(const invocation *invocation, const pt_run *run) {
    const pt_outcome *outcome = &run->outcome;
    if (outcome->stop_signal == PT_SIGNAL_TO_RESTART)
        return PT_OK;
    if (run->was_finished)
        console_say(invocation->console,
                    "ptrain: the run in %s has finished its %s; to go on, raise train.%s", run->folder.path,
                    pt_text_counted(outcome->steps, "step").text,
                    outcome->steps < run->session.job.total_steps ? "patience"
                    : invocation->config->train.steps > 0         ? "steps"
                                                                  : "epochs");
    if (outcome->stop_signal)
        console_say(invocation->console,
                    "ptrain: stopped %safter step %s, which is saved; to go on, add --resume output.dir=%s",
                    outcome->stop_signal == PT_OUT_OF_TIME ? "for train.max_time " : "",
                    pt_text_number(outcome->steps).text, shell_word(run->folder.path).text);
    if (invocation->line->json)
        return pt_document_write(outcome->stop_signal ? pt_document_stop(outcome->steps)
                                                      : json_incref(run->summary),
                                 stdout, false);
    if (!run->was_finished && !outcome->stop_signal)
        overview_print_outcome(stdout, &run->session, outcome, run->folder.path);
    return PT_OK;
}

/* Every worker writes it, since under mpirun each may have a script and a file of its own. */
static pt_status name_folder(pt_world *world, const char *folder, const char *file) {
    pt_path path;
    snprintf(path.text, sizeof path.text, "%s\n", world->rank == 0 ? folder : "");
    PT_TRY(pt_world_broadcast(world, &path, sizeof path, 0));
    int descriptor = open(file, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
        error = descriptor < 0 ? errno : pt_write_all(descriptor, path.text, strlen(path.text));
    if (descriptor >= 0)
        close(descriptor);
    return pt_world_agree(
        world, error == 0 ? PT_OK : PT_REFUSE("--folder-file: can't write %s: %s", file, strerror(error)));
}

static pt_status train(const invocation *invocation, pt_run *run) {
    pt_world *world = invocation->world;
    const command_line *line = invocation->line;
    console *console = invocation->console;
    pt_listener listener = console_listener(console);
    PT_TRY(pt_run_open(run, world, invocation->config,
                       line->resume      ? PT_RESUME
                       : line->overwrite ? PT_OVERWRITE
                                         : PT_KEEP_OLD_RUN,
                       link_supervisor(&signals_stop), &listener));
    if (line->folder_file)
        PT_TRY(name_folder(world, run->folder.path, line->folder_file));
    if (!run->was_finished) {
        signals_catch_stops(link_slot_count() > 0);
        if (world->rank == 0 && line->weights_override && run->outcome.steps > 0)
            pt_notify(&listener, "--weights has no effect: the checkpoint has the run's");
        if (world->rank == 0)
            overview_print_plan(console, &run->session.plan, run->folder.path);
        console_begin_training(console, &run->session, run->outcome.steps);
        pt_status status = pt_run_train(
            run, &(pt_observer){console, show_step, show_logged, show_test, .stop_signal = &signals_stop});
        if (status != PT_OK && run->outcome.has_diverged && run->summary && line->json)
            pt_document_write(json_incref(run->summary), stdout, false);
        PT_TRY(status);
        console_erase_bar(console);
        PT_TRY(show_memory_if_asked(invocation, &run->memory));
    }
    int signal = run->outcome.stop_signal == PT_OUT_OF_TIME ? 0 : run->outcome.stop_signal;
    *invocation->exit_status = signal ? 128 + signal : 0;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? report(invocation, run) : PT_OK));
    if (world->rank == 0 && !signal && fflush(stdout) == 0)
        link_tell(LINK_FINISHED, 0, "");
    return PT_OK;
}

pt_status command_train(const invocation *invocation) {
    pt_run run;
    pt_status status = train(invocation, &run);
    abort_if_alone(invocation, status);
    pt_run_close(&run);
    if (status != PT_OK)
        link_check_device(invocation->config);
    return status;
}
