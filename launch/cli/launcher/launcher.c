#include "launch/cli/launcher/launcher.h"

#include "launch/cli/launcher/attempt.h"
#include "launch/cli/launcher/link.h"
#include "launch/cli/signals.h"
#include "launch/report/json_output.h"
#include "runtime/base/clock.h"
#include "runtime/base/linux.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { USUAL_START_SECONDS = 45, LEAST_START_SECONDS = 10 };
#define LONGEST_CONFIG (100 * PT_KIB) /* it travels in a variable */
enum { MOST_BLIND_RESTARTS = 3 };     /* in a row, with nobody left out and nothing saved */

/* A run over all its starts. */
typedef struct {
    launcher launcher;
    char *folder;
    ino_t old_config; /* of the copy in it, which the run replaces as it takes it over */
    double date;
    int restarts, blind_restarts;
    pt_phrase cause; /* of the last, */
    double failure_date;
    int64_t saved_step; /* and what had been saved by then */
} series;

/* Open MPI's shared memory is files of over 4 MiB, and it hangs or dies silently where they can't be. */
static pt_status check_file_size_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= 4 * PT_MIB + 4 * PT_KIB)
        return PT_OK;
    return PT_REFUSE(
        "Open MPI needs files of over 4 MiB, but this process may write only %s to one; raise ulimit -f",
        pt_text_bytes((int64_t)limit.rlim_cur).text);
}

static ino_t identify_config_copy(const series *series) {
    struct stat facts;
    return stat(pt_path_in(series->folder, "config.ini").text, &facts) == 0
               ? facts.st_ino ^ (ino_t)facts.st_mtim.tv_nsec
               : 0;
}

/* A restart must find the folder, so the launcher chooses it. */
static pt_status settle_folder(series *series, const pt_config *config) {
    pt_words *worker = &series->launcher.setup.worker;
    PT_TRY(config->output.dir ? pt_run_folder_expand(config->output.dir, &series->folder)
                              : pt_run_folder_create_new(config->path, "", &series->folder));
    series->old_config = identify_config_copy(series);
    if (config->output.dir)
        return PT_OK;
    PT_TRY(pt_words_append(worker, ""));
    return pt_text_set(&worker->items[worker->count - 1], "output.dir=%s", series->folder);
}

/* Until then, whatever is in the folder is not this run's. */
static pt_status switch_to_resuming(series *series) {
    pt_words *worker = &series->launcher.setup.worker;
    series->launcher.has_begun |= identify_config_copy(series) != series->old_config;
    if (!series->launcher.has_begun || strcmp(worker->items[worker->count - 1], "--resume") == 0)
        return PT_OK;
    for (int i = 0; i < worker->count; i++)
        if (strcmp(worker->items[i], "--overwrite") == 0)
            PT_TRY(pt_text_set(&worker->items[i], "--resume"));
    return pt_words_append(worker, "--resume");
}

static pt_status start_workers(series *series, attempt *attempt) {
    launcher *launcher = &series->launcher;
    json_t *start = !series->folder
                        ? NULL
                        : json_pack("{s:f, s:i, s:b, s:I, s:f}", "launched", series->date, "slots",
                                    launcher->setup.is_elastic ? launcher->setup.roster.count : 0, "begun",
                                    launcher->has_begun, "saved", (json_int_t)launcher->saved_step, "failed",
                                    series->failure_date);
    if (series->cause.text[0]) {
        json_t *cause = json_string(series->cause.text); /* it may be cut within a letter */
        json_object_set_new(start, "cause", cause ? cause : json_string("a worker failed"));
    }
    pt_status status = attempt_run(attempt, launcher, start);
    json_decref(start);
    return status;
}

static bool is_orderly_stop(int code) {
    return code == 128 + SIGUSR1 || code == 128 + SIGTERM || code == 128 + SIGINT || code == 128 + SIGHUP;
}

/* Gives the attempt a cause, if it has ended in a way that another may not. */
static void find_cause(attempt *attempt) {
    const launcher *launcher = attempt->launcher;
    int code = attempt->job.status;
    slot *dead = roster_at_rank(&launcher->setup.roster, attempt->dead_rank);
    bool has_died = code > 128 && code < 128 + NSIG &&
                    (dead || !(is_orderly_stop(code) || code == 128 + PT_SIGNAL_TO_RESTART));
    if (has_died && dead && attempt->may_recur) { /* a peer may have told of the broken link first */
        for (int i = 0; i < launcher->setup.roster.count; i++)
            launcher->setup.roster.slots[i].is_at_fault = false;
        attempt->may_recur = false;
        attempt->cause = (pt_phrase){""};
    }
    if (attempt->cause.text[0] || launcher->has_insisted || attempt->has_finished)
        return;
    attempt->failure_date = pt_clock_date();
    if (attempt->is_overdue) {
        attempt->cause = pt_phrase_of("mpirun hasn't started the workers in %g s", launcher->start_seconds);
    } else if (has_died) {
        attempt->cause =
            pt_phrase_of("a worker was ended by signal %d (%s)", code - 128, strsignal(code - 128));
        if (dead) {
            dead->is_at_fault = true;
            pt_phrase_append(&attempt->cause, ": worker %d%s%s", attempt->dead_rank,
                             dead->host_name[0] ? " on " : "", dead->host_name);
        }
        fprintf(stderr, "ptrain: error: %s%s\n", attempt->cause.text,
                code - 128 == SIGKILL ? "; the system does that when memory runs out" : "");
    } else if (code == EXIT_WORKER_LOST) {
        attempt->cause = (pt_phrase){"a worker was stuck in a call"};
    } else if (launcher->setup.roster.hosts.count > 0 && code != 0 && code != EXIT_NO_MPIRUN &&
               !is_orderly_stop(code) && code != 128 + PT_SIGNAL_TO_RESTART &&
               (code > PT_REFUSED || !attempt->has_met)) {
        attempt->cause = pt_phrase_of("mpirun ended with status %d, as it does when it loses a host", code);
    }
}

static pt_status stop_between_starts(const series *series, int *exit_status) {
    const launcher *launcher = &series->launcher;
    int64_t step =
        launcher->has_begun ? pt_max(pt_checkpoints_promote(series->folder), launcher->saved_step) : 0;
    fprintf(stderr, "ptrain: stopped for a signal between two starts; %s saved, and --resume goes on\n",
            step > 0 ? pt_phrase_of("step %s is", pt_text_number(step).text).text : "no step is");
    *exit_status = 128 + launcher->stop_signal;
    return launcher->line->json ? pt_document_write(pt_document_stop(step), stdout, false) : PT_OK;
}

/* The last attempt's end is the launcher's. */
static pt_status conclude(series *series, const attempt *attempt, int *exit_status) {
    const launcher *launcher = &series->launcher;
    const relay *relay = &attempt->job.relay;
    int code = attempt->has_finished && !launcher->stop_signal && !is_orderly_stop(attempt->job.status)
                   ? 0
                   : attempt->job.status;
    if (attempt->is_overdue)
        return PT_FAIL("mpirun hasn't started the workers in %g s; try 'mpirun -np 2 hostname', and check "
                       "that /dev/shm and TMPDIR have room. "
                       "If it really takes that long, set a longer device.timeout",
                       launcher->start_seconds);
    if (relay->output_error != 0 && !launcher->stop_signal && (code == 0 || launcher->has_insisted))
        return PT_FAIL("can't write to standard output: %s", strerror(relay->output_error));
    if (!attempt->has_met && !relay->has_spoken && code != 0 && code <= 128 && !launcher->stop_signal)
        return PT_FAIL("mpirun ended with status %d before the workers had started", code);
    if (launcher->stop_signal && series->folder &&
        (code == 128 + PT_SIGNAL_TO_RESTART || attempt->cause.text[0]))
        return stop_between_starts(series, exit_status);
    if (is_orderly_stop(code)) /* workers that were still starting haven't said so */
        fprintf(stderr, "ptrain: the workers have stopped for a signal\n");
    *exit_status = launcher->stop_signal && (is_orderly_stop(code) || launcher->has_insisted)
                       ? 128 + launcher->stop_signal
                   : code == EXIT_NO_MPIRUN || code == EXIT_WORKER_LOST ||
                           (attempt->cause.text[0] && attempt->sent == SIGTERM)
                       ? PT_FAILED
                       : code;
    return PT_OK;
}

static pt_status give_up(const series *series, const char *reason) {
    int64_t step = series->launcher.has_begun
                       ? pt_max(pt_checkpoints_promote(series->folder), series->launcher.saved_step)
                       : 0;
    return PT_FAIL("%s. The cause: %s%s", reason, series->cause.text,
                   step > 0 ? pt_phrase_of(". The run is safe up to step %s: --resume goes on from there",
                                           pt_text_number(step).text)
                                  .text
                            : "");
}

static pt_phrase name_slot(const roster *roster, const slot *slot) {
    pt_phrase name = pt_phrase_of("slot %d", slot->place.number);
    if (roster->hosts.count > 0)
        pt_phrase_append(&name, " on %s", roster->hosts.items[slot->host]);
    if (slot->place.gpu[0])
        pt_phrase_append(&name, " (%s)", slot->place.gpu);
    return name;
}

/* Where no worker is known to be at fault, the devices are asked. */
static pt_status leave_out_culprits(launcher *launcher, pt_phrase *names) {
    roster *roster = &launcher->setup.roster;
    bool knows = false;
    for (int i = 0; i < roster->count; i++)
        knows |= roster->slots[i].is_at_fault;
    if (!knows)
        PT_TRY(launcher_probe_active(launcher));
    for (slot *next = roster->slots; next < roster->slots + roster->count; next++)
        if (next->is_at_fault) {
            roster_leave_out(next);
            pt_phrase_append(names, "%s%s", names->text[0] ? ", " : "", name_slot(roster, next).text);
        }
    probe_close(&launcher->probe);
    return PT_OK;
}

static pt_phrase take_back(launcher *launcher) {
    roster *roster = &launcher->setup.roster;
    pt_phrase names = {""};
    for (int i = 0; i < roster->count && launcher->probe.answers; i++)
        if (launcher->probe.answers[i]) {
            roster->slots[i].is_out = false;
            pt_phrase_append(&names, "%s%s", names.text[0] ? ", " : "",
                             name_slot(roster, &roster->slots[i]).text);
        }
    probe_close(&launcher->probe);
    return names;
}

/* A restart that follows another before any step is one with it. */
static void note_restart(series *series, const attempt *attempt, pt_phrase cause, double date) {
    if (attempt->has_stepped || !series->cause.text[0])
        series->failure_date = date;
    series->cause = cause;
    series->saved_step = series->launcher.saved_step;
}

static pt_status recover(series *series, const attempt *attempt) {
    launcher *launcher = &series->launcher;
    const command_line *line = launcher->line;
    bool has_saved = launcher->saved_step > series->saved_step,
         recurs = attempt->may_recur && !has_saved && strcmp(attempt->cause.text, series->cause.text) == 0;
    note_restart(series, attempt, attempt->cause, attempt->failure_date);
    series->restarts++;
    if (!launcher->setup.is_elastic) {
        fprintf(stderr, "ptrain: restart %d of %d\n", series->restarts, (int)line->restarts);
        return PT_OK;
    }
    if (recurs)
        return give_up(series, "the same error has come twice, and would come again");
    pt_phrase names = {""};
    take_back(launcher);
    PT_TRY(leave_out_culprits(launcher, &names));
    series->blind_restarts = names.text[0] ? 0 : has_saved ? 1 : series->blind_restarts + 1;
    int left = roster_count_active(&launcher->setup.roster);
    if (left < line->fewest_workers)
        return give_up(series,
                       pt_phrase_of("without %.300s, %d of %s left, and -n asks for at least %d", names.text,
                                    left,
                                    pt_phrase_of("%s %s", pt_text_counted(line->workers, "worker").text,
                                                 left == 1 ? "is" : "are")
                                        .text,
                                    (int)line->fewest_workers)
                           .text);
    if (series->blind_restarts > MOST_BLIND_RESTARTS)
        return give_up(series, "the workers fail again and again, though all their devices answer");
    if (!launcher->stop_signal)
        fprintf(stderr, "ptrain: restart %d, with %d of %s%s%s\n", series->restarts, left,
                pt_text_counted(line->workers, "worker").text, names.text[0] ? ", leaving out " : "",
                names.text);
    return PT_OK;
}

static void grow(series *series, const attempt *attempt) {
    launcher *launcher = &series->launcher;
    note_restart(series, attempt, pt_phrase_of("taking back %.400s", take_back(launcher).text), 0);
    fprintf(stderr, "ptrain: going on with %d of %s, %s\n", roster_count_active(&launcher->setup.roster),
            pt_text_counted(launcher->line->workers, "worker").text, series->cause.text);
}

static pt_status launch(series *series, int *exit_status) {
    launcher *launcher = &series->launcher;
    const command_line *line = launcher->line;
    attempt attempt;
    for (;;) {
        PT_TRY(start_workers(series, &attempt));
        find_cause(&attempt);
        bool has_failed = attempt.cause.text[0] && !attempt.has_finished,
             is_allowed =
                 series->restarts < line->restarts || (launcher->setup.is_elastic && line->restarts == 0);
        if (launcher->stop_signal ||
            (has_failed ? !is_allowed || !series->folder : attempt.job.status != 128 + PT_SIGNAL_TO_RESTART))
            break;
        PT_TRY(switch_to_resuming(series));
        if (has_failed)
            PT_TRY(recover(series, &attempt));
        else
            grow(series, &attempt);
        if (launcher->stop_signal)
            return stop_between_starts(series, exit_status);
    }
    if (series->folder && launcher->has_begun && attempt.job.status != 0)
        pt_checkpoints_promote(series->folder);
    return conclude(series, &attempt, exit_status);
}

static pt_status watch_signals(launcher *launcher) {
    static const int always[] = {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGTSTP};
    sigset_t watched;
    sigemptyset(&watched);
    for (int i = 0; i < PT_LENGTH(always); i++)
        sigaddset(&watched, always[i]);
    if (signals_heed_hangups())
        sigaddset(&watched, SIGHUP);
    if (launcher->setup.is_elastic)
        sigaddset(&watched, SIGUSR2);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* were it ignored, there would be no exit status to collect */
    pt_linux_adopt_orphans(); /* workers that outlive mpirun become our children */
    sigprocmask(SIG_BLOCK, &watched, &launcher->setup.mask);
    if (signals_stop)
        raise(signals_stop);
    launcher->signals = pt_linux_watch_signals(&watched);
    return launcher->signals >= 0 ? PT_OK : PT_FAIL("can't watch for signals: %s", strerror(errno));
}

static pt_status prepare(series *series, int workers, const pt_config *config, char **arguments) {
    launcher *launcher = &series->launcher;
    const command_line *line = launcher->line;
    bool may_restart = line->restarts > 0 || launcher->setup.is_elastic;
    launcher->setup.config = config->text;
    if (may_restart && strlen(config->text) > LONGEST_CONFIG)
        return PT_REFUSE("a run that may restart takes a config of at most %s",
                         pt_text_bytes(LONGEST_CONFIG).text);
    PT_TRY(check_file_size_limit());
    PT_TRY(roster_open(&launcher->setup.roster, workers, line->hostfile, launcher->setup.is_elastic));
    PT_TRY(mpirun_describe_worker(&launcher->setup, arguments));
    if (may_restart && (config->output.dir || !line->resume))
        PT_TRY(settle_folder(series, config));
    launcher->timeout = series->folder ? config->device.timeout : INFINITY;
    return watch_signals(launcher);
}

pt_status launcher_run(int workers, const command_line *line, const pt_config *config, char **arguments,
                       int *exit_status) {
    series series = {{line,
                      {.is_elastic = line->fewest_workers > 0},
                      .signals = -1,
                      .start_seconds = pt_config_text(config, "device", "timeout")
                                           ? fmax(config->device.timeout, LEAST_START_SECONDS)
                                           : USUAL_START_SECONDS},
                     .date = pt_clock_date()};
    launcher *launcher = &series.launcher;
    pt_status status = prepare(&series, workers, config, arguments);
    if (status == PT_OK)
        status = launch(&series, exit_status);
    probe_close(&launcher->probe);
    if (launcher->signals >= 0)
        close(launcher->signals);
    pt_words_destroy(&launcher->setup.worker);
    roster_close(&launcher->setup.roster);
    free(series.folder);
    return status;
}
