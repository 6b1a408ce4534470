/* How many of its host's cores a worker may call its own. */
#pragma once

#include "parallel/comm/world.h"

typedef struct {
    double share;   /* of one core, or several: each counts for one over the workers that may run on it */
    int host_cores; /* that any worker of this host may run on */
} pt_cores;

/* Every worker calls it. It heeds affinity masks, as mpirun and Slurm set them, and a container's quota. */
pt_status pt_cores_divide(pt_world *world, pt_cores *cores);
