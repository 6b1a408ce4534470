/* GPT-2's byte-level BPE, read from a Hugging Face folder. It gives the ids that their tokenizer gives with
 * add_special_tokens=False. */
#pragma once

#include "runtime/data/text/bpe_vocabulary.h"

typedef struct pt_bpe pt_bpe;

bool pt_bpe_is_in(const char *folder); /* it has tokenizer.json, or vocab.json and merges.txt */
/* Refuses a tokenizer of any other kind. Messages name the folder. */
pt_status pt_bpe_open(const char *folder, pt_bpe **bpe);
void pt_bpe_close(pt_bpe *bpe);

int64_t pt_bpe_size(const pt_bpe *bpe);        /* the largest id and one */
int32_t pt_bpe_end_of_text(const pt_bpe *bpe); /* or -1 */
/* Of the vocabulary, the merges and add_prefix_space; the same from either form of files. */
uint64_t pt_bpe_fingerprint(const pt_bpe *bpe);
const char *pt_bpe_token_bytes(const pt_bpe *bpe, int64_t token, int *size); /* NULL for an unknown id */

typedef pt_status pt_token_sink(void *context, const int32_t *tokens, int64_t count);
/* Hands the ids over in pieces, so that gigabytes work. A pt_bpe remembers words, so only one thread at a
 * time may encode with it. Messages leave naming the text to the caller. */
pt_status pt_bpe_encode(pt_bpe *bpe, const char *text, int64_t size, pt_token_sink *take, void *context);

pt_status pt_bpe_create(const pt_bpe_files *files, pt_bpe **bpe); /* as pt_bpe_open, from memory */
