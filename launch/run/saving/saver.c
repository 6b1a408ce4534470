#include "launch/run/saving/saver.h"

#include "launch/report/report.h"
#include "launch/report/run_paths.h"
#include "parallel/checkpoint/replica_check.h"
#include "runtime/base/clock.h"
#include "runtime/base/thread.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* A GPU's state can't be had by a fork, so a copy of it waits on the host for the rescue. */
static const pt_snapshot_policy copies_for_rescue = {0.5, 0.01};

static pt_world *world_of(const pt_saver *saver) {
    return saver->context.session->world;
}

static bool has_host_memory(const pt_saver *saver) {
    return saver->context.session->cluster.device.backend->has_host_memory;
}

void pt_allow_for_the_disk(const pt_session *session, bool allows) {
    const double slowest_bytes_a_second = 1e7, bytes_a_parameter = 12;
    const pt_graph *graph = &session->job.graph;
    double seconds = bytes_a_parameter *
                     (double)pt_graph_count_parameters(graph, (pt_range){0, graph->node_count}, false) /
                     slowest_bytes_a_second;
    session->world->timeout = session->job.config->device.timeout + (allows ? floor(seconds) : 0);
}

/* A folder of the same name on another host's own disk has no lock of ours. */
static pt_status find_shared_folder(pt_saver *saver) {
    pt_save_context *context = &saver->context;
    pt_world *world = world_of(saver);
    pt_phrase holder = context->folder->lock.holder;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? pt_text_set(&context->run, "%s", context->folder->path)
                                                  : PT_OK));
    PT_TRY(pt_world_broadcast_text(world, &context->run));
    PT_TRY(pt_world_broadcast(world, &holder, sizeof holder, 0));
    context->start = XXH32(holder.text, strlen(holder.text), 0);
    double outsiders = !pt_folder_lock_is_held_by(context->run, &holder) || access(context->run, W_OK) != 0;
    PT_TRY(pt_world_all_reduce(world, &outsiders, 1));
    saver->is_shared = outsiders == 0 && context->session->job.config->output.async_save;
    return PT_OK;
}

static void withdraw(void *context) {
    pt_rescue_withdraw(context);
}

pt_status pt_saver_open(pt_saver *saver, pt_session *session, const pt_run_folder *folder, int64_t saved_step,
                        pt_saver_options options) {
    *saver = (pt_saver){{session, folder, .parent = options.parent},
                        options,
                        .opening_time = pt_clock_wall(),
                        .last_time = -INFINITY,
                        .saved_step = saved_step,
                        .checkpoint_step = saved_step};
    if (saved_step > 0)
        saver->last_time = pt_clock_wall();
    PT_TRY(find_shared_folder(saver));
    pt_status status =
        saver->is_shared ? pt_snapshot_open(&saver->context.snapshot, &session->executor) : PT_OK;
    if (status == PT_OK && saver->is_shared && options.fatal_signal)
        status = pt_rescue_open(&saver->rescue, &saver->context, options.fatal_signal);
    if (options.fatal_signal && !saver->is_shared)
        pt_notify(options.listener,
                  "checkpoints pass through worker 0, so at Ctrl-C mpirun may kill the workers before they "
                  "have saved; stop the run with SIGUSR1, or start it with ptrain -n");
    saver->usual_cost =
        options.snapshots.share_of_time * pt_plan_snapshot_period(&session->plan, options.snapshots);
    if (saver->rescue.context && has_host_memory(saver)) {
        session->executor.before_update = withdraw;
        session->executor.update_context = &saver->rescue;
    }
    return pt_world_agree(session->world, status);
}

static void join(pt_saver *saver) {
    if (saver->has_thread)
        pthread_join(saver->thread, NULL);
    saver->has_thread = false;
}

static void note_commit(pt_saver *saver) {
    saver->saved_step = saver->save.manifest.outcome.steps;
    if (saver->save.kind == PT_CHECKPOINT)
        saver->checkpoint_step = saver->saved_step;
}

static pt_status write_report(const pt_saver *saver) {
    return saver->writes_report && world_of(saver)->rank == 0
               ? pt_report_write(saver->context.run, saver->saved_step)
               : PT_OK;
}

static void *write_in_background(void *context) {
    pt_saver *saver = context;
    double start = pt_clock_thread();
    pt_status status = pt_save_write(&saver->save);
    if (status == PT_OK) {
        note_commit(saver);
        status = write_report(saver);
    }
    if (!saver->save.is_cancelled)
        pt_fault_note(&saver->fault, status);
    saver->thread_seconds = pt_clock_thread() - start;
    saver->has_ended = true;
    return NULL;
}

static pt_status has_thread_ended(void *context, bool *met) {
    *met = ((const pt_saver *)context)->has_ended;
    return PT_OK;
}

static pt_status conclude(pt_saver *saver, pt_status status) {
    int64_t step = saver->save.manifest.outcome.steps;
    if (status != PT_OK && world_of(saver)->rank == 0)
        pt_checkpoint_discard(saver->save.partial.text);
    pt_save_close(&saver->save);
    pt_allow_for_the_disk(saver->context.session, false);
    return PT_AT(status, "saving step %s", pt_text_number(step).text);
}

/* Worker 0's thread waits for the others' parts, so it must hear of their faults first. */
pt_status pt_saver_finish(pt_saver *saver) {
    pt_world *world = world_of(saver);
    if (!saver->save.context) {
        join(saver);
        return PT_OK;
    }
    pt_allow_for_the_disk(saver->context.session, true);
    pt_status status = PT_OK;
    for (int turn = 0; turn < 2 && status == PT_OK; turn++) {
        bool is_own_turn = (world->rank == 0) == turn;
        if (is_own_turn)
            PT_TRY(pt_world_wait(world, has_thread_ended, saver, "a checkpoint to be written"));
        status = pt_world_agree(world, is_own_turn ? pt_fault_raise(&saver->fault) : PT_OK);
    }
    if (world->has_stalled)
        return status;
    saver->save.is_cancelled = true;
    join(saver);
    saver->background_seconds += saver->thread_seconds;
    return conclude(saver, status);
}

static bool has_room(const pt_saver *saver) {
    const pt_snapshot *snapshot = &saver->context.snapshot;
    return snapshot->copy ||
           snapshot->count * (int64_t)sizeof(float) <= pt_host_budget_measure(world_of(saver)->local_size);
}

static void *reserve_in_background(void *context) {
    pt_saver *saver = context;
    pt_snapshot_reserve(&saver->context.snapshot); /* or the first copy tries again */
    saver->has_ended = true;
    return NULL;
}

/* Only once a copy is in sight, so that a short run never has one. By then the steps have taken their memory.
 */
static void reserve_if_due(pt_saver *saver) {
    const pt_job *job = &saver->context.session->job;
    const pt_output_options *output = &job->config->output;
    bool is_due = pt_saver_takes_snapshots(saver) ||
                  (output->checkpoint_every > 0
                       ? output->checkpoint_every < job->total_steps
                       : output->keep_checkpoints > 0 &&
                             pt_clock_wall() - saver->opening_time > 0.8 * PT_CHECKPOINT_SECONDS);
    if (!is_due || !saver->is_shared || saver->has_reserved)
        return;
    saver->has_reserved = true;
    saver->has_thread = has_room(saver) && pt_thread_start(&saver->thread, reserve_in_background, saver) == 0;
}

/* A worker's cores, if it computes on them, also do the writing. One slow save, or a suspension, mustn't stop
 * the snapshots for long. */
static double estimate_cost(const pt_saver *saver) {
    const pt_placement *placement = &saver->context.session->cluster.placement;
    double last = saver->last_cost + (placement->platform ? 0 : saver->thread_seconds * placement->crowding);
    return saver->usual_cost > 0 ? fmin(last, 2 * saver->usual_cost) : last;
}

void pt_saver_flag(pt_saver *saver, pt_control_flags *flags) {
    reserve_if_due(saver);
    bool is_busy = saver->has_thread && !saver->has_ended;
    flags->to_save |=
        saver->save.context && saver->has_ended && saver->fault.status != PT_OK; /* which tells all */
    if (is_busy || !pt_saver_takes_snapshots(saver)) {
        flags->defers_snapshot = true;
        return;
    }
    double period = pt_snapshot_period(saver->options.snapshots.seconds > 0 ? saver->options.snapshots
                                                                            : copies_for_rescue,
                                       estimate_cost(saver));
    flags->defers_snapshot =
        pt_clock_wall() - saver->last_time < period || !pt_session_try_metadata(saver->context.session);
}

bool pt_saver_takes_snapshots(const pt_saver *saver) {
    return saver->options.snapshots.seconds > 0 ||
           (saver->rescue.context && !has_host_memory(saver) && saver->room != PT_HAS_NO_ROOM);
}

static pt_status look_for_room(pt_saver *saver) {
    pt_world *world = world_of(saver);
    if (saver->room != PT_ROOM_UNKNOWN)
        return PT_OK;
    double short_workers = !has_room(saver);
    PT_TRY(pt_world_all_reduce(world, &short_workers, 1));
    saver->room = short_workers > 0 ? PT_HAS_NO_ROOM : PT_HAS_ROOM;
    if (short_workers > 0)
        pt_notify(saver->options.listener, "host memory is too short for a copy of the state, so training "
                                           "waits while a checkpoint is written");
    return PT_OK;
}

static pt_status copy_state(pt_saver *saver, const pt_outcome *outcome) {
    bool is_rescued = !has_host_memory(saver);
    if (is_rescued)
        pt_rescue_withdraw(&saver->rescue);
    PT_TRY(pt_snapshot_copy(&saver->context.snapshot));
    if (is_rescued)
        pt_rescue_offer(&saver->rescue, PT_FROM_COPY, outcome);
    return PT_OK;
}

static pt_status start_writing(pt_saver *saver, const pt_outcome *outcome, bool copies) {
    pt_save *save = &saver->save;
    pt_world *world = world_of(saver);
    save->source = copies ? PT_FROM_COPY : PT_IN_PLACE;
    if (copies)
        PT_TRY(copy_state(saver, outcome));
    else
        PT_TRY(pt_snapshot_keep_statistics(&saver->context.snapshot));
    PT_TRY(pt_world_agree(world,
                          world->rank == 0
                              ? pt_save_create_files(save, pt_path_in(saver->context.run, PT_BEST_NAME).text)
                              : PT_OK));
    saver->has_ended = false;
    saver->has_thread = pt_thread_start(&saver->thread, write_in_background, saver) == 0;
    if (!saver->has_thread)
        write_in_background(saver);
    return PT_OK;
}

static pt_status check_state(pt_saver *saver) {
    pt_session *session = saver->context.session;
    pt_status status = PT_OK;
    if (session->world->rank == 0)
        status = pt_run_folder_check(saver->context.folder);
    if (session->world->rank == 0 && status == PT_OK)
        status = pt_content_verify(&session->content);
    PT_TRY(pt_world_agree(session->world, status));
    return pt_replica_check(&session->executor, saver->options.listener);
}

static pt_status save(pt_saver *saver, pt_checkpoint_kind kind, const pt_outcome *outcome, bool waits,
                      bool with_report) {
    pt_session *session = saver->context.session;
    PT_TRY(pt_saver_finish(saver));
    PT_TRY(pt_session_complete_metadata(session));
    saver->usual_cost = saver->last_cost > 0 ? estimate_cost(saver) : saver->usual_cost;
    saver->last_time = pt_clock_wall();
    saver->writes_report = with_report;
    saver->has_reserved = true;
    bool copies = saver->is_shared && !(waits && has_host_memory(saver));
    if (copies)
        PT_TRY(look_for_room(saver));
    copies &= saver->room == PT_HAS_ROOM;
    pt_allow_for_the_disk(session, true);
    PT_TRY(check_state(saver));
    pt_save_open(&saver->save, &saver->context, kind, outcome);
    if (copies || (saver->is_shared && has_host_memory(saver))) {
        pt_status status = start_writing(saver, outcome, copies);
        if (status != PT_OK)
            return conclude(saver, status);
        pt_allow_for_the_disk(session, false);
        PT_TRY(waits || !copies ? pt_saver_finish(saver) : PT_OK);
    } else {
        pt_status status = pt_save_through_first(&saver->save);
        if (status == PT_OK) {
            note_commit(saver);
            status = pt_world_agree(session->world, write_report(saver));
        }
        PT_TRY(conclude(saver, status));
    }
    saver->last_cost = pt_clock_wall() - saver->last_time;
    saver->pause_seconds += saver->last_cost;
    return PT_OK;
}

pt_status pt_saver_checkpoint(pt_saver *saver, const pt_outcome *outcome, bool is_last, bool with_report) {
    return save(saver, PT_CHECKPOINT, outcome, is_last, with_report);
}

pt_status pt_saver_snapshot(pt_saver *saver, const pt_outcome *outcome) {
    if (saver->options.snapshots.seconds > 0)
        return save(saver, PT_SNAPSHOT, outcome, false, false);
    PT_TRY(pt_saver_finish(saver));
    PT_TRY(look_for_room(saver));
    saver->last_time = pt_clock_wall();
    PT_TRY(saver->room == PT_HAS_ROOM ? copy_state(saver, outcome) : PT_OK);
    saver->last_cost = pt_clock_wall() - saver->last_time;
    return PT_OK;
}

pt_status pt_saver_settle(pt_saver *saver, const pt_outcome *outcome) {
    if (!saver->rescue.context || !has_host_memory(saver))
        return PT_OK;
    pt_rescue_withdraw(&saver->rescue);
    PT_TRY(pt_snapshot_keep_statistics(&saver->context.snapshot));
    pt_rescue_offer(&saver->rescue, PT_IN_PLACE, outcome);
    return PT_OK;
}

pt_status pt_saver_end(pt_saver *saver) {
    PT_TRY(pt_saver_finish(saver));
    if (!saver->rescue.context)
        return PT_OK;
    pt_rescue_close(&saver->rescue, true);
    PT_TRY(pt_world_agree(world_of(saver), PT_OK));
    return pt_world_agree(world_of(saver), world_of(saver)->rank == 0
                                               ? pt_checkpoints_tidy(saver->context.run, INT64_MAX)
                                               : PT_OK);
}

void pt_saver_close(pt_saver *saver) {
    saver->save.is_cancelled = true;
    join(saver);
    pt_rescue_close(&saver->rescue, false);
    if (saver->context.session)
        saver->context.session->executor.before_update = NULL;
    pt_save_close(&saver->save);
    pt_snapshot_close(&saver->context.snapshot);
    free(saver->context.run);
    *saver = (pt_saver){0};
}
