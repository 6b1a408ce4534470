#include "launch/run/run.h"

#include "launch/run/checkpoints.h"
#include "launch/run/resume_check.h"
#include "parallel/checkpoint/weights_file.h"
#include "runtime/io/formats/weights_source.h"

#include <math.h>

static bool is_first(const pt_run *run) {
    return run->session.world->rank == 0;
}

static const char *final_name(const pt_run *run) {
    return run->session.job.graph.has_adapters ? PT_ADAPTER_NAME : PT_WEIGHTS_NAME;
}

/* Worker 0 alone does `work`, and all learn how it went. */
#define ON_FIRST(run, work) pt_world_agree((run)->session.world, is_first(run) ? (work) : PT_OK)

/* The others wait while worker 0 reads or syncs a checkpoint, so the deadline allows for a slow disk. */
static void allow_for_the_disk(const pt_run *run, bool allows) {
    const double slowest_bytes_a_second = 1e7, bytes_a_parameter = 12;
    const pt_graph *graph = &run->session.job.graph;
    double seconds = bytes_a_parameter *
                     (double)pt_graph_count_parameters(graph, (pt_range){0, graph->node_count}, false) /
                     slowest_bytes_a_second;
    run->session.world->timeout = run->session.job.config->device.timeout + (allows ? floor(seconds) : 0);
}

static pt_status find_checkpoint(pt_run *run, const pt_config *config) {
    PT_TRY(pt_run_folder_claim_if_there(&run->folder, config));
    if (run->folder.path)
        PT_TRY(pt_checkpoints_find(run->folder.path, &run->manifest, &run->listener));
    run->saved_step = run->manifest.outcome.steps;
    if (run->saved_step > 0)
        PT_TRY_AT(pt_resume_check_keys(run->manifest.identity, config, &run->listener), "can't resume %s",
                  run->folder.path);
    return PT_OK;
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
    if (pt_outcome_is_final(&run->outcome, &session->job) && pt_run_folder_has(&run->folder, final_name(run)))
        pt_file_read_json(pt_path_in(path, "summary.json").text, &run->summary); /* or it is made again */
    run->was_finished = run->summary != NULL;
    if (run->was_finished)
        return PT_OK;
    pt_notify(&run->listener, "resuming after step %s, from %s", pt_text_number(steps).text,
              pt_checkpoint_path(path, steps).text);
    return pt_checkpoint_restore_best(path, &run->outcome, &run->listener);
}

static pt_status prepare_to_resume(pt_run *run, const pt_config *config) {
    pt_session *session = &run->session;
    pt_world *world = session->world;
    pt_path checkpoint = pt_checkpoint_path(is_first(run) ? run->folder.path : "", run->saved_step);
    PT_TRY(pt_session_prepare_to_resume(session, world, config, checkpoint.text, &run->listener));
    allow_for_the_disk(run, true);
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
        world->timeout = config->device.timeout;
    }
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
    int64_t at_once = pt_min(output->keep_checkpoints, 1000) + (run->saved_step == 0);
    int64_t best = run->session.job.dataset.test.count > 0 && run->outcome.best.step == 0 ? weights : 0;
    return pt_run_folder_check_room(&run->folder, pt_max(weights, moments),
                                    2 * weights + moments + best - freed,
                                    at_once * (weights + moments + best) - freed, &run->listener);
}

static pt_status prepare_folder(pt_run *run, pt_run_manner manner) {
    const pt_config *config = run->session.job.config;
    if (!run->folder.path) {
        PT_TRY(pt_run_folder_claim(&run->folder, config));
        manner = manner == PT_RESUME ? PT_KEEP_OLD_RUN : manner; /* whatever is there has come since */
    }
    PT_TRY(pt_run_folder_take_model(&run->folder, &run->session.job));
    if (manner == PT_RESUME && run->saved_step == 0)
        PT_TRY(pt_run_folder_check_unsaved(&run->folder, config, &run->listener));
    if (manner == PT_KEEP_OLD_RUN)
        PT_TRY(pt_run_folder_check_empty(&run->folder));
    PT_TRY(check_room(run, manner == PT_OVERWRITE ? pt_checkpoints_bytes(run->folder.path) : 0));
    if (manner == PT_OVERWRITE)
        PT_TRY(pt_run_folder_clear(&run->folder, config));
    return pt_run_folder_begin(&run->folder, config, run->session.world->host, &run->outcome);
}

static void give_advice(const pt_run *run) {
    const pt_config *config = run->session.job.config;
    const pt_listener *once = is_first(run) ? &run->listener : NULL;
    pt_resume_check_arithmetic(&run->manifest.arithmetic, &run->session, once);
    if (run->session.job.dataset.test.count == 0 && config->data.source != PT_SYNTHETIC)
        pt_notify(once, "there are no test data, so nothing will show how well the model does on new "
                        "samples; set data.validation = 0.1, or data.test");
    if (config->train.init && !pt_config_text(config, "train", "lr") && run->saved_step == 0)
        pt_notify(once,
                  "train.init is set, but train.lr is left at %g, which suits training from scratch; "
                  "fine-tuning usually takes 1e-4 or less",
                  config->rate.peak);
}

pt_status pt_run_open(pt_run *run, pt_world *world, const pt_config *config, pt_run_manner manner,
                      const pt_listener *listener) {
    pt_session *session = &run->session;
    *run = (pt_run){.outcome = pt_outcome_at_start(), .listener = listener ? *listener : (pt_listener){0}};
    PT_TRY(
        pt_world_agree(world, manner == PT_RESUME && !config->output.dir
                                  ? PT_REFUSE("--resume needs the run's folder, as in output.dir=runs/NAME")
                                  : PT_OK));
    session->world = world;
    PT_TRY(prepare(run, config, manner));
    allow_for_the_disk(run, true);
    if (run->was_finished)
        return PT_OK;
    PT_TRY(pt_session_launch(session, listener));
    if (run->saved_step > 0)
        PT_TRY(pt_state_load(&session->executor,
                             pt_checkpoint_path(is_first(run) ? run->folder.path : "", run->saved_step).text,
                             run->outcome.update));
    PT_TRY(ON_FIRST(run, prepare_folder(run, manner)));
    allow_for_the_disk(run, false);
    give_advice(run);
    run->outcome.resumed_steps = run->outcome.steps;
    PT_TRY(pt_run_recorder_open(&run->recorder, session, &run->folder, &run->outcome));
    return pt_memory_log_open(&run->memory, session);
}

static pt_status take_step(void *context, const pt_train_metrics *step) {
    pt_run *run = context;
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

static pt_status save_weights(pt_run *run, const char *name, pt_digest *digest) {
    PT_TRY(pt_session_complete_metadata(&run->session));
    PT_TRY(ON_FIRST(run, pt_run_folder_check(&run->folder)));
    allow_for_the_disk(run, true);
    PT_TRY(pt_weights_save(&run->session.executor,
                           pt_path_in(is_first(run) ? run->folder.path : "", name).text, digest));
    allow_for_the_disk(run, false);
    return PT_OK;
}

static pt_status log_test(void *context, const pt_test_metrics *test) {
    pt_run *run = context;
    if (run->outcome.best.step == test->step)
        PT_TRY(save_weights(run, PT_BEST_NAME, &run->outcome.best_digest));
    if (!is_first(run))
        return PT_OK;
    if (run->user_observer.evaluated)
        PT_TRY(run->user_observer.evaluated(run->user_observer.context, test));
    return pt_run_folder_log(&run->folder, pt_document_test_line(test, run->session.job.config->loss.kind));
}

static pt_status save_checkpoint(void *context, const pt_outcome *outcome) {
    pt_run *run = context;
    PT_TRY(pt_session_complete_metadata(&run->session));
    PT_TRY(ON_FIRST(run, pt_run_folder_sync(&run->folder)));
    allow_for_the_disk(run, true);
    PT_TRY(ON_FIRST(run, pt_content_verify(&run->session.content)));
    PT_TRY_AT(pt_checkpoint_save(&run->session, run->folder.path, outcome, &run->listener), "saving step %s",
              pt_text_number(outcome->steps).text);
    allow_for_the_disk(run, false);
    run->saved_step = outcome->steps;
    return pt_run_recorder_pause(&run->recorder, outcome);
}

static pt_status leave_records(pt_run *run) {
    PT_TRY(ON_FIRST(run, pt_run_folder_check(&run->folder)));
    if (run->session.job.config->output.memory_log)
        PT_TRY(pt_memory_log_save(&run->memory, run->folder.path));
    return pt_run_recorder_end(&run->recorder, &run->outcome, &run->listener);
}

/* The summary comes last, as the sign that all is there. */
static pt_status finish(pt_run *run) {
    pt_session *session = &run->session;
    PT_TRY(save_weights(run, final_name(run), &(pt_digest){0}));
    PT_TRY(leave_records(run));
    run->summary = is_first(run) ? pt_document_summary(&session->plan, &run->outcome) : NULL;
    return ON_FIRST(run, pt_run_folder_write(&run->folder, "summary.json", json_incref(run->summary)));
}

pt_status pt_run_train(pt_run *run, const pt_observer *user_observer) {
    run->user_observer = *user_observer;
    pt_observer observer = {
        run, take_step, log_steps, log_test, save_checkpoint, user_observer->stop_signal, tell_of_shares};
    pt_status status = pt_train_on(&run->session, &observer, &run->outcome);
    if (status == PT_OK)
        status = run->outcome.stop_signal ? leave_records(run) : finish(run);
    if (status == PT_OK)
        return PT_OK;
    char cause[PT_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", pt_error_message());
    if (is_first(run) && pt_run_folder_check(&run->folder) != PT_OK) {
        pt_error_set("%s", cause);
        return status;
    }
    if (run->session.job.config->output.memory_log && is_first(run) && !run->session.cluster.device.is_lost)
        pt_memory_log_rescue(&run->memory, run->folder.path);
    pt_run_recorder_fail(&run->recorder, &run->outcome, cause);
    pt_error_set("%s%s", cause,
                 run->saved_step == 0
                     ? ""
                     : pt_phrase_of(". The run is safe up to step %s: --resume goes on from there",
                                    pt_text_number(run->saved_step).text)
                           .text);
    return status;
}

void pt_run_close(pt_run *run) {
    json_decref(run->summary);
    json_decref(run->manifest.identity);
    pt_run_recorder_close(&run->recorder);
    pt_memory_log_close(&run->memory);
    pt_run_folder_close(&run->folder);
    pt_session_close(&run->session);
}
