#include "launch/train/trainer.h"

#include "launch/train/class_metrics.h"
#include "parallel/executor/anomaly.h"
#include "runtime/base/clock.h"
#include "runtime/base/linux.h"
#include "runtime/base/math/statistics.h"

#include "parallel/checkpoint/weights_file.h"
#include <math.h>
#include <string.h>

enum { WARM_UP_STEPS = 2 };

static double mean_loss(double total, double weight) {
    return weight > 0 ? total / weight : 0;
}

static void raise_flags(pt_executor *executor, const pt_observer *observer, bool wants_checkpoint) {
    executor->flags = (pt_control_flags){.to_stop = observer->stop_signal && *observer->stop_signal != 0,
                                         .to_save = wants_checkpoint};
    if (observer->flag)
        observer->flag(observer->context, &executor->flags);
}

typedef struct {
    pt_session *session;
    const pt_observer *observer;
    pt_loss_totals totals;
    pt_label_totals label_totals;
    int64_t samples;
} evaluation;

static pt_status add_result(void *context, const pt_step_result *result) {
    evaluation *sum = context;
    raise_flags(&sum->session->executor, sum->observer, false);
    sum->samples += result->batch.places.count;
    sum->totals.loss += result->totals.loss;
    sum->totals.correct += result->totals.correct;
    sum->totals.absolute_error += result->totals.absolute_error;
    sum->label_totals.count += result->label_totals.count;
    sum->label_totals.weight += result->label_totals.weight;
    return sum->session->job.graph.shows_outputs ? pt_class_metrics_add(sum->session, result) : PT_OK;
}

/* One that a stop cuts short has no samples. */
static pt_status score(pt_session *session, const pt_observer *observer, pt_test_metrics *test) {
    evaluation sum = {session, observer};
    raise_flags(&session->executor, observer, false);
    bool has_class_metrics = session->job.graph.shows_outputs,
         is_regression = session->job.config->loss.kind == PT_MSE;
    if (has_class_metrics)
        PT_TRY(pt_class_metrics_begin(session));
    PT_TRY(pt_session_infer(session, add_result, &sum));
    if (has_class_metrics)
        PT_TRY(pt_class_metrics_end(session));
    test->samples = 0;
    if (sum.samples < session->job.test.samples->count)
        return PT_OK;
    if (sum.label_totals.weight == 0)
        return pt_world_agree(
            session->world,
            PT_REFUSE(
                "no label of the test data counts: each is -100, which is ignored, or has a weight of 0"));
    const pt_reals *deviations = &session->job.dataset.schema.labels.deviations; /* one at most, or none */
    double labels = sum.label_totals.count > 0 ? (double)sum.label_totals.count : NAN,
           unit = deviations->count > 0 ? deviations->items[0] : 1;
    test->samples = session->job.test.samples->count;
    test->loss = mean_loss(sum.totals.loss, sum.label_totals.weight);
    test->accuracy = is_regression ? NAN : sum.totals.correct / labels;
    test->rmse = is_regression && !session->job.config->loss.own.run ? unit * sqrt(test->loss) : NAN;
    test->mae = is_regression ? unit * sum.totals.absolute_error / labels : NAN;
    test->has_iou = has_class_metrics && pt_label_form_is_mask(&session->job.dataset.form);
    test->mean_iou = test->has_iou ? pt_class_metrics_mean_iou(session) : 0;
    if (is_regression && has_class_metrics)
        pt_class_metrics_errors(session, &test->rmse, &test->mae);
    return PT_OK;
}

pt_status pt_evaluate(pt_session *session, pt_test_metrics *test) {
    PT_TRY(score(session, &(pt_observer){0}, test));
    return isfinite(test->loss)
               ? PT_OK
               : pt_world_agree(
                     session->world,
                     PT_REFUSE("the test loss isn't finite; %s. 'ptrain predict' names the first such sample",
                               pt_session_overflow_advice(session)));
}

typedef struct {
    pt_session *session;
    const pt_observer *observer;
    pt_outcome *outcome;
    pt_load_monitor load;
    double last_pause;
    bool has_logged;
    pt_control_flags flags;
    int64_t overflows; /* steps in a row whose loss wasn't finite, as fp16 allows */
    pt_step_result last;
    bool wants_new_shares, wants_snapshot;
    double *replica_seconds;
} trainer;

static pt_train_metrics metrics_of(pt_tally tally, const pt_step_result *last) {
    return (pt_train_metrics){.step = last->batch.step + 1,
                              .epoch = last->batch.epoch + 1,
                              .loss = tally.steps > 0 ? tally.loss / (double)tally.steps : NAN,
                              .learning_rate = last->learning_rate,
                              .gradient_norm = last->update.norm,
                              .samples = tally.samples,
                              .samples_per_second = (double)tally.samples / tally.seconds};
}

/* Every worker has the same loss, so all come here together. */
static pt_status stop_diverged(const trainer *trainer, pt_phrase finding) {
    trainer->outcome->has_diverged = true;
    return pt_world_agree(trainer->session->world,
                          PT_FAIL("%s; lower train.lr, set train.clip_norm, or scale the data down%s",
                                  finding.text,
                                  trainer->session->job.graph.type == PT_F16
                                      ? "; fp16 overflows at 65,504, and train.precision = bf16 doesn't"
                                      : ""));
}

static pt_phrase word_loss(const char *which, double loss, int64_t step) {
    return pt_phrase_of("the %s loss is %s at step %s", which, isnan(loss) ? "not a number" : "infinite",
                        pt_text_number(step).text);
}

static pt_status stop_at_fault(const trainer *trainer, const pt_step_result *failed) {
    pt_executor *executor = &trainer->session->executor;
    while (!pt_executor_is_empty(executor))
        PT_TRY(pt_executor_collect(executor, &(pt_step_result){0}));
    pt_phrase fault;
    PT_TRY(pt_anomaly_find(executor, &failed->batch, &fault));
    int64_t step = failed->batch.step + 1;
    pt_phrase finding = isfinite(failed->totals.loss) ? pt_phrase_of("the gradients aren't finite at step %s",
                                                                     pt_text_number(step).text)
                                                      : word_loss("training", failed->totals.loss, step);
    if (trainer->overflows > 1)
        pt_phrase_append(&finding, ", as it has been since step %s",
                         pt_text_number(step + 1 - trainer->overflows).text);
    pt_phrase_append(&finding, "%s: the first fault is in %s",
                     failed->update.loss_scale > 0 && failed->update.has_failed
                         ? ", with the loss scale at its least"
                         : "",
                     fault.text);
    return stop_diverged(trainer, finding);
}

static pt_status log_unlogged(trainer *trainer) {
    const pt_observer *observer = trainer->observer;
    pt_train_metrics metrics = metrics_of(trainer->outcome->unlogged, &trainer->last);
    trainer->outcome->train_loss = metrics.loss;
    trainer->outcome->unlogged = (pt_tally){0};
    metrics.load = &trainer->load;
    metrics.resumed_after = trainer->has_logged ? 0 : trainer->outcome->resumed_steps;
    trainer->has_logged = true;
    if (observer->logged)
        PT_TRY(observer->logged(observer->context, &metrics));
    pt_load_monitor_begin_interval(&trainer->load);
    return PT_OK;
}

static pt_status log_step(trainer *trainer, pt_tally step, const pt_step_result *result) {
    const pt_session *session = trainer->session;
    const pt_observer *observer = trainer->observer;
    pt_outcome *outcome = trainer->outcome;
    pt_train_metrics metrics = metrics_of(step, result);
    if (observer->stepped)
        PT_TRY(observer->stepped(observer->context, &metrics));
    pt_tally *unlogged = &outcome->unlogged;
    *unlogged = (pt_tally){unlogged->steps + step.steps, unlogged->samples + step.samples,
                           unlogged->loss + step.loss, unlogged->seconds + step.seconds};
    bool is_due = outcome->steps % session->job.config->output.log_every == 0 ||
                  outcome->steps == session->job.total_steps;
    return is_due ? log_unlogged(trainer) : PT_OK;
}

static pt_status watch_speeds(trainer *trainer, const pt_step_result *result) {
    pt_session *session = trainer->session;
    pt_mesh mesh = session->plan.layout.mesh;
    if (!session->plan.balancer.rows || trainer->wants_new_shares ||
        result->batch.places.count < session->plan.layout.batch_size)
        return PT_OK;
    if (!trainer->replica_seconds)
        PT_NEW(trainer->replica_seconds, mesh.replicas);
    double *by_replica = trainer->replica_seconds;
    memset(by_replica, 0, (size_t)mesh.replicas * sizeof *by_replica);
    for (int rank = 0; rank < pt_mesh_size(mesh); rank++) {
        double *slowest = &by_replica[pt_mesh_replica(mesh, rank)];
        *slowest = fmax(*slowest, result->records[rank].sample_seconds);
    }
    trainer->wants_new_shares = pt_balancer_observe(&session->plan.balancer, by_replica);
    return PT_OK;
}

/* The cache holds gaps of the old sizes. */
static pt_status change_shares(trainer *trainer) {
    pt_balancer_apply(&trainer->session->plan.balancer);
    pt_allocator_empty_cache(&trainer->session->cluster.device);
    trainer->wants_new_shares = false;
    return trainer->observer->rebalanced
               ? trainer->observer->rebalanced(trainer->observer->context, trainer->session)
               : PT_OK;
}

static pt_status collect_step(trainer *trainer) {
    pt_executor *executor = &trainer->session->executor;
    const pt_observer *observer = trainer->observer;
    pt_outcome *outcome = trainer->outcome;
    raise_flags(executor, observer,
                trainer->session->job.config->output.checkpoint_every == 0 &&
                    executor->step_start - trainer->last_pause > PT_CHECKPOINT_SECONDS);
    pt_step_result result;
    PT_TRY(pt_executor_collect(executor, &result));
    trainer->wants_snapshot |= observer->snapshot && !result.flags.defers_snapshot;
    trainer->flags.to_stop |= result.flags.to_stop;
    trainer->flags.to_save |= result.flags.to_save || result.flags.to_stop;
    bool is_finite = isfinite(result.totals.loss); /* under fp16, a skipped step's needn't be */
    trainer->overflows = is_finite ? 0 : trainer->overflows + 1;
    trainer->last = result;
    if (result.update.has_failed || !(is_finite || result.update.skips))
        return stop_at_fault(trainer, &result);
    PT_TRY(watch_speeds(trainer, &result));

    PT_TRY(pt_load_monitor_add(&trainer->load, trainer->session, &result));
    outcome->steps++;
    outcome->seconds += result.seconds;
    outcome->kept_seconds += result.seconds;
    outcome->samples += result.batch.places.count;
    outcome->update = result.update;
    return log_step(trainer,
                    (pt_tally){is_finite, result.batch.places.count,
                               is_finite ? mean_loss(result.totals.loss, result.label_totals.weight) : 0,
                               result.seconds},
                    &result);
}

static pt_status judge_test(trainer *trainer) {
    pt_outcome *outcome = trainer->outcome;
    bool is_best = outcome->best.step == 0 || outcome->test.loss < outcome->best.loss;
    outcome->best = is_best ? outcome->test : outcome->best;
    if (!outcome->has_extra_test)
        outcome->evaluations_since_best = is_best ? 0 : outcome->evaluations_since_best + 1;
    outcome->has_extra_test = false;
    trainer->flags.to_save |= pt_outcome_is_final(outcome, &trainer->session->job);
    if (pt_outcome_is_final(outcome, &trainer->session->job) && outcome->unlogged.samples > 0)
        PT_TRY(log_unlogged(trainer));
    return trainer->observer->evaluated
               ? trainer->observer->evaluated(trainer->observer->context, &outcome->test)
               : PT_OK;
}

static pt_status score_average(trainer *trainer, pt_test_metrics *test) {
    pt_session *session = trainer->session;
    pt_test_metrics own = *test;
    PT_TRY(pt_weights_swap_average(&session->executor));
    PT_TRY(score(session, trainer->observer, &own));
    *test = (pt_test_metrics){own.step, own.epoch,    own.samples, .has_average = true,
                              own.loss, own.accuracy, own.rmse,    own.mae};
    return pt_weights_swap_average(&session->executor);
}

/* A stop leaves it due. The average goes first, so that the figures by class are the weights' own. */
static pt_status test_after(trainer *trainer, const pt_batch *batch, bool is_extra) {
    pt_test_metrics found = {batch->step + 1, batch->epoch + 1}, *test = &trainer->outcome->test;
    if (trainer->session->job.config->optimizer.ema_decay > 0)
        PT_TRY(score_average(trainer, &found));
    if (!found.has_average || found.samples > 0)
        PT_TRY(score(trainer->session, trainer->observer, &found));
    if (found.samples == 0) {
        trainer->flags.to_stop = trainer->flags.to_save = true;
        return PT_OK;
    }
    *test = found;
    if (!isfinite(test->loss))
        return stop_diverged(trainer, word_loss("test", test->loss, test->step));
    trainer->outcome->is_test_due = false;
    trainer->outcome->has_extra_test = is_extra;
    if (!is_extra)
        PT_TRY(judge_test(trainer));
    pt_executor_restart_clock(&trainer->session->executor);
    return PT_OK;
}

static pt_status learn_stop_signal(trainer *trainer) {
    int *signal = &trainer->outcome->stop_signal;
    if (*signal == 0 && trainer->observer->stop_signal)
        *signal = *trainer->observer->stop_signal;
    PT_TRY(pt_world_share_first(trainer->session->world, *signal != 0, signal, sizeof *signal));
    *signal = *signal != 0 ? *signal : PT_OUT_OF_TIME;
    return PT_OK;
}

static pt_status take_pause(trainer *trainer) {
    pt_outcome *outcome = trainer->outcome;
    int64_t timed = outcome->steps - outcome->resumed_steps;
    bool is_last = pt_outcome_is_final(outcome, &trainer->session->job);
    /* Weights that have diverged mustn't replace good checkpoints. One batch's overflow doesn't show that
     * they have. */
    if (trainer->overflows > 0 && !is_last && !trainer->flags.to_stop)
        return PT_OK;
    if (trainer->overflows > 1)
        return stop_at_fault(trainer, &trainer->last);
    if (trainer->flags.to_stop && !is_last)
        PT_TRY(learn_stop_signal(trainer));
    /* Sorting all the times at every pause would cost more and more. */
    bool has_ended = timed > 0 && (is_last || outcome->stop_signal);
    outcome->step_seconds =
        has_ended ? pt_quantile(trainer->load.step_seconds, timed, 0.5) : outcome->seconds / (double)timed;
    outcome->step_seconds_p95 = has_ended ? pt_quantile(trainer->load.step_seconds, timed, 0.95) : NAN;
    outcome->straggler = pt_load_monitor_straggler(&trainer->load, trainer->session);
    if (trainer->observer->paused)
        PT_TRY(trainer->observer->paused(trainer->observer->context, outcome));
    trainer->flags.to_save = trainer->wants_snapshot = false;
    trainer->last_pause = pt_clock_wall();
    pt_executor_restart_clock(&trainer->session->executor);
    return PT_OK;
}

static pt_status take_snapshot(trainer *trainer) {
    trainer->wants_snapshot = false;
    if (trainer->overflows > 0)
        return PT_OK;
    PT_TRY(trainer->observer->snapshot(trainer->observer->context, trainer->outcome));
    pt_executor_restart_clock(&trainer->session->executor);
    return PT_OK;
}

static pt_status settle(const trainer *trainer) {
    const pt_observer *observer = trainer->observer;
    return observer->settled && pt_executor_is_empty(&trainer->session->executor) && trainer->overflows == 0
               ? observer->settled(observer->context, trainer->outcome)
               : PT_OK;
}

static bool falls_on(int64_t steps, int64_t every) {
    return every > 0 && steps % every == 0;
}

/* Collects what must be, and does all that is due before the next step. */
static pt_status follow_step(trainer *trainer, const pt_batch *batch) {
    const pt_job *job = &trainer->session->job;
    const pt_output_options *output = &job->config->output;
    const pt_observer *observer = trainer->observer;
    pt_executor *executor = &trainer->session->executor;
    int64_t steps = batch->step + 1;
    bool is_last = steps == job->total_steps,
         is_regular = output->eval_every > 0 ? falls_on(steps, output->eval_every) : batch->ends_epoch,
         tests = job->dataset.test.count > 0 && (is_last || is_regular),
         samples = observer->sample && falls_on(steps, output->sample_every);
    trainer->flags.to_save |=
        is_last || falls_on(steps, output->checkpoint_every) || falls_on(steps, output->keep_every);
    while (tests || samples || trainer->flags.to_save || trainer->wants_snapshot || trainer->wants_new_shares
               ? !pt_executor_is_empty(executor)
               : pt_executor_is_full(executor))
        PT_TRY(collect_step(trainer));
    trainer->outcome->is_test_due = tests;
    PT_TRY(settle(trainer));
    if (trainer->wants_new_shares)
        PT_TRY(change_shares(trainer));
    if (tests) {
        PT_TRY(test_after(trainer, batch, !is_regular));
        PT_TRY(settle(trainer));
    }
    if (samples && !trainer->flags.to_stop) {
        PT_TRY(observer->sample(observer->context, trainer->outcome));
        pt_executor_restart_clock(executor);
    }
    return trainer->flags.to_save    ? take_pause(trainer)
           : trainer->wants_snapshot ? take_snapshot(trainer)
                                     : PT_OK;
}

static pt_status run_steps(trainer *trainer) {
    pt_session *session = trainer->session;
    const pt_job *job = &session->job;
    const pt_outcome *outcome = trainer->outcome;
    PT_TRY(pt_load_monitor_open(&trainer->load, session, WARM_UP_STEPS));
    trainer->last_pause = pt_clock_wall();
    pt_executor_restart_clock(&session->executor);
    if (outcome->is_test_due) {
        trainer->last.batch = pt_sampler_batch(&job->train, outcome->steps - 1);
        trainer->last.learning_rate =
            pt_learning_rate(&job->config->rate, outcome->steps - 1, job->total_steps);
        trainer->last.update = outcome->update;
        PT_TRY(follow_step(trainer, &trainer->last.batch));
    }
    for (int64_t step = outcome->steps; !pt_outcome_is_final(outcome, job) && !outcome->stop_signal; step++) {
        pt_batch batch = pt_sampler_batch(&job->train, step);
        double rate = pt_learning_rate(&job->config->rate, step, job->total_steps);
        PT_TRY(pt_session_explain(session, pt_executor_queue_training(&session->executor, &batch, rate)));
        PT_TRY(follow_step(trainer, &batch));
    }
    if (outcome->has_extra_test && outcome->test.step == outcome->steps && !outcome->stop_signal)
        PT_TRY(judge_test(trainer));
    return pt_session_gather_reports(session);
}

pt_outcome pt_outcome_at_start(void) {
    return (pt_outcome){.train_loss = NAN, .test = {.loss = NAN, .accuracy = NAN, .rmse = NAN, .mae = NAN}};
}

pt_outcome pt_outcome_as_of_now(const pt_outcome *outcome) {
    pt_outcome now = *outcome;
    now.wall_date = pt_clock_date();
    now.wall_seconds += fmax(now.wall_date - outcome->wall_date, 0);
    return now;
}

bool pt_outcome_is_final(const pt_outcome *outcome, const pt_job *job) {
    int64_t patience = job->config->train.patience;
    return (outcome->steps >= job->total_steps && !outcome->is_test_due) ||
           (patience > 0 && outcome->evaluations_since_best >= patience);
}

pt_status pt_train(pt_session *session, const pt_observer *observer, pt_outcome *outcome) {
    *outcome = pt_outcome_at_start();
    return pt_train_on(session, observer, outcome);
}

pt_status pt_train_on(pt_session *session, const pt_observer *observer, pt_outcome *outcome) {
    trainer trainer = {.session = session, .observer = observer, .outcome = outcome};
    outcome->resumed_steps = outcome->steps;
    outcome->step_seconds_p95 = NAN;
    outcome->start_seconds = pt_linux_process_age();
    pt_status status = run_steps(&trainer);
    pt_load_monitor_close(&trainer.load);
    free(trainer.replica_seconds);
    return status;
}
