/* Transfers between host buffers over MPI, none of which blocks.
 *
 * Collectives are made of sends and receives, or on one host go through mailboxes. Each member has a part of
 * the data; a slice at a time, it adds up the others' copies of that part, and hands the result round. Unlike
 * MPI_Iallreduce, that promises the same bits on every member and in every run, and needs no memory but a
 * scratch buffer that the caller counts. */
#pragma once

#include "parallel/comm/mailboxes.h"

/* A transfer under way. It stays where it is until it has finished. */
typedef struct pt_host_transfer {
    pt_transfer transfer;
    bool finished;
    bool has_begun;
    int64_t done;    /* elements of each member's part */
    bool is_sharing; /* the slices are on their way round, rather than to be added up */
    bool goes_by_mailbox;
    int64_t slice_bytes;
    int sent;            /* of this phase's slices, by mailbox */
    const void **copies; /* of the own slice, by the steps round the ring to their members */
    pt_request *requests;
    int request_count;
    struct pt_host_transfer *next;
} pt_host_transfer;

typedef struct {
    pt_world *world;
    pt_mesh mesh;
    pt_queue queue;
    char *scratch;
    const pt_mailboxes *mailboxes; /* or NULL */
    pt_host_transfer *unfinished;  /* oldest first; of the collectives, only the oldest is active */
} pt_host_collectives;

int64_t pt_host_collectives_scratch_bytes(pt_mesh mesh, pt_queue queue);
pt_status pt_host_collectives_start(pt_host_collectives *exchange, pt_transfer transfer,
                                    pt_host_transfer *started);
pt_status pt_host_collectives_progress(pt_host_collectives *exchange, bool *advanced);
