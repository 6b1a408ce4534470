/* Has a language model go on from a prompt, one token at a time. Each token takes a whole forward pass over
 * the last of those before it. */
#pragma once

#include "launch/train/session.h"

typedef struct {
    const char *prompt;
    int64_t tokens;     /* at most: it stops at the end of a text */
    double temperature; /* 0 takes the likeliest */
    /* Worker 0's is given what the model writes as it comes, as UTF-8 without control characters. */
    void (*write)(void *context, const char *text);
    void *context;
} pt_generation_options;

/* It must stay where it is. */
typedef struct {
    const pt_generation_options *options;
    pt_config config;
    pt_session session;
    int32_t *tokens; /* the prompt's, then the model's */
    int64_t count, prompt_count;
    int32_t choice;
    char unfinished[4]; /* bytes of a character that the next token may complete */
    int unfinished_count;
} pt_generation;

/* Every worker calls these. */
pt_status pt_generation_open(pt_generation *generation, pt_world *world, const pt_config *config,
                             const pt_generation_options *options, const pt_listener *listener);
pt_status pt_generation_run(pt_generation *generation);
void pt_generation_close(pt_generation *generation);
