/* Gives each worker a device and threads, and the job a transport. */
#pragma once

#include "parallel/placement/cores.h"
#include "parallel/placement/options.h"

/* Every worker calls it, and all get the same status. It opens no device. */
pt_status pt_placement_choose(pt_placement *placement, pt_world *world, const pt_device_options *options,
                              const pt_listener *listener);

/* Opens a communicator, as pt_communicator_open does. A fallback becomes the placement's transport. */
pt_status pt_placement_connect(pt_placement *placement, pt_communicator *communicator, pt_world *world,
                               pt_device *device, pt_mesh mesh, pt_transfer_needs needs);

/* Whether the slot's device opens, and runs a kernel. It needs no other worker. */
pt_status pt_placement_probe(const pt_device_options *options);

/* How many workers to start on this host when the user names no number: one for each GPU, and at least
 * `fewest` wherever workers may share a device. */
int pt_placement_default_workers(const pt_device_options *options, int fewest);

/* The steps of choosing that a plan takes too. */
int pt_placement_threads(const pt_device_options *options, double cores);
pt_status pt_placement_memory_limit(const pt_device_options *options, const pt_world *world, int64_t *limit);

/* The bytes that a worker may reserve on its open device. */
typedef struct {
    int64_t bytes;
    bool is_limit; /* the user's, rather than what is free */
} pt_memory_budget;

/* What is left once the libraries have their own: thread stacks, packing buffers, kernels that load late. */
int64_t pt_placement_leave_headroom(const pt_backend *backend, int threads, int64_t free_bytes);
pt_status pt_placement_measure_budget(const pt_placement *placement, pt_device *device, int workers,
                                      pt_memory_budget *budget);
