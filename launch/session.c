#include "launch/session.h"

#include "parallel/weights_file.h"

#include <string.h>
#include <xxhash.h>

/* All that needs no device and no other worker. */
static pt_status read_problem(pt_session *session, const pt_listener *listener) {
    const pt_config *config = session->config;
    const pt_listener *once = session->world->rank == 0 ? listener : NULL;
    pt_dataset *dataset = &session->dataset;
    pt_graph *graph = &session->graph;
    PT_TRY(pt_config_review(config, once));
    PT_TRY(pt_dataset_open(dataset, &config->data, (uint64_t)config->train.seed, listener));
    PT_TRY(pt_graph_build(graph, &config->model, dataset->shape));
    if (!graph->values[graph->node_count].needs_gradient)
        return PT_REFUSE("there is nothing to train: %s", config->model.freeze.count > 0
                                                              ? "train.freeze matches every tensor"
                                                              : "no layer has weights");

    int64_t batch_size = pt_min(config->train.batch_size, pt_max(dataset->train.count, dataset->test.count));

    PT_TRY(pt_dataset_fit_labels(dataset, pt_loss_label_form(&config->loss, pt_graph_output(graph))));
    if (dataset->ignores_all)
        pt_notify(once, "every training label is -100, which is ignored, so nothing will be learned");
    session->train = (pt_sampler){dataset, &dataset->train, batch_size, config->train.shuffle};
    session->test = (pt_sampler){dataset, &dataset->test, batch_size, false};
    session->total_steps = config->train.steps > 0
                               ? config->train.steps
                               : config->train.epochs * pt_sampler_steps_per_epoch(&session->train);
    return PT_OK;
}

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

pt_status pt_session_prepare(pt_session *session, pt_world *world, const pt_config *config,
                             const pt_listener *listener) {
    *session = (pt_session){.world = world, .config = config};
    PT_TRY(pt_world_agree(world, read_problem(session, listener)));
    PT_TRY(compare_with_first_worker(session));
    return pt_placement_choose(&session->placement, world, &config->device,
                               world->rank == 0 ? listener : NULL);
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
    PT_TRY(pt_world_agree(world, pt_device_open(&session->device, placement->backend, placement->request)));
    PT_TRY(pt_communicator_open(&session->communicator, placement->transport, world, &session->device,
                                session->layout.grid));
    pt_job job = {.communicator = &session->communicator,
                  .graph = &session->graph,
                  .layout = &session->layout,
                  .dataset = &session->dataset,
                  .loss = &config->loss,
                  .optimizer = &config->optimizer,
                  .seed = (uint64_t)config->train.seed};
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

pt_status pt_session_open(pt_session *session, pt_world *world, const pt_config *config,
                          const pt_listener *listener) {
    PT_TRY(pt_session_prepare(session, world, config, listener));
    PT_TRY(pt_session_start(session, &config->layout, listener));
    if (config->train.init)
        PT_TRY_AT(pt_weights_load(&session->executor, config->train.init), "train.init");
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
