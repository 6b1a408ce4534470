#include "launch/bench/bench.h"

#include "launch/planning/profiling.h"
#include "launch/report/trace.h"
#include "parallel/planner/probes.h"
#include "runtime/base/clock.h"
#include "runtime/cpu/cpu.h"

#include <math.h>
#include <string.h>

#define TURN_SECONDS 0.4
#define BUDGET_SECONDS 35.0 /* no round is begun that would end later */

enum { FEWEST_STEPS = 2, MOST_STEPS = 2000 };

pt_status pt_bench_time_steps(pt_session *session, int64_t count, pt_outcome *outcome) {
    pt_executor *executor = &session->executor;
    int64_t whole_batches = pt_max(session->dataset.train.count / session->train.batch_size, 1);
    float seconds[MOST_STEPS];
    double start = pt_clock_wall(), last = start;
    for (int64_t queued = 0, done = 0; done < count;) {
        if (queued < count && !pt_executor_is_full(executor)) {
            pt_batch batch = pt_sampler_batch(&session->train, queued++ % whole_batches);
            /* At a rate of 0 the work is the same, and no weight can run off to where arithmetic is slow. */
            PT_TRY(pt_executor_queue_training(executor, &batch, 0));
            continue;
        }
        PT_TRY(pt_executor_collect(executor, &(pt_step_result){0}));
        double now = pt_clock_wall();
        seconds[done++] = (float)(now - last);
        last = now;
    }
    *outcome =
        (pt_outcome){.steps = count,
                     .samples = count * pt_min(session->train.batch_size, session->dataset.train.count),
                     .seconds = last - start,
                     .step_seconds = pt_median(seconds, count)};
    return PT_OK;
}

/* Times as many steps as take about `seconds`, by worker 0's clock and the outcome so far. */
static pt_status time_for(pt_session *session, double seconds, int64_t fewest, pt_outcome *outcome) {
    double most = (double)pt_min(session->total_steps, MOST_STEPS);
    int64_t count = pt_max((int64_t)fmin(seconds / outcome->step_seconds, most), fewest);
    PT_TRY(pt_world_broadcast(session->world, &count, sizeof count, 0));
    session->executor.effort = (pt_effort){0};
    return count > 0 ? pt_bench_time_steps(session, count, outcome) : PT_OK;
}

static void add_round(pt_contender *contender, pt_session *session, const pt_outcome *round) {
    for (int rank = 0; rank < contender->worker_count; rank++) {
        pt_effort *effort = &session->workers[rank].effort, before = contender->workers[rank].effort;
        effort->samples += before.samples;
        effort->compute_seconds += before.compute_seconds;
        effort->communication_seconds += before.communication_seconds;
        contender->workers[rank] = session->workers[rank];
    }
    pt_outcome *outcome = &contender->showing.outcome;
    outcome->steps += round->steps;
    outcome->seconds += round->seconds;
    outcome->samples += round->samples;
    pt_showing *showing = &contender->showing;
    double mean = round->seconds / (double)round->steps;
    showing->least_mean = showing->rounds > 0 ? fmin(showing->least_mean, mean) : mean;
    showing->greatest_mean = fmax(showing->greatest_mean, mean);
    contender->showing.round_seconds[contender->showing.rounds++] = (float)round->step_seconds;
    outcome->step_seconds = pt_median(contender->showing.round_seconds, contender->showing.rounds);
    contender->showing.samples_per_second = pt_samples_per_second(session, outcome);
    contender->showing.micro_batches = session->layout.micro_batches;
    json_decref(contender->document);
    contender->document = pt_document_work(session, outcome);
}

/* By this round's survey, so that a machine whose speed wanders is seen alike by both. */
static pt_status predict(const pt_session *session, pt_showing *showing) {
    double seconds;
    PT_TRY(pt_predict_step(&session->machine, &session->programs.training, &seconds, NULL));
    showing->round_predictions[showing->rounds] = (float)seconds;
    showing->predicted_seconds = pt_median(showing->round_predictions, showing->rounds + 1);
    return PT_OK;
}

static pt_status survey_anew(pt_session *session, pt_worker_report **workers) {
    pt_machine_close(&session->machine);
    PT_TRY(pt_session_meet(session, NULL));
    PT_TRY(pt_survey_workers(session));
    if (workers) {
        free(*workers);
        *workers = session->workers;
        session->workers = NULL;
    }
    pt_session_stop(session);
    return PT_OK;
}

/* A step that also warms up. */
static pt_status record_a_step(pt_session *session, pt_contender *contender, pt_outcome *round) {
    pt_recording recording;
    pt_status status = pt_recording_open(&recording, session->world, 0);
    session->executor.recording = &recording;
    if (status == PT_OK)
        status = pt_bench_time_steps(session, 1, round);
    session->executor.recording = NULL;
    if (status == PT_OK)
        status = pt_trace_timeline(session, &recording, 0, &contender->timeline);
    pt_recording_close(&recording);
    return status;
}

static pt_status take_turn(pt_session *session, pt_contender *contender) {
    pt_status status = pt_session_start(session, &contender->choice.options, NULL);
    if (status != PT_OK && !session->world->failed_together)
        return status;
    session->world->failed_together = false;
    if (status == PT_OK) {
        pt_outcome round;
        PT_TRY(pt_bench_time_steps(session, 1, &round));
        PT_TRY(predict(session, &contender->showing));
        if (contender->showing.rounds == 0) {
            PT_TRY(pt_contender_settle(contender, &session->chosen.options));

            PT_TRY(record_a_step(session, contender, &round));
        }
        PT_TRY(time_for(session, TURN_SECONDS / 4, 0, &round)); /* still warming up */
        PT_TRY(time_for(session, TURN_SECONDS, FEWEST_STEPS, &round));
        PT_TRY(pt_session_gather_reports(session));
        add_round(contender, session, &round);
    } else {
        contender->showing.status = status;
        contender->showing.skipped = pt_phrase_of("%s", pt_error_message());
    }
    pt_session_stop(session);
    return PT_OK;
}

static void take_documents(void *context, int rank, const char *text) {
    pt_contender *contender = context;
    if (rank != contender->first_rank)
        return;
    json_t *both = json_loads(text, 0, NULL);
    json_decref(contender->document);
    json_decref(contender->timeline);
    contender->document = json_incref(json_array_get(both, 0));
    contender->timeline = json_incref(json_array_get(both, 1));
    json_object_set_new(json_array_get(json_object_get(contender->document, "workers"), 0), "rank",
                        json_integer(rank));
    json_decref(both);
}

static pt_status share_showing(pt_world *world, pt_contender *contender) {
    PT_TRY(pt_world_broadcast(world, &contender->showing, sizeof contender->showing, contender->first_rank));
    PT_TRY(pt_world_broadcast(world, contender->workers, sizeof *contender->workers, contender->first_rank));
    json_t *both = json_pack("[O?, O?]", contender->document, contender->timeline);
    char *text = json_dumps(both, JSON_COMPACT);
    pt_status status = pt_world_hand_in(world, text ? text : "", take_documents, contender);
    free(text);
    json_decref(both);
    return status;
}

static pt_status take_turn_alone(pt_session *session, pt_contender *contender) {
    pt_world *world = session->world, alone = pt_world_alone(world);
    pt_status status = PT_OK;
    if (world->rank == contender->first_rank) {
        pt_machine of_all = session->machine; /* whose workers were slowed by each other */
        double crowding = session->placement.crowding;
        session->machine = (pt_machine){0};
        session->placement.crowding = 1;
        session->world = &alone;
        status = survey_anew(session, NULL);
        if (status == PT_OK)
            status = take_turn(session, contender);
        pt_session_stop(session);
        pt_machine_close(&session->machine);
        session->machine = of_all;
        session->placement.crowding = crowding;
        session->world = world;
        world->has_stalled = alone.has_stalled;
    }
    PT_TRY(pt_world_agree(world, status));
    return share_showing(world, contender);
}

/* By the survey and by the time that each worker took for its rows under `data`, which halves the noise. */
static pt_status measure_shares(const pt_bench *bench, pt_contender *contender) {
    const pt_contender *data = &bench->contenders.items[PT_DATA];
    int count = contender->worker_count;
    double *speeds, fastest = 0, slowest = INFINITY;
    PT_NEW(speeds, 2 * count);
    bool was_timed = pt_contender_ran(data);
    for (int rank = 0; rank < count; rank++)
        was_timed &= data->workers[rank].effort.samples > 0 && data->workers[rank].effort.compute_seconds > 0;
    for (int rank = 0; rank < count; rank++) {
        const pt_effort *effort = &data->workers[rank].effort;
        double surveyed = 1 / bench->session.machine.workers[rank].slowness;
        speeds[rank] =
            was_timed ? sqrt(surveyed * (double)effort->samples / effort->compute_seconds) : surveyed;
        fastest = fmax(fastest, speeds[rank]);
        slowest = fmin(slowest, speeds[rank]);
    }
    for (int rank = 0; rank < count && fastest <= PT_EQUAL_SPEEDS * slowest; rank++)
        speeds[rank] = 1;
    pt_deal_rows(bench->session.train.batch_size, speeds, count, speeds + count);
    pt_layout_options options = contender->choice.options;
    options.shares = (pt_reals){speeds + count, count};
    contender->wants_measured_shares = false;
    pt_status status = pt_contender_settle(contender, &options);
    free(speeds);
    return status;
}

static pt_status play_round(pt_bench *bench) {
    for (int i = 0; i < bench->contenders.count; i++) {
        pt_contender *contender = &bench->contenders.items[i];
        if (pt_contender_ran(contender) && contender->wants_measured_shares)
            PT_TRY(measure_shares(bench, contender));
        if (pt_contender_ran(contender))
            PT_TRY_AT((i == PT_SINGLE ? take_turn_alone : take_turn)(&bench->session, contender), "layout %s",
                      contender->name);
    }
    if (pt_bench_winner(bench))
        return PT_OK;
    const pt_contender *single = &bench->contenders.items[PT_SINGLE];
    pt_error_set("no layout can run; on one device: %s", single->showing.skipped.text);
    bench->session.world->failed_together = true;
    return single->showing.status;
}

/* Any host's sharing spoils the whole run's scaling. */
static pt_status learn_of_sharing(pt_bench *bench) {
    pt_world *world = bench->session.world;
    pt_phrase *all;
    PT_NEW(all, world->size);
    pt_status status = pt_world_gather_all(world, &bench->session.placement.sharing, sizeof *all, all);
    for (int rank = 0; rank < world->size && !bench->sharing.text[0]; rank++)
        bench->sharing = all[rank];
    free(all);
    return status;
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

static pt_status survey(pt_bench *bench) {
    pt_session *session = &bench->session;
    pt_world *world = session->world;
    PT_TRY(survey_anew(session, &bench->workers));
    if (bench->rounds > 0)
        return PT_OK;
    const pt_machine_worker *workers = session->machine.workers;
    int *fastest = &bench->contenders.items[PT_SINGLE].first_rank;
    for (int rank = 1; rank < world->size; rank++)
        if (workers[rank].slowness * (*fastest == 0 ? PT_EQUAL_SPEEDS : 1) < workers[*fastest].slowness)
            *fastest = rank;
    return pt_world_agree(world, world->rank == 0 && !session->machine.is_host ? time_cpu(bench) : PT_OK);
}

pt_status pt_bench_run(pt_bench *bench, pt_world *world, const pt_config *config,
                       const pt_listener *listener) {
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_TRY(pt_session_prepare(&bench->session, world, config, listener));
    PT_TRY(pt_world_agree(world, pt_contenders_list(&bench->contenders, &bench->session, once)));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? pt_bench_find_folder(bench) : PT_OK));
    PT_TRY(learn_of_sharing(bench));
    double begun = pt_clock_wall();

    for (bool has_time = true; has_time && bench->rounds < pt_min(PT_MAX_ROUNDS, bench->session.total_steps);
         bench->rounds++) {
        pt_notify(once, "timing the layouts, round %d", bench->rounds + 1);
        PT_TRY(survey(bench));
        PT_TRY(play_round(bench));
        has_time = (pt_clock_wall() - begun) * (bench->rounds + 2) / (bench->rounds + 1) < BUDGET_SECONDS;
        PT_TRY(pt_world_broadcast(world, &has_time, sizeof has_time, 0));
    }
    return PT_OK;
}

void pt_bench_close(pt_bench *bench) {
    free(bench->workers);
    free(bench->folder);
    pt_contenders_destroy(&bench->contenders);
    pt_session_close(&bench->session);
}
