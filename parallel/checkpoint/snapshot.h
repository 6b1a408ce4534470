/* One worker's part of a checkpoint's files. The parts of all workers make the whole, each at offsets that
 * follow from the layout alone, so writing one takes no other worker, and may be left to a thread or a
 * process. */
#pragma once

#include "parallel/checkpoint/train_state.h"

/* Elements of one tensor that lie together in memory. */
typedef struct {
    int file;
    int64_t start; /* the tensor's first element, among the file's */
    pt_streamed_tensor tensor;
    const pt_parameter *parameter;
    int slice;
    pt_range own;   /* of the slice's elements */
    int64_t within; /* the first one's place in its bucket */
    int64_t place;  /* in the copy */
} pt_snapshot_part;

typedef struct {
    pt_executor *executor;
    pt_state_tensors tensors[PT_STATE_FILES];
    int64_t file_counts[PT_STATE_FILES]; /* elements */
    pt_snapshot_part *parts;
    int part_count;
    int64_t count; /* elements */
    float *copy;   /* on the host, once it is taken */
    float *statistics;
} pt_snapshot;

pt_status pt_snapshot_open(pt_snapshot *snapshot, pt_executor *executor);
void pt_snapshot_close(pt_snapshot *snapshot);
int64_t pt_snapshot_bytes(const pt_executor_spec *spec, int rank); /* of that worker's copy */

const float *pt_snapshot_find_live(const pt_snapshot *snapshot, const pt_snapshot_part *part,
                                   bool *is_offloaded);

/* Takes the copy's pages ahead of time, which can cost many times the copying. */
pt_status pt_snapshot_reserve(pt_snapshot *snapshot);
/* The executor is empty for these. The first copies all to the host. */
pt_status pt_snapshot_copy(pt_snapshot *snapshot);
/* The second, for a device with the host's memory, copies only the running statistics, which forward changes.
 * The rest can be written from where it lies, until the next update. */
pt_status pt_snapshot_keep_statistics(pt_snapshot *snapshot);
typedef enum { PT_FROM_COPY, PT_IN_PLACE } pt_snapshot_source;

/* The last bytes that a worker wrote to a file. */
typedef struct {
    int64_t offset, bytes;
    uint64_t checksum;
} pt_written_span;

/* One worker creates the files in a folder, with their headers. Then each writes and syncs its parts. */
pt_status pt_snapshot_create_files(const pt_snapshot *snapshot, const char *folder);
pt_status pt_snapshot_write(const pt_snapshot *snapshot, pt_snapshot_source source, const char *folder,
                            pt_written_span last[PT_STATE_FILES]);
/* Some file systems, such as those over object stores, keep only one writer's changes to a file. */
pt_status pt_snapshot_check_written(const char *folder, const pt_written_span spans[PT_STATE_FILES]);
