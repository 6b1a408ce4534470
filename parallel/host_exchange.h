/* Transfers between host buffers over MPI, none of which blocks.
 *
 * Sums are made of sends and receives, a chunk at a time: each member adds up one part of the chunk and hands
 * the result round. Unlike MPI_Iallreduce, that promises the same bits on every member and in every run, and
 * needs no memory but a scratch buffer that the caller counts. */
#pragma once

#include "parallel/communicator.h"

/* A transfer under way. It stays where it is until it has finished. */
typedef struct pt_host_transfer {
    pt_transfer transfer;
    bool finished;
    int64_t done;    /* elements of a sum */
    bool is_sharing; /* the chunk's parts are added up, and on their way round */
    pt_request *requests;
    int request_count;
    struct pt_host_transfer *next;
} pt_host_transfer;

typedef struct {
    pt_world *world;
    pt_grid grid;
    char *scratch;
    pt_host_transfer *unfinished; /* oldest first; only the oldest sum is active */
} pt_host_exchange;

int64_t pt_host_exchange_scratch_bytes(pt_grid grid);
pt_status pt_host_exchange_start(pt_host_exchange *exchange, pt_transfer transfer, pt_host_transfer *started);
pt_status pt_host_exchange_progress(pt_host_exchange *exchange, bool *advanced);
