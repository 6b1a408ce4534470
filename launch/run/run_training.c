/* Logs and saves a run as it trains, and sums it up. */
#include "launch/run/run_internal.h"
#include "runtime/base/clock.h"

#include <math.h>
#include <unistd.h>

/* Worker 0 passes on what its saver's thread has done. The details tell a run that has had a checkpoint from
 * one that was cut short before. */
static pt_status follow_saves(pt_run *run) {
    int64_t before = run->saved_step, checkpoint = run->saver.checkpoint_step;
    run->saved_step = run->recorder.saved_step = run->saver.saved_step;
    if (run->saved_step != before)
        pt_run_tell(run, PT_RUN_SAVED, run->saved_step, "");
    if (checkpoint != run->checkpoint_step)
        pt_run_tell(run, PT_RUN_PAUSED, checkpoint, "");
    run->checkpoint_step = checkpoint;
    return before == 0 && run->saved_step > 0 ? pt_run_recorder_amend(&run->recorder) : PT_OK;
}

static pt_status follow_progress(pt_run *run) {
    if (pt_restart_log_step(&run->restarts, &run->outcome, run->session.world->size))
        PT_TRY(pt_run_recorder_amend(&run->recorder));
    if (run->outcome.steps == run->outcome.resumed_steps + 1)
        pt_run_tell(run, PT_RUN_STEPPED, run->outcome.steps, "");
    return follow_saves(run);
}

static pt_status take_step(void *context, const pt_train_metrics *step) {
    pt_run *run = context;
    if (pt_run_is_first(run))
        PT_TRY(follow_progress(run));
    if ((pt_run_is_first(run) || run->tells_every_worker) && run->user_observer.stepped)
        PT_TRY(run->user_observer.stepped(run->user_observer.context, step));
    return pt_run_recorder_follow(&run->recorder, &run->outcome);
}

static pt_status tell_of_shares(void *context, const pt_session *session) {
    pt_run *run = context;
    pt_phrase rows = {""};
    for (int replica = 0; replica < session->plan.balancer.replicas; replica++)
        pt_phrase_append(&rows, "%s%.0f", replica > 0 ? "," : "", session->plan.balancer.rows[replica]);
    pt_notify(pt_run_is_first(run) ? &run->listener : NULL,
              "after step %s, the shares follow the replicas' speeds to %s%s",
              pt_text_number(run->outcome.steps).text, rows.text,
              session->plan.layout.pieces > 0 ? " pieces" : "");
    return PT_OK;
}

static pt_status log_steps(void *context, const pt_train_metrics *steps) {
    pt_run *run = context;
    if (!pt_run_is_first(run))
        return PT_OK;
    if (run->user_observer.logged)
        PT_TRY(run->user_observer.logged(run->user_observer.context, steps));
    return pt_run_folder_log(&run->folder, pt_document_train_line(steps));
}

static pt_status save_weights(pt_run *run, pt_state_kind kind, const char *name, pt_digest *digest) {
    PT_TRY(pt_session_complete_metadata(&run->session));
    PT_TRY(PT_ON_FIRST(run, pt_run_folder_check(&run->folder)));
    pt_allow_for_the_disk(&run->session, true);
    PT_TRY(pt_weights_save(&run->session.executor, kind,
                           pt_path_in(pt_run_is_first(run) ? run->folder.path : "", name).text, digest));
    pt_allow_for_the_disk(&run->session, false);
    return PT_OK;
}

static pt_status log_test(void *context, const pt_test_metrics *test) {
    pt_run *run = context;
    if (run->outcome.best.step == test->step)
        PT_TRY(save_weights(run, PT_WEIGHT_VALUES, PT_BEST_NAME, &run->outcome.best_digest));
    if (!pt_run_is_first(run))
        return PT_OK;
    if (run->user_observer.evaluated)
        PT_TRY(run->user_observer.evaluated(run->user_observer.context, test));
    return pt_run_folder_log(&run->folder, pt_document_test_line(test, run->session.job.config->loss.kind));
}

/* A run that keeps none still saves when it is asked to, until it has finished. */
static pt_status save_checkpoint(void *context, const pt_outcome *outcome) {
    pt_run *run = context;
    const pt_output_options *output = &run->session.job.config->output;
    bool is_final = pt_outcome_is_final(outcome, &run->session.job), wants_report;
    PT_TRY(pt_saver_finish(&run->saver));
    bool is_milestone = output->keep_every > 0 && outcome->steps % output->keep_every == 0;
    if (output->keep_checkpoints == 0 && !outcome->stop_signal && !is_milestone &&
        (is_final || output->checkpoint_every == 0)) {
        if (pt_run_is_first(run))
            pt_run_tell(run, PT_RUN_PAUSED, outcome->steps, "");
        return PT_OK;
    }
    PT_TRY(pt_run_recorder_pause(&run->recorder, outcome, &wants_report));
    return pt_saver_checkpoint(&run->saver, outcome, is_final || outcome->stop_signal, wants_report);
}

/* What it leaves time for: the steps that are queued, a save that is under way, and its own, each at half its
 * speed. */
static bool is_out_of_time(pt_run *run) {
    const double bytes_a_second = 2e8, seconds_to_end = 0.5;
    const pt_executor_spec *spec = &run->session.executor.spec;
    double now = pt_clock_date();
    run->longest_turn = fmax(0.9 * run->longest_turn, now - (run->last_flag > 0 ? run->last_flag : now));
    run->last_flag = now;
    if (run->save_seconds == 0)
        run->save_seconds = (double)(pt_state_file_bytes(spec, PT_WEIGHTS_FILE) +
                                     pt_state_file_bytes(spec, PT_OPTIMIZER_FILE)) /
                            bytes_a_second;
    return now +
               2 * (run->longest_turn +
                    2 * fmax(run->save_seconds,
                             run->saver.last_cost + (run->saver.has_ended ? run->saver.thread_seconds : 0))) +
               seconds_to_end >
           run->deadline;
}

static void flag_saves(void *context, pt_control_flags *flags) {
    pt_run *run = context;
    pt_saver_flag(&run->saver, flags);
    flags->to_stop |= isfinite(run->deadline) && is_out_of_time(run);
}

static pt_status sample_text(void *context, const pt_outcome *outcome) {
    return pt_text_sampler_begin(&((pt_run *)context)->sampler, outcome->steps);
}

static pt_status take_snapshot(void *context, const pt_outcome *outcome) {
    return pt_saver_snapshot(&((pt_run *)context)->saver, outcome);
}

static pt_status settle(void *context, const pt_outcome *outcome) {
    return pt_saver_settle(&((pt_run *)context)->saver, outcome);
}

static pt_status leave_records(pt_run *run) {
    PT_TRY(pt_saver_end(&run->saver));
    PT_TRY(PT_ON_FIRST(run, pt_run_folder_check(&run->folder)));
    PT_TRY(PT_ON_FIRST(run, follow_saves(run)));
    if (run->outcome.stop_signal != PT_SIGNAL_TO_RESTART)
        pt_restart_log_end(&run->restarts);
    if (run->session.job.config->output.memory_log)
        PT_TRY(pt_memory_log_save(&run->memory, run->folder.path));
    return pt_run_recorder_end(&run->recorder, &run->outcome, &run->listener);
}

/* The summary comes last, as the sign that all is there. */
static pt_status write_summary(pt_run *run) {
    run->summary = pt_run_recorder_summary(&run->recorder, &run->outcome);
    json_object_set_new(run->summary, "save_pause_seconds", json_real(run->saver.pause_seconds));
    json_object_set_new(run->summary, "save_background_seconds", json_real(run->saver.background_seconds));
    PT_TRY(pt_run_folder_write(&run->folder, "summary.json", json_incref(run->summary)));
    if (run->session.job.config->output.keep_checkpoints > 0)
        return PT_OK;
    PT_TRY(pt_checkpoints_prune(run->folder.path, 0));
    rmdir(pt_path_in(run->folder.path, PT_CHECKPOINTS_NAME).text);
    return PT_OK;
}

static pt_status finish(pt_run *run) {
    if (run->session.job.config->optimizer.ema_decay > 0)
        PT_TRY(save_weights(run, PT_AVERAGE_VALUES, PT_EMA_NAME, &(pt_digest){0}));
    else if (pt_run_is_first(run) && run->outcome.resumed_steps > 0)
        unlink(pt_path_in(run->folder.path, PT_EMA_NAME).text); /* of an earlier end */
    PT_TRY(save_weights(run, PT_WEIGHT_VALUES, pt_run_final_name(run), &(pt_digest){0}));
    PT_TRY(pt_text_sampler_finish(&run->sampler));
    PT_TRY(leave_records(run));
    return PT_ON_FIRST(run, write_summary(run));
}

static void sum_up_divergence(pt_run *run, const char *cause) {
    pt_outcome outcome = run->outcome;
    outcome.step_seconds = outcome.seconds / (double)(outcome.steps - outcome.resumed_steps);
    run->summary = pt_run_recorder_summary(&run->recorder, &outcome);
    json_object_set_new(run->summary, "diverged", json_true());
    json_object_set_new(run->summary, "error", json_string(cause));
    pt_run_folder_write(&run->folder, "summary.json", json_incref(run->summary));
}

pt_status pt_run_train(pt_run *run, const pt_observer *user_observer) {
    run->user_observer = *user_observer;
    pt_observer observer = {run,
                            take_step,
                            log_steps,
                            log_test,
                            save_checkpoint,
                            user_observer->stop_signal,
                            tell_of_shares,
                            flag_saves,
                            take_snapshot,
                            settle,
                            sample_text};
    pt_status status = pt_train_on(&run->session, &observer, &run->outcome);
    if (run->session.executor.graph_failure.text[0])
        pt_notify(&run->listener, "the steps ran without CUDA graphs: %s",
                  run->session.executor.graph_failure.text);
    if (status == PT_OK)
        status = run->outcome.stop_signal ? leave_records(run) : finish(run);
    if (status == PT_OK)
        return PT_OK;
    run->has_failed = true;
    char cause[PT_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", pt_error_message());
    bool can_finish = run->session.world->failed_together ||
                      (run->session.world->size == 1 && !run->session.world->has_stalled);
    if (can_finish &&
        pt_saver_finish(&run->saver) != PT_OK) /* the earlier failure, though learned of later */
        snprintf(cause + strlen(cause), sizeof cause - strlen(cause), ". Before that, %s",
                 pt_error_message());
    run->saved_step = run->recorder.saved_step = pt_run_is_first(run) ? run->saver.saved_step : 0;
    if (pt_run_is_first(run) && pt_run_folder_check(&run->folder) != PT_OK) {
        pt_error_set("%s", cause);
        return status;
    }
    if (run->session.job.config->output.memory_log && pt_run_is_first(run) &&
        !run->session.cluster.device.is_lost)
        pt_memory_log_rescue(&run->memory, run->folder.path);
    pt_run_recorder_fail(&run->recorder, &run->outcome, cause);
    if (run->outcome.has_diverged && pt_run_is_first(run))
        sum_up_divergence(run, cause);
    pt_error_set("%s%s", cause,
                 run->saved_step == 0
                     ? ""
                     : pt_phrase_of(". The run is safe up to step %s: --resume goes on from there",
                                    pt_text_number(run->saved_step).text)
                           .text);
    return status;
}
