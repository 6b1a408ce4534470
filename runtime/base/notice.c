#include "runtime/base/notice.h"

#include "runtime/base/clock.h"
#include <stdarg.h>
#include <stdio.h>

void pt_notify(const pt_listener *listener, const char *format, ...) {
    if (!listener || !listener->hear)
        return;
    char line[PT_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    listener->hear(listener->context, line);
}

void pt_task_progress_tell(pt_task_progress *progress, double done) {
    const pt_listener *listener = progress->listener;
    double now = pt_clock_date();
    if (progress->last_time == 0)
        progress->last_time = now;
    bool is_due =
        done >= 1 ? progress->was_told : now - progress->last_time >= (progress->was_told ? 0.2 : 1);
    if (!is_due || !listener || !listener->advance)
        return;
    listener->advance(listener->context, progress->task, done);
    progress->last_time = now;
    progress->was_told = done < 1;
}
