#include "launch/train/session.h"

#include "launch/job/metadata.h"
#include "launch/job/reader.h"
#include "launch/planning/attention_path.h"
#include "launch/planning/auto_layout.h"
#include "launch/planning/oom_advice.h"
#include "launch/planning/profiling.h"
#include "parallel/checkpoint/weights_file.h"
#include "parallel/planner/planner.h"
#include "runtime/base/linux.h"
#include "runtime/cpu/cpu.h"

#include "launch/planning/memory_estimate.h"
#include "parallel/placement/contention.h"
#include <string.h>
#include <xxhash.h>

/* Each host has its own copy of the config and the data, and a stale one would hang the run or bend it. */
static pt_status compare_with_first_worker(pt_session *session) {
    pt_world *world = session->world;
    uint64_t config = pt_config_fingerprint(session->job.config), first[1 + PT_DATA_ARRAYS] = {config};
    memcpy(first + 1, session->job.data_prints, sizeof session->job.data_prints);
    PT_TRY(pt_world_broadcast(world, first, sizeof first, 0));
    pt_phrase other = {""};
    for (int i = PT_DATA_ARRAYS - 1; i >= 0; i--)
        if (session->job.data_prints[i] != first[1 + i])
            other = pt_phrase_of("data.%s", pt_data_keys[i]);
    if (config != first[0])
        other = (pt_phrase){"config"};
    return pt_world_agree(
        world, other.text[0]
                   ? PT_REFUSE("its %s differs from worker 0's; every host needs the same copy", other.text)
                   : PT_OK);
}

static pt_status prepare(pt_session *session, const pt_listener *listener) {
    pt_world *world = session->world;
    const pt_config *config = session->job.config;
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    session->job.rank = world->rank;
    session->job.workers = world->size;
    PT_TRY(pt_pretrained_open(&session->job.pretrained, config, NULL, session->job.purpose, world));
    PT_TRY(pt_world_agree(world, pt_job_read(&session->job, listener, once)));
    PT_TRY(compare_with_first_worker(session));
    return pt_placement_choose(&session->cluster.placement, world, &config->device, once);
}

pt_status pt_session_prepare(pt_session *session, pt_world *world, const pt_config *config,
                             const pt_listener *listener) {
    *session = (pt_session){world, {config}};
    return prepare(session, listener);
}

pt_status pt_session_prepare_to_resume(pt_session *session, pt_world *world, const pt_config *config,
                                       const char *checkpoint, bool is_branch, const pt_listener *listener) {
    *session = (pt_session){world, {config, .is_resumed = true, .is_branch = is_branch}};
    PT_TRY(pt_pretrained_open(&session->job.pretrained, config, checkpoint, PT_TO_TRAIN, world));
    return prepare(session, listener);
}

void pt_session_begin_hashing(pt_session *session, const pt_content *earlier) {
    const pt_dataset *dataset = &session->job.dataset;
    if (session->world->rank == 0 && session->job.data.train && !session->content.dataset)
        pt_content_begin(&session->content, dataset, earlier,
                         !session->job.is_resumed || session->job.is_branch ||
                             !dataset->schema.trained_rows.exists);
}

static pt_status record_rows(pt_session *session) {
    if (session->metadata)
        return PT_OK;
    pt_content_reader *reader = &session->content;
    pt_schema schema = session->job.dataset.schema;
    if (reader->dataset)
        PT_TRY(pt_content_finish(reader));
    if (reader->records_rows) {
        PT_TRY(pt_row_record_merge(&reader->rows, &schema.trained_rows));
        reader->rows.has_redrawn = schema.trained_rows.has_redrawn;
        schema.trained_rows = reader->rows;
    }
    schema.trained_rows.exists |= session->job.data.source < PT_SYNTHETIC; /* none of a user's rows */
    PT_TRY(pt_metadata_write(&session->job.pretrained, session->job.config, &session->job.documents, &schema,
                             &session->metadata));
    session->executor.spec.metadata = session->metadata;
    return PT_OK;
}

bool pt_session_try_metadata(pt_session *session) {
    return session->world->rank > 0 || session->metadata ||
           (pt_content_await(&session->content, 0) && record_rows(session) == PT_OK);
}

/* The others hear from worker 0 again and again, so that they don't take it for stalled. */
pt_status pt_session_complete_metadata(pt_session *session) {
    pt_world *world = session->world;
    if (session->has_whole_metadata)
        return PT_OK;
    for (bool has_ended = false; !has_ended;) {
        has_ended = pt_content_await(&session->content, 0.1);
        PT_TRY(pt_world_broadcast(world, &has_ended, sizeof has_ended, 0));
    }
    PT_TRY(pt_world_agree(world, world->rank == 0 ? record_rows(session) : PT_OK));
    session->has_whole_metadata = true;
    return PT_OK;
}

static pt_status check_programs(const pt_programs *programs) {
    const char *fault = "a fault in ptrain, please report it: its step program is unsound";
    PT_TRY_AT(pt_step_program_check(&programs->inference), "%s", fault);
    if (programs->training.stages)
        PT_TRY_AT(pt_step_program_check(&programs->training), "%s", fault);
    return PT_OK;
}

static pt_status measure_budgets(pt_session *session) {
    PT_TRY(pt_world_agree(session->world,
                          pt_placement_measure_budget(&session->cluster.placement, &session->cluster.device,
                                                      session->world->size, &session->cluster.budget)));
    if (!session->communicator.transport)
        session->cluster.budget = pt_cluster_leave_buffers(&session->cluster, &session->job.config->layout,
                                                           session->cluster.budget);
    session->cluster.host_budget = pt_host_budget_measure(session->world->local_size);
    return pt_session_gather_reports(session);
}

/* The first worker that is out of memory speaks for all. */
static pt_status claim_budget(pt_session *session) {
    pt_world *world = session->world;
    bool is_short;
    pt_status status = pt_oom_check(&session->plan, world->rank, &is_short);
    int first = world->rank;
    PT_TRY(pt_world_share_first(world, status != PT_OK, &first, sizeof first));
    if (is_short && first == world->rank && session->suggests)
        pt_oom_suggest(&session->plan, world->rank);
    session->cluster.device.allocator.limit = session->cluster.budget.bytes;
    return pt_world_agree(world, status);
}

pt_status pt_session_meet(pt_session *session, const pt_listener *listener) {
    pt_world *world = session->world;
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    session->cluster.size = world->size;
    PT_NEW(session->cluster.workers, world->size);
    PT_TRY(pt_world_agree(world, pt_cluster_open_device(&session->cluster, session->job.model.precision,
                                                        session->job.config->layout.pieces > 0, once)));
    PT_TRY(pt_attention_path_choose(&session->job.graph, world, &session->cluster.device,
                                    session->job.config->device.attention, once));
    return measure_budgets(session);
}

static pt_status connect_workers(pt_session *session) {
    bool *peers;
    PT_NEW(peers, session->world->size);
    pt_programs_mark_peers(&session->plan.programs, session->world->rank, peers);
    pt_status status = pt_placement_connect(
        &session->cluster.placement, &session->communicator, session->world, &session->cluster.device,
        session->plan.layout.mesh,
        (pt_transfer_needs){peers, pt_programs_need_urgent_queue(&session->plan.programs)});
    free(peers);
    return status;
}

pt_status pt_session_profile(pt_session *session) {
    pt_cost_model_close(&session->cluster.costs);
    return pt_profile_workers(&session->cluster, &session->job, session->world, &session->communicator);
}

pt_status pt_session_explain(pt_session *session, pt_status status) {
    return pt_oom_explain(&session->plan, &session->cluster, session->world->rank, status);
}

/* Worker 0 decides for all, since their measurements may differ. */
static pt_status choose_layout(pt_session *session, const pt_layout_options *options,
                               const pt_listener *once) {
    pt_world *world = session->world;
    pt_plan *plan = &session->plan;
    *plan = (pt_plan){&session->job, &session->cluster};
    if (pt_planner_is_needed(options) && !session->cluster.costs.workers) {
        pt_notify(once, "auto: measuring the layers and the links");
        pt_core_use start = pt_core_use_now(world);
        pt_phrase busy;
        PT_TRY(pt_session_profile(session));
        PT_TRY(pt_contention_measure(world, &start, &busy));
        if (busy.text[0])
            pt_notify(once, "auto: the %s, so the choice may not be the fastest", busy.text);
    }
    bool is_open = pt_planner_is_needed(options) || options->follows_speed;
    PT_TRY(pt_world_agree(world, world->rank == 0 || !is_open ? pt_plan_choose(plan, options, once) : PT_OK));
    for (int i = 0; i < plan->reasons.count; i++)
        pt_notify(once, "auto: %s", plan->reasons.items[i]);
    return is_open ? pt_plan_broadcast(plan, world) : PT_OK;
}

/* The keys were written for another number of workers, and yield as far as they must. */
static pt_status choose_yielding_layout(pt_session *session, const pt_layout_options *given,
                                        const pt_listener *once) {
    pt_world *world = session->world;
    for (pt_yielding yielding = PT_YIELD_NOTHING;; yielding++) {
        pt_layout_options options = pt_layout_options_yield(given, yielding, &session->job.graph);
        pt_status status = choose_layout(session, &options, NULL);
        bool all_know = world->failed_together || world->size == 1;
        if (status != PT_OK && (!all_know || yielding == PT_YIELD_ALL))
            return status;
        world->failed_together = false;
        pt_proposal proposal = pt_proposal_of(&session->plan);
        bool fits =
            status == PT_OK && world->rank == 0 && pt_proposal_fits(&session->plan, &proposal, &(int){0});
        PT_TRY(pt_world_broadcast(world, &fits, sizeof fits, 0));
        if (fits || yielding == PT_YIELD_ALL)
            return yielding == PT_YIELD_NOTHING ? PT_OK : pt_plan_tell_of_change(&session->plan, given, once);
        pt_plan_destroy(&session->plan);
    }
}

static pt_status make_plan(pt_session *session, const pt_layout_options *options, const pt_listener *once) {
    PT_TRY((options->yields ? choose_yielding_layout : choose_layout)(session, options, once));
    return pt_world_agree(session->world, pt_plan_arrange(&session->plan, once));
}

static pt_status start(pt_session *session, const pt_layout_options *options, const pt_listener *listener) {
    pt_world *world = session->world;
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_TRY(pt_session_meet(session, listener));
    PT_TRY(make_plan(session, options, once));
    PT_TRY(pt_world_agree(world, check_programs(&session->plan.programs)));
    PT_TRY(connect_workers(session));
    PT_TRY(measure_budgets(session)); /* NCCL has taken its part */
    PT_TRY(claim_budget(session));
    pt_executor_spec spec =
        pt_plan_executor_spec(&session->plan, &session->communicator, &session->plan.programs);
    spec.metadata = session->metadata ? session->metadata : spec.metadata;
    PT_TRY(pt_world_agree(world, pt_session_explain(session, pt_executor_open(&session->executor, &spec))));
    const pt_placement *placement = &session->cluster.placement;
    if (session->job.purpose == PT_TO_TRAIN)
        PT_TRY(pt_world_agree(
            world, pt_sensors_open(&session->executor.sensors, placement->platform, &placement->gpu)));
    return pt_session_gather_reports(session);
}

static pt_status draw_weights(pt_session *session) {
    return pt_world_agree(session->world, pt_executor_draw_weights(&session->executor));
}

pt_status pt_session_start(pt_session *session, const pt_layout_options *options,
                           const pt_listener *listener) {
    PT_TRY(start(session, options, listener));
    return draw_weights(session);
}

void pt_session_stop(pt_session *session) {
    free(session->cluster.workers);
    session->cluster.workers = NULL;
    pt_sensors_close(&session->executor.sensors);
    pt_executor_close(&session->executor);
    pt_communicator_close(&session->communicator);
    pt_device_close(&session->cluster.device);
    pt_plan_destroy(&session->plan);
}

/* A checkpoint supplies all but the base of its adapters. */
static pt_status load_weights(pt_session *session, const pt_listener *once) {
    pt_job *job = &session->job;
    const pt_train_options *train = &job->config->train;
    bool trains = job->purpose == PT_TO_TRAIN, has_adapters = job->graph.has_adapters;
    if (job->is_resumed && !has_adapters)
        return PT_OK;
    pt_initial_weights initial = {
        has_adapters ? train->base : train->init,
        job->config->origin.adapter && !job->is_resumed ? train->init : NULL,
        {.in_model = trains ? job->skipped : (pt_words){0}, /* trained weights are wanted whole */
         .in_file = job->skipped,
         .has_adapter_file = job->config->origin.adapter || job->is_resumed}};
    uint64_t hash = 0;
    PT_TRY(train->init
               ? PT_AT(pt_session_explain(session, pt_weights_load(&session->executor, &initial, &hash)),
                       "%s", trains ? "train.init" : "the weights")
               : draw_weights(session));
    return has_adapters ? pt_world_agree(session->world,
                                         pt_pretrained_check_base(&job->pretrained, job->config, hash, once))
                        : PT_OK;
}

pt_status pt_session_launch(pt_session *session, const pt_listener *listener) {
    const pt_listener *once = session->world->rank == 0 ? listener : NULL;
    session->suggests = true;
    PT_TRY(start(session, &session->job.config->layout, listener));
    PT_TRY(pt_world_agree(session->world, pt_job_check_batch(&session->job, session->job.train.batch_size,
                                                             session->plan.layout.micro_batches, once)));
    const char *obstacle = pt_plan_obstacle_to_graphs(&session->plan);
    if (obstacle && session->job.config->device.graphs == PT_GRAPHS_ON && session->job.purpose == PT_TO_TRAIN)
        pt_notify(once, "device.graphs has no effect %s", obstacle);
    PT_TRY(load_weights(session, once));
    if (session->job.purpose == PT_TO_TRAIN)
        pt_session_begin_hashing(session, NULL);
    return PT_OK;
}

pt_status pt_session_open_as_set(pt_session *session, const pt_listener *listener) {
    PT_TRY(prepare(session, listener));
    return pt_session_launch(session, listener);
}

pt_status pt_session_open(pt_session *session, pt_world *world, const pt_config *config,
                          const pt_listener *listener) {
    *session = (pt_session){world, {config}};
    return pt_session_open_as_set(session, listener);
}

pt_status pt_session_open_to_infer(pt_session *session, pt_world *world, const pt_config *config,
                                   const char *input, const pt_listener *listener) {
    *session =
        (pt_session){world, {config, .purpose = input ? PT_TO_PREDICT : PT_TO_EVALUATE, .input = input}};
    return pt_session_open_as_set(session, listener);
}

pt_status pt_session_infer(pt_session *session,
                           pt_status (*take)(void *context, const pt_step_result *result), void *context) {
    pt_executor *executor = &session->executor;
    int64_t steps = pt_sampler_steps_per_epoch(&session->job.test);
    for (int64_t step = 0; step < steps || !pt_executor_is_empty(executor);) {
        if (step < steps && !pt_executor_is_full(executor)) {
            pt_batch batch = pt_sampler_batch(&session->job.test, step++);
            PT_TRY(pt_session_explain(session, pt_executor_queue_inference(executor, &batch)));
            continue;
        }
        pt_step_result result;
        PT_TRY(pt_executor_collect(executor, &result));
        PT_TRY(take(context, &result));
        steps = result.flags.to_stop ? step : steps;
    }
    return PT_OK;
}

const char *pt_session_overflow_advice(const pt_session *session) {
    return session->job.graph.type == PT_F16
               ? "fp16 overflows at 65,504, and train.precision = bf16 or fp32 doesn't"
               : "the inputs or the weights are too large for the model's arithmetic";
}

pt_status pt_session_visit_outputs(const pt_session *session, const pt_step_result *result,
                                   pt_output_visitor *visit, void *context) {
    const pt_layout *layout = &session->plan.layout;
    const float *own = result->outputs;
    int rank = session->world->rank;
    if (pt_layout_has_primary(layout))
        return visit(context, 0, (pt_range){0, result->batch.places.count}, rank == 0 ? own : NULL);
    for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
        for (int replica = 0; replica < layout->mesh.replicas; replica++) {
            int owner = pt_mesh_rank(layout->mesh, pt_layout_output_stage(layout), replica, 0);
            pt_range rows = pt_layout_rows(layout, result->batch.places.count, micro_batch, replica);
            if (rows.count == 0)
                continue;
            PT_TRY(visit(context, owner, rows, owner == rank ? own : NULL));
            if (owner == rank)
                own += rows.count * pt_shape_count(session->job.dataset.form.output);
        }
    return PT_OK;
}

void pt_session_close(pt_session *session) {
    pt_session_stop(session);
    pt_content_close(&session->content);
    pt_cost_model_close(&session->cluster.costs);
    pt_job_close(&session->job);
    free(session->metadata);
    free(session->class_metrics.items);
    *session = (pt_session){0};
}

pt_phrase pt_session_arithmetic(const pt_session *session) {
    const pt_layout_options *options = &session->job.config->layout;
    const pt_platform *platform = session->cluster.placement.platform;
    const char *attention = pt_attention_path_name(&session->job.graph);
    if (options->pieces == 0)
        return (pt_phrase){""};
    pt_phrase text =
        pt_phrase_of("%s and %s on the %s, ptrain %s by %s, ", pt_text_counted(options->pieces, "piece").text,
                     pt_text_counted(pt_max(options->slices, 1), "slice").text, session->cluster.device.model,
                     PTRAIN_VERSION, __VERSION__);
    if (platform)
        pt_phrase_append(&text, "%s", platform->describe_libraries().text);
    else
        pt_phrase_append(&text, "%s for %s", pt_cpu_library_version().text, pt_cpu_library_target());
    pt_phrase_append(&text, ", %s attention", attention ? attention : "no");
    return text;
}

pt_status pt_session_gather_reports(pt_session *session) {
    pt_phrase arithmetic = pt_session_arithmetic(session);
    const pt_device *device = &session->cluster.device;
    pt_worker_report own = {.threads = device->request.threads,
                            .sharers = session->cluster.placement.sharers,
                            .budget = session->cluster.budget,
                            .host_budget = session->cluster.host_budget,
                            .arithmetic = XXH64(arithmetic.text, strlen(arithmetic.text), 0),
                            .workspace_bytes =
                                device->workspace.data ? pt_tensor_bytes(&device->workspace) : 0,
                            .times = session->executor.times,
                            .memory = device->allocator.counters,
                            .peak_resident_bytes = pt_linux_peak_resident_bytes()};
    memcpy(own.host, session->world->host, sizeof own.host);
    memcpy(own.device, device->name, sizeof own.device);
    memcpy(own.device_model, device->model, sizeof own.device_model);
    return pt_world_all_gather(session->world, &own, sizeof own, session->cluster.workers);
}
