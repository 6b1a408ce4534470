/* Where a job is computed: the workers, their devices, and what those cost. A session's are real, and a dry
 * run's are assumed. */
#pragma once

#include "launch/config/config.h"
#include "parallel/executor/executor.h"
#include "parallel/planner/cost_model.h"

/* What the others know of a worker. */
typedef struct {
    char host[PT_HOST_NAME_SIZE];
    char device[16], device_model[256];
    int threads;
    int sharers; /* of its device, itself included */
    pt_memory_budget budget;
    int64_t host_budget; /* its part of what is free on its host, for an offloaded optimizer; 0 if that isn't
                            known */
    int64_t workspace_bytes; /* that its device keeps */
    pt_time_breakdown times;
    pt_memory_counters memory;
    int64_t peak_resident_bytes; /* of the whole process, data and libraries included */
    uint64_t arithmetic;         /* a hash of what its bits depend on under train.pieces */
} pt_worker_report;

/* It must stay where it is. */
typedef struct {
    int size;
    pt_worker_report *workers; /* by rank */
    pt_placement placement;    /* this worker's, or in a dry run the first one's; so are the next three */
    pt_device device;          /* it stands for all in estimates; it isn't open for a GPU that isn't here */
    pt_memory_budget budget;
    int64_t host_budget;
    pt_cost_model costs; /* once they have been profiled */
} pt_cluster;

/* By the placement. It refuses a precision that the device lacks. */
pt_status pt_cluster_open_device(pt_cluster *cluster, pt_precision precision, bool has_pieces,
                                 const pt_listener *listener);
const pt_device *pt_cluster_device(const pt_cluster *cluster); /* NULL unless it is open */
/* Of a budget that is measured before the workers connect. NCCL then takes its buffers. */
pt_memory_budget pt_cluster_leave_buffers(const pt_cluster *cluster, const pt_layout_options *options,
                                          pt_memory_budget budget);
int64_t pt_host_budget_measure(int sharers);
/* What a worker needs of that budget. */
int64_t pt_cluster_host_need(const pt_cluster *cluster, const pt_memory_counters *memory);
/* Whether that is known to free the devices' memory. */
bool pt_cluster_can_offload(const pt_cluster *cluster);
uint64_t pt_cluster_host(const pt_cluster *cluster, int rank); /* equal for the workers of one */
/* Makes a layout for these workers, and maps their ranks onto its mesh. */
pt_status pt_cluster_lay_out(const pt_cluster *cluster, const pt_layout_options *options,
                             const pt_graph *graph, int64_t batch_size, const pt_listener *listener,
                             pt_layout *layout);
