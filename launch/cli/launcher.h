/* ptrain's own launcher: it starts the workers under mpirun, turns a request to stop into one to save, and
 * restarts them. */
#pragma once

#include "launch/cli/command_line.h"
#include "launch/config/config.h"

#include <sys/types.h>

/* Tells the launcher of a failure that another try may not meet. Users see it as 1. */
enum { EXIT_WORKER_LOST = 75 };

/* `arguments` are main's. */
pt_status launcher_run(int workers, const command_line *line, const pt_config *config, char **arguments,
                       int *exit_status);
/* Whether this is a worker of a launcher that was given --restarts. */
bool launcher_may_restart(void);
/* The id of this worker's launcher, if it has one and that is on this host; else 0. */
pid_t launcher_process(void);
void launcher_tell_of_start(void); /* for worker 0, once all have met */
