#include "parallel/placement/cores.h"

#include "runtime/base/control_groups.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    char host[PT_HOST_NAME_SIZE];
    cpu_set_t mask;
} affinity;

/* The `index`th number on a file's first line, or 0. */
static double number_in_file(const char *folder, const char *name, int index) {
    char line[64] = "", *rest = line;
    FILE *file = fopen(pt_phrase_of("%s/%s", folder, name).text, "re");
    if (!file)
        return 0;
    bool was_read = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    double number = 0;
    for (int i = 0; i <= index && was_read; i++)
        number = strtod(rest, &rest);
    return number;
}

static void keep_within_quota(void *cores, const char *group, bool is_unified) {
    double quota = number_in_file(group, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0),
           period = number_in_file(group, is_unified ? "cpu.max" : "cpu.cfs_period_us", is_unified);
    if (quota > 0 && period > 0)
        *(double *)cores = fmin(*(double *)cores, quota / period);
}

static pt_cores divide(const affinity *all, int count, const affinity *mine) {
    pt_cores cores = {0};
    for (int core = 0; core < CPU_SETSIZE; core++) {
        int users = 0;
        for (int rank = 0; rank < count; rank++)
            users += CPU_ISSET(core, &all[rank].mask) && strcmp(all[rank].host, mine->host) == 0;
        cores.host_cores += users > 0;
        if (users > 0 && CPU_ISSET(core, &mine->mask))
            cores.share += 1.0 / users;
    }
    return cores;
}

pt_status pt_cores_divide(pt_world *world, pt_cores *cores) {
    affinity mine = {0}, *all;
    memcpy(mine.host, world->host, sizeof mine.host);
    if (sched_getaffinity(0, sizeof mine.mask, &mine.mask) !=
        0) /* the host has more cores than a mask holds */
        for (long core = 0; core < pt_min(sysconf(_SC_NPROCESSORS_ONLN), CPU_SETSIZE); core++)
            CPU_SET(core, &mine.mask);
    PT_NEW(all, world->size);
    pt_status status = pt_world_all_gather(world, &mine, sizeof mine, all);
    *cores = divide(all, world->size, &mine);
    free(all);
    double quota = INFINITY;
    pt_control_groups_visit("cpu", keep_within_quota, &quota);
    cores->share = fmin(cores->share, quota / world->local_size) + 1e-9; /* so that three thirds make one */
    cores->host_cores = (int)fmin(cores->host_cores, ceil(quota));
    return status;
}
