#include "launch/bench/turn.h"

#include "launch/planning/memory_estimate.h"
#include "launch/report/trace.h"
#include "runtime/base/math/statistics.h"

#include <math.h>
#include <xxhash.h>

#define TURN_SECONDS 0.4

enum { FEWEST_STEPS = 2, MOST_STEPS = 2000 };

pt_status pt_time_steps(pt_session *session, int64_t count, pt_load_monitor *load, pt_outcome *outcome) {
    pt_executor *executor = &session->executor;
    const pt_job *job = &session->job;
    int64_t whole_batches = pt_max(job->dataset.train.count / job->train.batch_size, 1);
    pt_executor_restart_clock(executor);
    for (int64_t queued = 0, done = 0; done < count;) {
        if (queued < count && !pt_executor_is_full(executor)) {
            pt_batch batch = pt_sampler_batch(&job->train, executor->queued % whole_batches);
            /* At a rate of 0 the work is the same, and no weight can run off to where arithmetic is slow. */
            PT_TRY(pt_executor_queue_training(executor, &batch, 0));
            queued++;
            continue;
        }
        pt_step_result result;
        PT_TRY(pt_executor_collect(executor, &result));
        PT_TRY(pt_load_monitor_add(load, session, &result));
        done++;
    }
    *outcome = (pt_outcome){.steps = load->steps,
                            .samples = load->steps * pt_min(job->train.batch_size, job->dataset.train.count),
                            .seconds = load->interval_seconds,
                            .step_seconds = pt_quantile(load->step_seconds, load->steps, 0.5),
                            .step_seconds_p95 = pt_quantile(load->step_seconds, load->steps, 0.95),
                            .straggler = pt_load_monitor_straggler(load, session)};
    return PT_OK;
}

pt_status pt_time_steps_alone(pt_session *session, int64_t count, pt_outcome *outcome) {
    pt_load_monitor load;
    pt_status status = pt_load_monitor_open(&load, session, 0);
    if (status == PT_OK)
        status = pt_time_steps(session, count, &load, outcome);
    pt_load_monitor_close(&load);
    return status;
}

/* As many steps as take about `seconds`, by the first worker's clock. */
static pt_status count_steps(pt_session *session, const pt_outcome *so_far, double seconds, int64_t *count) {
    *count =
        (int64_t)fmin(seconds / so_far->step_seconds, (double)pt_min(session->job.total_steps, MOST_STEPS));
    return pt_world_broadcast(session->world, count, sizeof *count, 0);
}

static pt_status warm_up(pt_session *session, int64_t *steps_to_time) {
    pt_outcome outcome;
    int64_t count;
    PT_TRY(pt_time_steps_alone(session, 1, &outcome)); /* which builds the kernels */
    PT_TRY(count_steps(session, &outcome, TURN_SECONDS / 4, &count));
    PT_TRY(pt_time_steps_alone(session, pt_max(count, 1), &outcome));
    PT_TRY(count_steps(session, &outcome, TURN_SECONDS, &count));
    *steps_to_time = pt_max(count, FEWEST_STEPS);
    return PT_OK;
}

static pt_status time_round(pt_session *session, pt_variant *variant) {
    pt_timing *timing = &variant->timing;
    pt_outcome before = timing->outcome;
    int64_t count;
    PT_TRY(warm_up(session, &count));
    session->executor.trace = &variant->trace;
    PT_TRY(pt_time_steps(session, count, &variant->load, &timing->outcome));
    timing->round_rates[timing->rounds] =
        (double)(timing->outcome.samples - before.samples) / (timing->outcome.seconds - before.seconds);

    double
        predicted; /* by this round's profile, so that a machine whose speed wanders is seen alike by both */
    PT_TRY(
        pt_estimate_step_time(&session->cluster.costs, &session->plan.programs.training, &predicted, NULL));
    timing->round_predictions[timing->rounds++] = (float)predicted;
    timing->predicted_seconds = pt_quantile(timing->round_predictions, timing->rounds, 0.5);

    session->executor.times = variant->load.workers[session->world->rank];
    PT_TRY(pt_session_gather_reports(session));
    for (int rank = 0; rank < variant->worker_count; rank++)
        variant->workers[rank] = session->cluster.workers[rank];
    json_decref(variant->document);
    variant->document = pt_document_work(&session->plan, &timing->outcome);
    return pt_trace_timelines(session, &variant->trace, &variant->timelines);
}

/* By the profile and by the time that each worker took for its samples under `data`, which halves the noise.
 */
static pt_status measure_shares(const pt_session *session, pt_variant *variant, const pt_variant *data) {
    int count = variant->worker_count;
    double *speeds, fastest = 0, slowest = INFINITY;
    PT_NEW(speeds, 2 * count);
    for (int rank = 0; rank < count && data; rank++)
        if (data->workers[rank].times.samples == 0 || data->workers[rank].times.compute_seconds <= 0)
            data = NULL;
    for (int rank = 0; rank < count; rank++) {
        speeds[rank] = 1 / session->cluster.costs.workers[rank].slowness;
        if (data)
            speeds[rank] = sqrt(speeds[rank] * (double)data->workers[rank].times.samples /
                                data->workers[rank].times.compute_seconds);
        fastest = fmax(fastest, speeds[rank]);
        slowest = fmin(slowest, speeds[rank]);
    }
    pt_deal_rows(variant->batch_size, speeds, count, speeds + count);
    for (int rank = 0; rank < count && fastest <= PT_EQUAL_SPEEDS * slowest; rank++)
        speeds[count + rank] = 1;
    pt_layout_options options = variant->choice.options;
    options.shares = (pt_reals){speeds + count, count};
    pt_status status = pt_variant_settle(variant, &options);
    free(speeds);
    return status;
}

/* Of all that decides what a step does. */
static uint64_t fingerprint_of(const pt_layout *layout) {
    pt_mesh mesh = layout->mesh;
    const int64_t facts[] = {mesh.stages,
                             mesh.replicas,
                             layout->chunks,
                             layout->micro_batches,
                             mesh.stages > 1 ? layout->schedule : 0,
                             layout->loss,
                             mesh.replicas > 1 ? layout->sharding : 0,
                             layout->recompute,
                             mesh.slices,
                             layout->offloads,
                             layout->reduce,
                             layout->bucket_bytes};
    uint64_t hash = XXH64(layout->cuts, (size_t)pt_layout_part_count(layout) * sizeof(int),
                          XXH64(facts, sizeof facts, 0));
    for (int replica = 0; replica < mesh.replicas; replica++)
        hash = XXH64(&(int64_t){pt_layout_replica_rows(layout, layout->batch_size, replica)}, sizeof(int64_t),
                     hash);
    return hash;
}

/* After a start that was refused: whether more micro-batches would fit, which the variant then has. */
static pt_status accumulate(pt_session *session, pt_variant *variant, bool *fits) {
    pt_proposal proposal = pt_proposal_of(&session->plan);
    pt_layout_options *options = &proposal.layout;
    bool may = session->plan.programs.training.stages && variant->timing.rounds == 0 &&
               variant->role != PT_PRIMARY && variant->role != PT_PRIMARYS_TWIN;
    bool has_found = may && session->world->rank == 0 &&
                     !pt_proposal_fits(&session->plan, &proposal, &(int){0}) &&
                     pt_proposal_accumulate(&session->plan, &proposal, &(int){0});
    int64_t found[] = {has_found, options->micro_batches, options->micro_batch_size};
    PT_TRY(pt_world_broadcast(session->world, found, sizeof found, 0));
    *fits = found[0];
    options->micro_batches = found[1];
    options->micro_batch_size = found[2];
    variant->timing.accumulates_to_fit |= *fits;
    return *fits ? pt_variant_settle(variant, options) : PT_OK;
}

static pt_status start(pt_session *session, pt_variant *variant) {
    pt_timing *timing = &variant->timing;
    for (bool may_fit = true; may_fit; pt_session_stop(session)) {
        timing->status = pt_session_start(session, &variant->choice.options, NULL);
        if (timing->status == PT_OK || (!session->world->failed_together && session->world->size > 1) ||
            session->world->has_stalled)
            return timing->status;
        session->world->failed_together = false;
        timing->skipped = pt_phrase_of("%s", pt_error_message());
        PT_TRY(accumulate(session, variant, &may_fit));
    }
    return PT_OK;
}

static pt_status enter(pt_session *session, pt_variant *variant, pt_variants rivals) {
    const pt_layout *layout = &session->plan.layout;
    PT_TRY(pt_variant_settle(variant, &session->plan.chosen.options));
    variant->fingerprint = fingerprint_of(layout);
    variant->timing.micro_batches = layout->micro_batches;
    variant->timing.changes_result =
        pt_graph_takes_sums(&session->job.graph) &&
        layout->micro_batches != pt_max(session->job.config->layout.micro_batches, 1);
    for (const pt_variant *earlier = rivals.items; earlier < variant && !variant->same_as; earlier++)
        if (pt_variant_was_timed(earlier) && earlier->fingerprint == variant->fingerprint)
            variant->same_as = earlier;
    PT_TRY(pt_load_monitor_open(&variant->load, session, 0));
    return pt_trace_buffer_open(&variant->trace, session->world, false);
}

pt_status pt_turn_take(pt_session *session, pt_variant *variant, pt_variants rivals) {
    bool is_first = variant->timing.rounds == 0;
    if (variant->timing.status != PT_OK || variant->same_as)
        return PT_OK;
    if (is_first && variant->role == PT_BALANCED)
        PT_TRY(measure_shares(session, variant, pt_variants_find(rivals, "data")));
    PT_TRY(start(session, variant));
    if (variant->timing.status != PT_OK)
        return PT_OK;
    if (is_first)
        PT_TRY(enter(session, variant, rivals));
    if (!variant->same_as)
        PT_TRY(time_round(session, variant));
    pt_session_stop(session);
    return PT_OK;
}
