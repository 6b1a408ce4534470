#include "launch/bench.h"

#include "runtime/clock.h"

#include <math.h>

#define TURN_SECONDS 0.4
#define BUDGET_SECONDS 35.0 /* no round is begun that would end later */

enum { FEWEST_STEPS = 2, MOST_STEPS = 2000 };

/* Trains on whole batches, and finds their median time. */
static pt_status time_steps(pt_session *session, int64_t count, pt_outcome *outcome) {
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
        (pt_outcome){.steps = count, .seconds = last - start, .step_seconds = pt_median(seconds, count)};
    return PT_OK;
}

/* Times as many steps as take about `seconds`, by worker 0's clock and the outcome so far. */
static pt_status time_for(pt_session *session, double seconds, int64_t fewest, pt_outcome *outcome) {
    double most = (double)pt_min(session->total_steps, MOST_STEPS);
    int64_t count = pt_max((int64_t)fmin(seconds / outcome->step_seconds, most), fewest);
    PT_TRY(pt_world_broadcast(session->world, &count, sizeof count, 0));
    session->executor.effort = (pt_effort){0};
    return count > 0 ? time_steps(session, count, outcome) : PT_OK;
}

static void add_round(pt_contender *contender, pt_session *session, const pt_outcome *round) {
    for (int rank = 0; rank < contender->worker_count; rank++) {
        pt_effort *effort = &session->workers[rank].effort, before = contender->workers[rank].effort;
        effort->samples += before.samples;
        effort->compute_seconds += before.compute_seconds;
        effort->communication_seconds += before.communication_seconds;
        contender->workers[rank] = session->workers[rank];
    }
    pt_outcome *outcome = &contender->outcome;
    outcome->steps += round->steps;
    outcome->seconds += round->seconds;
    contender->round_seconds[contender->rounds++] = (float)round->step_seconds;
    outcome->step_seconds = pt_median(contender->round_seconds, contender->rounds);
    contender->samples_per_second = pt_samples_per_second(session, outcome);
    contender->micro_batches = session->layout.micro_batches;
    json_decref(contender->document);
    contender->document = pt_document_work(session, outcome);
}

static pt_status take_turn(pt_session *session, pt_contender *contender) {
    pt_status status = pt_session_start(session, &contender->options, NULL);
    if (status != PT_OK && !session->world->failed_together)
        return status;
    session->world->failed_together = false;
    if (status == PT_OK) {
        pt_outcome round;
        PT_TRY(time_steps(session, 1, &round));
        PT_TRY(time_for(session, TURN_SECONDS / 4, 0, &round)); /* still warming up */
        PT_TRY(time_for(session, TURN_SECONDS, FEWEST_STEPS, &round));
        PT_TRY(pt_session_gather_reports(session));
        add_round(contender, session, &round);
    } else {
        contender->status = status;
        contender->skipped = pt_phrase_of("%s", pt_error_message());
    }
    pt_session_stop(session);
    return PT_OK;
}

static pt_status take_turn_alone(pt_session *session, pt_contender *contender) {
    pt_world *world = session->world, alone = pt_world_alone(world);
    pt_status status = PT_OK;
    if (world->rank == 0) {
        session->world = &alone;
        status = take_turn(session, contender);
        session->world = world;
        world->has_stalled = alone.has_stalled;
        pt_session_stop(session);
    }
    PT_TRY(pt_world_agree(world, status));
    return pt_world_broadcast(world, &contender->status, sizeof contender->status, 0);
}

static pt_status play_round(pt_bench *bench) {
    for (int i = 0; i < bench->contenders.count; i++) {
        pt_contender *contender = &bench->contenders.items[i];
        if (pt_contender_ran(contender))
            PT_TRY_AT((i == PT_SINGLE ? take_turn_alone : take_turn)(&bench->session, contender), "layout %s",
                      contender->name);
    }
    if (pt_bench_winner(bench))
        return PT_OK;
    const pt_contender *single = &bench->contenders.items[PT_SINGLE];
    pt_error_set("no layout can run; on one device: %s", single->skipped.text);
    bench->session.world->failed_together = true;
    return single->status;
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

pt_status pt_bench_run(pt_bench *bench, pt_world *world, const pt_config *config,
                       const pt_listener *listener) {
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_TRY(pt_session_prepare(&bench->session, world, config, listener));
    PT_TRY(pt_world_agree(world, pt_contenders_list(&bench->contenders, &bench->session, once)));
    PT_TRY(learn_of_sharing(bench));
    double begun = pt_clock_wall();
    for (bool has_time = true; has_time && bench->rounds < PT_MAX_ROUNDS; bench->rounds++) {
        pt_notify(once, "timing the layouts, round %d", bench->rounds + 1);
        PT_TRY(play_round(bench));
        has_time = (pt_clock_wall() - begun) * (bench->rounds + 2) / (bench->rounds + 1) < BUDGET_SECONDS;
        PT_TRY(pt_world_broadcast(world, &has_time, sizeof has_time, 0));
    }
    return PT_OK;
}

void pt_bench_close(pt_bench *bench) {
    pt_contenders_destroy(&bench->contenders);
    pt_session_close(&bench->session);
}
