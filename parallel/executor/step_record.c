#include "parallel/executor/step_record.h"

#include "runtime/base/clock.h"

#include <math.h>

void pt_time_breakdown_add(pt_time_breakdown *times, const pt_step_record *record) {
    times->steps++;
    times->samples += record->samples;
    times->compute_seconds += record->compute_seconds;
    times->communication_seconds += record->communication_seconds;
    times->batch_wait_seconds += record->batch_wait_seconds;
    times->paused_seconds += record->paused_seconds;
    pt_gpu_tally_add(&times->gpu, &record->gpu);
}

double pt_paused_clock(const pt_world *world) {
    return pt_clock_wall() - pt_clock_thread() - world->slept_seconds -
           (world->shares_cores ? pt_clock_queued() : 0);
}

void pt_step_records_discount(pt_step_record *records, pt_mesh mesh) {
    for (int stage = 0; stage < mesh.stages; stage++) {
        double least = INFINITY;
        for (int member = 0; member < pt_mesh_stage_size(mesh); member++)
            least = fmin(least, records[pt_mesh_member(mesh, stage, member)].communication_seconds);
        for (int member = 0; member < pt_mesh_stage_size(mesh); member++)
            records[pt_mesh_member(mesh, stage, member)].communication_seconds = least;
    }
}
