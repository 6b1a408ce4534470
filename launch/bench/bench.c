#include "launch/bench/bench.h"

#include "launch/report/trace.h"
#include "parallel/planner/probes.h"
#include "runtime/base/clock.h"
#include "runtime/cpu/cpu.h"

#include <math.h>

#define TURN_SECONDS 0.4
#define BUDGET_SECONDS 35.0 /* no round is begun that would end later */

enum { FEWEST_STEPS = 2, MOST_STEPS = 2000 };

pt_status pt_bench_time_steps(pt_session *session, int64_t count, pt_outcome *outcome) {
    pt_executor *executor = &session->executor;
    int64_t whole_batches = pt_max(session->job.dataset.train.count / session->job.train.batch_size, 1);
    float seconds[MOST_STEPS];
    double start = pt_clock_wall(), last = start;
    for (int64_t queued = 0, done = 0; done < count;) {
        if (queued < count && !pt_executor_is_full(executor)) {
            pt_batch batch = pt_sampler_batch(&session->job.train, queued++ % whole_batches);
            /* At a rate of 0 the work is the same, and no weight can run off to where arithmetic is slow. */
            PT_TRY(pt_executor_queue_training(executor, &batch, 0));
            continue;
        }
        PT_TRY(pt_executor_collect(executor, &(pt_step_result){0}));
        double now = pt_clock_wall();
        seconds[done++] = (float)(now - last);
        last = now;
    }
    *outcome = (pt_outcome){
        .steps = count,
        .samples = count * pt_min(session->job.train.batch_size, session->job.dataset.train.count),
        .seconds = last - start,
        .step_seconds = pt_median(seconds, count)};
    return PT_OK;
}

/* Times as many steps as take about `seconds`, by worker 0's clock and the outcome so far. */
static pt_status time_for(pt_session *session, double seconds, int64_t fewest, pt_outcome *outcome) {
    double most = (double)pt_min(session->job.total_steps, MOST_STEPS);
    int64_t count = pt_max((int64_t)fmin(seconds / outcome->step_seconds, most), fewest);
    PT_TRY(pt_world_broadcast(session->world, &count, sizeof count, 0));
    session->executor.times = (pt_time_breakdown){0};
    return count > 0 ? pt_bench_time_steps(session, count, outcome) : PT_OK;
}

static void add_round(pt_variant *variant, pt_session *session, const pt_outcome *round) {
    for (int rank = 0; rank < variant->worker_count; rank++) {
        pt_time_breakdown *times = &session->cluster.workers[rank].times,
                          before = variant->workers[rank].times;
        times->samples += before.samples;
        times->compute_seconds += before.compute_seconds;
        times->communication_seconds += before.communication_seconds;
        variant->workers[rank] = session->cluster.workers[rank];
    }
    pt_outcome *outcome = &variant->timing.outcome;
    outcome->steps += round->steps;
    outcome->seconds += round->seconds;
    outcome->samples += round->samples;
    pt_timing *timing = &variant->timing;
    double mean = round->seconds / (double)round->steps;
    timing->least_mean = timing->rounds > 0 ? fmin(timing->least_mean, mean) : mean;
    timing->greatest_mean = fmax(timing->greatest_mean, mean);
    variant->timing.round_seconds[variant->timing.rounds++] = (float)round->step_seconds;
    outcome->step_seconds = pt_median(variant->timing.round_seconds, variant->timing.rounds);
    variant->timing.samples_per_second = pt_samples_per_second(&session->plan, outcome);
    variant->timing.micro_batches = session->plan.layout.micro_batches;
    json_decref(variant->document);
    variant->document = pt_document_work(&session->plan, outcome);
}

/* By this round's profile, so that a machine whose speed wanders is seen alike by both. */
static pt_status predict(const pt_session *session, pt_timing *timing) {
    double seconds;
    PT_TRY(pt_estimate_step_time(&session->cluster.costs, &session->plan.programs.training, &seconds, NULL));
    timing->round_predictions[timing->rounds] = (float)seconds;
    timing->predicted_seconds = pt_median(timing->round_predictions, timing->rounds + 1);
    return PT_OK;
}

static pt_status profile_anew(pt_session *session, pt_worker_report **workers) {
    PT_TRY(pt_session_meet(session, NULL));
    PT_TRY(pt_session_profile(session));
    if (workers) {
        free(*workers);
        *workers = session->cluster.workers;
        session->cluster.workers = NULL;
    }
    pt_session_stop(session);
    return PT_OK;
}

/* A step that also warms up. */
static pt_status record_a_step(pt_session *session, pt_variant *variant, pt_outcome *round) {
    pt_trace_buffer trace;
    pt_status status = pt_trace_buffer_open(&trace, session->world, 0);
    session->executor.trace = &trace;
    if (status == PT_OK)
        status = pt_bench_time_steps(session, 1, round);
    session->executor.trace = NULL;
    if (status == PT_OK)
        status = pt_trace_timeline(session, &trace, 0, &variant->timeline);
    pt_trace_buffer_close(&trace);
    return status;
}

static pt_status take_turn(pt_session *session, pt_variant *variant) {
    pt_status status = pt_session_start(session, &variant->choice.options, NULL);
    if (status != PT_OK && !session->world->failed_together)
        return status;
    session->world->failed_together = false;
    if (status == PT_OK) {
        pt_outcome round;
        PT_TRY(pt_bench_time_steps(session, 1, &round));
        PT_TRY(predict(session, &variant->timing));
        if (variant->timing.rounds == 0) {
            PT_TRY(pt_variant_settle(variant, &session->plan.chosen.options));
            PT_TRY(record_a_step(session, variant, &round));
        }
        PT_TRY(time_for(session, TURN_SECONDS / 4, 0, &round)); /* still warming up */
        PT_TRY(time_for(session, TURN_SECONDS, FEWEST_STEPS, &round));
        PT_TRY(pt_session_gather_reports(session));
        add_round(variant, session, &round);
    } else {
        variant->timing.status = status;
        variant->timing.skipped = pt_phrase_of("%s", pt_error_message());
    }
    pt_session_stop(session);
    return PT_OK;
}

static void take_documents(void *context, int rank, const char *text) {
    pt_variant *variant = context;
    if (rank != variant->first_rank)
        return;
    json_t *both = json_loads(text, 0, NULL);
    json_decref(variant->document);
    json_decref(variant->timeline);
    variant->document = json_incref(json_array_get(both, 0));
    variant->timeline = json_incref(json_array_get(both, 1));
    json_object_set_new(json_array_get(json_object_get(variant->document, "workers"), 0), "rank",
                        json_integer(rank));
    json_decref(both);
}

static pt_status share_timing(pt_world *world, pt_variant *variant) {
    PT_TRY(pt_world_broadcast(world, &variant->timing, sizeof variant->timing, variant->first_rank));
    PT_TRY(pt_world_broadcast(world, variant->workers, sizeof *variant->workers, variant->first_rank));
    json_t *both = json_pack("[O?, O?]", variant->document, variant->timeline);
    char *text = json_dumps(both, JSON_COMPACT);
    pt_status status = pt_world_gather_text(world, text ? text : "", take_documents, variant);
    free(text);
    json_decref(both);
    return status;
}

static pt_status take_turn_alone(pt_session *session, pt_variant *variant) {
    pt_world *world = session->world, alone = pt_world_alone(world);
    pt_status status = PT_OK;
    if (world->rank == variant->first_rank) {
        pt_cost_model of_all = session->cluster.costs; /* whose workers were slowed by each other */
        double crowding = session->cluster.placement.crowding;
        session->cluster.costs = (pt_cost_model){0};
        session->cluster.placement.crowding = 1;
        session->world = &alone;
        status = profile_anew(session, NULL);
        if (status == PT_OK)
            status = take_turn(session, variant);
        pt_session_stop(session);
        pt_cost_model_close(&session->cluster.costs);
        session->cluster.costs = of_all;
        session->cluster.placement.crowding = crowding;
        session->world = world;
        world->has_stalled = alone.has_stalled;
    }
    PT_TRY(pt_world_agree(world, status));
    return share_timing(world, variant);
}

/* By the profile and by the time that each worker took for its rows under `data`, which halves the noise. */
static pt_status measure_shares(const pt_bench *bench, pt_variant *variant) {
    const pt_variant *data = &bench->variants.items[PT_DATA];
    int count = variant->worker_count;
    double *speeds, fastest = 0, slowest = INFINITY;
    PT_NEW(speeds, 2 * count);
    bool was_timed = pt_variant_ran(data);
    for (int rank = 0; rank < count; rank++)
        was_timed &= data->workers[rank].times.samples > 0 && data->workers[rank].times.compute_seconds > 0;
    for (int rank = 0; rank < count; rank++) {
        const pt_time_breakdown *times = &data->workers[rank].times;
        double profiled = 1 / bench->session.cluster.costs.workers[rank].slowness;
        speeds[rank] =
            was_timed ? sqrt(profiled * (double)times->samples / times->compute_seconds) : profiled;
        fastest = fmax(fastest, speeds[rank]);
        slowest = fmin(slowest, speeds[rank]);
    }
    for (int rank = 0; rank < count && fastest <= PT_EQUAL_SPEEDS * slowest; rank++)
        speeds[rank] = 1;
    pt_deal_rows(bench->session.job.train.batch_size, speeds, count, speeds + count);
    pt_layout_options options = variant->choice.options;
    options.shares = (pt_reals){speeds + count, count};
    variant->wants_measured_shares = false;
    pt_status status = pt_variant_settle(variant, &options);
    free(speeds);
    return status;
}

static pt_status run_round(pt_bench *bench) {
    for (int i = 0; i < bench->variants.count; i++) {
        pt_variant *variant = &bench->variants.items[i];
        if (pt_variant_ran(variant) && variant->wants_measured_shares)
            PT_TRY(measure_shares(bench, variant));
        if (pt_variant_ran(variant))
            PT_TRY_AT((i == PT_SINGLE ? take_turn_alone : take_turn)(&bench->session, variant), "layout %s",
                      variant->name);
    }
    if (pt_bench_winner(bench))
        return PT_OK;
    const pt_variant *single = &bench->variants.items[PT_SINGLE];
    pt_error_set("no layout can run; on one device: %s", single->timing.skipped.text);
    bench->session.world->failed_together = true;
    return single->timing.status;
}

/* Any host's sharing spoils the whole run's scaling. */
static pt_status learn_of_sharing(pt_bench *bench) {
    bench->sharing = bench->session.cluster.placement.sharing;
    return pt_world_share_first(bench->session.world, bench->sharing.text[0], &bench->sharing,
                                sizeof(pt_phrase));
}

static pt_status time_cpu(pt_bench *bench) {
    pt_world alone = pt_world_alone(bench->session.world);
    pt_cores cores;
    PT_TRY(pt_cores_divide(&alone, &cores));
    pt_device cpu;
    pt_stopwatch watch = {0};
    pt_speeds speeds = {0};
    pt_status status =
        pt_device_open(&cpu, &pt_cpu_backend,
                       (pt_device_request){.threads = bench->cpu_threads = (int)fmax(cores.share, 1)});
    if (status == PT_OK)
        status = pt_stopwatch_open(&watch, &alone, &cpu);
    if (status == PT_OK)
        status = pt_probe_speeds(&watch, PT_F32, &speeds);
    bench->cpu_flops = speeds.flops;
    pt_stopwatch_close(&watch);
    pt_device_close(&cpu);
    return status;
}

static pt_status profile_workers(pt_bench *bench) {
    pt_session *session = &bench->session;
    pt_world *world = session->world;
    PT_TRY(profile_anew(session, &bench->workers));
    if (bench->rounds > 0)
        return PT_OK;
    const pt_worker_speed *workers = session->cluster.costs.workers;
    int *fastest = &bench->variants.items[PT_SINGLE].first_rank;
    for (int rank = 1; rank < world->size; rank++)
        if (workers[rank].slowness * (*fastest == 0 ? PT_EQUAL_SPEEDS : 1) < workers[*fastest].slowness)
            *fastest = rank;
    return pt_world_agree(world,
                          world->rank == 0 && !session->cluster.costs.is_cpu ? time_cpu(bench) : PT_OK);
}

pt_status pt_bench_run(pt_bench *bench, pt_world *world, const pt_config *config,
                       const pt_listener *listener) {
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_TRY(pt_session_prepare(&bench->session, world, config, listener));
    PT_TRY(pt_world_agree(world, pt_variants_list(&bench->variants, &bench->session, once)));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? pt_bench_find_folder(bench) : PT_OK));
    PT_TRY(learn_of_sharing(bench));
    double begun = pt_clock_wall();

    for (bool has_time = true;
         has_time && bench->rounds < pt_min(PT_MAX_ROUNDS, bench->session.job.total_steps); bench->rounds++) {
        pt_notify(once, "timing the layouts, round %d", bench->rounds + 1);
        PT_TRY(profile_workers(bench));
        PT_TRY(run_round(bench));
        has_time = (pt_clock_wall() - begun) * (bench->rounds + 2) / (bench->rounds + 1) < BUDGET_SECONDS;
        PT_TRY(pt_world_broadcast(world, &has_time, sizeof has_time, 0));
    }
    return PT_OK;
}

void pt_bench_close(pt_bench *bench) {
    free(bench->workers);
    free(bench->folder);
    pt_variants_destroy(&bench->variants);
    pt_session_close(&bench->session);
}
