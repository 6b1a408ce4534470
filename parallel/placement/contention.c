#include "parallel/placement/contention.h"

#include <math.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

#define FEWEST_SECONDS 0.1 /* that tell anything, since the system counts in hundredths */

pt_core_use pt_core_use_now(const pt_world *world) {
    pt_core_use use = {XXH64(world->host, strlen(world->host), 0), .own = (double)clock() / CLOCKS_PER_SEC};
    pt_linux_affinity(use.cores);
    pt_linux_core_times(use.cores, &use.busy, &use.total);
    return use;
}

/* A worker is taken to spread its time evenly over its cores. */
static double seconds_on_cores_of(const pt_core_use *worker, const pt_core_use *other) {
    int all = 0, common = 0;
    for (int core = 0; core < PT_MAX_CORES && other->host == worker->host; core++) {
        all += other->cores[core];
        common += other->cores[core] && worker->cores[core];
    }
    return common > 0 ? other->own * common / all : 0;
}

double pt_contention_of(const pt_core_use *workers, int count) {
    double worst = 0;
    for (const pt_core_use *worker = workers; worker < workers + count; worker++) {
        double taken = worker->busy;
        for (int i = 0; i < count; i++)
            taken -= seconds_on_cores_of(worker, &workers[i]);
        worst = taken > FEWEST_SECONDS ? fmax(worst, taken / worker->total) : worst;
    }
    return worst;
}

pt_status pt_contention_measure(pt_world *world, const pt_core_use *start, pt_phrase *busy) {
    pt_core_use since = pt_core_use_now(world), *workers;
    since.busy -= start->busy;
    since.total -= start->total;
    since.own -= start->own;
    PT_NEW(workers, world->size);
    pt_status status = pt_world_all_gather(world, &since, sizeof since, workers);
    *busy = pt_contention_describe(status == PT_OK ? pt_contention_of(workers, world->size) : 0);
    free(workers);
    return status;
}

pt_phrase pt_contention_describe(double share) {
    return share < PT_BUSY_SHARE
               ? (pt_phrase){""}
               : pt_phrase_of(
                     "machine is busy: other programs took %.0f%% of a worker's cores during the timing",
                     100 * share);
}
