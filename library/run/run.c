/* Opening a run, and training it as the program `ptrain` does. */
#include "library/run/run.h"

#include "launch/run/model_source.h"
#include "parallel/checkpoint/weights_file.h"

#include <math.h>
#include <xxhash.h>

pt_status pt_run_compare(ptrain_run *run, const void *bytes, size_t size, const char *what) {
    uint64_t own = XXH3_64bits(bytes, size), first = own;
    PT_TRY(pt_world_broadcast(&run->world, &first, sizeof first, 0));
    return pt_world_agree(&run->world, own == first ? PT_OK : PT_REFUSE("%s differs from worker 0's", what));
}

static pt_status read_request(ptrain_run *run, const ptrain_config *config, ptrain_folder_mode mode) {
    if (!config)
        return PT_REFUSE("ptrain_run_open: 'config' is NULL");
    if ((unsigned)mode > PTRAIN_RESUME)
        return PT_REFUSE("%d is no ptrain_folder_mode", (int)mode);
    PT_NEW(run->device, 1);
    *run->device = (ptrain_device){.context = run->context,
                                   .is_for_run = true,
                                   .copier = {&run->world},
                                   .next = run->context->run_devices};
    run->context->run_devices = run->device;
    run->snapshot = (pt_config_snapshot){
        .copier = &run->device->copier, .fault = &run->fault, .graph = &run->run.session.job.graph};
    return pt_config_snapshot_open(&run->snapshot, config);
}

/* The session compares the configs, and knows nothing of the rest. */
static pt_status compare_requests(ptrain_run *run, ptrain_folder_mode mode) {
    const pt_config_snapshot *snapshot = &run->snapshot;
    int64_t facts[] = {mode, snapshot->supplier.train_count, snapshot->supplier.test_count,
                       pt_shape_count(snapshot->supplier.shape), snapshot->loss.compute != NULL};
    return pt_run_compare(run, facts, sizeof facts, "its folder mode, its source or its loss");
}

static void adopt_session(ptrain_run *run) {
    pt_session *session = &run->run.session;
    const pt_outcome *outcome = &run->run.outcome;
    snprintf(run->device->name, sizeof run->device->name, "%s", session->cluster.device.name);
    snprintf(run->device->description, sizeof run->device->description, "%s", session->cluster.device.model);
    run->device->open = run->run.was_finished ? NULL : &session->cluster.device;
    session->executor.fault = &run->fault;
    run->run.tells_every_worker = true;
    run->loss = run->learning_rate = run->gradient_norm = NAN;
    run->loss_scale = outcome->steps > 0                  ? outcome->update.loss_scale
                      : session->job.graph.type == PT_F16 ? PT_FIRST_LOSS_SCALE
                                                          : 0;
}

static pt_status open_run(ptrain_run *run, const ptrain_config *config, ptrain_folder_mode mode) {
    static const pt_run_manner manners[] = {[PTRAIN_NEW_FOLDER] = PT_KEEP_OLD_RUN,
                                            [PTRAIN_OVERWRITE] = PT_OVERWRITE,
                                            [PTRAIN_RESUME] = PT_RESUME};
    pt_world *world = &run->world;
    const pt_listener *listener = &run->context->listener;
    PT_TRY(pt_world_open(world));
    PT_TRY(pt_world_agree(world, read_request(run, config, mode)));
    PT_TRY(compare_requests(run, mode));
    PT_TRY(pt_model_source_settle(&run->snapshot.config, world,
                                  mode == PTRAIN_RESUME ? PT_TO_RESUME : PT_TO_LOAD, listener));
    run->has_folder = mode != PTRAIN_NO_FOLDER;
    run->run.outcome = pt_outcome_at_start();
    PT_TRY(run->has_folder ? pt_run_open(&run->run, world, &run->snapshot.config, manners[mode],
                                         (pt_supervisor){0}, listener)
                           : pt_session_open(&run->run.session, world, &run->snapshot.config, listener));
    adopt_session(run);
    return pt_world_agree(world, pt_fault_raise(&run->fault)); /* opening may have read samples */
}

ptrain_status ptrain_run_open(ptrain_context *context, const ptrain_config *config, ptrain_folder_mode mode,
                              ptrain_run **run) {
    PT_NEED_OUTPUT(run);
    PT_NEED(context);
    PT_TRY(pt_context_check_company(context));
    ptrain_run *opened;
    PT_NEW(opened, 1);
    opened->context = pt_context_hold(context);
    return PT_HAND_OUT(pt_context_judge(context, &opened->world, open_run(opened, config, mode)), opened, run,
                       ptrain_run_free);
}

/* A stranded worker leaves its runs as they are, since transfers may still be using their memory. */
void ptrain_run_free(ptrain_run *run) {
    if (!run || run->is_training || run->context->is_stranded)
        return;
    if (run->device) {
        pt_host_copier_close(&run->device->copier);
        run->device->open = NULL;
    }
    pt_run_close(&run->run);
    pt_config_snapshot_close(&run->snapshot);
    pt_world_close(&run->world);
    ptrain_close(run->context);
    free(run);
}

pt_status pt_run_enter(ptrain_run *run, pt_status status) {
    if (run->is_training)
        return PT_REFUSE("a callback may look at its run and stop it, but not drive it");
    if (run->has_failed)
        return PT_REFUSE("this run has failed, and can only be freed");
    if (run->run.was_finished)
        return PT_REFUSE("the run in this folder had finished, so nothing was loaded");
    PT_TRY(pt_context_check_company(run->context));
    run->world.failed_together = false;
    return pt_context_judge(run->context, &run->world, pt_world_agree(&run->world, status));
}

/* On a GPU, the step after the one that failed is queued already, and its transfers must end. */
static void finish_queued_steps(ptrain_run *run) {
    pt_executor *executor = &run->run.session.executor;
    pt_fault cause = {0};
    pt_fault_note(&cause, PT_FAILED);
    executor->fault = NULL;
    while (!pt_executor_is_empty(executor) && !run->context->is_stranded)
        run->context->is_stranded = pt_executor_collect(executor, &(pt_step_result){0}) != PT_OK;
    pt_fault_raise(&cause);
}

pt_status pt_run_leave(ptrain_run *run, pt_status status) {
    if (pt_context_judge(run->context, &run->world, status) == PT_OK)
        return PT_OK;
    run->has_failed = true;
    if (run->world.failed_together)
        finish_queued_steps(run);
    return status;
}

void pt_run_note_step(ptrain_run *run, double loss, double learning_rate) {
    const pt_update_state *update = &run->run.outcome.update;
    run->loss = loss;
    run->learning_rate = learning_rate;
    run->gradient_norm = sqrt(update->squared_norm) / (run->loss_scale > 0 ? run->loss_scale : 1);
    run->loss_scale = update->loss_scale;
}

static pt_status ask_program(ptrain_run *run, int64_t step) {
    if (run->stepped)
        PT_TRY_AT(PT_CALL_BACK(run->stepped(run, run->user)), "after step %s", pt_text_number(step).text);
    return PT_OK;
}

static pt_status tell_of_step(void *context, const pt_train_metrics *step) {
    ptrain_run *run = context;
    pt_run_note_step(run, step->loss, step->learning_rate);
    return pt_world_agree(&run->world, ask_program(run, step->step));
}

ptrain_status ptrain_run_train(ptrain_run *run, ptrain_status (*stepped)(ptrain_run *run, void *user),
                               void *user) {
    PT_NEED(run);
    if (run->run.was_finished)
        return PT_OK;
    PT_TRY(pt_run_enter(run, run->has_folder && run->has_trained
                                 ? PT_REFUSE("a run with a folder trains once; PTRAIN_RESUME goes on with it")
                                 : PT_OK));
    pt_observer observer = {run, tell_of_step, .stop_signal = &run->stop};
    run->stepped = stepped;
    run->user = user;
    run->run.outcome.stop_signal = 0;
    run->is_training = run->has_trained = true;
    pt_status status = run->has_folder ? pt_run_train(&run->run, &observer)
                                       : pt_train_on(&run->run.session, &observer, &run->run.outcome);
    run->is_training = false;
    run->stop = 0;
    return pt_run_leave(run, status);
}

void ptrain_run_stop(ptrain_run *run) {
    if (run)
        run->stop = SIGINT;
}

ptrain_status ptrain_run_evaluate(ptrain_run *run) {
    PT_NEED(run);
    pt_session *session = &run->run.session;
    PT_TRY(pt_run_enter(run, session->job.dataset.test.count > 0
                                 ? PT_OK
                                 : PT_REFUSE("there are no test data: set data.test or data.validation, or "
                                             "give the source a test_count")));
    return pt_run_leave(run, pt_evaluate(session, &run->run.outcome.test));
}

ptrain_status ptrain_run_save(ptrain_run *run, const char *path) {
    PT_NEED(run);
    PT_TRY(pt_run_enter(run, path ? PT_OK : PT_REFUSE("ptrain_run_save: 'path' is NULL")));
    PT_TRY(pt_context_judge(run->context, &run->world, pt_session_complete_metadata(&run->run.session)));
    return pt_context_judge(run->context, &run->world,
                            pt_weights_save(&run->run.session.executor, PT_WEIGHT_VALUES,
                                            pt_path_behind_links(path).text, &(pt_digest){0}));
}

double ptrain_run_metric(const ptrain_run *run, ptrain_metric metric) {
    if (!run)
        return NAN;
    const double values[] = {[PTRAIN_LOSS] = run->loss,
                             [PTRAIN_LEARNING_RATE] = run->learning_rate,
                             [PTRAIN_GRADIENT_NORM] = run->gradient_norm,
                             [PTRAIN_TEST_LOSS] = run->run.outcome.test.loss,
                             [PTRAIN_TEST_ACCURACY] = run->run.outcome.test.accuracy};
    return (unsigned)metric < (unsigned)PT_LENGTH(values) ? values[metric] : NAN;
}

int64_t ptrain_run_steps_done(const ptrain_run *run) {
    return run ? run->run.outcome.steps : 0;
}

int64_t ptrain_run_steps_planned(const ptrain_run *run) {
    return run ? run->run.session.job.total_steps : 0;
}

double ptrain_run_scheduled_rate(const ptrain_run *run) {
    int64_t total = ptrain_run_steps_planned(run);
    return run ? pt_learning_rate(&run->snapshot.config.rate,
                                  pt_min(ptrain_run_steps_done(run),
                                         pt_max(total - 1, run->snapshot.config.rate.warmup_steps)),
                                  total)
               : NAN;
}

ptrain_device *ptrain_run_device(ptrain_run *run) {
    return run && !run->run.was_finished ? run->device : NULL;
}
