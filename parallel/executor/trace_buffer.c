#include "parallel/executor/trace_buffer.h"

#include "runtime/base/clock.h"

#include <math.h>
#include <string.h>

enum { MOST_STINTS = 200000, PINGS = 8 };

static pt_status pass_time(pt_world *world, int peer, bool sends, double *time) {
    pt_request request = {0};
    PT_TRY(sends ? pt_world_send(world, PT_CHANNEL_FILES, peer, time, sizeof *time, &request)
                 : pt_world_receive(world, PT_CHANNEL_FILES, peer, time, sizeof *time, &request));
    return pt_world_finish(world, &request, "another worker's clock");
}

/* Worker 0 is taken to have read its clock in the middle of the quickest round trip. */
static pt_status compare_clocks(pt_world *world, int rank, double *ahead) {
    double quickest = INFINITY;
    for (int ping = 0; ping < PINGS; ping++) {
        double sent = pt_clock_wall(), theirs = 0;
        PT_TRY(pass_time(world, rank - world->rank, world->rank > 0, &theirs));
        theirs = pt_clock_wall();
        PT_TRY(pass_time(world, rank - world->rank, world->rank == 0, &theirs));
        double trip = pt_clock_wall() - sent;
        if (trip < quickest && world->rank > 0) {
            quickest = trip;
            *ahead = sent + trip / 2 - theirs;
        }
    }
    return PT_OK;
}

pt_status pt_recording_open(pt_recording *recording, pt_world *world, int64_t only_step) {
    *recording = (pt_recording){only_step, pt_clock_wall()};
    PT_TRY(pt_world_broadcast(world, &recording->origin, sizeof recording->origin, 0));
    double ahead = 0; /* the workers of one host have one clock */
    for (int rank = 1; rank < world->size; rank++)
        if (strcmp(world->hosts[rank], world->hosts[0]) != 0 && (world->rank == 0 || world->rank == rank))
            PT_TRY(compare_clocks(world, rank, &ahead));
    recording->origin += ahead;
    return PT_OK;
}

void pt_recording_close(pt_recording *recording) {
    free(recording->stints);
    *recording = (pt_recording){0};
}

bool pt_recording_is_full(const pt_recording *recording) {
    return recording->count >= MOST_STINTS;
}

bool pt_recording_wants(const pt_recording *recording, int64_t step, bool is_training) {
    return recording->only_step < 0 ? !pt_recording_is_full(recording)
                                    : is_training && step == recording->only_step;
}

pt_status pt_recording_add(pt_recording *recording, const pt_timesheet *sheet, int64_t step,
                           bool is_training) {
    for (const pt_timesheet_entry *entry = sheet->entries; entry + 1 < sheet->entries + sheet->count;
         entry++) {
        PT_GROW(recording->stints, recording->count);
        recording->stints[recording->count++] = (pt_stint){entry->wall - recording->origin,
                                                           entry[1].wall - entry->wall,
                                                           step,
                                                           is_training,
                                                           entry->activity,
                                                           entry->place.phase};
    }
    return PT_OK;
}

const char *pt_stint_name(const pt_stint *stint) {
    return stint->activity == PT_COMPUTING       ? pt_phase_names[stint->phase.kind]
           : stint->activity == PT_COMMUNICATING ? "communication"
                                                 : "idle";
}
