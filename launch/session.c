#include "launch/session.h"

#include "launch/problem.h"
#include "parallel/weights_file.h"

#include <string.h>
#include <xxhash.h>

/* Each host has its own copy of the config and the data, and a stale one would hang the run or bend it. */
static pt_status compare_with_first_worker(pt_session *session) {
    pt_world *world = session->world;
    struct {
        uint64_t config;
        int64_t data[3];
    } own = {pt_config_fingerprint(session->config),
             {session->dataset.train.count, session->dataset.test.count,
              pt_shape_count(session->dataset.shape)}},
      first = own;
    PT_TRY(pt_world_broadcast(world, &first, sizeof first, 0));
    pt_status status = PT_OK;
    if (memcmp(&own, &first, sizeof own) != 0)
        status = PT_REFUSE("its %s from worker 0's; every host needs the same copy",
                           own.config != first.config ? "config differs" : "data differ in size");
    return pt_world_agree(world, status);
}

static pt_status prepare(pt_session *session, const pt_listener *listener) {
    pt_world *world = session->world;
    const pt_config *config = session->config;
    const pt_listener *once = world->rank == 0 ? listener : NULL;
    PT_TRY(pt_world_agree(world, pt_problem_read(session, listener, once)));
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

static pt_status open_device(pt_session *session, const pt_listener *listener) {
    pt_device *device = &session->device;
    pt_precision precision = session->config->model.precision;
    PT_TRY(pt_device_open(device, session->placement.backend, session->placement.request));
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

static pt_status seat_workers(pt_session *session) {
    pt_world *world = session->world;
    uint64_t own = XXH64(world->host, strlen(world->host), 0), *hosts;
    PT_NEW(hosts, world->size);
    pt_status status = pt_world_gather_all(world, &own, sizeof own, hosts);
    if (status == PT_OK)
        status = pt_layout_seat(&session->layout, &session->graph, hosts);
    free(hosts);
    return status;
}

pt_status pt_session_start(pt_session *session, const pt_layout_options *options,
                           const pt_listener *listener) {
    const pt_config *config = session->config;
    pt_world *world = session->world;
    const pt_placement *placement = &session->placement;
    PT_TRY(
        pt_world_agree(world, pt_layout_plan(&session->layout, options, &session->graph, world->size,
                                             session->train.batch_size, world->rank == 0 ? listener : NULL)));
    PT_TRY(seat_workers(session));
    PT_TRY(pt_world_agree(world, open_device(session, world->rank == 0 ? listener : NULL)));
    PT_TRY(pt_communicator_open(&session->communicator, placement->transport, world, &session->device,
                                session->layout.grid));
    pt_job job = {.communicator = &session->communicator,
                  .graph = &session->graph,
                  .layout = &session->layout,
                  .dataset = &session->dataset,
                  .loss = &config->loss,
                  .optimizer = &config->optimizer,
                  .seed = (uint64_t)config->train.seed,
                  .purpose = session->purpose};
    PT_TRY(pt_world_agree(world, pt_executor_open(&session->executor, &job)));
    PT_NEW(session->workers, world->size);
    return pt_session_gather_reports(session);
}

void pt_session_stop(pt_session *session) {
    free(session->workers);
    session->workers = NULL;
    pt_executor_close(&session->executor);
    pt_communicator_close(&session->communicator);
    pt_device_close(&session->device);
    pt_layout_destroy(&session->layout);
}

/* One value has no variance, so batch norm turns it into its bias and passes no gradient back. */
static pt_status check_batch_norms(const pt_session *session, const pt_listener *listener) {
    int64_t samples = session->dataset.train.count, batch = pt_min(session->train.batch_size, samples);
    int64_t pieces = session->layout.micro_batches, last = (samples - 1) % batch + 1;
    for (const pt_node *node = session->graph.nodes; node < session->graph.nodes + session->graph.node_count;
         node++) {
        if (node->sum_count == 0 || pt_shape_count(node->shape) > node->shape.size[0] || last >= 2 * pieces)
            continue;
        if (batch <= pieces)
            return PT_REFUSE(
                "layer %s: batch norm can't learn from one sample at a time; raise train.batch_size%s",
                node->name, pieces > 1 ? ", or lower parallel.micro_batches" : "");
        pt_notify(listener, "layer %s: %s a single sample, from which batch norm learns nothing", node->name,
                  batch < 2 * pieces ? "some micro-batches have" : "an epoch's last batch leaves it");
        break;
    }
    return PT_OK;
}

static pt_status open_session(pt_session *session, const pt_listener *listener) {
    const pt_train_options *train = &session->config->train;
    bool trains = session->purpose == PT_TO_TRAIN;
    PT_TRY(prepare(session, listener));
    PT_TRY(pt_session_start(session, &session->config->layout, listener));
    PT_TRY(pt_world_agree(session->world,
                          check_batch_norms(session, session->world->rank == 0 ? listener : NULL)));
    const pt_words none = {0}; /* trained weights are wanted whole */
    pt_skipping skipping = {.in_model = trains ? train->init_skip : none, .in_file = train->init_skip};
    if (train->init)
        PT_TRY_AT(pt_weights_load(&session->executor, train->init, &skipping), "%s",
                  trains ? "train.init" : "the weights");
    return PT_OK;
}

pt_status pt_session_open(pt_session *session, pt_world *world, const pt_config *config,
                          const pt_listener *listener) {
    *session = (pt_session){.world = world, .config = config};
    return open_session(session, listener);
}

pt_status pt_session_open_to_infer(pt_session *session, pt_world *world, const pt_config *config,
                                   const char *input, const pt_listener *listener) {
    *session = (pt_session){
        .world = world, .config = config, .purpose = input ? PT_TO_PREDICT : PT_TO_EVALUATE, .input = input};
    return open_session(session, listener);
}

pt_status pt_session_infer(pt_session *session,
                           pt_status (*take)(void *context, const pt_step_result *result), void *context) {
    pt_executor *executor = &session->executor;
    int64_t steps = pt_sampler_steps_per_epoch(&session->test);
    for (int64_t step = 0; step < steps || !pt_executor_is_empty(executor);) {
        if (step < steps && !pt_executor_is_full(executor)) {
            pt_batch batch = pt_sampler_batch(&session->test, step++);
            PT_TRY(pt_executor_queue_inference(executor, &batch));
            continue;
        }
        pt_step_result result;
        PT_TRY(pt_executor_collect(executor, &result));
        PT_TRY(take(context, &result));
    }
    return PT_OK;
}

void pt_session_close(pt_session *session) {
    pt_session_stop(session);
    pt_graph_destroy(&session->graph);
    pt_dataset_close(&session->dataset);
    *session = (pt_session){0};
}

/* getrusage would count the launcher's peak too, since it outlives exec. */
static int64_t peak_resident_bytes(void) {
    static const char field[] = "VmHWM:";
    FILE *file = fopen("/proc/self/status", "re");
    if (!file)
        return 0;
    int64_t kibibytes = 0;
    for (char line[256]; kibibytes == 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, field, sizeof field - 1) == 0)
            kibibytes = strtoll(line + sizeof field - 1, NULL, 10);
    fclose(file);
    return kibibytes * PT_KIB;
}

pt_status pt_session_gather_reports(pt_session *session) {
    const pt_device *device = &session->device;
    pt_worker_report own = {.threads = device->request.threads,
                            .effort = session->executor.effort,
                            .memory = device->allocator.counters,
                            .peak_resident_bytes = peak_resident_bytes()};
    memcpy(own.host, session->world->host, sizeof own.host);
    memcpy(own.device, device->name, sizeof own.device);
    memcpy(own.device_model, device->model, sizeof own.device_model);
    return pt_world_gather_all(session->world, &own, sizeof own, session->workers);
}
