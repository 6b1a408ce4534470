/* Runs under mpirun: whole runs on a fake clock, with a trouble injected into one of four workers. */
#include "launch/report/json_output.h"
#include "tests/support/devices.h"
#include "tests/support/fake_clock.h"

#include <string.h>

enum { WORKERS = 4, CLEAN_RUNS = 20, STEPS = 100 };

#define SLOWNESS 300.0 /* so that the small model's step takes tens of milliseconds */

typedef struct {
    const char *layout;
    pt_straggler_cause cause;
    int ranks; /* among the first so many, each is injected in turn */
    bool also_pauses;
} trouble;

typedef struct {
    pt_world *world;
    double step_seconds; /* without a trouble */
    pt_outcome outcome;
    double stopwatch, slowest_step, last_step_end, logged[PT_ACTIVITY_COUNT];
} trial;

static pt_status time_step(void *context, const pt_train_metrics *step) {
    trial *trial = context;
    double seconds = fake_clock_now() - trial->last_step_end;
    if (step->step > 2 && seconds > trial->slowest_step) /* the first two warm up */
        trial->slowest_step = seconds;
    trial->last_step_end = fake_clock_now();
    return PT_OK;
}

static pt_status add_line(void *context, const pt_train_metrics *metrics) {
    trial *trial = context;
    json_t *line = pt_document_train_line(metrics),
           *own = json_array_get(json_object_get(line, "workers"), (size_t)trial->world->rank);
    trial->logged[PT_COMPUTING] += json_real_value(json_object_get(own, "compute_seconds"));
    trial->logged[PT_IDLING] += json_real_value(json_object_get(own, "idle_seconds"));
    json_decref(line);
    return PT_OK;
}

static pt_status check_near(const char *what, double found, double expected, double tolerance) {
    return fabs(found - expected) <= tolerance * expected
               ? PT_OK
               : PT_FAIL("%s is %g, not %g", what, found, expected);
}

static pt_status check_times(const trial *trial, const pt_session *session, const pt_trace_buffer *trace,
                             bool has_pauses) {
    const pt_outcome *outcome = &trial->outcome;
    PT_TRY(check_near("the throughput", pt_samples_per_second(&session->plan, outcome),
                      (double)(STEPS * session->job.train.batch_size) / trial->stopwatch, 0.001));
    PT_TRY(check_near("the lines' compute", trial->logged[PT_COMPUTING],
                      session->executor.times.compute_seconds, 1e-9));
    PT_TRY(check_near("the lines' time", trial->logged[PT_COMPUTING] + trial->logged[PT_IDLING],
                      outcome->seconds, 1e-9));
    if (has_pauses) /* where one worker's pause may outlast the others' step */
        return trace->kept[PT_SLOWEST_STEP].seconds > 1.5 * trace->kept[PT_TYPICAL_STEP].seconds
                   ? PT_OK
                   : PT_FAIL("the slowest step holds no pause");
    PT_TRY(check_near("the slowest step", trace->kept[PT_SLOWEST_STEP].seconds, trial->slowest_step, 0.05));
    return check_near("the typical step", trace->kept[PT_TYPICAL_STEP].seconds, outcome->step_seconds, 0.05);
}

/* Ten like layers for each stage of four, and three more for a `heavy` one. */
static pt_status configure(pt_config *config, const char *layout, int heavy) {
    pt_words keys = {0};
    pt_phrase split = {"parallel.split="};
    PT_TRY(pt_words_split(
        &keys,
        pt_phrase_of("data.dataset=synthetic; data.shape=16; data.classes=16; data.samples=128; "
                     "device.type=cpu; device.threads=1;"
                     "train.batch_size=128; train.lr=1e-5; train.steps=%d; output.log_every=7; %s",
                     STEPS, layout)
            .text,
        ";"));
    for (int stage = 0; stage < WORKERS; stage++) {
        for (int layer = 0; layer < (stage == heavy ? 13 : 10); layer++)
            PT_TRY(pt_words_append(&keys, pt_phrase_of("layers.s%d_%d=linear 16", stage, layer).text));
        if (stage > 0)
            pt_phrase_append(&split, "s%d_0,", stage);
    }
    PT_TRY(pt_words_append(&keys, strstr(layout, "mode=model") ? split.text : "parallel.split="));
    PT_TRY(pt_config_load(config, NULL, (const char *const *)keys.items, keys.count));
    pt_words_destroy(&keys);
    return PT_OK;
}

/* Even healthy workers differ a little, waver from step to step, and have hitches. */
static fake_habits habits_of(int rank, bool is_injected, trouble trouble, uint64_t seed,
                             double step_seconds) {
    fake_habits habits = {SLOWNESS * (1 + 0.01 * (double)((seed + (uint64_t)rank) % 5)), 0.08,
                          step_seconds / 50, 0.004, .seed = seed * WORKERS + (uint64_t)rank};
    if (is_injected && trouble.cause == PT_SLOW_DEVICE)
        habits.slowness *= 1.2;
    if (is_injected && trouble.cause == PT_SLOW_DATA)
        habits.loader_seconds = 0.2 * step_seconds;
    if (is_injected && (trouble.cause == PT_PAUSES || trouble.also_pauses)) {
        habits.pause_seconds = step_seconds;
        habits.paused_share = 0.1;
    }
    return habits;
}

static pt_status run(trial *trial, trouble trouble, int rank, uint64_t seed) {
    pt_config config = {0};
    pt_session session;
    pt_trace_buffer trace;
    *trial = (__typeof__(*trial)){trial->world, trial->step_seconds};
    pt_phrase layout = pt_phrase_of("%s", trouble.layout);
    bool has_stages = strstr(layout.text, "mode=model");
    if (trouble.cause == PT_LARGER_SHARE && !has_stages)
        pt_phrase_append(&layout, "; parallel.shares=%d,%d,%d,%d", 10 + 4 * (rank == 0), 10 + 4 * (rank == 1),
                         10 + 4 * (rank == 2), 10 + 4 * (rank == 3));
    PT_TRY(configure(&config, layout.text, trouble.cause == PT_LARGER_SHARE && has_stages ? rank : -1));
    PT_TRY(pt_session_open(&session, trial->world, &config, NULL));
    PT_TRY(pt_trace_buffer_open(&trace, trial->world, false));
    session.executor.trace = &trace;
    fake_clock_start(&session, habits_of(trial->world->rank, trial->world->rank == rank, trouble, seed,
                                         trial->step_seconds));
    PT_TRY(pt_train(&session, &(pt_observer){trial, time_step, add_line}, &trial->outcome));
    trial->stopwatch = trial->last_step_end;
    PT_TRY(check_times(trial, &session, &trace, trouble.cause == PT_PAUSES || trouble.also_pauses));
    pt_trace_buffer_close(&trace);
    pt_session_close(&session);
    pt_config_destroy(&config);
    return PT_OK;
}

/* It learns the layout's step, which the troubles are measured in, and the time of a run without one. */
static pt_status calibrate(trial *trial, const char *layout, double *seconds) {
    trial->step_seconds = 0.05;
    PT_TRY(run(trial, (trouble){layout}, -1, 0));
    double own[] = {trial->outcome.step_seconds, trial->outcome.seconds};
    PT_TRY(pt_world_broadcast(trial->world, own, sizeof own, 0));
    trial->step_seconds = own[0];
    *seconds = own[1];
    return PT_OK;
}

static pt_status inject(trial *trial, trouble trouble) {
    double clean_seconds;
    PT_TRY(calibrate(trial, trouble.layout, &clean_seconds));
    for (int rank = 0; rank < trouble.ranks; rank++) {
        PT_TRY(run(trial, trouble, rank, (uint64_t)rank + 1));
        const pt_straggler *found = &trial->outcome.straggler;
        double lost = trial->outcome.seconds - clean_seconds;
        if (trial->world->rank == 0)
            printf("%s, %s in worker %d, which lost %.2f s of %.2f: worker %d, %.2f s: %s\n", trouble.layout,
                   pt_straggler_cause_names[trouble.cause], rank, lost, trial->outcome.seconds, found->rank,
                   found->seconds, found->reason.text);
        if (found->cause != trouble.cause || found->rank != rank)
            return PT_FAIL("that is not what was injected");
        if (strstr(found->reason.text, "That cost includes"))
            return PT_FAIL("that is more than was injected");
        /* It is counted from the median worker, while a clean run goes at the pace of each step's slowest. */
        static const double injected[] = {
            [PT_SLOW_DEVICE] = 0.2, [PT_LARGER_SHARE] = 0.3, [PT_PAUSES] = 0.1, [PT_SLOW_DATA] = 0.2};
        if (found->seconds < 0.7 * lost ||
            found->seconds > 1.25 * injected[trouble.cause] * trial->outcome.seconds)
            return PT_FAIL("that is not what it cost");
    }
    return PT_OK;
}

static pt_status check_says(pt_phrase text, const char *part) {
    return strstr(text.text, part) ? PT_OK : PT_FAIL("'%s' lacks '%s'", text.text, part);
}

static pt_status check_wording(trial *trial, const char *layout) {
    const pt_straggler *found = &trial->outcome.straggler;
    PT_TRY(calibrate(trial, layout, &(double){0}));
    PT_TRY(run(trial, (trouble){layout, PT_SLOW_DEVICE, .also_pauses = true}, 1, 1));
    PT_TRY(check_says(found->reason, "its device takes"));
    PT_TRY(check_says(found->reason, " s of pauses"));

    const char *large = "parallel.mode=data; data.samples=4400; train.batch_size=4400";
    PT_TRY(calibrate(trial, large, &(double){0}));
    PT_TRY(run(trial, (trouble){large, PT_LARGER_SHARE}, 1, 1));
    PT_TRY(check_says(found->reason, "1,400 samples of a batch against the median's 1,000"));
    return check_says(
        pt_straggler_sentence(&(pt_straggler){PT_PAUSES, .seconds = 7200}, &(pt_worker_report){0}, 72000),
        "cost 7,200 s, or 10%");
}

static pt_status try_all(pt_world *world) {
    static const char *const layouts[] = {
        "parallel.mode=data", "parallel.mode=model; parallel.micro_batches=8",
        "parallel.mode=hybrid; parallel.micro_batches=4; parallel.shard=optimizer"};
    const trouble troubles[] = {{layouts[0], PT_SLOW_DEVICE, WORKERS}, {layouts[0], PT_PAUSES, WORKERS},
                                {layouts[0], PT_SLOW_DATA, WORKERS},   {layouts[0], PT_LARGER_SHARE, WORKERS},
                                {layouts[1], PT_SLOW_DEVICE, WORKERS}, {layouts[1], PT_PAUSES, WORKERS},
                                {layouts[1], PT_SLOW_DATA, 1},         {layouts[1], PT_LARGER_SHARE, WORKERS},
                                {layouts[2], PT_SLOW_DEVICE, WORKERS}, {layouts[2], PT_PAUSES, WORKERS},
                                {layouts[2], PT_SLOW_DATA, 2}};
    trial trial = {world};
    for (int i = 0; i < PT_LENGTH(troubles); i++)
        PT_TRY(inject(&trial, troubles[i]));
    PT_TRY(check_wording(&trial, layouts[0]));
    for (int seed = 0; seed < CLEAN_RUNS; seed++) {
        PT_TRY(run(&trial, (trouble){layouts[seed % PT_LENGTH(layouts)]}, -1, (uint64_t)seed));
        if (trial.outcome.straggler.cause != PT_NO_STRAGGLER)
            return PT_FAIL("with seed %d, worker %d is named: %s", seed, trial.outcome.straggler.rank,
                           trial.outcome.straggler.reason.text);
    }
    return PT_OK;
}

int main(void) {
    pt_world world;
    assert_ok(pt_world_open(&world));
    assert_int_equal(world.size, WORKERS);
    if (try_all(&world) != PT_OK) {
        printf("worker %d: %s\n", world.rank, pt_error_message());
        pt_world_abort(&world, 1);
    }
    pt_world_close(&world);
    return 0;
}
