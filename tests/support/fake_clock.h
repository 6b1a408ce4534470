/* Replaces ptrain's clocks in a test that links `fake_clock`, under mpirun. Time advances by each kernel's
 * roofline, and in a wait to the time at which the last peer arrived. Transfers take none. */
#pragma once

#include "launch/train/session.h"

enum { FAKE_MOST_WORKERS = 8 };

/* Of this worker. */
typedef struct {
    double slowness;       /* of its kernels; 1 is 100 GFLOP/s */
    double jitter;         /* by up to which share that changes from step to step */
    double pause_seconds;  /* the mean length of a pause, */
    double paused_share;   /* and how much of the time they take */
    double loader_seconds; /* that it waits for each batch */
    uint64_t seed;
} fake_habits;

/* Sets the time to 0, for a session whose device is open. Its communicator is included, if that is open. */
void fake_clock_start(pt_session *session, fake_habits habits);
double fake_clock_now(void);
