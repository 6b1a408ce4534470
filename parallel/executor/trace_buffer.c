#include "parallel/executor/trace_buffer.h"

#include "runtime/base/clock.h"

#include <math.h>
#include <string.h>

enum { MOST_EVENTS = 200000, PINGS = 8 };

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

pt_status pt_trace_buffer_open(pt_trace_buffer *trace, pt_world *world, bool takes_all) {
    *trace = (pt_trace_buffer){takes_all, pt_clock_wall()};
    PT_TRY(pt_world_broadcast(world, &trace->origin, sizeof trace->origin, 0));
    double ahead = 0; /* the workers of one host have one clock */
    for (int rank = 1; rank < world->size; rank++)
        if (strcmp(world->hosts[rank], world->hosts[0]) != 0 && (world->rank == 0 || world->rank == rank))
            PT_TRY(compare_clocks(world, rank, &ahead));
    trace->origin += ahead;
    return PT_OK;
}

void pt_trace_buffer_close(pt_trace_buffer *trace) {
    free(trace->all.events);
    for (int kept = 0; kept < PT_KEPT_STEPS; kept++)
        free(trace->kept[kept].timeline.events);
    *trace = (pt_trace_buffer){0};
}

bool pt_trace_buffer_is_full(const pt_trace_buffer *trace) {
    return trace->all.count >= MOST_EVENTS;
}

pt_status pt_trace_buffer_add(const pt_trace_buffer *trace, pt_trace_events *list, const pt_step_timer *timer,
                              int64_t step, bool is_training) {
    static const pt_activity order[] = {PT_COMPUTING, PT_AWAITING_DATA, PT_IDLING, PT_COMMUNICATING};
    const double shortest_idling = 1e-6; /* less lies between the readings of two clocks */
    for (const pt_step_timer_entry *entry = timer->entries; entry + 1 < timer->entries + timer->count;
         entry++) {
        double start = entry->wall - trace->origin;
        for (int i = 0; i < PT_LENGTH(order); start += entry->seconds[order[i++]]) {
            double seconds = entry->seconds[order[i]];
            if (order[i] == PT_IDLING ? seconds < shortest_idling
                                      : seconds == 0 && order[i] != entry->activity)
                continue;
            PT_GROW(list->events, list->count);
            list->events[list->count++] =
                (pt_trace_event){start, seconds, step, is_training, order[i], entry->place.phase};
        }
    }
    return PT_OK;
}

const char *pt_trace_event_name(const pt_trace_event *event) {
    static const char *const names[] = {
        [PT_COMMUNICATING] = "communication", [PT_AWAITING_DATA] = "data", [PT_IDLING] = "idle"};
    return event->activity == PT_COMPUTING ? pt_phase_names[event->phase.kind] : names[event->activity];
}
