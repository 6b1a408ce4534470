/* Asks the devices of the slots that are due whether they answer, beside whatever else runs. Each host has an
 * mpirun of its own, so that one which is lost holds up no other. */
#pragma once

#include "launch/cli/launcher/mpirun.h"

typedef struct {
    const mpirun_setup *setup;
    struct host_probe *hosts; /* NULL unless it is under way */
    bool *answers;            /* by slot, until it begins again */
    double seconds_left;
} probe;

/* The slots that are due stay so until it has ended. */
pt_status probe_begin(probe *probe, const mpirun_setup *setup, double seconds);
/* Call it often, with the time since. Returns true once, at the end. */
bool probe_advance(probe *probe, double seconds);
void probe_close(probe *probe);
