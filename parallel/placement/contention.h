/* How much of the workers' cores other programs take, which makes any timing unsure. */
#pragma once

#include "parallel/comm/world.h"
#include "runtime/base/linux.h"

#define PT_BUSY_SHARE 0.2

/* A worker's, in seconds. */
typedef struct {
    uint64_t host;
    bool cores[PT_MAX_CORES];
    double busy, total; /* of those cores */
    double own;         /* of its process */
} pt_core_use;

pt_core_use pt_core_use_now(const pt_world *world);
/* Describes the worst worker's since `start`. All workers call it. */
pt_status pt_contention_measure(pt_world *world, const pt_core_use *start, pt_phrase *busy);
double pt_contention_of(const pt_core_use *workers, int count);
/* Empty on a quiet machine. */
pt_phrase pt_contention_describe(double share);
