/* How the library tells the user something that isn't an error, without printing it. */
#pragma once

#include "runtime/base/status.h"

typedef struct {
    void (*hear)(void *context, const char *line); /* or NULL */
    void *context;
} pt_listener;

void pt_notify(const pt_listener *listener, const char *format, ...) PT_PRINTF(2);
