/* One mpirun, with workers in some of a roster's slots. */
#pragma once

#include "launch/cli/launcher/relay.h"
#include "launch/cli/launcher/roster.h"

#include <jansson.h>
#include <signal.h>

enum { EXIT_NO_MPIRUN = 127 };

/* What all of a launcher's have in common. */
typedef struct {
    roster roster;
    pt_words worker; /* its program and arguments */
    sigset_t mask;   /* of signals, as the launcher got it */
    bool is_elastic;
    const char *config; /* its text */
} mpirun_setup;

/* `arguments` are main's. */
pt_status mpirun_describe_worker(mpirun_setup *setup, char **arguments);

typedef struct {
    pid_t process; /* 0 once it has ended */
    int status;    /* then, as a shell has it */
    relay relay;
} mpirun;

/* Ranks follow the order of the slots that `takes` accepts. `start` is for LINK_START_VARIABLE, or NULL.
 * After a failure there is nothing to close. */
typedef bool slot_filter(const slot *slot, int argument);
pt_status mpirun_start(mpirun *job, const mpirun_setup *setup, slot_filter *takes, int argument,
                       json_t *start, relay_listener listener);
bool mpirun_has_ended(mpirun *job);
void mpirun_signal(const mpirun *job, int number);
void mpirun_close(mpirun *job); /* it kills one that hasn't ended */
