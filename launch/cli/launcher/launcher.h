/* ptrain's own launcher: it starts the workers under mpirun, turns a request to stop into one to save, and
 * after a failure starts them again, all of them or those that are left. */
#pragma once

#include "launch/cli/command_line.h"
#include "launch/config/config.h"

/* `arguments` are main's. */
pt_status launcher_run(int workers, const command_line *line, const pt_config *config, char **arguments,
                       int *exit_status);
