/* A machine profile: the hosts, devices and links of a cluster, as JSON. bench saves it; plan reads it. */
#pragma once

#include "launch/planning/cluster.h"

#include <jansson.h>

typedef struct {
    char name[256];
    const pt_platform *platform; /* NULL for a CPU */
    int host;                    /* its number */
    int threads;
    int64_t memory; /* that a worker may reserve */
    pt_speeds speeds;
} pt_profile_device;

typedef struct {
    pt_profile_device *devices; /* by rank */
    int count, host_count;
    pt_link within_host, between_hosts;
    bool is_from_data_sheet; /* so its memory has NCCL's in it */
} pt_profile;

/* `path` may be the name of a data sheet instead. */
pt_status pt_profile_read(pt_profile *profile, const char *path, pt_precision precision,
                          const pt_listener *listener);
void pt_profile_destroy(pt_profile *profile);

/* Of workers that have been profiled. */
json_t *pt_profile_document(const pt_cost_model *costs, pt_precision precision,
                            const pt_worker_report *workers);
