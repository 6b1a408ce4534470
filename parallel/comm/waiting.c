/* How workers wait for each other, and agree that something went wrong. */

#include "parallel/comm/watchdog.h"
#include "runtime/base/clock.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* A worker with cores of its own polls through a short wait; one that shares them yields at once. Both then
 * sleep, for a fraction of the time waited so far, so that waking late costs little. */
static void rest(pt_world *world, double now, double waited) {
    const double patience = world->shares_cores ? 100e-6 : 20e-3, longest_sleep = 1e-3, latest_waking = 2e-3;
    if (waited > patience) {
        nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * fmin(waited / 32, longest_sleep))}, NULL);
        world->slept_seconds += fmin(pt_clock_wall() - now, longest_sleep + latest_waking);
    } else if (world->shares_cores) {
        sched_yield();
    }
}

/* Workers stall together. Later ranks hold out a little longer, so that one of them tells the user. */
static double deadline_of(const pt_world *world) {
    return world->timeout + 0.5 * (double)pt_min(world->rank, 3);
}

pt_deadline pt_world_watchdog_deadline(const pt_world *world) {
    const double after_all_waits = 4;
    pt_deadline deadline = {world->timeout, world->lost_status};
    if (world->size > 1) {
        deadline.seconds += after_all_waits + (double)pt_min(world->rank, 3);
        snprintf(deadline.who, sizeof deadline.who, "worker %d on %.64s: ", world->rank, world->host);
    }
    return deadline;
}

static pt_status give_up(pt_world *world, const char *what) {
    world->has_stalled = true;
    char findings[PT_MESSAGE_SIZE - 512] = "";
    pt_watchdog_query_ranks(world, what, findings, sizeof findings - 1);
    return PT_FAIL("no progress in %g s: %s. If a step really takes that long, raise device.timeout%s%s",
                   world->timeout, findings, world->stall_advice ? ". " : "",
                   world->stall_advice ? world->stall_advice : "");
}

pt_status pt_world_wait(pt_world *world, pt_condition *condition, void *context, const char *what) {
    const double long_wait = 0.1, longest_turn = 0.5;
    bool met = false;
    PT_TRY(condition(context, &met));
    for (double since = pt_clock_wall(), last = since; !met;) {
        bool advanced = false;
        if (world->progress)
            PT_TRY(world->progress(world->progress_context, &advanced));
        PT_TRY(condition(context, &met));
        double now = pt_clock_wall();
        since += fmax(now - last - longest_turn, 0); /* it was suspended, and so were the others */
        last = now;
        /* One who asks where the others are will tell the user. */
        if (met || advanced || (now - since > long_wait && pt_watchdog_answer_ranks(world, what)))
            since = now;
        else if (now - since > deadline_of(world))
            return give_up(world, what);
        else
            rest(world, now, now - since);
    }
    return PT_OK;
}

static pt_status is_done(void *context, bool *met) {
    pt_request *request = context;
    PT_TRY(pt_request_test(request));
    *met = !request->pending;
    return PT_OK;
}

pt_status pt_world_finish(pt_world *world, pt_request *request, const char *what) {
    return pt_world_wait(world, is_done, request, what);
}

pt_status pt_world_share_first(pt_world *world, bool has, void *value, int bytes) {
    bool *haves;
    PT_NEW(haves, world->size);
    pt_status status = pt_world_all_gather(world, &has, sizeof has, haves);
    const bool *first = memchr(haves, true, (size_t)world->size);
    if (status == PT_OK && first)
        status = pt_world_broadcast(world, value, bytes, (int)(first - haves));
    free(haves);
    return status;
}

static pt_status share_first_error(pt_world *world, const pt_status *statuses) {
    int first = -1, failures = 0;
    for (int rank = world->size - 1; rank >= 0; rank--)
        if (statuses[rank] != PT_OK) {
            first = rank;
            failures++;
        }
    if (failures == 0)
        return PT_OK;
    /* Worker 0 alone handles the run's folder, so its refusals need no name. */
    if (first == world->rank && failures < world->size && (first > 0 || statuses[first] == PT_FAILED))
        pt_error_prefix("worker %d on %s", world->rank, world->host);
    char message[PT_MESSAGE_SIZE] = "";
    snprintf(message, sizeof message, "%s", pt_error_message());
    PT_TRY(pt_world_broadcast(world, message, sizeof message, first));
    pt_error_set("%s", message);
    world->failed_together = true;
    return statuses[first];
}

pt_status pt_world_agree(pt_world *world, pt_status status) {
    if (world->has_stalled)
        return status;
    pt_status *statuses;
    PT_NEW(statuses, world->size);
    pt_status agreed = pt_world_all_gather(world, &status, sizeof status, statuses);
    if (agreed == PT_OK)
        agreed = share_first_error(world, statuses);
    free(statuses);
    return agreed;
}

pt_status pt_world_broadcast_text(pt_world *world, char **text) {
    int size = world->rank == 0 && *text ? (int)strlen(*text) + 1 : 0;
    PT_TRY(pt_world_broadcast(world, &size, sizeof size, 0));
    if (world->rank > 0) {
        free(*text);
        *text = NULL;
        if (size > 0)
            PT_NEW(*text, size);
    }
    return size > 0 ? pt_world_broadcast(world, *text, size, 0) : PT_OK;
}

static pt_status move_with_first(pt_world *world, int rank, void *data, int64_t bytes) {
    for (int64_t first = 0; first < bytes; first += PT_LARGEST_MESSAGE) {
        int64_t some = pt_min(bytes - first, PT_LARGEST_MESSAGE);
        pt_request request = {0};
        PT_TRY(world->rank == 0
                   ? pt_world_receive(world, PT_CHANNEL_FILES, rank, (char *)data + first, some, &request)
                   : pt_world_send(world, PT_CHANNEL_FILES, 0, (char *)data + first, some, &request));
        PT_TRY(pt_world_finish(world, &request, "a worker's records"));
    }
    return PT_OK;
}

pt_status pt_world_gather_text(pt_world *world, const char *text,
                               void (*take)(void *context, int rank, const char *text), void *context) {
    int64_t length = (int64_t)strlen(text);
    if (world->rank > 0) {
        PT_TRY(move_with_first(world, world->rank, &length, sizeof length));
        return move_with_first(world, world->rank, (char *)text, length);
    }
    take(context, 0, text);
    for (int rank = 1; rank < world->size; rank++) {
        char *theirs;
        PT_TRY(move_with_first(world, rank, &length, sizeof length));
        PT_NEW(theirs, length + 1);
        pt_status status = move_with_first(world, rank, theirs, length);
        if (status == PT_OK)
            take(context, rank, theirs);
        free(theirs);
        PT_TRY(status);
    }
    return PT_OK;
}
