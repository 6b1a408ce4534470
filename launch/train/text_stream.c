#include "launch/train/text_stream.h"

#include "runtime/io/unicode.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static size_t whole_size(unsigned char lead) {
    return 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
}

/* A character's bytes, as far as they are there. */
static size_t present_size(const char *bytes, size_t count) {
    size_t size = 1;
    while (size < count && size < whole_size((unsigned char)bytes[0]) && (bytes[size] & 0xC0) == 0x80)
        size++;
    return size;
}

static void write_character(const pt_text_stream *stream, const char *bytes, size_t size) {
    unsigned char first = (unsigned char)bytes[0];
    bool is_control = (iscntrl(first) && first != '\n' && first != '\t') ||
                      (first == 0xC2 && size > 1 && (unsigned char)bytes[1] < 0xA0);
    bool is_sound = pt_unicode_valid_bytes(bytes, (int64_t)size) == (int64_t)size && !is_control;
    if (stream->write)
        stream->write(stream->context, is_sound ? pt_phrase_of("%.*s", (int)size, bytes).text : "\uFFFD");
}

static bool starts_a_stop(const pt_text_stream *stream, const char *bytes, size_t count) {
    for (int i = 0; i < stream->stops->count; i++)
        if (count < strlen(stream->stops->items[i]) && memcmp(bytes, stream->stops->items[i], count) == 0)
            return true;
    return false;
}

static void release(pt_text_stream *stream, bool is_last) {
    size_t done = 0;
    while (done < stream->held_count) {
        const char *next = stream->held + done;
        size_t left = stream->held_count - done, size = present_size(next, left);
        if (!is_last &&
            ((size == left && size < whole_size((unsigned char)*next)) || starts_a_stop(stream, next, left)))
            break;
        write_character(stream, next, size);
        done += size;
    }
    stream->held_count -= done;
    if (done > 0)
        memmove(stream->held, stream->held + done, stream->held_count);
}

pt_status pt_text_stream_add(pt_text_stream *stream, const char *bytes, int count) {
    if (count == 0)
        return PT_OK;
    char *grown = realloc(stream->held, stream->held_count + (size_t)count);
    PT_TRY_ALLOCATION(grown);
    stream->held = grown;
    memcpy(grown + stream->held_count, bytes, (size_t)count);
    size_t all = stream->held_count += (size_t)count;
    for (int i = 0; i < stream->stops->count; i++) {
        const char *found = memmem(grown, all, stream->stops->items[i], strlen(stream->stops->items[i]));
        stream->has_stopped |= found != NULL;
        if (found && (size_t)(found - grown) < stream->held_count)
            stream->held_count = (size_t)(found - grown);
    }
    release(stream, stream->has_stopped);
    return PT_OK;
}

void pt_text_stream_end(pt_text_stream *stream) {
    release(stream, true);
    free(stream->held);
    stream->held = NULL;
}
