#include "runtime/cpu/fixed_tiles.h"

#include "runtime/base/text.h"
#include "runtime/cpu/threads.h"

#include <stdatomic.h>

static pt_device lone_device(const pt_device *device, int thread) {
    pt_device lone = *device;
    lone.request.threads = 1;
    lone.request.fixes_tiles = false;
    lone.state = pt_dnn_state_of_thread(device, thread);
    return lone;
}

static pt_status size_one(const pt_device *device, const pt_fixed_tiles *tiles, int64_t *bytes) {
    pt_device lone = lone_device(device, 0);
    *bytes = 0;
    for (int i = 0; i < PT_LENGTH(tiles->kinds) && tiles->count > 0; i++) {
        int64_t own = 0;
        if (i == 0 || tiles->kinds[i] != tiles->kinds[i - 1])
            PT_TRY(tiles->size_scratch(&lone, tiles->call, tiles->kinds[i], &own));
        *bytes = pt_max(*bytes, pt_round_up(own, PT_ALIGNMENT));
    }
    return PT_OK;
}

pt_status pt_fixed_tiles_scratch(const pt_device *device, const pt_fixed_tiles *tiles, int64_t *bytes) {
    PT_TRY(size_one(device, tiles, bytes));
    *bytes *= pt_min(tiles->count, device->request.threads);
    return PT_OK;
}

typedef struct {
    const pt_device *device;
    const pt_fixed_tiles *tiles;
    int64_t scratch_bytes; /* of each thread */
    atomic_bool *has_failed;
    pt_phrase *reason; /* of the first to fail, on whichever thread */
} tiles_job;

static void tiles_work(const void *job, pt_range range, int part) {
    const tiles_job *all = job;
    pt_device lone = lone_device(all->device, part);
    lone.scratch.data = all->scratch_bytes > 0 ? (char *)lone.scratch.data + part * all->scratch_bytes : NULL;
    pt_thread_settings before = pt_threads_fix(1);
    for (int64_t tile = range.first; tile < range.first + range.count && !*all->has_failed; tile++)
        if (all->tiles->run(&lone, all->tiles->call, tile) != PT_OK &&
            !atomic_exchange(all->has_failed, true))
            *all->reason = pt_phrase_of("%s", pt_error_message());
    pt_threads_restore(before);
}

pt_status pt_fixed_tiles_run(const pt_device *device, const pt_fixed_tiles *tiles) {
    atomic_bool has_failed = false;
    pt_phrase reason;
    tiles_job job = {device, tiles, .has_failed = &has_failed, .reason = &reason};
    PT_TRY(size_one(device, tiles, &job.scratch_bytes));
    pt_cpu_parallel(device, tiles->count, 1, tiles_work, &job);
    return has_failed ? PT_FAIL("%s", reason.text) : PT_OK;
}
