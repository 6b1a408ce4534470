/* Has a language model go on from a prompt, one token at a time. Attention caches its keys and values, so
 * each token passes through the model once. Several workers form a pipeline. */
#pragma once

#include "launch/train/sampling.h"
#include "launch/train/session.h"
#include "launch/train/text_stream.h"
#include <stdatomic.h>

typedef struct {
    const char *prompt;
    bool is_chat;   /* so the prompt is a user's message */
    int64_t tokens; /* at most */
    pt_sampling sampling;
    pt_words stops;
    /* Worker 0's is given what the model writes as it comes. */
    void (*write)(void *context, const char *text);
    void *context;
    const atomic_bool *is_cancelled; /* for a lone worker; or NULL */
} pt_generation_options;

typedef enum { PT_AT_LENGTH, PT_AT_END_TOKEN, PT_AT_STOP_TEXT } pt_generation_end;

/* It must stay where it is. */
typedef struct {
    const pt_generation_options *options;
    pt_config config;
    pt_session session;
    pt_token_list tokens; /* the prompt's, then the model's */
    int64_t prompt_count;
    pt_range cached; /* of the tokens */
    int64_t steps;
    json_t *end_tokens;
    pt_text_stream text;
    pt_generation_end end;
} pt_generation;

/* Every worker calls these. */
pt_status pt_generation_open(pt_generation *generation, pt_world *world, const pt_config *config,
                             const pt_generation_options *options, const pt_listener *listener);
pt_status pt_generation_run(pt_generation *generation);
void pt_generation_close(pt_generation *generation);
