/* NCCL's own variables. As in NCCL, a change after the process's first communicator has no effect. */
#ifndef SIMULATED_NCCL_ENVIRONMENT_H
#define SIMULATED_NCCL_ENVIRONMENT_H

#include <stdbool.h>

struct environment {
    bool allows_nvls;
    bool allows_peer_to_peer;
    bool orders_launches;
};

const struct environment *environment(void);
/* The code of the version that is simulated. */
int nccl_version(void);

#endif
