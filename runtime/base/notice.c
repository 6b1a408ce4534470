#include "runtime/base/notice.h"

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
