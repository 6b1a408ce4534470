/* Conversations, put through a chat template as transformers' apply_chat_template does. */
#pragma once

#include "runtime/data/text/bpe.h"
#include "runtime/io/jinja/jinja.h"

typedef struct {
    pt_bpe *bpe;
    json_t *source;     /* of the template; NULL where there is none */
    pt_jinja *template; /* NULL too where the tokenizer's own can't be read, */
    pt_phrase refusal;  /* which only a conversation need hear of */
    struct tm now;
    bool tells_date;
    json_t *header;   /* with which the template asks for an answer; it may be empty */
    int32_t turn_end; /* the token after an answer; or -1 */
} pt_chat;

/* With the template in the file at `path`, or if that is NULL, the tokenizer's own. `now` is the local time,
 * as if it were UTC. */
pt_status pt_chat_open(pt_chat *chat, pt_bpe *bpe, const char *path, time_t now);
void pt_chat_close(pt_chat *chat);

/* These append to an empty list. The first gives what a model goes on from to answer a user's message. */
pt_status pt_chat_encode_prompt(const pt_chat *chat, const char *prompt, pt_token_list *tokens);
/* `record` may have tools and chat_template_kwargs. Sets PT_LEARNED in the tokens of the assistant's messages
 * from `first_learned` on. */
pt_status pt_chat_encode(const pt_chat *chat, json_t *record, json_t *messages, size_t first_learned,
                         pt_token_list *tokens);

enum { PT_LEARNED = 1 << 30 }; /* a bit beside a token's id */
