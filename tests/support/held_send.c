/* Preloaded into ptrain, to hold a worker for good at its Nth send of activations or of pieces' gradients,
 * and so within a step or an evaluation, and before any update. HELD_SEND=N, with PTRAIN_SYNCHRONOUS_SENDS=1.
 */
#include "parallel/comm/world.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int MPI_Issend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
               MPI_Request *request) {
    static long seen;
    const char *held = getenv("HELD_SEND");
    if (held && tag == PT_CHANNEL_TRANSFERS && ++seen == strtol(held, NULL, 10))
        for (fputs("held\n", stderr);;)
            pause();
    return PMPI_Issend(buf, count, datatype, dest, tag, comm, request);
}
