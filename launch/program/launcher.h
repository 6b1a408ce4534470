/* Starts workers on this host through mpirun, for `ptrain -n N` and for the bare command. */
#pragma once

#include "runtime/status.h"

/* Runs this program again as `workers` ranks, with the same arguments, and waits for them. */
pt_status launcher_run(int workers, int count, char **arguments, int *exit_status);
