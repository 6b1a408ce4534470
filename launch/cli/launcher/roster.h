/* The slots that a launcher has for workers, on their hosts, and which of them are in use. */
#pragma once

#include "parallel/placement/options.h"

#include <sys/types.h>

typedef struct {
    int host; /* in the roster's */
    pt_slot place;
    bool is_out, is_due; /* the latter for a probe */
    int failures;
    int64_t checkpoints_to_wait; /* before it is probed again */

    /* Of its worker in this start. */
    char host_name[72]; /* as it gives that, once it is heard from */
    pid_t process;
    double silence; /* seconds */
    bool is_at_fault;
} slot;

/* Without hosts, mpirun places the workers: here, or in a Slurm allocation. */
typedef struct {
    pt_words hosts;
    slot *slots; /* host by host */
    int count;
} roster;

/* By the hostfile, if there is one; or for an elastic run, Open MPI's default one or Slurm's nodes. */
pt_status roster_open(roster *roster, int count, const char *hostfile, bool is_elastic);
void roster_close(roster *roster);

int roster_count_active(const roster *roster);
slot *roster_at_rank(const roster *roster, int rank); /* among the active; NULL if there is none such */
/* A slot that fails again and again is tried ever more rarely. */
void roster_leave_out(slot *slot);
