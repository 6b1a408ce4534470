#include "runtime/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[PT_MESSAGE_SIZE];

const char *pt_error_message(void) {
    return message;
}

void pt_error_set(const char *format, ...) {
    char fresh[PT_MESSAGE_SIZE]; /* an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh, sizeof fresh, format, arguments);
    va_end(arguments);
    memcpy(message, fresh, sizeof message);
}

void pt_error_prefix(const char *format, ...) {
    char place[PT_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    pt_error_set("%s: %s", place, message);
}
