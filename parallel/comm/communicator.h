/* Moves tensors between the workers' devices, by one transport for the whole job.
 *
 * Transfers are posted in groups. A group follows all that was queued on the compute stream before it, and
 * waiting for it makes later work on that stream follow the group. Either call may block the host, and in
 * between the buffers belong to the communicator. There are no tags: transfers between two workers match in
 * order, and a process group's members post its collectives in one order.
 *
 * A group stands in one of three queues. Those of a queue run in order, and the queues beside each other
 * where the transport can. */
#pragma once

#include "parallel/comm/mesh.h"
#include "parallel/comm/world.h"
#include "runtime/device/device.h"

/* Collectives are in place. For reduce-scatter and all-gather, the data are equal parts, one a member. */
typedef enum {
    PT_TRANSFER_SEND,
    PT_TRANSFER_RECEIVE,
    PT_TRANSFER_ALL_REDUCE,     /* leaves the same bits on every member */
    PT_TRANSFER_REDUCE_SCATTER, /* each member gets the sum of its own part */
    PT_TRANSFER_ALL_GATHER,     /* each member's own part goes to all */
    PT_TRANSFER_BROADCAST,      /* from the first member, for a transport that `can_broadcast` */
} pt_transfer_kind;

typedef enum {
    PT_QUEUE_BULK,
    PT_QUEUE_URGENT, /* among replicas, for what compute will soon wait for */
    PT_QUEUE_TENSOR, /* all that is among slices */
    PT_QUEUES
} pt_queue;

_Static_assert(PT_STREAM_COMMUNICATION + PT_QUEUES == PT_STREAM_COUNT, "each queue has a stream");

/* One of no elements is skipped, on both sides. */
typedef struct {
    pt_transfer_kind kind;
    int peer;        /* the other rank, of a send or receive */
    pt_mesh_dim dim; /* of the other kinds */
    void *data;
    int64_t count;
    pt_type type; /* for a sum, a real one of 16 bits or more */
    bool is_urgent;
    bool is_of_pieces; /* a send or receive within a round of train.pieces' sums, which both sides tend */
} pt_transfer;

pt_transfer pt_transfer_of(pt_transfer_kind kind, int peer, const pt_tensor *tensor);
bool pt_transfer_is_collective(const pt_transfer *transfer);

/* What a worker's transfers will need. */
typedef struct {
    const bool *peers;     /* by rank, those that it will send to or receive from; or NULL */
    bool has_urgent_queue; /* the same on all workers; without one, urgent transfers join the bulk */
    bool is_muted;         /* so it calls on no other worker */
} pt_transfer_needs;

typedef struct pt_communicator pt_communicator;
typedef struct pt_group pt_group;

typedef struct {
    const char *name;
    bool can_broadcast;
    /* Every worker calls it. If it fails on all together, it leaves nothing under way. */
    pt_status (*open)(pt_communicator *communicator);
    void (*close)(pt_communicator *communicator);
    pt_status (*post)(pt_communicator *communicator, pt_queue queue, const pt_transfer *transfers, int count,
                      pt_group **group);
    pt_status (*wait)(pt_communicator *communicator, pt_group *group,
                      const char *what); /* and forgets the group */
    pt_status (*progress)(pt_communicator *communicator, bool *advanced);
} pt_transport;

struct pt_communicator {
    const pt_transport *transport;
    pt_world *world;
    pt_device *device;
    pt_mesh mesh;
    pt_transfer_needs needs; /* with the peers only while it opens */
    void *state;             /* the transport's */
    bool needs_host;         /* some transfer advances only while the host calls progress */
    bool is_muted;           /* nothing moves */
    double host_seconds;     /* spent moving data, where the device is the host */
};

extern const pt_transport pt_mpi_transport;    /* for devices whose memory is the host's */
extern const pt_transport pt_staged_transport; /* MPI for those whose memory isn't */

/* It must stay where it is: while it is open, every wait of the world advances it. */
pt_status pt_communicator_open(pt_communicator *communicator, const pt_transport *transport, pt_world *world,
                               pt_device *device, pt_mesh mesh, pt_transfer_needs needs);
/* For a device that only counts, in a world that needn't exist. */
pt_status pt_communicator_open_muted(pt_communicator *communicator, pt_world *world, pt_device *device,
                                     pt_mesh mesh, pt_transfer_needs needs);
void pt_communicator_close(pt_communicator *communicator);

/* The first transfer chooses the queue. `*group` is NULL if there was nothing to move. */
pt_status pt_communicator_post(pt_communicator *communicator, const pt_transfer *transfers, int count,
                               pt_group **group);
pt_status pt_communicator_wait(pt_communicator *communicator, pt_group *group, const char *what);
/* Posts a group and waits for it. */
pt_status pt_communicator_run(pt_communicator *communicator, const pt_transfer *transfers, int count,
                              const char *what);

pt_process_group pt_communicator_group(const pt_communicator *communicator, pt_mesh_dim kind);
bool pt_communicator_has_queue(const pt_communicator *communicator, pt_queue queue);

/* Makes the host wait, within the deadline, until the device has reached an event. */
pt_status pt_host_await(pt_world *world, pt_device *device, pt_event *event, const char *what);
/* The same for all that is queued on the compute stream. */
pt_status pt_host_await_compute(pt_world *world, pt_device *device, const char *what);
