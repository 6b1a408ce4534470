/* Begins, resumes or branches a run, and prepares its folder. */
#include "launch/run/resume_check.h"
#include "launch/run/run_internal.h"
#include "runtime/base/clock.h"
#include "runtime/base/linux.h"

#include <math.h>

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
    if (pt_outcome_is_final(&run->outcome, &session->job) &&
        pt_run_folder_has(&run->folder, pt_run_final_name(run)))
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
        pt_run_is_first(run) ? pt_resume_position(&run->manifest, job) : (pt_data_position){0};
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
    PT_TRY(PT_ON_FIRST(run, find_parent(run, config)));
    world->timeout = config->device.timeout;
    PT_TRY(pt_session_prepare_to_resume(&run->session, world, config, run->checkpoint.text, true,
                                        &run->listener));
    PT_TRY(go_on_in_the_data(run));
    PT_TRY(PT_ON_FIRST(run, adopt_parent(run)));
    return pt_world_broadcast(world, &run->outcome, sizeof run->outcome, 0);
}

static pt_status prepare_to_resume(pt_run *run, const pt_config *config) {
    pt_session *session = &run->session;
    pt_world *world = session->world;

    PT_TRY(pt_session_prepare_to_resume(session, world, config, run->checkpoint.text, false, &run->listener));
    PT_TRY(go_on_in_the_data(run));
    pt_allow_for_the_disk(&run->session, true);
    PT_TRY(PT_ON_FIRST(run, pt_resume_check_data(run->manifest.identity, &session->job)));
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
        PT_TRY(PT_ON_FIRST(run, find_checkpoint(run, config)));
        PT_TRY(pt_world_broadcast(world, &run->saved_step, sizeof run->saved_step, 0));
        PT_TRY(pt_world_broadcast(world, &run->was_finished, sizeof run->was_finished, 0));
        world->timeout = config->device.timeout;
    }
    if (run->saved_step == 0 && config->train.resume_from && !run->was_finished)
        return PT_AT(prepare_to_branch(run, config), "train.resume_from");
    if (run->saved_step == 0)
        return pt_session_prepare(&run->session, world, config, &run->listener);
    PT_TRY_AT(prepare_to_resume(run, config), "can't resume %s", config->output.dir);
    PT_TRY(PT_ON_FIRST(run, adopt_checkpoint(run)));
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
    pt_run_tell(run, PT_RUN_BEGUN, 0, "");
    PT_TRY(
        pt_restart_log_open(&run->restarts, run->folder.path, manner == PT_RESUME, run->supervisor.restart));
    return pt_run_folder_begin(&run->folder, config, run->session.world->host, &run->outcome);
}

static void give_advice(const pt_run *run) {
    const pt_config *config = run->session.job.config;
    const pt_listener *once = pt_run_is_first(run) ? &run->listener : NULL;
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
    run->deadline = limit > 0 && pt_run_is_first(run) ? start + limit : INFINITY;
}

static pt_status open_mlflow(pt_run *run, const pt_config *config) {
    const char *url = config->output.mlflow;
    return PT_ON_FIRST(run, url ? pt_mlflow_open(&run->mlflow, url, run->folder.path) : PT_OK);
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
    PT_TRY(PT_ON_FIRST(run, config->output.mlflow ? pt_mlflow_check_url(config->output.mlflow) : PT_OK));
    PT_TRY(prepare(run, config, manner));
    pt_allow_for_the_disk(&run->session, true);
    if (run->was_finished)
        return open_mlflow(run, config);
    pt_run_tell(run, PT_RUN_PLACED, 0, session->cluster.placement.gpu.uuid);
    PT_TRY(pt_session_launch(session, listener));
    if (run->outcome.steps > 0)
        PT_TRY(pt_state_load(&session->executor, run->checkpoint.text, run->outcome.update));
    PT_TRY(PT_ON_FIRST(run, prepare_folder(run, manner)));
    PT_TRY(open_mlflow(run, config));
    pt_allow_for_the_disk(&run->session, false);
    give_advice(run);
    run->outcome.resumed_steps = run->outcome.steps;
    run->checkpoint_step = run->saved_step;
    start_wall_clock(run);
    PT_TRY(pt_saver_open(
        &run->saver, session, &run->folder, run->saved_step,
        (pt_saver_options){pt_snapshot_policy_of(config, supervisor.restart), supervisor.fatal_signal,
                           pt_run_is_first(run) ? &run->listener : NULL, &run->manifest.parent}));
    run->sampler = (pt_text_sampler){session, &run->folder, &run->listener};
    PT_TRY(pt_run_recorder_open(&run->recorder, session, &run->folder, run->restarts.restarts,
                                &run->manifest.parent, &run->outcome));
    return pt_memory_log_open(&run->memory, session);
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
