#include "parallel/placement/cores.h"

#include "runtime/base/linux.h"

#include <math.h>
#include <string.h>

typedef struct {
    char host[PT_HOST_NAME_SIZE];
    bool cores[PT_MAX_CORES];
} affinity;

static pt_cores divide(const affinity *all, int count, const affinity *mine) {
    pt_cores cores = {0};
    for (int core = 0; core < PT_MAX_CORES; core++) {
        int users = 0;
        for (int rank = 0; rank < count; rank++)
            users += all[rank].cores[core] && strcmp(all[rank].host, mine->host) == 0;
        cores.host_cores += users > 0;
        if (users > 0 && mine->cores[core])
            cores.share += 1.0 / users;
    }
    return cores;
}

pt_status pt_cores_divide(pt_world *world, pt_cores *cores) {
    affinity mine = {0}, *all;
    memcpy(mine.host, world->host, sizeof mine.host);
    pt_linux_affinity(mine.cores);
    PT_NEW(all, world->size);
    pt_status status = pt_world_all_gather(world, &mine, sizeof mine, all);
    *cores = divide(all, world->size, &mine);
    free(all);
    double quota = pt_linux_core_quota();
    cores->share = fmin(cores->share, quota / world->local_size) + 1e-9; /* so that three thirds make one */
    cores->host_cores = (int)fmin(cores->host_cores, ceil(quota));
    return status;
}
