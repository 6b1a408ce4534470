/* Passes on what mpirun and its workers write. A reader that has gone, or a full disk, then stops no worker
 * and is still noticed; and mpirun's own errors are shown, without its banners about exit statuses. */
#pragma once

#include "runtime/base/status.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>

#define RELAY_START_LINE "ptrain-launcher: the workers have started\n"

typedef struct {
    int pipes[2][2]; /* for standard output, then error: their ends for reading and writing */
    char line[8192], banner[8192];
    size_t line_length, banner_length; /* the latter is 0 outside one */
    bool has_started;                  /* a worker has written RELAY_START_LINE */
    bool has_spoken;                   /* something went to standard error */
    int output_error;                  /* the first of standard output, or 0 */
} relay;

pt_status relay_open(relay *relay);
void relay_attach(const relay *relay);                       /* in the child */
void relay_watch(const relay *relay, struct pollfd ends[2]); /* in the parent, before each poll */
void relay_pass_on(relay *relay);                            /* all that has come */
void relay_close(relay *relay);
