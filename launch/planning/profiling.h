/* Measures what a job's model costs on a cluster's workers and their links. */
#pragma once

#include "launch/planning/plan.h"

/* Every worker calls it, with its device open, and all get the same costs. It leaves the device's memory and
 * peaks as it found them, and the communicator closed. */
pt_status pt_profile_workers(pt_cluster *cluster, const pt_job *job, pt_world *world,
                             pt_communicator *communicator);
/* For a dry run: this process's device stands for all, and the links are a guess. */
pt_status pt_profile_alone(pt_cluster *cluster, const pt_job *job);
/* Opens the cluster's costs, with each worker's host. */
pt_status pt_profiling_begin(pt_cluster *cluster, const pt_job *job);
