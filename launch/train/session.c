#include "launch/train/session.h"

#include "launch/job/job.h"
#include "launch/planning/attention_path.h"
#include "launch/planning/auto_layout.h"
#include "launch/planning/oom_advice.h"
#include "parallel/checkpoint/weights_file.h"
#include "runtime/base/system_memory.h"

#include <string.h>
#include <xxhash.h>

enum { MOST_LOADER_THREADS = 32 };

const char *const pt_data_keys[PT_DATA_ARRAYS] = {"train", "train_labels", "test", "test_labels"};

static void fingerprint_data(pt_session *session) {
    const pt_dataset *dataset = &session->dataset;
    const pt_array *arrays[PT_DATA_ARRAYS] = {&dataset->train_set.inputs, &dataset->train_set.labels,
                                              &dataset->test_set.inputs, &dataset->test_set.labels};
    for (int i = 0; i < PT_DATA_ARRAYS && session->data.source != PT_SYNTHETIC; i++)
        session->data_prints[i] = pt_array_fingerprint(arrays[i]);
}

/* Each host has its own copy of the config and the data, and a stale one would hang the run or bend it. */
static pt_status compare_with_first_worker(pt_session *session) {
    pt_world *world = session->world;
    fingerprint_data(session);
    uint64_t config = pt_config_fingerprint(session->config), first[1 + PT_DATA_ARRAYS] = {config};
    memcpy(first + 1, session->data_prints, sizeof session->data_prints);
    PT_TRY(pt_world_broadcast(world, first, sizeof first, 0));
    pt_phrase other = {""};
    for (int i = PT_DATA_ARRAYS - 1; i >= 0; i--)
        if (session->data_prints[i] != first[1 + i])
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
    const pt_config *config = session->config;
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_TRY(pt_pretrained_open(&session->pretrained, config, NULL, world));
    PT_TRY(pt_world_agree(world, pt_job_read(session, listener, once)));
    PT_TRY(compare_with_first_worker(session));
    PT_TRY(pt_placement_choose(&session->placement, world, &config->device, once));
    session->placement.request.allows_tf32 = config->model.precision == PT_PRECISION_TF32;
    return PT_OK;
}

pt_status pt_session_prepare(pt_session *session, pt_world *world, const pt_config *config,
                             const pt_listener *listener) {
    *session = (pt_session){.world = world, .config = config};
    return prepare(session, listener);
}

pt_status pt_session_prepare_to_resume(pt_session *session, pt_world *world, const pt_config *config,
                                       const char *checkpoint, const pt_listener *listener) {
    *session = (pt_session){.world = world, .config = config, .is_resumed = true};
    PT_TRY(pt_pretrained_open(&session->pretrained, config, checkpoint, world));
    return prepare(session, listener);
}

void pt_session_begin_hashing(pt_session *session, const pt_content *earlier) {
    const pt_dataset *dataset = &session->dataset;
    if (session->world->rank == 0 && session->data.train && !session->content.dataset)
        pt_content_begin(&session->content, dataset, earlier,
                         !session->is_resumed || !dataset->schema.trained_rows.exists);
}

static pt_status record_rows(pt_session *session) {
    pt_content_reader *reader = &session->content;
    pt_row_record *record = &session->dataset.schema.trained_rows;
    if (reader->dataset)
        PT_TRY(pt_content_finish(reader));
    if (reader->records_rows) {
        PT_TRY(pt_row_record_merge(&reader->rows, record));
        reader->rows.has_redrawn = record->has_redrawn;
        pt_row_record_destroy(record);
        *record = reader->rows;
        reader->rows = (pt_row_record){0};
    }
    record->exists |= session->data.source < PT_SYNTHETIC; /* none of a user's rows */
    PT_TRY(pt_pretrained_write_metadata(session->config, &session->dataset.schema, &session->metadata));
    session->executor.spec.metadata = session->metadata;
    return PT_OK;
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

pt_status pt_session_open_device(pt_session *session, const pt_listener *listener) {
    pt_device *device = &session->device;
    pt_precision precision = session->config->model.precision;
    pt_status status = pt_device_open(device, session->placement.backend, session->placement.request);
    if (status != PT_OK && device->allocator.refused_bytes > 0)
        return PT_REFUSE(
            "the run won't fit in memory: %s is full before it begins; 'ptrain devices' lists what holds it",
            device->name);
    PT_TRY(status);
    if (device->multiplies_natively[precision])
        return PT_OK;
    const char *name = pt_precision_names[precision];
    if (!device->backend->is_host)
        return PT_REFUSE("train.precision is %s, which %s, the %s, doesn't have; set it to %s", name,
                         device->name, device->model,
                         precision == PT_PRECISION_BF16 ? "fp16" : "fp32, or to fp16 for speed");
    pt_notify(listener, "on this CPU %s gains no speed: %s", name,
              precision == PT_PRECISION_TF32 ? "it is the same as fp32"
                                             : "values are rounded to 16 bits and multiplied in fp32");
    return PT_OK;
}

uint64_t pt_worker_host_id(const pt_worker_report *worker) {
    return XXH64(worker->host, strlen(worker->host), 0);
}

pt_status pt_session_lay_out(const pt_session *session, const pt_layout_options *options,
                             const pt_graph *graph, int64_t batch_size, const pt_listener *listener,
                             pt_layout *layout) {
    int workers = session->world->size;
    PT_TRY(pt_layout_plan(layout, options, graph, workers, batch_size, listener));
    uint64_t *hosts;
    PT_NEW(hosts, workers);
    for (int rank = 0; rank < workers; rank++)
        hosts[rank] = pt_worker_host_id(&session->workers[rank]);
    pt_status status = pt_layout_map_ranks(layout, graph, hosts);
    free(hosts);
    return status;
}

pt_status pt_session_arrange(pt_session *session, const pt_listener *listener) {
    PT_TRY(pt_session_lay_out(session, &session->chosen.options, &session->graph, session->train.batch_size,
                              listener, &session->layout));

    if (session->layout.largest_shares)
        PT_TRY(pt_balancer_open(&session->balancer, &session->layout));
    return pt_programs_build(&session->programs, &session->layout, &session->graph, session->purpose);
}

static int count_loader_threads(const pt_session *session) {
    if (session->data.supplier)
        return session->data.supplier->threads;
    /* One thread copies about so many floats in the shortest step that a GPU takes over them. */
    const int64_t floats_a_thread = 4 * PT_MIB;
    int64_t floats =
        session->train.batch_size / session->world->size * pt_shape_count(session->dataset.shape);
    bool has_idle_cores = session->placement.backend && !session->placement.backend->is_host;
    int64_t wanted = session->dataset.train_set.kind == PT_PHOTO_ROWS ? MOST_LOADER_THREADS
                     : has_idle_cores ? pt_min(1 + floats / floats_a_thread, MOST_LOADER_THREADS)
                                      : 1;
    return (int)pt_min(wanted, pt_max(session->placement.cores, 1));
}

pt_executor_spec pt_session_spec(const pt_session *session, pt_communicator *communicator,
                                 const pt_programs *programs) {
    const pt_config *config = session->config;
    return (pt_executor_spec){.communicator = communicator,
                              .graph = programs->inference.graph,
                              .layout = programs->inference.layout,
                              .programs = programs,
                              .dataset = &session->dataset,
                              .loss = &config->loss,
                              .optimizer = &config->optimizer,
                              .seed = (uint64_t)config->train.seed,
                              .purpose = session->purpose,
                              .loader_threads = count_loader_threads(session),
                              .metadata = session->metadata};
}

static pt_status check_programs(const pt_programs *programs) {
    const char *fault = "a fault in ptrain, please report it: its step program is unsound";
    PT_TRY_AT(pt_step_program_check(&programs->inference), "%s", fault);
    if (programs->training.stages)
        PT_TRY_AT(pt_step_program_check(&programs->training), "%s", fault);
    return PT_OK;
}

pt_memory_budget pt_session_leave_buffers(const pt_session *session, pt_memory_budget budget) {
    return pt_placement_leave_buffers(&session->placement, session->world->size,
                                      session->config->layout.mode != PT_MODE_DATA, budget);
}

static pt_status measure_budgets(pt_session *session) {
    PT_TRY(
        pt_world_agree(session->world, pt_placement_measure_budget(&session->placement, &session->device,
                                                                   session->world->size, &session->budget)));
    if (!session->communicator.transport)
        session->budget = pt_session_leave_buffers(session, session->budget);
    return pt_session_gather_reports(session);
}

/* The first worker that lacks room speaks for all. */
static pt_status claim_budget(pt_session *session) {
    pt_world *world = session->world;
    bool is_short;
    pt_status status = pt_oom_check(session, world->rank, &is_short);
    bool *lacks;
    PT_NEW(lacks, world->size);
    pt_status shared = pt_world_all_gather(world, &(bool){status != PT_OK}, sizeof(bool), lacks);
    bool is_first = !memchr(lacks, true, (size_t)world->rank);
    free(lacks);
    PT_TRY(shared);
    if (is_short && is_first && session->suggests)
        pt_oom_suggest(session, world->rank);
    session->device.allocator.limit = session->budget.bytes;
    return pt_world_agree(world, status);
}

pt_status pt_session_meet(pt_session *session, const pt_listener *listener) {
    pt_world *world = session->world;
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_NEW(session->workers, world->size);
    PT_TRY(pt_world_agree(world, pt_session_open_device(session, once)));
    PT_TRY(pt_attention_path_choose(&session->graph, world, &session->device,
                                    session->config->device.attention, once));
    return measure_budgets(session);
}

static pt_status connect_workers(pt_session *session) {
    bool *peers;
    PT_NEW(peers, session->world->size);
    pt_programs_mark_peers(&session->programs, session->world->rank, peers);
    pt_status status = pt_placement_connect(&session->placement, &session->communicator, session->world,
                                            &session->device, session->layout.mesh, peers);
    free(peers);
    return status;
}

pt_status pt_session_start(pt_session *session, const pt_layout_options *options,
                           const pt_listener *listener) {
    pt_world *world = session->world;
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_TRY(pt_session_meet(session, listener));
    PT_TRY(pt_choose_layout(session, options, once));
    PT_TRY(pt_world_agree(world, pt_session_arrange(session, once)));
    PT_TRY(pt_world_agree(world, check_programs(&session->programs)));
    PT_TRY(connect_workers(session));
    PT_TRY(measure_budgets(session)); /* NCCL has taken its part */
    PT_TRY(claim_budget(session));
    pt_executor_spec spec = pt_session_spec(session, &session->communicator, &session->programs);
    PT_TRY(pt_world_agree(world, pt_oom_explain(session, pt_executor_open(&session->executor, &spec))));
    return pt_session_gather_reports(session);
}

void pt_session_stop(pt_session *session) {
    free(session->workers);
    session->workers = NULL;
    pt_executor_close(&session->executor);
    pt_communicator_close(&session->communicator);
    pt_device_close(&session->device);
    pt_programs_destroy(&session->programs);
    pt_layout_destroy(&session->layout);
    pt_balancer_close(&session->balancer);
    pt_candidate_destroy(&session->chosen);
    pt_words_destroy(&session->reasons);
    free(session->largest_shares);
    session->largest_shares = NULL;
}

pt_status pt_session_launch(pt_session *session, bool loads_init, const pt_listener *listener) {
    const pt_train_options *train = &session->config->train;
    bool trains = session->purpose == PT_TO_TRAIN;
    session->suggests = true;
    PT_TRY(pt_session_start(session, &session->config->layout, listener));
    PT_TRY(pt_world_agree(session->world, pt_job_check_batch(session, session->train.batch_size,
                                                             session->layout.micro_batches,
                                                             session->world->rank == 0 ? listener : NULL)));
    const pt_words none = {0}; /* trained weights are wanted whole */
    pt_skipping skipping = {.in_model = trains ? train->init_skip : none, .in_file = train->init_skip};
    if (train->init && loads_init)
        PT_TRY_AT(pt_oom_explain(session, pt_weights_load(&session->executor, train->init, &skipping)), "%s",
                  trains ? "train.init" : "the weights");
    if (trains)
        pt_session_begin_hashing(session, NULL);
    return PT_OK;
}

pt_status pt_session_open_as_set(pt_session *session, const pt_listener *listener) {
    PT_TRY(prepare(session, listener));
    return pt_session_launch(session, true, listener);
}

pt_status pt_session_open(pt_session *session, pt_world *world, const pt_config *config,
                          const pt_listener *listener) {
    *session = (pt_session){.world = world, .config = config};
    return pt_session_open_as_set(session, listener);
}

pt_status pt_session_open_to_infer(pt_session *session, pt_world *world, const pt_config *config,
                                   const char *input, const pt_listener *listener) {
    *session = (pt_session){
        .world = world, .config = config, .purpose = input ? PT_TO_PREDICT : PT_TO_EVALUATE, .input = input};
    return pt_session_open_as_set(session, listener);
}

pt_status pt_session_infer(pt_session *session,
                           pt_status (*take)(void *context, const pt_step_result *result), void *context) {
    pt_executor *executor = &session->executor;
    int64_t steps = pt_sampler_steps_per_epoch(&session->test);
    for (int64_t step = 0; step < steps || !pt_executor_is_empty(executor);) {
        if (step < steps && !pt_executor_is_full(executor)) {
            pt_batch batch = pt_sampler_batch(&session->test, step++);
            PT_TRY(pt_oom_explain(session, pt_executor_queue_inference(executor, &batch)));
            continue;
        }
        pt_step_result result;
        PT_TRY(pt_executor_collect(executor, &result));
        PT_TRY(take(context, &result));
    }
    return PT_OK;
}

const char *pt_session_overflow_advice(const pt_session *session) {
    return session->graph.type == PT_F16
               ? "fp16 overflows at 65,504, and train.precision = bf16 or fp32 doesn't"
               : "the inputs or the weights are too large for the model's arithmetic";
}

pt_status pt_session_visit_outputs(const pt_session *session, const pt_step_result *result,
                                   pt_output_visitor *visit, void *context) {
    const pt_layout *layout = &session->layout;
    const float *own = result->outputs;
    int rank = session->world->rank;
    if (pt_layout_has_primary(layout))
        return visit(context, 0, (pt_range){0, result->batch.places.count}, rank == 0 ? own : NULL);
    for (int micro_batch = 0; micro_batch < layout->micro_batches; micro_batch++)
        for (int replica = 0; replica < layout->mesh.replicas; replica++) {
            int owner = pt_mesh_rank(layout->mesh, layout->mesh.stages - 1, replica);
            pt_range rows = pt_layout_rows(layout, result->batch.places.count, micro_batch, replica);
            if (rows.count == 0)
                continue;
            PT_TRY(visit(context, owner, rows, owner == rank ? own : NULL));
            if (owner == rank)
                own += rows.count * pt_shape_count(session->dataset.form.output);
        }
    return PT_OK;
}

void pt_session_close(pt_session *session) {
    pt_session_stop(session);
    pt_content_close(&session->content);
    pt_cost_model_close(&session->costs);
    pt_graph_destroy(&session->graph);
    pt_dataset_close(&session->dataset);
    pt_pretrained_close(&session->pretrained);
    free(session->metadata);
    free(session->class_metrics.items);
    *session = (pt_session){0};
}

pt_status pt_session_gather_reports(pt_session *session) {
    const pt_device *device = &session->device;
    pt_worker_report own = {.threads = device->request.threads,
                            .sharers = session->placement.sharers,
                            .budget = session->budget,
                            .workspace_bytes =
                                device->workspace.data ? pt_tensor_bytes(&device->workspace) : 0,
                            .times = session->executor.times,
                            .memory = device->allocator.counters,
                            .peak_resident_bytes = pt_system_peak_resident_bytes()};
    memcpy(own.host, session->world->host, sizeof own.host);
    memcpy(own.device, device->name, sizeof own.device);
    memcpy(own.device_model, device->model, sizeof own.device_model);
    return pt_world_all_gather(session->world, &own, sizeof own, session->workers);
}
