/* What a device is: memory, streams of queued work, and kernels. Each back end fills in one pt_backend,
 * and nothing outside its folder knows more of it. device.h, tensor.h and allocator.h work on these. */
#pragma once

#include "runtime/device/watchdog.h"
#include "runtime/kernels/kernels.h"
#include "runtime/memory/ledger.h"

enum { PT_ALIGNMENT = 256 };

typedef struct pt_device pt_device;
typedef struct pt_block pt_block;

typedef struct {
    pt_block *blocks; /* by segment, then by address */
    pt_block *gaps;   /* those of them that are free, in the same order */
    pt_memory_counters counters;
    pt_ledger ledger;
    int64_t limit;         /* of the reserved bytes; 0: none */
    int64_t refused_bytes; /* of the last block that couldn't be had, or 0 */
} pt_allocator;

typedef struct {
    void *data;
    pt_shape shape;
    pt_type type;
    pt_block *block; /* NULL where the tensor only borrows its memory */
} pt_tensor;

/* Work on one stream runs in order. Streams are ordered against each other by events alone. */
typedef enum {
    PT_STREAM_COMPUTE,
    PT_STREAM_COPY,
    PT_STREAM_COMMUNICATION, /* the first of three, one for each queue of transfers */
    PT_STREAM_COUNT = PT_STREAM_COMMUNICATION + 3
} pt_stream;

typedef enum { PT_TO_DEVICE, PT_TO_HOST, PT_WITHIN_DEVICE } pt_direction;

/* A point in a stream. One that was never recorded counts as reached. */
typedef struct pt_event pt_event;
/* Work that was captured, and can be queued again with one call. */
typedef struct pt_captured pt_captured;

typedef enum {
    PT_PRECISION_FP32,
    PT_PRECISION_TF32,
    PT_PRECISION_BF16,
    PT_PRECISION_FP16,
    PT_PRECISION_COUNT
} pt_precision;

typedef struct {
    int index;         /* among the back end's devices */
    int threads;       /* of the host, for kernels that run there */
    bool shares_cores; /* with other workers, so that wall time overstates this worker's work */
    bool allows_tf32;  /* in products of PT_F32 */
    bool autotunes;    /* algorithms may be chosen by timing them */
    pt_deadline deadline;
    bool fixes_tiles; /* so that results have the same bits on any number of threads */
} pt_device_request;

typedef struct {
    bool has_host_memory; /* so nothing need be copied */
    bool is_synchronous;  /* work is done by the time that the call which queues it returns */
    bool is_cpu;          /* it computes on the host's cores, in small tiles and in any precision */
    bool is_meta;         /* its memory, pinned too, has no content that the host could touch */
    const pt_kernels *kernels;
    pt_scratch_sizes scratch;

    pt_status (*open)(pt_device *device);
    void (*close)(pt_device *device);
    /* Loads what convolutions need, and refuses if it is missing. Optional. */
    pt_status (*prepare_convolutions)(pt_device *device);

    /* For the allocator. Segments start on PT_ALIGNMENT bytes. */
    pt_status (*reserve)(pt_device *device, int64_t bytes, void **data);
    void (*unreserve)(pt_device *device, void *data, int64_t bytes);
    pt_status (*measure)(pt_device *device, pt_memory_usage *usage);
    /* Host memory that copies reach without blocking the host. */
    pt_status (*pin)(pt_device *device, int64_t bytes, void **data);
    void (*unpin)(pt_device *device, void *data);

    /* The host's side is pinned, and is left alone until the stream has passed the copy. */
    pt_status (*copy)(pt_device *device, pt_stream stream, pt_direction direction, void *to, const void *from,
                      int64_t bytes);
    pt_status (*zero)(pt_device *device, void *data, int64_t bytes); /* on the compute stream */

    /* Has each of the threads that run its kernels call `work`, and waits for them. Optional. */
    void (*lend_threads)(pt_device *device, void (*work)(void *context), void *context);
    /* For code that queues work itself: makes the device this thread's, and gives the vendor's handle.
     * Optional. */
    pt_status (*lend_stream)(pt_device *device, pt_stream stream, void **handle);

    pt_status (*create_event)(pt_device *device, bool timed, pt_event **event);
    void (*destroy_event)(pt_device *device, pt_event *event);
    pt_status (*record_event)(pt_device *device, pt_event *event, pt_stream stream);
    pt_status (*await_event)(pt_device *device, pt_event *event, pt_stream stream); /* not on the host */
    pt_status (*query_event)(pt_device *device, pt_event *event, bool *reached);
    /* Both events are timed, and reached. */
    pt_status (*time_events)(pt_device *device, pt_event *from, pt_event *to, double *seconds);

    /* From the first call to the second, work on the compute stream, and on those that follow its events, is
     * recorded and not run. The second gives NULL, and its reason as the error, if that has failed. Optional.
     */
    pt_status (*begin_capture)(pt_device *device);
    pt_captured *(*end_capture)(pt_device *device);
    pt_status (*replay)(pt_device *device, pt_captured *captured);
    void (*destroy_captured)(pt_device *device, pt_captured *captured);
    /* As record_event, in a capture: each replay records the event, which can then be queried and timed. */
    pt_status (*record_in_replays)(pt_device *device, pt_event *event);

    /* Names the work queued in between, for the vendor's profiler. Optional. */
    void (*begin_range)(const char *name);
    void (*end_range)(void);
} pt_backend;

struct pt_device {
    const pt_backend *backend;
    pt_kernels kernels[1]; /* the back end's, with their scratch taken for them */
    pt_device_request request;
    char name[16];   /* "cpu", "cuda:1" */
    char model[256]; /* the processor's or the card's own name */
    void *state;     /* the back end's */
    bool is_lost;    /* its queued work may never end, and giving memory back would wait for that */
    bool multiplies_natively[PT_PRECISION_COUNT];
    bool can_fuse_attention;
    pt_allocator allocator;
    pt_tensor workspace;                     /* that the back end keeps while it is open */
    pt_tensor scratch;                       /* of the kernel being queued */
    pt_watchdog *watchdog;                   /* of a back end whose calls may block */
    const pt_step_scalars *captured_scalars; /* set while it captures, and on the device */
    struct pt_meter *meter;                  /* while one is attached */
};
