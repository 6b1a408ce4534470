/* A tokenizer from a Hugging Face folder: BPE, byte-level as GPT-2's or with byte fallback as
 * SentencePiece's; or BERT's WordPiece. It gives the ids that their tokenizers library gives. */
#pragma once

#include "runtime/data/text/bpe_files.h"
#include "runtime/io/file.h"

typedef struct pt_bpe pt_bpe;

/* Refuses a tokenizer of any other kind. Messages name the folder. */
pt_status pt_bpe_open(const char *folder, pt_bpe **bpe);
pt_status pt_bpe_create(const pt_bpe_files *files, pt_bpe **bpe); /* the same, from memory */
/* For another thread to encode with, while `bpe` lives. */
pt_status pt_bpe_fork(const pt_bpe *bpe, pt_bpe **fork);
void pt_bpe_close(pt_bpe *bpe);

int64_t pt_bpe_size(const pt_bpe *bpe);        /* the largest id and one */
int32_t pt_bpe_end_of_text(const pt_bpe *bpe); /* its eos_token, or -1 */
/* Of the vocabulary, the merges and add_prefix_space; the same from either form of files. */
uint64_t pt_bpe_fingerprint(const pt_bpe *bpe);
uint64_t pt_bpe_stamp(const pt_bpe *bpe);                                    /* of all of its files */
const char *pt_bpe_token_bytes(const pt_bpe *bpe, int64_t token, int *size); /* NULL for an unknown id */
bool pt_bpe_is_blank(const pt_bpe *bpe, int32_t token);                      /* false without a tokenizer */
bool pt_bpe_is_special(const pt_bpe *bpe, int64_t token);
/* Its added tokens, special or not, one by one from 0; then -1. */
int32_t pt_bpe_added_token_at(const pt_bpe *bpe, int index);
bool pt_bpe_is_byte_level(const pt_bpe *bpe);
json_t *pt_bpe_settings(const pt_bpe *bpe); /* as pt_bpe_files_parse gives them */

typedef struct {
    int32_t *items;
    int64_t count;
} pt_token_list;

/* What its post-processor puts before a text, or after it: what add_special_tokens adds. */
const pt_token_list *pt_bpe_affix(const pt_bpe *bpe, bool is_after);

typedef pt_status pt_token_sink(void *context, const int32_t *tokens, int64_t count);
pt_token_sink pt_token_list_append; /* whose context is the list */

/* Where its first `count` tokens come twice in a row, drops the first of them. Returns how many it dropped.
 */
int64_t pt_token_list_drop_repeat(pt_token_list *list, int64_t count);

/* Adds no special tokens. It hands the ids over in pieces, so that gigabytes work. A pt_bpe remembers words,
 * so only one thread at a time may encode with it. Messages leave naming the text to the caller. */
pt_status pt_bpe_encode(pt_bpe *bpe, const char *text, int64_t size, pt_token_sink *take, void *context);
/* The same for what follows a file's byte-order mark. Its searches leave no pages resident. */
pt_status pt_bpe_encode_file(pt_bpe *bpe, const pt_file *file, pt_token_sink *take, void *context);

/* Appends to a list, and turns each of some rising offsets in the text into the place in the list at which
 * its tokens first differ from those of the text before that offset. */
pt_status pt_bpe_encode_marked(pt_bpe *bpe, const char *text, int64_t size, int64_t *marks,
                               int64_t mark_count, pt_token_list *list);
