#include "launch/planning/snapshot_policy.h"

#include "launch/config/config.h"
#include "parallel/checkpoint/snapshot.h"

#include <math.h>

/* The promise is 3%, of which some goes to the kernel's own work on the disk. */
pt_snapshot_policy pt_snapshot_policy_of(const pt_config *config, bool restarts) {
    if (pt_config_text(config, "output", "snapshot_every"))
        return (pt_snapshot_policy){config->output.snapshot_every};
    return restarts ? (pt_snapshot_policy){2, 0.028} : (pt_snapshot_policy){0};
}

double pt_snapshot_period(pt_snapshot_policy policy, double cost) {
    return policy.share_of_time > 0 ? fmax(policy.seconds, cost / policy.share_of_time) : policy.seconds;
}

int64_t pt_plan_snapshot_bytes(const pt_plan *plan, int rank) {
    pt_executor_spec spec = pt_plan_executor_spec(plan, NULL, &plan->programs);
    return plan->job->purpose == PT_TO_TRAIN && plan->job->config->output.async_save
               ? pt_snapshot_bytes(&spec, rank)
               : 0;
}

/* A CPU worker also pays for its thread that writes, and worker 0 for reading all of it back. */
double pt_plan_snapshot_period(const pt_plan *plan, pt_snapshot_policy policy) {
    const double copy_rate = 6e9, write_rate = 2.5e9, read_rate = 5e9, disk_rate = 1e9; /* bytes a second */
    pt_executor_spec spec = pt_plan_executor_spec(plan, NULL, &plan->programs);
    double all = 0, most = 0;
    for (int file = 0; file < PT_STATE_FILES; file++)
        all += (double)pt_state_file_bytes(&spec, file);
    for (int rank = 0; rank < plan->cluster->size; rank++)
        most = fmax(most, (double)pt_plan_snapshot_bytes(plan, rank));
    const pt_placement *placement = &plan->cluster->placement;
    double cost =
        most == 0 ? all / disk_rate
        : placement->platform
            ? most / copy_rate
            : fmax(placement->crowding, 1) * (most / copy_rate + most / write_rate) + all / read_rate;
    return policy.seconds > 0 ? fmax(pt_snapshot_period(policy, cost), all / disk_rate) : 0;
}
