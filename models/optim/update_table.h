/* Some of a worker's trained parameters, as the segments that the update kernel goes through. The table
 * numbers their elements within its shards, bucket by bucket, and moments are stored in that order. */
#pragma once

#include "models/stage.h"
#include "runtime/device/mirror.h"

typedef enum { PT_ALL_PARAMETERS, PT_MUON_MATRICES, PT_OTHER_PARAMETERS } pt_parameter_choice;

typedef struct {
    pt_update_segment *segments; /* on the host */
    int count;
    int *firsts;     /* each bucket's first segment, and then the count */
    int64_t *starts; /* likewise, its first element */
    pt_mirror mirror;
} pt_update_table;

/* Its weights are those of `target`, or with PT_WEIGHT_ARRAYS, the gradients themselves. */
pt_status pt_update_table_open(pt_update_table *table, const pt_stage *stage, pt_parameter_choice choice,
                               pt_weight_array target, double weight_decay);
void pt_update_table_close(pt_update_table *table, pt_device *device);

pt_segment_table pt_update_table_rows(const pt_update_table *table, pt_range buckets); /* on the device */
/* The number of an element of a bucket's shard, which the table has. */
int64_t pt_update_table_number(const pt_update_table *table, const pt_stage *stage, int bucket,
                               int64_t element);
