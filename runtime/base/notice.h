/* How the library tells the user something that isn't an error, without printing it. */
#pragma once

#include "runtime/base/status.h"
#include <stdbool.h>

typedef struct {
    void (*hear)(void *context, const char *line); /* or NULL */
    void *context;
    void (*advance)(void *context, const char *task, double done); /* or NULL; `done` is 1 at the end */
} pt_listener;

/* Of a task that may take long. Set the first two. */
typedef struct {
    const pt_listener *listener;
    const char *task;
    double last_time; /* 0 before the first call */
    bool was_told;
} pt_task_progress;

/* Cheap enough for every row. The listener hears nothing of a task that ends within a second. */
void pt_task_progress_tell(pt_task_progress *progress, double done);

void pt_notify(const pt_listener *listener, const char *format, ...) PT_PRINTF(2);
