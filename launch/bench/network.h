/* The speed of the collectives on 2, 4, ... workers, and of the link between each two. */
#pragma once

#include "launch/train/session.h"

typedef struct {
    int workers;
    const char *name; /* as nccl-tests has it */
    int64_t bytes;    /* of the whole array */
    double seconds;
    double bus_factor; /* from bytes a second to bus bandwidth */
} pt_collective_speed;

typedef struct {
    pt_collective_speed *collectives; /* on worker 0 */
    int collective_count;
    pt_link *links; /* of ranks a < b, at a * workers + b */
} pt_network;

/* Every worker calls it, on a session that is stopped. */
pt_status pt_network_measure(pt_network *network, pt_session *session);
void pt_network_destroy(pt_network *network);
