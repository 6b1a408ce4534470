#include "launch/trainer.h"

#include "launch/shortage.h"
#include "runtime/clock.h"

#include <math.h>

static double mean_loss(double total, double weight) {
    return weight > 0 ? total / weight : 0;
}

static pt_status add_result(void *context, const pt_step_result *result) {
    pt_step_result *sum = context;
    sum->totals.loss += result->totals.loss;
    sum->totals.correct += result->totals.correct;
    sum->totals.absolute_error += result->totals.absolute_error;
    sum->census.count += result->census.count;
    sum->census.weight += result->census.weight;
    return PT_OK;
}

pt_status pt_evaluate(pt_session *session, pt_test_metrics *test) {
    pt_step_result sum = {0};
    PT_TRY(pt_session_infer(session, add_result, &sum));
    pt_loss_totals totals = sum.totals;
    pt_label_census census = sum.census;
    bool is_regression = session->config->loss.kind == PT_MSE;
    double labels = census.count > 0 ? (double)census.count : NAN;
    test->samples = session->test.samples->count;
    test->loss = mean_loss(totals.loss, census.weight);
    test->accuracy = is_regression ? NAN : totals.correct / labels;
    test->rmse = is_regression ? sqrt(test->loss) : NAN;
    test->mae = is_regression ? totals.absolute_error / labels : NAN;
    return PT_OK;
}

/* Steps added up. */
typedef struct {
    int64_t steps, samples;
    double loss, seconds;
} tally;

typedef struct {
    pt_session *session;
    const pt_observer *observer;
    pt_outcome *outcome;
    float *step_seconds;
    double step_start;
    tally unlogged;
} trainer;

static pt_train_metrics metrics_of(tally tally, const pt_step_result *last) {
    return (pt_train_metrics){.step = last->batch.step + 1,
                              .epoch = last->batch.epoch + 1,
                              .loss = tally.loss / (double)tally.steps,
                              .learning_rate = last->learning_rate,
                              .samples_per_second = (double)tally.samples / tally.seconds};
}

/* Every worker has the same loss, so all come here together. */
static pt_status stop_diverged(const trainer *trainer, const char *which, double loss, int64_t step) {
    return pt_world_agree(
        trainer->session->world,
        PT_FAIL("the %s loss is %s at step %s; lower train.lr, set train.clip_norm, or scale the data down%s",
                which, isnan(loss) ? "not a number" : "infinite", pt_text_number(step).text,
                trainer->session->graph.type == PT_F16
                    ? "; fp16 overflows at 65,504, and train.precision = bf16 doesn't"
                    : ""));
}

static pt_status collect_step(trainer *trainer) {
    pt_session *session = trainer->session;
    pt_outcome *outcome = trainer->outcome;
    const pt_observer *observer = trainer->observer;
    pt_step_result result;
    PT_TRY(pt_executor_collect(&session->executor, &result));
    double now = pt_clock_wall();
    tally step = {1, result.batch.places.count, mean_loss(result.totals.loss, result.census.weight),
                  now - trainer->step_start};
    trainer->step_start = now;
    if (!isfinite(step.loss)) {
        while (!pt_executor_is_empty(&session->executor))
            PT_TRY(pt_executor_collect(&session->executor, &result));
        return stop_diverged(trainer, "training", step.loss, outcome->steps + 1);
    }
    PT_GROW(trainer->step_seconds, outcome->steps);
    trainer->step_seconds[outcome->steps++] = (float)step.seconds;
    outcome->seconds += step.seconds;
    outcome->update = result.update;
    pt_train_metrics metrics = metrics_of(step, &result);
    if (observer->stepped)
        PT_TRY(observer->stepped(observer->context, &metrics));

    tally *unlogged = &trainer->unlogged;
    *unlogged = (tally){unlogged->steps + 1, unlogged->samples + step.samples, unlogged->loss + step.loss,
                        unlogged->seconds + step.seconds};
    if (outcome->steps % session->config->output.log_every != 0 && outcome->steps < session->total_steps)
        return PT_OK;
    metrics = metrics_of(*unlogged, &result);
    outcome->train_loss = metrics.loss;
    *unlogged = (tally){0};
    return observer->logged ? observer->logged(observer->context, &metrics) : PT_OK;
}

static pt_status test_after(trainer *trainer, const pt_batch *batch) {
    pt_test_metrics *test = &trainer->outcome->test;
    *test = (pt_test_metrics){.step = batch->step + 1, .epoch = batch->epoch + 1};
    PT_TRY(pt_evaluate(trainer->session, test));
    if (!isfinite(test->loss))
        return stop_diverged(trainer, "test", test->loss, test->step);
    if (trainer->observer->evaluated)
        PT_TRY(trainer->observer->evaluated(trainer->observer->context, test));
    trainer->step_start = pt_clock_wall();
    return PT_OK;
}

static pt_status run_steps(trainer *trainer) {
    pt_session *session = trainer->session;
    const pt_config *config = session->config;
    pt_executor *executor = &session->executor;
    int64_t test_every = config->output.eval_every > 0 ? config->output.eval_every
                                                       : pt_sampler_steps_per_epoch(&session->train);
    trainer->step_start = pt_clock_wall();
    for (int64_t step = 0; step < session->total_steps; step++) {
        pt_batch batch = pt_sampler_batch(&session->train, step);
        double rate = pt_learning_rate(&config->rate, step, session->total_steps);
        PT_TRY(pt_shortage_explain(session, pt_executor_queue_training(executor, &batch, rate)));
        bool is_last = step + 1 == session->total_steps;
        bool tests = session->dataset.test.count > 0 && (is_last || (step + 1) % test_every == 0);
        while (is_last || tests ? !pt_executor_is_empty(executor) : pt_executor_is_full(executor))
            PT_TRY(collect_step(trainer));
        if (tests)
            PT_TRY(test_after(trainer, &batch));
    }
    return pt_session_gather_reports(session);
}

static int compare_floats(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

double pt_median(float *values, int64_t count) {
    qsort(values, (size_t)count, sizeof(float), compare_floats);
    return 0.5 * (values[(count - 1) / 2] + values[count / 2]);
}

pt_status pt_train(pt_session *session, const pt_observer *observer, pt_outcome *outcome) {
    *outcome = (pt_outcome){.test = {.loss = NAN, .accuracy = NAN, .rmse = NAN, .mae = NAN}};
    trainer trainer = {.session = session, .observer = observer, .outcome = outcome};
    pt_status status = run_steps(&trainer);
    if (status == PT_OK && trainer.step_seconds)
        outcome->step_seconds = pt_median(trainer.step_seconds, outcome->steps);
    free(trainer.step_seconds);
    return status;
}
