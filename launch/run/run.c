#include "launch/run/run.h"

#include "launch/run/resume_check.h"
#include "launch/run/saving/checkpoints.h"
#include "parallel/checkpoint/weights_file.h"
#include "runtime/io/formats/weights_source.h"

#include "runtime/base/clock.h"
#include "runtime/base/linux.h"
#include <math.h>
#include <unistd.h>

static bool is_first(const pt_run *run) {
    return run->session.world->rank == 0;
}

static const char *final_name(const pt_run *run) {
    return run->session.job.graph.has_adapters ? PT_ADAPTER_NAME : PT_WEIGHTS_NAME;
}

/* Worker 0 alone does `work`, and all learn how it went. */
#define ON_FIRST(run, work) pt_world_agree((run)->session.world, is_first(run) ? (work) : PT_OK)

static void tell(const pt_run *run, pt_run_event event, int64_t step, const char *text) {
    if (run->supervisor.tell)
        run->supervisor.tell(event, step, text);
}

static const pt_restart *restart_of(const pt_run *run) {
    const pt_restart *restart = run->supervisor.restart;
    return restart && restart->cause ? restart : NULL;
}

static void read_summary(pt_run *run) {
    pt_file_read_json(pt_path_in(run->folder.path, "summary.json").text, &run->summary);
    run->was_finished = run->summary && !json_object_get(run->summary, "error");
    if (run->was_finished)
        return;
    json_decref(run->summary);
    run->summary = NULL;
}

/* A run that keeps no checkpoint may have lost a worker after its end. */
static pt_status check_restart(pt_run *run, const pt_config *config) {
    const pt_restart *restart = restart_of(run);
    if (!restart || run->saved_step > 0)
        return PT_OK;
    if (run->folder.path && restart->has_begun && config->output.keep_checkpoints == 0)
        read_summary(run);
    return run->was_finished || restart->saved_step == 0
               ? PT_OK
               : PT_REFUSE("step %s was saved in %s, but %s, which now has worker 0, doesn't see it; put "
                           "output.dir on a disk that the hosts share",
                           pt_text_number(restart->saved_step).text, config->output.dir,
                           run->session.world->host);
}

static pt_status check_lineage(const pt_run *run, const char *named) {
    const pt_parent *parent = &run->manifest.parent;
    bool is_other =
        named && (parent->step == 0 || (pt_file_exists(parent->checkpoint.text) &&
                                        strncmp(parent->checkpoint.text, named, strlen(named)) != 0));
    return is_other ? PT_REFUSE("its run didn't branch from %s; give a new branch its own output.dir", named)
                    : PT_OK;
}

static pt_status find_checkpoint(pt_run *run, const pt_config *config) {
    PT_TRY(pt_run_folder_claim_if_there(&run->folder, config));
    if (run->folder.path)
        PT_TRY(pt_checkpoints_find(run->folder.path, &run->manifest, &run->checkpoint, &run->listener));
    run->saved_step = run->manifest.outcome.steps;
    if (run->saved_step > 0) {
        PT_TRY_AT(check_lineage(run, config->train.resume_from), "can't resume %s", run->folder.path);
        PT_TRY_AT(pt_resume_check_keys(run->manifest.identity, config, false, &run->listener),
                  "can't resume %s", run->folder.path);
    }
    return check_restart(run, config);
}

static pt_status adopt_checkpoint(pt_run *run) {
    const pt_session *session = &run->session;
    const char *path = run->folder.path;
    int64_t steps = run->saved_step;
    PT_TRY_AT(pt_resume_check_content(&run->manifest.data, &session->content.content), "can't resume %s",
              path);
    if (steps > session->job.total_steps)
        return PT_REFUSE("the run in %s has done %s, and train.%s asks for only %s", path,
                         pt_text_counted(steps, "step").text,
                         session->job.config->train.steps > 0 ? "steps" : "epochs",
                         pt_text_number(session->job.total_steps).text);
    run->outcome = run->manifest.outcome;
    run->outcome.is_test_due &= session->job.dataset.test.count > 0;
    if (pt_outcome_is_final(&run->outcome, &session->job) && pt_run_folder_has(&run->folder, final_name(run)))
        read_summary(run); /* or it is made again */
    if (run->was_finished)
        return PT_OK;
    PT_TRY_AT(pt_resume_check_rate(&run->manifest, &session->job), "can't resume %s", path);
    pt_notify(&run->listener, "resuming after step %s, from %s", pt_text_number(steps).text,
              run->checkpoint.text);
    return pt_checkpoint_restore_best(path, run->checkpoint.text, &run->outcome, &run->listener);
}

static pt_status go_on_in_the_data(pt_run *run) {
    pt_job *job = &run->session.job;
    pt_data_position position =
        is_first(run) ? pt_resume_position(&run->manifest, job) : (pt_data_position){0};
    PT_TRY(pt_world_broadcast(run->session.world, &position, sizeof position, 0));
    pt_job_go_on_from(job, &position);
    return PT_OK;
}

static pt_status find_parent(pt_run *run, const pt_config *config) {
    const char *path = config->train.resume_from;
    if (pt_file_exists(pt_path_in(path, PT_MANIFEST_NAME).text)) {
        snprintf(run->checkpoint.text, sizeof run->checkpoint.text, "%s", path);
        if (pt_manifest_read(&run->manifest, path) != PT_OK)
            return PT_AT(PT_REFUSED, "%s", path);
    } else if (pt_is_folder(path)) {
        PT_TRY(pt_checkpoints_find(path, &run->manifest, &run->checkpoint, &run->listener));
    }
    if (run->manifest.outcome.steps == 0)
        return PT_REFUSE("%s is neither a checkpoint's folder nor a run with one%s", path,
                         pt_is_folder(path)     ? ""
                         : pt_file_exists(path) ? "; train.init starts from weights alone"
                                                : ": there is no such folder");
    return pt_resume_check_keys(run->manifest.identity, config, true, &run->listener);
}

/* It takes over the steps and the optimizer's counts; evaluations and times are its own. */
static pt_status adopt_parent(pt_run *run) {
    const pt_job *job = &run->session.job;
    const pt_outcome *parent = &run->manifest.outcome;
    if (parent->steps >= job->total_steps)
        return PT_REFUSE("%s is after step %s, and train.%s counts from its parent's start, so there is "
                         "nothing left to do; raise it",
                         run->checkpoint.text, pt_text_number(parent->steps).text,
                         job->config->train.steps > 0 ? "steps" : "epochs");
    PT_TRY(pt_resume_check_rate(&run->manifest, job));
    run->outcome.steps = parent->steps;
    run->outcome.update = parent->update;
    run->outcome.train_loss = parent->train_loss;
    run->outcome.unlogged = parent->unlogged;
    run->manifest.parent = (pt_parent){run->checkpoint, parent->steps};
    pt_notify(&run->listener, "branching after step %s, from %s", pt_text_number(parent->steps).text,
              run->checkpoint.text);
    const pt_sample_set *set = &job->dataset.train_set;
    for (int i = 0; i < job->origin.source_count; i++)
        if (job->origin.sources[i].draws == 0)
            pt_notify(&run->listener,
                      "the parent didn't draw from %s as it is now, so it is read from its start",
                      job->origin.source_count > 1 ? set->sources[i].path : "data.train");
    return PT_OK;
}

static pt_status prepare_to_branch(pt_run *run, const pt_config *config) {
    pt_world *world = run->session.world;
    world->timeout = INFINITY;
    PT_TRY(ON_FIRST(run, find_parent(run, config)));
    world->timeout = config->device.timeout;
    PT_TRY(pt_session_prepare_to_resume(&run->session, world, config, run->checkpoint.text, true,
                                        &run->listener));
    PT_TRY(go_on_in_the_data(run));
    PT_TRY(ON_FIRST(run, adopt_parent(run)));
    return pt_world_broadcast(world, &run->outcome, sizeof run->outcome, 0);
}

static pt_status prepare_to_resume(pt_run *run, const pt_config *config) {
    pt_session *session = &run->session;
    pt_world *world = session->world;

    PT_TRY(pt_session_prepare_to_resume(session, world, config, run->checkpoint.text, false, &run->listener));
    PT_TRY(go_on_in_the_data(run));
    pt_allow_for_the_disk(&run->session, true);
    PT_TRY(ON_FIRST(run, pt_resume_check_data(run->manifest.identity, &session->job)));
    bool has_hashes = run->manifest.data.is_known;
    PT_TRY(pt_world_broadcast(world, &has_hashes, sizeof has_hashes, 0));
    if (!has_hashes)
        return PT_OK;
    pt_session_begin_hashing(session, &run->manifest.data);
    return pt_session_complete_metadata(session);
}

static pt_status prepare(pt_run *run, const pt_config *config, pt_run_manner manner) {
    pt_world *world = run->session.world;
    if (manner == PT_RESUME) {
        world->timeout =
            INFINITY; /* checking a checkpoint takes as long as it is large, which isn't known yet */
        PT_TRY(ON_FIRST(run, find_checkpoint(run, config)));
        PT_TRY(pt_world_broadcast(world, &run->saved_step, sizeof run->saved_step, 0));
        PT_TRY(pt_world_broadcast(world, &run->was_finished, sizeof run->was_finished, 0));
        world->timeout = config->device.timeout;
    }
    if (run->saved_step == 0 && config->train.resume_from && !run->was_finished)
        return PT_AT(prepare_to_branch(run, config), "train.resume_from");
    if (run->saved_step == 0)
        return pt_session_prepare(&run->session, world, config, &run->listener);
    PT_TRY_AT(prepare_to_resume(run, config), "can't resume %s", config->output.dir);
    PT_TRY(ON_FIRST(run, adopt_checkpoint(run)));
    PT_TRY(pt_world_broadcast(world, &run->outcome, sizeof run->outcome, 0));
    return pt_world_broadcast(world, &run->was_finished, sizeof run->was_finished, 0);
}

static pt_status check_room(const pt_run *run, int64_t freed) {
    const pt_executor_spec *spec = &run->session.executor.spec;
    const pt_output_options *output = &run->session.job.config->output;
    int64_t weights = pt_state_file_bytes(spec, PT_WEIGHTS_FILE),
            moments = pt_state_file_bytes(spec, PT_OPTIMIZER_FILE);
    bool has_snapshots = pt_snapshot_policy_of(run->session.job.config, run->supervisor.restart).seconds > 0;
    int64_t needed = output->keep_checkpoints > 0 || output->checkpoint_every > 0 || output->keep_every > 0 ||
                     has_snapshots,
            at_once =
                pt_min(output->keep_checkpoints, 1000) + needed * (run->saved_step == 0) + has_snapshots +
                (output->keep_every > 0
                     ? pt_min((run->session.job.total_steps - run->outcome.steps) / output->keep_every, 1000)
                     : 0);
    int64_t best = run->session.job.dataset.test.count > 0 && run->outcome.best.step == 0 ? weights : 0;
    return pt_run_folder_check_room(&run->folder, pt_max(weights, needed * moments),
                                    weights + needed * (weights + moments) + best - freed,
                                    at_once * (weights + moments + best) - freed, &run->listener);
}

static pt_status prepare_folder(pt_run *run, pt_run_manner manner) {
    const pt_config *config = run->session.job.config;
    if (!run->folder.path) {
        PT_TRY(pt_run_folder_claim(&run->folder, config));
        manner = manner == PT_RESUME ? PT_KEEP_OLD_RUN : manner; /* whatever is there has come since */
    }
    if (run->session.job.is_branch)
        PT_TRY(pt_run_folder_check_parent(&run->folder, run->checkpoint.text));
    PT_TRY(pt_run_folder_take_model(&run->folder, &run->session.job));
    if (manner == PT_RESUME && run->saved_step == 0 &&
        !(restart_of(run) && run->supervisor.restart->has_begun))
        PT_TRY(pt_run_folder_check_unsaved(&run->folder, config, &run->listener));
    if (manner == PT_KEEP_OLD_RUN)
        PT_TRY(pt_run_folder_check_empty(&run->folder));
    PT_TRY(pt_checkpoints_tidy(run->folder.path, INT64_MAX)); /* a killed save may hold the room */
    PT_TRY(check_room(run, manner == PT_OVERWRITE ? pt_checkpoints_bytes(run->folder.path) : 0));
    if (manner == PT_OVERWRITE)
        PT_TRY(pt_run_folder_clear(&run->folder, config));
    tell(run, PT_RUN_BEGUN, 0, "");
    PT_TRY(
        pt_restart_log_open(&run->restarts, run->folder.path, manner == PT_RESUME, run->supervisor.restart));
    return pt_run_folder_begin(&run->folder, config, run->session.world->host, &run->outcome);
}

static void give_advice(const pt_run *run) {
    const pt_config *config = run->session.job.config;
    const pt_listener *once = is_first(run) ? &run->listener : NULL;
    pt_resume_check_arithmetic(&run->manifest.arithmetic, &run->session, once);
    if (run->session.job.dataset.test.count == 0 && config->data.source != PT_SYNTHETIC)
        pt_notify(once, "there are no test data, so nothing will show how well the model does on new "
                        "samples; set data.validation = 0.1, or data.test");
    if (config->train.init && !pt_config_text(config, "train", "lr") && run->outcome.steps == 0)
        pt_notify(once,
                  "train.init is set, but train.lr is left at %g, which suits training from scratch; "
                  "fine-tuning usually takes 1e-4 or less",
                  config->rate.peak);
}

/* Time between a stop and the command that resumes doesn't count, but that between two of its own starts
 * does. */
static void start_wall_clock(pt_run *run) {
    pt_outcome *outcome = &run->outcome;
    if (isnan(outcome->wall_seconds))
        outcome->kept_seconds = outcome->wall_seconds = 0;
    double start = run->supervisor.date > 0 ? run->supervisor.date
                                            : pt_clock_date() - fmax(pt_linux_process_age(), 0),
           limit = run->session.job.config->train.max_seconds;
    outcome->wall_date = fmax(outcome->wall_date, start);
    run->deadline = limit > 0 && is_first(run) ? start + limit : INFINITY;
}

static pt_status open_mlflow(pt_run *run, const pt_config *config) {
    const char *url = config->output.mlflow;
    return ON_FIRST(run, url ? pt_mlflow_open(&run->mlflow, url, run->folder.path) : PT_OK);
}

pt_status pt_run_open(pt_run *run, pt_world *world, const pt_config *config, pt_run_manner manner,
                      pt_supervisor supervisor, const pt_listener *listener) {
    pt_session *session = &run->session;
    *run = (pt_run){.folder.launcher = (int64_t)(1e6 * supervisor.date),
                    .supervisor = supervisor,
                    .outcome = pt_outcome_at_start(),
                    .listener = listener ? *listener : (pt_listener){0}};
    PT_TRY(
        pt_world_agree(world, manner == PT_RESUME && !config->output.dir
                                  ? PT_REFUSE("--resume needs the run's folder, as in output.dir=runs/NAME")
                                  : PT_OK));
    session->world = world;
    PT_TRY(ON_FIRST(run, config->output.mlflow ? pt_mlflow_check_url(config->output.mlflow) : PT_OK));
    PT_TRY(prepare(run, config, manner));
    pt_allow_for_the_disk(&run->session, true);
    if (run->was_finished)
        return open_mlflow(run, config);
    tell(run, PT_RUN_PLACED, 0, session->cluster.placement.gpu.uuid);
    PT_TRY(pt_session_launch(session, listener));
    if (run->outcome.steps > 0)
        PT_TRY(pt_state_load(&session->executor, run->checkpoint.text, run->outcome.update));
    PT_TRY(ON_FIRST(run, prepare_folder(run, manner)));
    PT_TRY(open_mlflow(run, config));
    pt_allow_for_the_disk(&run->session, false);
    give_advice(run);
    run->outcome.resumed_steps = run->outcome.steps;
    run->checkpoint_step = run->saved_step;
    start_wall_clock(run);
    PT_TRY(pt_saver_open(&run->saver, session, &run->folder, run->saved_step,
                         (pt_saver_options){pt_snapshot_policy_of(config, supervisor.restart),
                                            supervisor.fatal_signal, is_first(run) ? &run->listener : NULL,
                                            &run->manifest.parent}));
    run->sampler = (pt_text_sampler){session, &run->folder, &run->listener};
    PT_TRY(pt_run_recorder_open(&run->recorder, session, &run->folder, run->restarts.restarts,
                                &run->manifest.parent, &run->outcome));
    return pt_memory_log_open(&run->memory, session);
}

/* Worker 0 passes on what its saver's thread has done. The details tell a run that has had a checkpoint from
 * one that was cut short before. */
static pt_status follow_saves(pt_run *run) {
    int64_t before = run->saved_step, checkpoint = run->saver.checkpoint_step;
    run->saved_step = run->recorder.saved_step = run->saver.saved_step;
    if (run->saved_step != before)
        tell(run, PT_RUN_SAVED, run->saved_step, "");
    if (checkpoint != run->checkpoint_step)
        tell(run, PT_RUN_PAUSED, checkpoint, "");
    run->checkpoint_step = checkpoint;
    return before == 0 && run->saved_step > 0 ? pt_run_recorder_amend(&run->recorder) : PT_OK;
}

static pt_status follow_progress(pt_run *run) {
    if (pt_restart_log_step(&run->restarts, &run->outcome, run->session.world->size))
        PT_TRY(pt_run_recorder_amend(&run->recorder));
    if (run->outcome.steps == run->outcome.resumed_steps + 1)
        tell(run, PT_RUN_STEPPED, run->outcome.steps, "");
    return follow_saves(run);
}

static pt_status take_step(void *context, const pt_train_metrics *step) {
    pt_run *run = context;
    if (is_first(run))
        PT_TRY(follow_progress(run));
    if ((is_first(run) || run->tells_every_worker) && run->user_observer.stepped)
        PT_TRY(run->user_observer.stepped(run->user_observer.context, step));
    return pt_run_recorder_follow(&run->recorder, &run->outcome);
}

static pt_status tell_of_shares(void *context, const pt_session *session) {
    pt_run *run = context;
    pt_phrase rows = {""};
    for (int replica = 0; replica < session->plan.balancer.replicas; replica++)
        pt_phrase_append(&rows, "%s%.0f", replica > 0 ? "," : "", session->plan.balancer.rows[replica]);
    pt_notify(is_first(run) ? &run->listener : NULL,
              "after step %s, the shares follow the replicas' speeds to %s%s",
              pt_text_number(run->outcome.steps).text, rows.text,
              session->plan.layout.pieces > 0 ? " pieces" : "");
    return PT_OK;
}

static pt_status log_steps(void *context, const pt_train_metrics *steps) {
    pt_run *run = context;
    if (!is_first(run))
        return PT_OK;
    if (run->user_observer.logged)
        PT_TRY(run->user_observer.logged(run->user_observer.context, steps));
    return pt_run_folder_log(&run->folder, pt_document_train_line(steps));
}

static pt_status save_weights(pt_run *run, pt_state_kind kind, const char *name, pt_digest *digest) {
    PT_TRY(pt_session_complete_metadata(&run->session));
    PT_TRY(ON_FIRST(run, pt_run_folder_check(&run->folder)));
    pt_allow_for_the_disk(&run->session, true);
    PT_TRY(pt_weights_save(&run->session.executor, kind,
                           pt_path_in(is_first(run) ? run->folder.path : "", name).text, digest));
    pt_allow_for_the_disk(&run->session, false);
    return PT_OK;
}

static pt_status log_test(void *context, const pt_test_metrics *test) {
    pt_run *run = context;
    if (run->outcome.best.step == test->step)
        PT_TRY(save_weights(run, PT_WEIGHT_VALUES, PT_BEST_NAME, &run->outcome.best_digest));
    if (!is_first(run))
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
        if (is_first(run))
            tell(run, PT_RUN_PAUSED, outcome->steps, "");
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
    PT_TRY(ON_FIRST(run, pt_run_folder_check(&run->folder)));
    PT_TRY(ON_FIRST(run, follow_saves(run)));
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
    else if (is_first(run) && run->outcome.resumed_steps > 0)
        unlink(pt_path_in(run->folder.path, PT_EMA_NAME).text); /* of an earlier end */
    PT_TRY(save_weights(run, PT_WEIGHT_VALUES, final_name(run), &(pt_digest){0}));
    PT_TRY(pt_text_sampler_finish(&run->sampler));
    PT_TRY(leave_records(run));
    return ON_FIRST(run, write_summary(run));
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
    run->saved_step = run->recorder.saved_step = is_first(run) ? run->saver.saved_step : 0;
    if (is_first(run) && pt_run_folder_check(&run->folder) != PT_OK) {
        pt_error_set("%s", cause);
        return status;
    }
    if (run->session.job.config->output.memory_log && is_first(run) && !run->session.cluster.device.is_lost)
        pt_memory_log_rescue(&run->memory, run->folder.path);
    pt_run_recorder_fail(&run->recorder, &run->outcome, cause);
    if (run->outcome.has_diverged && is_first(run))
        sum_up_divergence(run, cause);
    pt_error_set("%s%s", cause,
                 run->saved_step == 0
                     ? ""
                     : pt_phrase_of(". The run is safe up to step %s: --resume goes on from there",
                                    pt_text_number(run->saved_step).text)
                           .text);
    return status;
}

void pt_run_close(pt_run *run) {
    pt_mlflow_close(run->mlflow,
                    run->has_failed ? "FAILED"
                    : run->summary  ? "FINISHED"
                                    : "KILLED",
                    &run->listener);
    pt_text_sampler_close(&run->sampler);
    pt_saver_close(&run->saver);
    pt_restart_log_close(&run->restarts);
    json_decref(run->summary);
    json_decref(run->manifest.identity);
    pt_run_recorder_close(&run->recorder);
    pt_memory_log_close(&run->memory);
    pt_run_folder_close(&run->folder);
    pt_session_close(&run->session);
}
