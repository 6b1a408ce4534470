#include "parallel/placement/placement.h"

#include "parallel/placement/gpu_assignment.h"
#include "runtime/cpu/cpu.h"

#include "runtime/device/device.h"
#include <math.h>
#include <string.h>

int pt_placement_threads(const pt_device_options *options, double cores) {
    const char *setting = getenv("OMP_NUM_THREADS");
    int64_t asked = options->threads > 0 ? options->threads : setting ? strtol(setting, NULL, 10) : 0;
    return (int)pt_min(asked > 0 ? asked : pt_max((int64_t)cores, 1), pt_cpu_most_threads());
}

/* A job runs on GPUs or on CPUs, never on both. */
static pt_status check_gpus(const pt_gpu_list *list, const pt_device_options *options,
                            bool others_have_gpus) {
    const char *reason = list->absence.text;
    if (options->slot.gpu[0] && pt_gpu_find(list, options->slot.gpu) < 0)
        return PT_FAIL("%s is gone", options->slot.gpu);
    if (list->count > 0)
        return PT_OK;
    if (options->type >= PT_DEVICE_FIRST_GPU)
        return PT_REFUSE("device.type is %s, but %s", list->platform->name, reason);
    if (list->is_broken)
        return PT_REFUSE("%s. To train on the CPU instead, set device.type = cpu", reason);
    if (others_have_gpus)
        return PT_REFUSE(
            "other workers use GPUs, but %s. Give every worker one, or set device.type = cpu for all",
            reason);
    if (options->transport == PT_TRANSPORT_NCCL)
        return PT_REFUSE("device.transport is nccl, which needs GPUs, but %s", reason);
    return PT_OK;
}

static pt_status choose_device(pt_placement *placement, pt_world *world, const pt_device_options *options,
                               const pt_listener *listener) {
    pt_gpu_list list;
    pt_gpus_find(options->type, &list);
    double workers_with_gpus = list.count > 0;
    PT_TRY(pt_world_all_reduce(world, &workers_with_gpus, 1));
    PT_TRY(pt_world_agree(world, check_gpus(&list, options, workers_with_gpus > 0)));
    if (list.count > 0) {
        placement->platform = list.platform;
        placement->backend = list.platform->backend();
        return pt_gpu_assign(placement, world, &list, options, listener);
    }
    placement->backend = &pt_cpu_backend;
    placement->sharers = world->local_size;
    placement->transport = &pt_mpi_transport;
    if (options->type == PT_DEVICE_AUTO)
        pt_notify(listener, "using the CPU: %s", list.absence.text);
    if (options->ids.count > 0)
        pt_notify(listener, "device.ids has no effect on the CPU");
    return PT_OK;
}

pt_status pt_placement_choose(pt_placement *placement, pt_world *world, const pt_device_options *options,
                              const pt_listener *listener) {
    *placement = (pt_placement){.listener = listener ? *listener : (pt_listener){0}};
    world->timeout = options->timeout;
    pt_cores cores;
    PT_TRY(pt_cores_divide(world, &cores));
    PT_TRY(pt_world_agree(world, pt_placement_memory_limit(options, world, &placement->memory_limit)));
    PT_TRY(choose_device(placement, world, options, listener));
    bool is_cpu = placement->backend->is_cpu;
    placement->cores = (int)fmax(cores.share, 1);
    placement->request.threads =
        is_cpu ? pt_placement_threads(options, cores.share) : 1; /* one thread feeds a GPU */
    placement->request.shares_cores = world->shares_cores = placement->request.threads > cores.share;
    placement->crowding = is_cpu ? fmax(placement->request.threads / cores.share, 1) : placement->sharers;
    if (is_cpu && world->shares_cores && world->local_size > 1) {
        placement->sharing = pt_phrase_of("%d workers share %s", world->local_size,
                                          pt_text_counted(cores.host_cores, "core").text);
        pt_notify(listener, "%s, so they take turns: this shows the layout, not its speed",
                  placement->sharing.text);
    }
    placement->request.autotunes = options->autotune;
    placement->request.deadline = pt_world_watchdog_deadline(world);
    if (is_cpu && options->autotune)
        pt_notify(listener, "device.autotune has no effect on the CPU");
    if (!is_cpu && options->threads > 1)
        pt_notify(listener, "device.threads has no effect on a GPU");
    return PT_OK;
}

pt_status pt_placement_connect(pt_placement *placement, pt_communicator *communicator, pt_world *world,
                               pt_device *device, pt_mesh mesh, pt_transfer_needs needs) {
    pt_status status = pt_communicator_open(communicator, placement->transport, world, device, mesh, needs);
    if (status == PT_OK || !placement->fallback || !world->failed_together)
        return status;
    pt_notify(&placement->listener, "the workers talk through MPI, which is slower, since %s",
              pt_error_message());
    pt_communicator_close(communicator);
    world->failed_together = false;
    placement->transport = placement->fallback;
    placement->fallback = NULL;
    return pt_communicator_open(communicator, placement->transport, world, device, mesh, needs);
}

int pt_placement_default_workers(const pt_device_options *options, int fewest) {
    pt_gpu_list list;
    pt_gpus_find(options->type, &list);
    if (list.count == 0)
        return fewest;
    int gpus = options->ids.count > 0 ? options->ids.count : list.count;
    bool may_share = !list.gpus[0].is_exclusive && options->transport != PT_TRANSPORT_NCCL;
    return may_share ? (int)pt_max(gpus, fewest) : gpus;
}

pt_status pt_placement_memory_limit(const pt_device_options *options, const pt_world *world, int64_t *limit) {
    const pt_reals *limits = &options->memory_limits;
    const pt_slot *slot = &options->slot;
    if (limits->count > 1 && world->size < slot->count) {
        *limit =
            (int64_t)limits->items[limits->count == slot->count ? slot->number : slot->local % limits->count];
        return PT_OK;
    }
    if (limits->count > 1 && limits->count != world->size && limits->count != world->local_size)
        return PT_REFUSE("device.memory_limit lists %d sizes for %s; give one size, or one for each worker",
                         limits->count, pt_text_counted(world->size, "worker").text);
    int index = limits->count == 1 ? 0 : limits->count == world->size ? world->rank : world->local_rank;
    *limit = limits->count > 0 ? (int64_t)limits->items[index] : 0;
    return PT_OK;
}

int64_t pt_placement_leave_headroom(const pt_backend *backend, int threads, int64_t free_bytes) {
    if (backend->is_cpu)
        return free_bytes - (32 + 32 * (int64_t)threads) * PT_MIB;
    return free_bytes - (free_bytes > PT_GIB ? 256 * PT_MIB : 0);
}

/* A host can swap, so there the user's limit stands even above what is free. */
pt_status pt_placement_measure_budget(const pt_placement *placement, pt_device *device, int workers,
                                      pt_memory_budget *budget) {
    pt_memory_usage usage;
    PT_TRY(device->backend->measure(device, &usage));
    int64_t share = usage.free_bytes / pt_min(placement->sharers, workers), limit = placement->memory_limit;
    share = pt_placement_leave_headroom(device->backend, device->request.threads,
                                        usage.most_for_one > 0 ? pt_min(share, usage.most_for_one) : share);
    int64_t held = device->allocator.counters.reserved;
    budget->is_limit = limit > 0 && (device->backend->is_cpu || limit <= held + usage.free_bytes);
    budget->bytes = budget->is_limit ? limit : pt_max(held + share, 1);
    return PT_OK;
}

pt_status pt_placement_probe(const pt_device_options *options) {
    pt_world world = {.size = 1, .local_size = 1, .lost_status = PT_FAILED};
    pt_device_options own = {options->type, options->ids, .timeout = options->timeout, .slot = options->slot};
    pt_placement placement;
    pt_device device = {0};
    PT_TRY(pt_placement_choose(&placement, &world, &own, NULL));
    pt_status status = pt_device_open(&device, placement.backend, placement.request);
    if (status == PT_OK)
        status = pt_host_await_compute(&world, &device, "its first kernel");
    pt_device_close(&device);
    return status;
}
