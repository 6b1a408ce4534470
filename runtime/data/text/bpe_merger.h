/* Turns one word's bytes into tokens, in time n log n. */
#pragma once

#include "runtime/data/text/bpe_vocabulary.h"

typedef struct {
    const pt_bpe_vocabulary *vocabulary;
    int32_t *ranks; /* a hash table of the merges' places in their list, and -1 */
    int slot_bits;
    int32_t *tokens, count; /* of the last word */
    int32_t *previous, *next;
    uint64_t *queue; /* a heap of the merges that were once possible: a rank above a place in the word */
    int64_t queued, capacity;
} pt_bpe_merger;

pt_status pt_bpe_merger_init(pt_bpe_merger *merger, const pt_bpe_vocabulary *vocabulary);
pt_status pt_bpe_merger_run(pt_bpe_merger *merger, const char *word, int64_t size);
void pt_bpe_merger_destroy(pt_bpe_merger *merger);
