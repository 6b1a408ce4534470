/* Times each kernel of a config's training step, beside the least that the device could take for it. */
#pragma once

#include "launch/train/trainer.h"
#include "runtime/device/meter.h"

typedef struct {
    pt_session session;
    pt_outcome outcome;    /* of as many steps with nothing between their kernels */
    pt_meter meter;        /* of this worker */
    int steps;             /* that it has seen */
    bool is_by_data_sheet; /* the roofline, which else is measured */
} pt_kernel_bench;

/* Every worker calls it. */
pt_status pt_kernel_bench_run(pt_kernel_bench *bench, pt_world *world, const pt_config *config,
                              const pt_listener *listener);
void pt_kernel_bench_close(pt_kernel_bench *bench);
