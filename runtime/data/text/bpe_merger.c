#include "runtime/data/text/bpe_merger.h"

#include <string.h>
#include <utf8proc.h>

#define LONGEST_WORD (256 * PT_MIB)
enum { NONE = -1 };

/* The slot that has this pair's rank, or the empty one where it would go. */
static int32_t *slot_of(const pt_bpe_merger *merger, int32_t left, int32_t right) {
    const pt_bpe_merge *merges = merger->vocabulary->merges;
    uint64_t slot =
        ((uint64_t)left << 32 | (uint32_t)right) * 0x9E3779B97F4A7C15U >> (64 - merger->slot_bits);
    for (;; slot = (slot + 1) & (((uint64_t)1 << merger->slot_bits) - 1)) {
        int32_t rank = merger->ranks[slot];
        if (rank == NONE || (merges[rank].left == left && merges[rank].right == right))
            return &merger->ranks[slot];
    }
}

pt_status pt_bpe_merger_init(pt_bpe_merger *merger, const pt_bpe_vocabulary *vocabulary) {
    merger->vocabulary = vocabulary;
    merger->slot_bits = 1;
    while ((int64_t)1 << merger->slot_bits < 4 * (int64_t)vocabulary->merge_count)
        merger->slot_bits++;
    PT_NEW(merger->ranks, (int64_t)1 << merger->slot_bits);
    memset(merger->ranks, NONE, sizeof *merger->ranks << merger->slot_bits);
    for (int32_t rank = 0; rank < vocabulary->merge_count; rank++)
        *slot_of(merger, vocabulary->merges[rank].left, vocabulary->merges[rank].right) = rank;
    return PT_OK;
}

static void release_room(pt_bpe_merger *merger) {
    free(merger->tokens);
    free(merger->queue);
    merger->tokens = NULL;
    merger->queue = NULL;
    merger->capacity = 0;
}

static pt_status make_room(pt_bpe_merger *merger, int64_t size) {
    if (size <= merger->capacity)
        return PT_OK;
    if (size > LONGEST_WORD)
        return PT_REFUSE("it has an unbroken run of %s, and the limit is %s; is it text?",
                         pt_text_bytes(size).text, pt_text_bytes(LONGEST_WORD).text);
    release_room(merger);
    PT_NEW(merger->tokens, 3 * size);
    PT_NEW(merger->queue, 2 * size); /* each merge takes one entry and adds at most two */
    merger->previous = merger->tokens + size;
    merger->next = merger->previous + size;
    merger->capacity = size;
    return PT_OK;
}

/* Of the token at `place` and the one after it. */
static int32_t rank_at(const pt_bpe_merger *merger, int32_t place) {
    if (place == NONE || merger->tokens[place] == NONE || merger->next[place] == NONE)
        return NONE;
    return *slot_of(merger, merger->tokens[place], merger->tokens[merger->next[place]]);
}

static void offer(pt_bpe_merger *merger, int32_t place) {
    int32_t rank = rank_at(merger, place);
    if (rank == NONE)
        return;
    uint64_t entry = (uint64_t)rank << 32 | (uint32_t)place;
    int64_t hole = merger->queued++;
    for (; hole > 0 && merger->queue[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        merger->queue[hole] = merger->queue[(hole - 1) / 2];
    merger->queue[hole] = entry;
}

static uint64_t take_least(pt_bpe_merger *merger) {
    uint64_t *queue = merger->queue, least = queue[0], last = queue[--merger->queued];
    int64_t hole = 0;
    for (int64_t child = 1; child < merger->queued; hole = child, child = 2 * child + 1) {
        child += child + 1 < merger->queued && queue[child + 1] < queue[child];
        if (queue[child] >= last)
            break;
        queue[hole] = queue[child];
    }
    queue[hole] = last;
    return least;
}

static void merge_at(pt_bpe_merger *merger, int32_t place, int32_t merged) {
    int32_t absorbed = merger->next[place], after = merger->next[absorbed];
    merger->tokens[place] = merged;
    merger->tokens[absorbed] = NONE;
    merger->next[place] = after;
    if (after != NONE)
        merger->previous[after] = place;
    offer(merger, merger->previous[place]);
    offer(merger, place);
}

/* A word's first symbols: its bytes, or those of its characters that have tokens and the bytes of the others.
 */
static pt_status list_symbols(pt_bpe_merger *merger, const char *word, int64_t size) {
    const pt_bpe_vocabulary *vocabulary = merger->vocabulary;
    merger->count = 0;
    for (int64_t done = 0; done < size;) {
        unsigned char byte = (unsigned char)word[done];
        int64_t length = vocabulary->is_byte_level ? 0 : utf8proc_utf8class[byte];
        int32_t whole = length > 0 ? pt_bpe_vocabulary_find(vocabulary, word + done, length) : PT_BPE_UNKNOWN,
                id = whole >= 0 ? whole : vocabulary->byte_ids[byte];
        if (id == PT_BPE_UNKNOWN)
            return PT_REFUSE(
                "it has the byte 0x%02X, for which the tokenizer has no token; train the tokenizer with %s",
                byte,
                vocabulary->is_byte_level ? "initial_alphabet=ByteLevel.alphabet()"
                                          : "a token for each byte");
        if (id != PT_BPE_DROPPED)
            merger->tokens[merger->count++] = id;
        done += whole >= 0 ? length : 1;
    }
    return PT_OK;
}

/* WordPiece takes the longest token that fits, again and again. Returns false if none does. */
static bool take_pieces(pt_bpe_merger *merger, const char *word, int64_t size) {
    const pt_bpe_vocabulary *vocabulary = merger->vocabulary;
    int64_t characters = 0;
    for (int64_t i = 0; i < size; i++)
        characters += (word[i] & 0xC0) != 0x80;
    if (characters > vocabulary->word_piece.longest_word)
        return false;
    char name[PT_BPE_LONGEST_TOKEN];
    merger->count = 0;
    for (int64_t done = 0, length; done < size; done += length) {
        int64_t start = done > 0 ? stpcpy(name, vocabulary->word_piece.prefix) - name : 0;
        memcpy(name + start, word + done, (size_t)(size - done));
        const json_t *id = NULL;
        for (length = size - done;
             length > 0 && !(id = json_object_getn(vocabulary->ids, name, (size_t)(start + length)));)
            length--;
        if (!id)
            return false;
        merger->tokens[merger->count++] = (int32_t)json_integer_value(id);
    }
    return true;
}

pt_status pt_bpe_merger_run(pt_bpe_merger *merger, const char *word, int64_t size) {
    PT_TRY(make_room(merger, size));
    if (merger->vocabulary->word_piece.prefix) {
        if (!take_pieces(merger, word, size)) {
            merger->count = 1;
            merger->tokens[0] = merger->vocabulary->word_piece.unknown;
        }
        return PT_OK;
    }
    merger->count = 1;
    if (merger->vocabulary->ignores_merges &&
        (merger->tokens[0] = pt_bpe_vocabulary_find(merger->vocabulary, word, size)) >= 0)
        return PT_OK;
    PT_TRY(list_symbols(merger, word, size));
    int32_t length = merger->count;
    for (int32_t place = 0; place < length; place++) {
        merger->previous[place] = place - 1;
        merger->next[place] = place + 1 < length ? place + 1 : NONE;
    }
    for (int32_t place = 0; place < length; place++)
        offer(merger, place);
    while (merger->queued > 0) {
        uint64_t entry = take_least(merger);
        int32_t rank = (int32_t)(entry >> 32), place = (int32_t)(uint32_t)entry;
        if (rank_at(merger, place) == rank) /* or a neighbour has taken one of the two since */
            merge_at(merger, place, merger->vocabulary->merges[rank].merged);
    }
    merger->count = 0;
    for (int32_t place = 0; place < length; place++)
        if (merger->tokens[place] != NONE)
            merger->tokens[merger->count++] = merger->tokens[place];
    return PT_OK;
}

void pt_bpe_merger_destroy(pt_bpe_merger *merger) {
    release_room(merger);
    free(merger->ranks);
    *merger = (pt_bpe_merger){0};
}
