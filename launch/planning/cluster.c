#include "launch/planning/cluster.h"

#include "runtime/base/linux.h"
#include "runtime/cpu/cpu.h"

#include <string.h>
#include <xxhash.h>

pt_status pt_cluster_open_device(pt_cluster *cluster, pt_precision precision, bool has_pieces,
                                 const pt_listener *listener) {
    pt_device *device = &cluster->device;
    cluster->placement.request.allows_tf32 = precision == PT_PRECISION_TF32;
    cluster->placement.request.fixes_tiles = has_pieces;
    pt_status status = pt_device_open(device, cluster->placement.backend, cluster->placement.request);
    if (status != PT_OK && device->allocator.refused_bytes > 0)
        return PT_REFUSE(
            "the run won't fit in memory: %s is full before it begins; 'ptrain devices' lists what holds it",
            device->name);
    PT_TRY(status);
    if (device->multiplies_natively[precision])
        return PT_OK;
    const char *name = pt_precision_names[precision];
    if (!device->backend->is_cpu)
        return PT_REFUSE("train.precision is %s, which %s, the %s, doesn't have; set it to %s", name,
                         device->name, device->model,
                         precision == PT_PRECISION_BF16 ? "fp16" : "fp32, or to fp16 for speed");
    pt_notify(listener, "on this CPU %s gains no speed: %s", name,
              precision == PT_PRECISION_TF32 ? "it is the same as fp32"
                                             : "values are rounded to 16 bits and multiplied in fp32");
    return PT_OK;
}

const pt_device *pt_cluster_device(const pt_cluster *cluster) {
    return cluster->device.backend ? &cluster->device : NULL;
}

/* About 300 MiB for each process group, and 400 for each peer that a worker sends to. */
pt_memory_budget pt_cluster_leave_buffers(const pt_cluster *cluster, const pt_layout_options *options,
                                          pt_memory_budget budget) {
    bool has_one_group = options->mode == PT_MODE_TENSOR ||
                         (options->mode == PT_MODE_DATA && options->tensor <= 1 && options->pieces == 0);
    if (cluster->size > 1 && strcmp(cluster->placement.transport->name, "nccl") == 0 && !budget.is_limit &&
        budget.bytes < INT64_MAX)
        budget.bytes -= pt_min((has_one_group ? 1 : 2) * PT_GIB, budget.bytes / 8);
    return budget;
}

int64_t pt_host_budget_measure(int sharers) {
    return pt_max(pt_placement_leave_headroom(&pt_cpu_backend, 1, pt_linux_memory().free_bytes / sharers), 1);
}

int64_t pt_cluster_host_need(const pt_cluster *cluster, const pt_memory_counters *memory) {
    return memory->offloaded +
           (memory->offloaded > 0 && !cluster->placement.platform ? memory->peak_reserved : 0);
}

bool pt_cluster_can_offload(const pt_cluster *cluster) {
    return cluster->placement.platform && cluster->workers[0].host_budget > 0;
}

uint64_t pt_cluster_host(const pt_cluster *cluster, int rank) {
    return XXH64(cluster->workers[rank].host, strlen(cluster->workers[rank].host), 0);
}

static pt_status check_same_arithmetic(const pt_cluster *cluster, const pt_layout_options *options) {
    if (options->offload != PT_OFFLOAD_NONE && cluster->placement.platform)
        return PT_REFUSE("train.pieces can't keep the bits under parallel.offload, since the host rounds an "
                         "update unlike a GPU; leave one of them out");
    const pt_worker_report *first = cluster->workers;
    for (int rank = 1; rank < cluster->size; rank++)
        if (strcmp(first[rank].device_model, first->device_model) != 0 ||
            first[rank].arithmetic != first->arithmetic)
            return PT_REFUSE("train.pieces can't keep the bits on unlike devices, builds or libraries: "
                             "worker 0 has the %s, and "
                             "worker %d the %s; use one kind, or leave the key out",
                             first->device_model, rank, first[rank].device_model);
    return PT_OK;
}

pt_status pt_cluster_lay_out(const pt_cluster *cluster, const pt_layout_options *options,
                             const pt_graph *graph, int64_t batch_size, const pt_listener *listener,
                             pt_layout *layout) {
    int workers = cluster->size;
    PT_TRY(pt_layout_plan(layout, options, graph, workers, batch_size, listener));
    if (options->pieces > 0)
        PT_TRY(check_same_arithmetic(cluster, options));
    uint64_t *hosts;
    PT_NEW(hosts, workers);
    for (int rank = 0; rank < workers; rank++)
        hosts[rank] = pt_cluster_host(cluster, rank);
    pt_status status = pt_layout_map_ranks(layout, hosts);
    pt_mesh mesh = layout->mesh;
    bool spans_hosts = false;
    for (int rank = 0; rank < workers && status == PT_OK; rank++)
        spans_hosts |= hosts[rank] !=
                       hosts[pt_mesh_rank(mesh, pt_mesh_stage(mesh, rank), pt_mesh_replica(mesh, rank), 0)];
    if (spans_hosts)
        pt_notify(listener, "a tensor-parallel group spans hosts, so every layer waits for the network; a "
                            "parallel.tensor that divides each host's workers is faster");
    free(hosts);
    return status;
}
