/* Turns the bytes that a model writes into text for a terminal: UTF-8 without control characters, up to a
 * stop text. */
#pragma once

#include "runtime/base/text.h"

/* Set its first three fields. */
typedef struct {
    const pt_words *stops;
    void (*write)(void *context, const char *text); /* or NULL */
    void *context;
    char *held; /* bytes that may yet become a character or a stop text */
    size_t held_count;
    bool has_stopped;
} pt_text_stream;

pt_status pt_text_stream_add(pt_text_stream *stream, const char *bytes, int count);
void pt_text_stream_end(pt_text_stream *stream); /* writes what it holds, and frees it */
