/* Cuts a template into its text and the tokens of its tags. White space is controlled here. */
#pragma once

#include "runtime/io/jinja/jinja.h"

typedef enum {
    PT_JINJA_TEXT,
    PT_JINJA_LITERAL,
    PT_JINJA_NAME,
    PT_JINJA_SIGN,
    PT_JINJA_END
} pt_jinja_token_kind;

/* The marks of tags are signs too: "{{", "%}". */
typedef struct {
    pt_jinja_token_kind kind;
    int line;
    json_t *value; /* a literal's; else its spelling */
} pt_jinja_token;

typedef struct {
    pt_jinja_token *items; /* the last is the end */
    int count;
} pt_jinja_tokens;

pt_status pt_jinja_lex(const char *source, int64_t size, pt_jinja_tokens *tokens);
void pt_jinja_tokens_destroy(pt_jinja_tokens *tokens);
