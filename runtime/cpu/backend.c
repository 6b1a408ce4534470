#include "runtime/base/clock.h"
#include "runtime/base/linux.h"
#include "runtime/cpu/internal.h"
#include "runtime/cpu/microkernel/microkernel.h"
#include "runtime/cpu/threads.h"

#include <stdio.h>
#include <string.h>

#define HUGE_PAGE (2 * PT_MIB)

int pt_cpu_parallel(const pt_device *device, int64_t count, int64_t grain, pt_cpu_work *work,
                    const void *job) {
    int64_t grains = count / grain;
    int parts = (int)pt_min(grains, device->request.threads);
    if (parts <= 1) {
        work(job, (pt_range){0, count}, 0);
        return 1;
    }
    pt_thread_settings before = pt_threads_fix(device->request.threads);
    /* The whole team runs, since libgomp ends and restarts threads whenever a team's size changes. */
#pragma omp parallel for schedule(static, 1) num_threads(device->request.threads)
    for (int part = 0; part < parts; part++) {
        pt_range piece = pt_range_piece(grains, parts, part);
        int64_t first = piece.first * grain;
        work(job, (pt_range){first, part == parts - 1 ? count - first : piece.count * grain}, part);
    }
    pt_threads_restore(before);
    return parts;
}

typedef struct {
    void (*work)(void *context);
    void *context;
} lent_job;

static void lent_work(const void *job, pt_range range, int part) {
    const lent_job *lent = job;
    lent->work(lent->context);
}

static void lend_threads(pt_device *device, void (*work)(void *context), void *context) {
    pt_cpu_parallel(device, device->request.threads, 1, lent_work, &(lent_job){work, context});
}

static pt_status open_device(pt_device *device) {
    device->request.threads = (int)pt_min(pt_max(device->request.threads, 1), pt_cpu_most_threads());
    snprintf(device->name, sizeof device->name, "cpu");
    snprintf(device->model, sizeof device->model, "%.255s", pt_cpu_model().text);
    device->can_fuse_attention = pt_microkernel_find() != NULL;
    pt_threads_leave_signals_to_caller(device->request.threads);
    return pt_dnn_open(device);
}

static pt_status reserve(pt_device *device, int64_t bytes, void **data) {
    bool huge = bytes >= HUGE_PAGE;
    int error = posix_memalign(data, huge ? HUGE_PAGE : PT_ALIGNMENT, (size_t)bytes);
    if (error != 0)
        return PT_FAIL("out of memory");
    if (huge) /* only a hint: huge pages spare matrix products many TLB misses */
        pt_linux_advise_pages(*data, bytes - bytes % HUGE_PAGE, true);
    return PT_OK;
}

static void unpin(pt_device *device, void *data) {
    free(data);
}

static void unreserve(pt_device *device, void *data, int64_t bytes) {
    if (bytes >= HUGE_PAGE) /* malloc might keep the pages */
        pt_linux_advise_pages(data, bytes - bytes % HUGE_PAGE, false);
    free(data);
}

static pt_status measure(pt_device *device, pt_memory_usage *usage) {
    *usage = pt_linux_memory();
    return PT_OK;
}

static pt_status copy(pt_device *device, pt_stream stream, pt_direction direction, void *to, const void *from,
                      int64_t bytes) {
    memcpy(to, from, (size_t)bytes);
    return PT_OK;
}

static pt_status zero(pt_device *device, void *data, int64_t bytes) {
    memset(data, 0, (size_t)bytes);
    return PT_OK;
}

/* Work is done as it is queued, so an event is only the time at which it was recorded. */
typedef struct {
    bool timed;
    double seconds;
} moment;

static pt_status create_event(pt_device *device, bool timed, pt_event **event) {
    moment *created;
    PT_NEW(created, 1);
    created->timed = timed;
    *event = (pt_event *)created;
    return PT_OK;
}

static void destroy_event(pt_device *device, pt_event *event) {
    free(event);
}

static pt_status record_event(pt_device *device, pt_event *event, pt_stream stream) {
    moment *recorded = (moment *)event;
    if (recorded->timed)
        recorded->seconds = device->request.shares_cores ? pt_clock_thread() : pt_clock_wall();
    return PT_OK;
}

static pt_status await_event(pt_device *device, pt_event *event, pt_stream stream) {
    return PT_OK;
}

static pt_status query_event(pt_device *device, pt_event *event, bool *reached) {
    *reached = true;
    return PT_OK;
}

static pt_status time_events(pt_device *device, pt_event *from, pt_event *to, double *seconds) {
    *seconds = ((moment *)to)->seconds - ((moment *)from)->seconds;
    return PT_OK;
}

#define ENTRY(name) .name = pt_cpu_##name,
#define SCRATCH_ENTRY(name, call_type) .name = pt_cpu_##name##_scratch,
static const pt_kernels kernels = {PT_FOR_EACH_KERNEL(ENTRY)};

const pt_backend pt_cpu_backend = {
    .has_host_memory = true,
    .is_synchronous = true,
    .is_cpu = true,
    .kernels = &kernels,
    .scratch = {PT_FOR_EACH_KERNEL_WITH_SCRATCH(SCRATCH_ENTRY)},
    .open = open_device,
    .close = pt_dnn_close,
    .reserve = reserve,
    .unreserve = unreserve,
    .measure = measure,
    .pin = reserve,
    .unpin = unpin,
    .copy = copy,
    .zero = zero,
    .lend_threads = lend_threads,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .await_event = await_event,
    .query_event = query_event,
    .time_events = time_events,
};
