/* oneDNN divides its work by the threads, and so sums in another order on another number. Where a device
 * `fixes_tiles`, a kernel cuts its work by the sizes alone, and each tile runs on a device of one thread. */
#pragma once

#include "runtime/cpu/internal.h"

typedef struct {
    const void *call;
    int64_t count;
    /* Each of these is for one tile. */
    pt_status (*size_scratch)(pt_device *lone, const void *call, int64_t tile, int64_t *bytes);
    pt_status (*run)(pt_device *lone, const void *call, int64_t tile);
    int64_t kinds[4]; /* tiles, among which is one of every size */
} pt_fixed_tiles;

/* For all threads together. They use the front of the device's scratch. */
pt_status pt_fixed_tiles_scratch(const pt_device *device, const pt_fixed_tiles *tiles, int64_t *bytes);
pt_status pt_fixed_tiles_run(const pt_device *device, const pt_fixed_tiles *tiles);
