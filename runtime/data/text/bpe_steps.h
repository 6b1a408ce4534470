/* A tokenizer's normalizer, or its pre-tokenizer: steps that each rewrite a piece of text, or cut it into
 * smaller ones. */
#pragma once

#include "runtime/data/text/bpe_pattern.h"

#include <jansson.h>

typedef struct pt_bpe_step pt_bpe_step;

typedef struct {
    pt_bpe_step *items;
    int count;
    bool is_byte_level, adds_prefix_space;
} pt_bpe_steps;

typedef struct {
    const char *bytes;
    int64_t size;
    bool is_first; /* in the whole text */
} pt_bpe_piece;

typedef pt_status pt_bpe_piece_sink(void *context, pt_bpe_piece piece);

/* Either may be JSON's null, or absent. A kind that ptrain doesn't compute is refused by its name. */
pt_status pt_bpe_steps_add_normalizer(pt_bpe_steps *steps, const json_t *normalizer);
pt_status pt_bpe_steps_add_pre_tokenizer(pt_bpe_steps *steps, const json_t *pre_tokenizer);
/* Cuts before each run of SentencePiece's spaces. */
pt_status pt_bpe_steps_add_word_starts(pt_bpe_steps *steps);
/* Hands on what the last step gives, but no empty piece. */
pt_status pt_bpe_steps_run(pt_bpe_steps *steps, pt_bpe_piece piece, pt_bpe_piece_sink *take, void *context);
pt_status pt_bpe_steps_fork(const pt_bpe_steps *steps, pt_bpe_steps *fork); /* for another thread */
void pt_bpe_steps_destroy(pt_bpe_steps *steps);

#define PT_BPE_SPACE "\u2581" /* SentencePiece's */
