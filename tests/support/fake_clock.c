#include "tests/support/fake_clock.h"

#include "runtime/device/meter.h"

#include <math.h>

static struct {
    fake_habits habits;
    pt_meter meter;
    pt_transport transport;
    double metered, pace; /* of the meter's time: what has been counted, and its cost in this step */
    double now, blocked, next_pause;
} fake = {.next_pause = INFINITY};

static double draw(void) {
    fake.habits.seed = fake.habits.seed * 6364136223846793005U + 1442695040888963407U;
    return (double)(fake.habits.seed >> 11) * 0x1p-53;
}

static void plan_pause(void) {
    double share = fake.habits.paused_share;
    fake.next_pause =
        share > 0 ? fake.now + (0.5 + draw()) * fake.habits.pause_seconds * (1 - share) / share : INFINITY;
}

static double take_pause(void) {
    double seconds = (0.5 + draw()) * fake.habits.pause_seconds;
    fake.now = fake.next_pause + seconds;
    fake.blocked += seconds;
    plan_pause();
    return seconds;
}

double fake_clock_now(void) {
    double metered = pt_meter_total(&fake.meter).least_seconds,
           end = fake.now + (metered - fake.metered) * fake.pace;
    fake.metered = metered;
    while (fake.next_pause < end)
        end += take_pause();
    return fake.now = end;
}

/* A pause within a wait costs only what it lasts beyond it. */
static void wait_until(double end) {
    fake_clock_now();
    while (fake.next_pause < end)
        take_pause();
    fake.now = fmax(fake.now, end);
}

typedef struct {
    pt_group *real;
    double posted, peers_posted[FAKE_MOST_WORKERS];
    pt_request requests[FAKE_MOST_WORKERS][2];
} timed_group;

static pt_status post(pt_communicator *communicator, pt_queue queue, const pt_transfer *transfers, int count,
                      pt_group **posted) {
    pt_world *world = communicator->world;
    timed_group *group;
    PT_NEW(group, 1);
    group->posted = fake_clock_now();
    *posted = (pt_group *)group;
    pt_process_group members = pt_transfer_is_collective(transfers)
                                   ? pt_communicator_group(communicator, transfers->dim)
                                   : (pt_process_group){transfers->peer, .size = 1};
    for (int member = 0; member < members.size; member++) {
        int peer = pt_process_group_rank(members, member);
        PT_TRY(pt_world_send(world, PT_CHANNEL_FILES, peer, &group->posted, sizeof(double),
                             &group->requests[peer][0]));
        PT_TRY(pt_world_receive(world, PT_CHANNEL_FILES, peer, &group->peers_posted[peer], sizeof(double),
                                &group->requests[peer][1]));
    }
    return pt_mpi_transport.post(communicator, queue, transfers, count, &group->real);
}

static pt_status await(pt_communicator *communicator, pt_group *posted, const char *what) {
    timed_group *group = (timed_group *)posted;
    PT_TRY(pt_mpi_transport.wait(communicator, group->real, what));
    for (int peer = 0; peer < FAKE_MOST_WORKERS; peer++) {
        for (int way = 0; way < 2; way++)
            PT_TRY(pt_world_finish(communicator->world, &group->requests[peer][way], what));
        wait_until(group->peers_posted[peer]);
    }
    free(group);
    return PT_OK;
}

void fake_clock_start(pt_session *session, fake_habits habits) {
    pt_meter_destroy(&fake.meter);
    fake = (__typeof__(fake)){habits, {{1e11, 4e10, 2e10}}, pt_mpi_transport, .pace = habits.slowness};
    draw();
    plan_pause();
    pt_meter_attach(&fake.meter, &session->cluster.device);
    fake.transport.post = post;
    fake.transport.wait = await;
    if (session->communicator.transport)
        session->communicator.transport = &fake.transport;
}

/* The linker sends the product's calls here. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(pt_world_all_gather) __real_pt_world_all_gather, __wrap_pt_world_all_gather;
__typeof__(pt_loader_finish) __real_pt_loader_finish, __wrap_pt_loader_finish;
double __wrap_pt_clock_wall(void), __wrap_pt_clock_thread(void), __wrap_pt_clock_queued(void);

double __wrap_pt_clock_wall(void) {
    return fake_clock_now();
}

double __wrap_pt_clock_thread(void) {
    double now = fake_clock_now();
    return now - fake.blocked;
}

double __wrap_pt_clock_queued(void) {
    return 0;
}

/* Each step ends with one. */
pt_status __wrap_pt_world_all_gather(pt_world *world, const void *mine, int bytes, void *all) {
    double arrivals[FAKE_MOST_WORKERS];
    PT_TRY(__real_pt_world_all_gather(world, &(double){fake_clock_now()}, sizeof(double), arrivals));
    for (int rank = 0; rank < world->size; rank++)
        wait_until(arrivals[rank]);
    fake.pace = fake.habits.slowness * (1 + fake.habits.jitter * (2 * draw() - 1));
    return __real_pt_world_all_gather(world, mine, bytes, all);
}

pt_status __wrap_pt_loader_finish(pt_loader *loader) {
    wait_until(fake_clock_now() + fake.habits.loader_seconds);
    fake.blocked += fake.habits.loader_seconds;
    return __real_pt_loader_finish(loader);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
