/* A tokenizer's model and its added tokens. */
#pragma once

#include "runtime/data/text/bpe_steps.h"

enum {
    PT_BPE_LONGEST_TOKEN = 4096,
    PT_LONGEST_WORD_IN_PIECES = 1000,
    PT_BPE_UNKNOWN = -1,
    PT_BPE_DROPPED = -2
};

typedef struct {
    char *bytes; /* that it decodes to; NULL where no token has the id */
    int size;
    bool is_special;
} pt_bpe_token;

typedef struct {
    int32_t left, right, merged;
} pt_bpe_merge;

/* Is found in the text before that is cut into words. */
typedef struct {
    char *text;
    int32_t id;
    bool is_late; /* "normalized": looked for between the others, once the normalizer has run */
    bool strips_left, strips_right;
} pt_bpe_added_token;

typedef struct {
    json_t *ids;               /* by name, of the model's own tokens */
    pt_bpe_token *tokens;      /* by id */
    pt_bpe_merge *merges;      /* the earlier go first */
    pt_bpe_added_token *added; /* in the order of their texts */
    int32_t size, merge_count, added_count;
    int32_t byte_ids[256];
    bool is_byte_level;    /* else its symbols are characters, with bytes to fall back on */
    bool ignores_merges;   /* for a word that is a token */
    bool has_inner_spaces; /* so that a token may reach across the start of a word */
    struct {
        char *prefix; /* of the pieces that go on with a word; NULL for BPE */
        int32_t unknown;
        int64_t longest_word; /* in characters */
    } word_piece;
    uint64_t fingerprint;
} pt_bpe_vocabulary;

/* The late tokens' texts go through the normalizer too. */
pt_status pt_bpe_vocabulary_init(pt_bpe_vocabulary *vocabulary, const json_t *tokenizer,
                                 const json_t *settings, pt_bpe_steps *normalizer,
                                 const pt_bpe_steps *pre_tokenizer);
int32_t pt_bpe_vocabulary_find(const pt_bpe_vocabulary *vocabulary, const char *bytes,
                               int64_t size); /* or PT_BPE_UNKNOWN */
void pt_bpe_vocabulary_destroy(pt_bpe_vocabulary *vocabulary);
