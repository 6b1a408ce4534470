#include "launch/cli/launcher/attempt.h"

#include "launch/cli/launcher/link.h"
#include "runtime/base/clock.h"
#include "runtime/base/linux.h"
#include "runtime/base/ticker.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECONDS_TO_END 1.5 /* that mpirun gets; it would wait for a host that is lost */

static void note_failure(attempt *attempt, slot *culprit, double seconds_ago, const char *cause) {
    if (attempt->cause.text[0])
        return; /* the others' errors follow from the first */
    attempt->cause = pt_phrase_of("%s", cause);
    attempt->failure_date = pt_clock_date() - seconds_ago;
    if (culprit)
        culprit->is_at_fault = true;
}

static void make_due(launcher *launcher, bool at_once) {
    roster *roster = &launcher->setup.roster;
    bool has_any = false;
    if (launcher->probe.hosts)
        return;
    for (slot *next = roster->slots; next < roster->slots + roster->count; next++) {
        next->is_due = next->is_out && (at_once || --next->checkpoints_to_wait <= 0);
        has_any |= next->is_due;
    }
    if (has_any && probe_begin(&launcher->probe, &launcher->setup, launcher->start_seconds) != PT_OK)
        probe_close(&launcher->probe);
}

static void hear(void *context, int event, int rank, int64_t value, const char *text) {
    attempt *attempt = context;
    launcher *launcher = attempt->launcher;
    slot *own = roster_at_rank(&launcher->setup.roster, rank);
    if (!own)
        return;
    switch (event) {
    case LINK_ALIVE:
        own->process = (pid_t)value;
        own->silence = 0;
        snprintf(own->host_name, sizeof own->host_name, "%s", text);
        break;
    case PT_RUN_PLACED:
        snprintf(own->place.gpu, sizeof own->place.gpu, "%s", text);
        break;
    case PT_RUN_SAVED:
        launcher->saved_step = value;
        break;
    case PT_RUN_PAUSED:
        if (!attempt->is_growing)
            make_due(launcher, false);
        break;
    case LINK_FAILED:
        attempt->may_recur |= !attempt->cause.text[0];
        note_failure(attempt, value ? own : NULL, 0, text);
        break;
    case LINK_STALLED:
        note_failure(attempt, roster_at_rank(&launcher->setup.roster, (int)value), launcher->timeout, text);
        break;
    case LINK_DIED:
        attempt->dead_rank = rank;
        break;
    default:
        attempt->has_met |= event == LINK_MET;
        launcher->has_begun |= event == PT_RUN_BEGUN;
        attempt->has_stepped |= event == PT_RUN_STEPPED;
        attempt->has_finished |= event == LINK_FINISHED;
    }
}

static void signal_job(attempt *attempt, int number) {
    attempt->sent = number;
    attempt->since_sent = 0;
    mpirun_signal(&attempt->job, number);
}

static void answer_signal(attempt *attempt, int number) {
    launcher *launcher = attempt->launcher;
    if (number == SIGTSTP) {
        mpirun_signal(&attempt->job, SIGTSTP);
        raise(SIGSTOP);
        mpirun_signal(&attempt->job, SIGCONT);
        return;
    }
    if (number == SIGUSR2) {
        if (!attempt->is_growing)
            make_due(launcher, true);
        return;
    }
    bool is_again = launcher->stop_signal != 0;
    if (!is_again)
        launcher->stop_signal = number;
    launcher->has_insisted |= launcher->line->command != COMMAND_TRAIN || (is_again && number == SIGINT);
    if (number == SIGINT && !launcher->has_insisted)
        fputs("\nptrain: saving at the next step; press Ctrl-C again to stop without that\n", stderr);
    if (attempt->sent != SIGTERM) /* mpirun passes SIGUSR1 on, and kills nobody for it */
        signal_job(attempt, launcher->has_insisted ? SIGTERM : SIGUSR1);
}

/* Returns the time that has passed. That leaves out a suspension, in which the workers stood still too. */
static double await_event(attempt *attempt, double *last) {
    const double longest_turn = 0.5;
    launcher *launcher = attempt->launcher;
    struct pollfd ends[3] = {{-1}, {-1}, {launcher->signals, POLLIN}};
    if (attempt->job.process > 0)
        relay_watch(&attempt->job.relay, ends);
    poll(ends, PT_LENGTH(ends), launcher->probe.hosts ? 20 : 100);
    if (attempt->job.process > 0)
        relay_pass_on(&attempt->job.relay);
    int number = ends[2].revents ? pt_linux_next_signal(launcher->signals) : 0;
    if (number > 0 && number != SIGCHLD)
        answer_signal(attempt, number);
    double before = *last;
    *last = pt_clock_wall();
    return fmin(*last - before, longest_turn);
}

/* A worker that is stopped, or whose host is lost, can't say so. If none is heard, mpirun may be what has
 * stalled. */
static void watch_silence(attempt *attempt, double seconds) {
    launcher *launcher = attempt->launcher;
    roster *roster = &launcher->setup.roster;
    double limit = fmax(launcher->timeout, 1) + PT_TICK_SECONDS;
    int first = -1, heard = 0;
    for (int rank = 0, i = 0; i < roster->count; rank += !roster->slots[i++].is_out) {
        slot *next = &roster->slots[i];
        if (next->is_out || next->process == 0)
            continue;
        next->silence += seconds;
        heard += next->silence < limit / 2;
        first = first < 0 && next->silence > limit ? rank : first;
    }
    attempt->is_overdue |= !attempt->has_met && attempt->seconds > launcher->start_seconds;
    if ((first < 0 && !attempt->is_overdue) || attempt->sent == SIGTERM)
        return;
    if (first >= 0 && !attempt->cause.text[0] && !attempt->has_finished) {
        note_failure(attempt, NULL, limit,
                     pt_phrase_of("no progress in %g s: worker %d on %s has stalled, and doesn't answer",
                                  launcher->timeout, first, roster_at_rank(roster, first)->host_name)
                         .text);
        fprintf(stderr, "ptrain: error: %s\n", attempt->cause.text);
    }
    for (slot *next = roster->slots; next < roster->slots + roster->count; next++)
        next->is_at_fault |= !next->is_out && heard > 0 && (next->process == 0 || next->silence >= limit / 2);
    signal_job(attempt, SIGTERM);
}

/* Workers that haven't stepped yet would save nothing, or die of the signal. */
static void grow(attempt *attempt, double seconds) {
    launcher *launcher = attempt->launcher;
    if (probe_advance(&launcher->probe, seconds))
        for (int i = 0; i < launcher->setup.roster.count; i++)
            attempt->is_growing |= launcher->probe.answers[i];
    if (attempt->is_growing && attempt->has_stepped && attempt->sent == 0)
        signal_job(attempt, PT_SIGNAL_TO_RESTART);
}

static void supervise(attempt *attempt) {
    launcher *launcher = attempt->launcher;
    double since_failure = 0;
    for (double last = pt_clock_wall(); !mpirun_has_ended(&attempt->job);) {
        double seconds = await_event(attempt, &last);
        attempt->seconds += seconds;
        attempt->since_sent += seconds;
        since_failure += attempt->cause.text[0] ? seconds : 0;
        if (attempt->job.relay.output_error != 0 && launcher->line->command == COMMAND_GENERATE &&
            attempt->sent == 0) {
            launcher->has_insisted = true; /* nobody reads on */
            signal_job(attempt, SIGTERM);
        }
        watch_silence(attempt, seconds);
        grow(attempt, seconds);
        if (attempt->sent == SIGUSR1 &&
            attempt->since_sent >= 1) /* workers that are still starting miss it */
            signal_job(attempt, SIGUSR1);
        if (attempt->sent != SIGTERM && since_failure > SECONDS_TO_END)
            signal_job(attempt, SIGTERM);
        if (attempt->sent == SIGTERM &&
            attempt->since_sent > (isfinite(launcher->timeout) ? 1 : 3) * SECONDS_TO_END)
            mpirun_signal(&attempt->job, SIGKILL);
    }
}

/* mpirun exits before the workers that it has killed have let go of their memory and the folder's lock, and
 * if it was killed itself, they live on. Either way they are our children by now. */
static void end_orphans(const roster *roster) {
    const double longest_seconds = 5;
    double start = pt_clock_wall();
    for (const slot *next = roster->slots; next < roster->slots + roster->count; next++) {
        if (next->process <= 0 ||
            strcmp(link_name_process(0).text, pt_phrase_of("0@%s", next->host_name).text) != 0)
            continue;
        while (waitpid(next->process, NULL, WNOHANG) == 0 && pt_clock_wall() - start < longest_seconds) {
            kill(next->process, SIGKILL);
            usleep(2000);
        }
    }
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static bool is_active(const slot *slot, int unused) {
    return !slot->is_out;
}

pt_status attempt_run(attempt *attempt, launcher *launcher, json_t *start) {
    roster *roster = &launcher->setup.roster;
    *attempt = (struct attempt){launcher, .dead_rank = -1};
    for (slot *next = roster->slots; next < roster->slots + roster->count; next++)
        *next =
            (slot){next->host, next->place, next->is_out, false, next->failures, next->checkpoints_to_wait};
    PT_TRY(
        mpirun_start(&attempt->job, &launcher->setup, is_active, 0, start, (relay_listener){hear, attempt}));
    supervise(attempt);
    mpirun_close(&attempt->job);
    if (!attempt->is_growing)
        probe_close(&launcher->probe);
    end_orphans(roster);
    return PT_OK;
}

pt_status launcher_probe_active(launcher *launcher) {
    roster *roster = &launcher->setup.roster;
    for (slot *next = roster->slots; next < roster->slots + roster->count; next++)
        next->is_due = !next->is_out;
    PT_TRY(probe_begin(&launcher->probe, &launcher->setup, launcher->start_seconds));
    attempt idle = {launcher, .is_growing = true};
    for (double last = pt_clock_wall(); !probe_advance(&launcher->probe, await_event(&idle, &last));)
        if (launcher->stop_signal)
            return PT_OK;
    for (int i = 0; i < roster->count; i++)
        roster->slots[i].is_at_fault = !roster->slots[i].is_out && !launcher->probe.answers[i];
    return PT_OK;
}
