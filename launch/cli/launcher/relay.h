/* Passes on what mpirun and its workers write. A reader that has gone, or a full disk, then stops no worker
 * and is still noticed; and mpirun's own errors are shown, without its banners about exit statuses. */
#pragma once

#include "runtime/base/status.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>

/* Hears a link_event. */
typedef struct {
    void (*hear)(void *context, int event, int rank, int64_t value, const char *text);
    void *context;
    bool is_mute; /* nothing is passed on */
} relay_listener;

typedef struct {
    int pipes[2][2]; /* for standard output, then error: their ends for reading and writing */
    char line[8192], banner[8192];
    size_t line_length, banner_length; /* the latter is 0 outside one */
    relay_listener listener;
    bool has_spoken;  /* something went to standard error */
    int output_error; /* the first of standard output, or 0 */
} relay;

pt_status relay_open(relay *relay, relay_listener listener);
void relay_attach(const relay *relay);                       /* in the child */
void relay_watch(const relay *relay, struct pollfd ends[2]); /* in the parent, before each poll */
void relay_pass_on(relay *relay);                            /* all that has come */
void relay_close(relay *relay);
