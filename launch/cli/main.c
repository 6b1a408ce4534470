#include "launch/cli/commands/commands.h"
#include "launch/cli/launcher/launcher.h"
#include "launch/cli/signals.h"
#include "launch/report/json_output.h"
#include "launch/report/report.h"
#include "launch/run/model_source.h"
#include "launch/run/saving/checkpoints.h"
#include "runtime/cpu/cpu.h"

#include "launch/cli/launcher/link.h"
#include "launch/report/comparison.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

void abort_if_alone(const invocation *invocation, pt_status status) {
    pt_world *world = invocation->world;
    if (status == PT_OK || world->failed_together || (world->size == 1 && !world->has_stalled))
        return;
    pt_phrase who =
        world->size > 1 ? pt_phrase_of("worker %d on %s: ", world->rank, world->host) : (pt_phrase){""};
    console_say(invocation->console, "ptrain: error: %s%s", who.text, pt_error_message());
    pt_world_abort(world, link_tell_of_failure(world, status));
}

pt_status show_memory_if_asked(const invocation *invocation, pt_memory_log *log) {
    return invocation->line->memory ? pt_memory_log_write(log, invocation->line->json ? stderr : stdout)
                                    : PT_OK;
}

static pt_status write_page(const command_line *line, pt_path *path) {
    const char *folder = line->runs.items[0];
    if (line->runs.count > 1) {
        snprintf(path->text, sizeof path->text, "%s", line->output ? line->output : "comparison.html");
        return pt_comparison_write(&line->runs, path->text);
    }
    int64_t newest = 0;
    *path = pt_path_in(folder, PT_REPORT_NAME);
    if (pt_is_folder(folder))
        PT_TRY(pt_checkpoints_newest(folder, &newest));
    return pt_report_write(folder, newest);
}

static pt_status write_report(const command_line *line) {
    pt_path path;
    PT_TRY(write_page(line, &path));
    if (line->json)
        return pt_document_write(json_pack("{s:o?}", "report", json_string(path.text)), stdout, false);
    puts(path.text);
    return PT_OK;
}

static pt_status command_report(const invocation *invocation) {
    return pt_world_agree(invocation->world,
                          invocation->world->rank == 0 ? write_report(invocation->line) : PT_OK);
}

static pt_status command_help(const invocation *invocation) {
    if (invocation->world->rank == 0)
        command_line_print_help(stdout);
    return PT_OK;
}

static pt_status command_version(const invocation *invocation) {
    if (invocation->world->rank == 0)
        printf("ptrain %s\n%s, %s, %s\n", PTRAIN_VERSION, pt_cpu_library_version().text,
               pt_world_library_version().text, pt_platform_of(PT_DEVICE_AUTO)->describe_build().text);
    return PT_OK;
}

static const struct {
    pt_status (*run)(const invocation *invocation);
    bool reads_config;
    int fewest_default_workers; /* 0: it starts none */
} commands[] = {
    [COMMAND_TRAIN] = {command_train, true, 1},
    [COMMAND_EVAL] = {command_infer, true, 1},
    [COMMAND_PREDICT] = {command_infer, true, 1},
    [COMMAND_PLAN] = {command_plan, true},
    [COMMAND_GENERATE] = {command_generate, true, 1},
    [COMMAND_TOKENIZE] = {command_tokenize, true},
    [COMMAND_EXPORT] = {command_export, true},
    [COMMAND_FETCH] = {command_fetch, true},
    [COMMAND_BENCH] = {command_bench, true, 2},
    [COMMAND_DOCTOR] = {command_doctor, true, 2},
    [COMMAND_DEVICES] = {command_devices},
    [COMMAND_REPORT] = {command_report},
    [COMMAND_HELP] = {command_help},
    [COMMAND_VERSION] = {command_version},
};

static bool needs_launcher(const command_line *line) {
    return line->command != COMMAND_PLAN &&
           (line->restarts > 0 || line->fewest_workers > 0 || line->hostfile);
}

static pt_status check_worker_count(const command_line *line, const pt_world *world) {
    if (needs_launcher(line) && !getenv(LINK_LAUNCHER_VARIABLE) && !line->hostfile)
        return PT_REFUSE("%s is for ptrain's own launcher, as in 'ptrain -n %s'; under mpirun or srun, run "
                         "the command again with --resume",
                         line->fewest_workers > 0 ? "-n MIN:MAX" : "--restarts",
                         line->fewest_workers > 0 ? "2:4" : "4");
    if (line->hostfile && !getenv(LINK_LAUNCHER_VARIABLE))
        return PT_REFUSE("--hostfile goes with ptrain -n; under mpirun, give it to mpirun");
    if (line->workers == 0 || line->workers == world->size || line->fewest_workers > 0 ||
        commands[line->command].fewest_default_workers == 0)
        return PT_OK;
    return PT_REFUSE("-n asks for %s, but the launcher has started %d; under mpirun or srun, leave -n out",
                     pt_text_counted(line->workers, "worker").text, world->size);
}

/* `status` is that of reading the command line and the config, which each worker did by itself. */
static pt_status work(const invocation *invocation, pt_config *config, pt_status status) {
    pt_world *world = invocation->world;
    PT_TRY(pt_world_open(world));
    if (world->rank == 0)
        link_tell(LINK_MET, 0, "");
    if (link_may_restart())
        world->lost_status = EXIT_WORKER_LOST;
    PT_TRY(pt_world_agree(world, status == PT_OK ? check_worker_count(invocation->line, world) : status));
    const command_line *line = invocation->line;
    pt_listener listener = console_listener(invocation->console);
    if (line->config_of_run) /* its layout was for those that trained */
        PT_TRY(pt_config_fit_mesh(config, pt_layout_suits(&config->layout, world->size)));
    if (commands[line->command].reads_config && line->command != COMMAND_DOCTOR)
        PT_TRY(pt_model_source_settle(config, world,
                                      line->command == COMMAND_FETCH      ? PT_TO_FETCH_AHEAD
                                      : line->command == COMMAND_TOKENIZE ? PT_TO_TOKENIZE
                                      : line->resume                      ? PT_TO_RESUME
                                                                          : PT_TO_LOAD,
                                      &listener));
    return commands[line->command].run(invocation);
}

static pt_status read_request(command_line *line, pt_config *config, int count, char **arguments) {
    PT_TRY(link_open(config));
    PT_TRY(command_line_parse(line, count, arguments));
    if (line->command == COMMAND_TRAIN)
        signals_prepare_to_train();
    return commands[line->command].reads_config
               ? pt_config_load(config, line->config, line->overrides, line->override_count)
               : PT_OK;
}

/* How many workers this process should start. With 1, it is the worker. */
static int workers_to_start(const command_line *line, const pt_config *config) {
    int fewest = commands[line->command].fewest_default_workers;
    if (fewest == 0 || pt_world_is_launched())
        return 1;
    if (line->workers == 0 && (line->command == COMMAND_GENERATE || line->kernels))
        return 1;
    return line->workers > 0 ? (int)line->workers : pt_placement_default_workers(&config->device, fewest);
}

int main(int count, char **arguments) {
    command_line line = {0};
    pt_config config = {0};
    pt_world world = {0};
    console console = {0};
    signals_follow_caller();
    pt_descriptors_fill_standard();
    console_open(&console);
    signals_explain_lost_files();
    int exit_status = 0;
    invocation invocation = {&line, &config, &world, &console, &exit_status};

    pt_status status = read_request(&line, &config, count, arguments);
    pt_status linked = link_join(&config);
    status = status == PT_OK ? linked : status;
    int workers = status == PT_OK ? workers_to_start(&line, &config) : 1;
    if (workers > 1 || (status == PT_OK && needs_launcher(&line) && !pt_world_is_launched())) {
        status = launcher_run(workers, &line, &config, arguments, &exit_status);
    } else if (link_is_probe()) {
        if (status == PT_OK && pt_placement_probe(&config.device) == PT_OK)
            link_tell(LINK_ANSWERS, 0, "");
        status = PT_OK; /* or mpirun would end the others */
    } else {
        status = work(&invocation, &config, status);
        abort_if_alone(&invocation, status);
    }
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == PT_OK && exit_status == 0)
        status = PT_FAIL("can't write to standard output: %s", strerror(errno));
    if (status != PT_OK && world.rank == 0 && *pt_error_message())
        console_say(&console, "ptrain: error: %s", pt_error_message());

    console_close(&console);
    pt_world_close(&world);
    link_close();
    pt_config_destroy(&config);
    command_line_destroy(&line);
    return status != PT_OK ? (int)status : exit_status;
}
