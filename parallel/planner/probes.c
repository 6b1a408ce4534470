#include "parallel/planner/probes.h"

#include "runtime/base/clock.h"

#include <math.h>

#define ENOUGH_SECONDS 0.004 /* for one run, beyond which a probe doesn't grow */

enum { RUNS = 3, MOST_TENSORS = 4 };

/* Zeroed tensors of one size, and some work on them. */
typedef struct probe {
    const pt_stopwatch *watch;
    pt_status (*run)(const struct probe *probe);
    pt_type type;
    int tensor_count;
    int64_t elements;
    const void *settings;
    pt_tensor tensors[MOST_TENSORS];
} probe;

static pt_status time_again(const probe *probe, double *seconds) {
    double all;
    PT_TRY(pt_stopwatch_start(probe->watch));
    for (int run = 0; run < RUNS; run++)
        PT_TRY(probe->run(probe));
    PT_TRY(pt_stopwatch_stop(probe->watch, &all));
    *seconds = fmin(*seconds, all / RUNS);
    return PT_OK;
}

static pt_status time_runs(probe *probe, double *seconds) {
    for (int i = 0; i < probe->tensor_count; i++)
        PT_TRY(pt_tensor_zeros(probe->watch->device, probe->type, PT_SHAPE(probe->elements),
                               (pt_label){PT_FOR_WORKSPACE, "probe", .lifetime = PT_LASTING},
                               &probe->tensors[i]));
    PT_TRY(probe->run(probe));
    *seconds = INFINITY;
    return time_again(probe, seconds);
}

/* Four times as many elements each time, up to `most`. It leaves the last count that there was room for. */
static pt_status grow(probe *probe, int64_t most, double *seconds) {
    pt_allocator *allocator = &probe->watch->device->allocator;
    for (int64_t timed = 0;; timed = probe->elements, probe->elements = pt_min(4 * timed, most)) {
        pt_status status = time_runs(probe, seconds);
        if (status == PT_OK && *seconds > ENOUGH_SECONDS)
            status = time_again(probe, seconds); /* in case that was a hitch */
        for (int i = 0; i < probe->tensor_count; i++)
            pt_tensor_release(&probe->tensors[i]);
        if (status != PT_OK && timed > 0 && allocator->refused_bytes > 0) {
            allocator->refused_bytes = 0;
            probe->elements = timed;
            return PT_OK;
        }
        if (status != PT_OK || probe->elements >= most || *seconds > ENOUGH_SECONDS)
            return status;
    }
}

static pt_status multiply(const probe *probe) {
    pt_device *device = probe->watch->device;
    int64_t side = llround(sqrt((double)probe->elements));
    return device->kernels->matmul(device, &(pt_matmul){side, side, side, probe->tensors[0].data,
                                                        probe->tensors[1].data, probe->tensors[2].data,
                                                        .transpose_b = true, .type = probe->type,
                                                        .c_type = probe->type});
}

static pt_status add(const probe *probe) {
    pt_device *device = probe->watch->device;
    return device->kernels->add(device, probe->type, probe->elements, probe->tensors[0].data,
                                probe->tensors[1].data, probe->tensors[2].data);
}

pt_status pt_probe_speeds(const pt_stopwatch *watch, pt_type type, pt_speeds *speeds) {
    bool is_cpu = watch->device->backend->is_cpu;
    probe product = {watch, multiply, type, 3, PT_KIB}, sum = {watch, add, PT_F32, 3, PT_KIB},
          nothing = {watch, add, PT_F32, 3, 1};
    double seconds;
    PT_TRY(grow(&product, is_cpu ? 4 * PT_MIB : 64 * PT_MIB, &seconds));
    speeds->flops = 2 * pow((double)product.elements, 1.5) / seconds;
    PT_TRY(grow(&sum, is_cpu ? 4 * PT_MIB : 64 * PT_MIB, &seconds));
    speeds->bandwidth = 3.0 * sizeof(float) * (double)sum.elements / seconds;
    return grow(&nothing, 1, &speeds->launch_seconds);
}

/* The gradients serve as the state too, whose zeros skip nothing. */
static pt_status update(const probe *probe) {
    const pt_optimizer_options *options = probe->settings;
    pt_device *device = probe->watch->device;
    const pt_tensor *tensors = probe->tensors;
    int moments = pt_optimizer_moment_count(options);
    return device->kernels->update(device,
                                   &(pt_update){options->rule,
                                                {{0, probe->elements}},
                                                .weights = tensors[0].data,
                                                .gradients = tensors[1].data,
                                                .first_moments = moments > 0 ? tensors[2].data : NULL,
                                                .second_moments = moments > 1 ? tensors[3].data : NULL,
                                                .state = tensors[1].data,
                                                .epsilon = 1,
                                                .momentum = (float)options->momentum});
}

static pt_status sum_squares(const probe *probe) {
    pt_device *device = probe->watch->device;
    return device->kernels->sum_squares(
        device, &(pt_squares){{{0, probe->elements}}, probe->tensors[0].data, probe->tensors[0].data});
}

pt_status pt_probe_update(const pt_stopwatch *watch, const pt_optimizer_options *options, int64_t elements,
                          double *update_seconds, double *norm_seconds) {
    int64_t most =
        pt_min(pt_max(elements, PT_KIB), watch->device->backend->is_cpu ? 4 * PT_MIB : 64 * PT_MIB);
    probe updates = {watch, update, PT_F32, 2 + pt_optimizer_moment_count(options), PT_KIB, options},
          norms = {watch, sum_squares, PT_F32, 1, PT_KIB};
    PT_TRY(grow(&updates, most, update_seconds));
    PT_TRY(grow(&norms, most, norm_seconds));
    *update_seconds /= (double)updates.elements;
    *norm_seconds /= (double)norms.elements;
    return PT_OK;
}

/* Worker 0 and `peer` send some floats there and back; with no peer, all workers sum them. */
static pt_status exchange(pt_communicator *communicator, int peer, const pt_tensor *floats) {
    int rank = communicator->world->rank;
    pt_transfer sum = pt_transfer_of(PT_TRANSFER_ALL_REDUCE, 0, floats);
    if (peer == 0)
        PT_TRY(pt_communicator_run(communicator, &sum, 1, "a measurement"));
    for (int way = 0; way < 2 && peer > 0 && (rank == 0 || rank == peer); way++) {
        pt_transfer one_way = pt_transfer_of(
            (rank == 0) == (way == 0) ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE, peer - rank, floats);
        PT_TRY(pt_communicator_run(communicator, &one_way, 1, "a measurement"));
    }
    return communicator->device->backend->is_synchronous
               ? PT_OK
               : pt_host_await_compute(communicator->world, communicator->device, "a measurement");
}

/* The second shortest, by worker 0's clock. */
static pt_status time_exchange(pt_communicator *communicator, int peer, const pt_tensor *buffer,
                               int64_t count, double *seconds) {
    enum { EXCHANGES = 5 };
    pt_tensor floats = pt_tensor_rows(buffer, (pt_range){0, count});
    double shortest = *seconds = INFINITY;
    for (int run = 0; run < EXCHANGES; run++) {
        double start = pt_clock_wall();
        PT_TRY(exchange(communicator, peer, &floats));
        double taken = pt_clock_wall() - start;
        *seconds = fmin(*seconds, fmax(taken, shortest));
        shortest = fmin(shortest, taken);
    }
    return pt_world_broadcast(communicator->world, seconds, sizeof *seconds, 0);
}

static pt_status time_bandwidth(pt_communicator *communicator, int peer, const pt_tensor *buffer,
                                double *least_seconds, double *bytes_a_second) {
    PT_TRY(time_exchange(communicator, peer, buffer, 1, least_seconds));
    int64_t most = pt_tensor_count(buffer), count = 256;
    double seconds = 0;
    do {
        count = pt_min(16 * count, most);
        PT_TRY(time_exchange(communicator, peer, buffer, count, &seconds));
    } while (count < most && seconds < ENOUGH_SECONDS / 2);
    *bytes_a_second = (double)count * sizeof(float) / fmax(seconds - *least_seconds, seconds / 2);
    return PT_OK;
}

pt_status pt_probe_link(pt_communicator *communicator, const pt_tensor *buffer, int peer, pt_link *link) {
    if (peer == 0)
        return PT_OK;
    PT_TRY(time_bandwidth(communicator, peer, buffer, &link->latency, &link->bandwidth));
    link->latency /= 2;
    link->sum_bandwidth = link->bandwidth *= 2;
    return PT_OK;
}

static pt_status time_links(pt_communicator *communicator, const pt_tensor *buffer, pt_cost_model *costs) {
    int size = costs->worker_count, near = 0, far = 0;
    for (int rank = size - 1; rank > 0; rank--)
        *(costs->workers[rank].host == costs->workers[0].host ? &near : &far) = rank;
    PT_TRY(pt_probe_link(communicator, buffer, near, &costs->within_host));
    PT_TRY(pt_probe_link(communicator, buffer, far, &costs->between_hosts));
    pt_link *slowest = far > 0 ? &costs->between_hosts : &costs->within_host;
    PT_TRY(time_bandwidth(communicator, 0, buffer, &(double){0}, &slowest->sum_bandwidth));
    slowest->sum_bandwidth *= 2.0 * (size - 1) / size;
    return PT_OK;
}

pt_status pt_probe_links(pt_communicator *communicator, int64_t most_bytes, pt_cost_model *costs) {
    pt_tensor buffer = {0};
    if (costs->worker_count == 1)
        return PT_OK;
    PT_TRY(pt_world_agree(communicator->world,
                          pt_tensor_zeros(communicator->device, PT_F32,
                                          PT_SHAPE(pt_max(most_bytes / (int64_t)sizeof(float), 1)),
                                          (pt_label){PT_FOR_COMMUNICATION, "probe", .lifetime = PT_LASTING},
                                          &buffer)));
    PT_TRY(time_links(communicator, &buffer, costs));
    pt_tensor_release(&buffer);
    return PT_OK;
}
