/* The part of Jinja that chat templates use, under transformers' settings: trim_blocks, lstrip_blocks, break
 * and continue, its own tojson, raise_exception and strftime_now. All else is refused by name, as is a
 * template that nests, runs or writes beyond the limits. */
#pragma once

#include "runtime/base/basics.h"
#include "runtime/base/status.h"

#include <jansson.h>
#include <time.h>

#define PT_JINJA_MOST_SOURCE PT_MIB
#define PT_JINJA_MOST_OUTPUT (64 * PT_MIB)

typedef struct pt_jinja pt_jinja;

/* Messages give the template's line. */
pt_status pt_jinja_parse(const char *source, int64_t size, pt_jinja **template);
void pt_jinja_free(pt_jinja *template);

typedef struct {
    json_t *variables; /* an object */
    struct tm now;
    /* A list, or NULL. Each item's span becomes the most output that one turn of a loop over it has written;
     * it is left alone if none has. */
    const json_t *watched;
    pt_range *spans;
} pt_jinja_input;

/* `*text` becomes a new string. */
pt_status pt_jinja_render(const pt_jinja *template, const pt_jinja_input *input, json_t **text);
