/* Gives each worker a device and threads, and the job a transport. */
#pragma once

#include "parallel/comm/communicator.h"
#include "parallel/placement/cores.h"
#include "runtime/base/notice.h"

typedef enum { PT_DEVICE_AUTO, PT_DEVICE_CPU, PT_DEVICE_CUDA } pt_device_type;
typedef enum { PT_TRANSPORT_AUTO, PT_TRANSPORT_NCCL, PT_TRANSPORT_MPI } pt_transport_choice;

typedef enum { PT_ATTENTION_AUTO, PT_ATTENTION_FUSED, PT_ATTENTION_PLAIN } pt_attention_choice;

typedef struct {
    pt_device_type type;
    pt_reals ids;           /* GPUs by local rank; whole numbers */
    int64_t threads;        /* 0: the worker's share of the cores */
    pt_reals memory_limits; /* bytes: one for all, or by rank, or by local rank */
    bool autotune;
    double timeout;
    pt_transport_choice transport;
    pt_attention_choice attention;
} pt_device_options;

typedef struct {
    const pt_backend *backend;
    pt_device_request request;
    const pt_transport *transport;
    const pt_transport *fallback; /* should that fail to connect; or NULL */
    pt_listener listener;         /* that hears of it */
    int sharers;                  /* of its device's memory, itself included */
    double crowding;              /* how many workers take turns on its cores or its GPU; 1 if none do */
    int64_t memory_limit;         /* 0: none */
    int cores;                    /* its share of them, and at least 1 */
    pt_phrase sharing;            /* "4 workers share 2 cores", or nothing */
} pt_placement;

/* Every worker calls it, and all get the same status. It opens no device. */
pt_status pt_placement_choose(pt_placement *placement, pt_world *world, const pt_device_options *options,
                              const pt_listener *listener);

/* Opens a communicator, as pt_communicator_open does. A fallback becomes the placement's transport for good.
 */
pt_status pt_placement_connect(pt_placement *placement, pt_communicator *communicator, pt_world *world,
                               pt_device *device, pt_mesh mesh, const bool *peers);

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
