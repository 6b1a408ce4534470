/* Text is cut at its early added tokens, then at the late ones, then into words, whose bytes are merged. */
#include "runtime/data/text/bpe.h"

#include "runtime/data/text/bpe_merger.h"
#include "runtime/data/text/bpe_pattern.h"

#include <string.h>
#include <xxhash.h>

enum { KNOWN_WORDS = 1 << 16, KNOWN_BYTES = 22, KNOWN_TOKENS = 10, PIECE_TOKENS = 4096 };

/* Is as large as a cache line. A word takes its slot from any other. */
typedef struct {
    unsigned char size, count;
    char bytes[KNOWN_BYTES];
    int32_t tokens[KNOWN_TOKENS];
} known_word;

struct pt_bpe {
    pt_bpe_vocabulary vocabulary;
    pt_bpe_merger merger;
    pt_bpe_pattern pattern;
    known_word *known;
    bool starts_added[2][256]; /* by is_late and a byte */
};

typedef struct {
    pt_bpe *bpe;
    pt_token_sink *take;
    void *context;
    int32_t piece[PIECE_TOKENS];
    int64_t count;
} encoding;

typedef pt_status part_encoder(encoding *encoding, const char *text, int64_t size);

pt_status pt_bpe_create(const pt_bpe_files *files, pt_bpe **bpe) {
    PT_NEW(*bpe, 1);
    pt_bpe_vocabulary *vocabulary = &(*bpe)->vocabulary;
    PT_TRY(pt_bpe_vocabulary_init(vocabulary, files));
    for (int32_t i = 0; i < vocabulary->added_count; i++)
        (*bpe)->starts_added[vocabulary->added[i].is_late][(unsigned char)vocabulary->added[i].text[0]] =
            true;
    PT_NEW((*bpe)->known, KNOWN_WORDS);
    PT_TRY(pt_bpe_merger_init(&(*bpe)->merger, vocabulary));
    return pt_bpe_pattern_init(&(*bpe)->pattern);
}

pt_status pt_bpe_open(const char *folder, pt_bpe **bpe) {
    *bpe = NULL;
    pt_bpe_files files = {0};
    pt_status status = pt_bpe_files_read(folder, &files);
    if (status == PT_OK)
        status = pt_bpe_create(&files, bpe);
    pt_bpe_files_close(&files);
    if (status != PT_OK) {
        pt_error_prefix("%s", folder);
        pt_bpe_close(*bpe);
        *bpe = NULL;
    }
    return status;
}

void pt_bpe_close(pt_bpe *bpe) {
    if (!bpe)
        return;
    pt_bpe_pattern_destroy(&bpe->pattern);
    pt_bpe_merger_destroy(&bpe->merger);
    pt_bpe_vocabulary_destroy(&bpe->vocabulary);
    free(bpe->known);
    free(bpe);
}

int64_t pt_bpe_size(const pt_bpe *bpe) {
    return bpe->vocabulary.size;
}

int32_t pt_bpe_end_of_text(const pt_bpe *bpe) {
    return bpe->vocabulary.end_of_text;
}

uint64_t pt_bpe_fingerprint(const pt_bpe *bpe) {
    return pt_bpe_vocabulary_fingerprint(&bpe->vocabulary);
}

const char *pt_bpe_token_bytes(const pt_bpe *bpe, int64_t token, int *size) {
    pt_bpe_token found =
        token >= 0 && token < pt_bpe_size(bpe) ? bpe->vocabulary.tokens[token] : (pt_bpe_token){0};
    *size = found.size;
    return found.bytes;
}

static pt_status emit(encoding *encoding, const int32_t *tokens, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (encoding->count == PIECE_TOKENS) {
            PT_TRY(encoding->take(encoding->context, encoding->piece, encoding->count));
            encoding->count = 0;
        }
        encoding->piece[encoding->count++] = tokens[i];
    }
    return PT_OK;
}

static pt_status encode_word(encoding *encoding, const char *word, int64_t size) {
    pt_bpe_merger *merger = &encoding->bpe->merger;
    known_word *known = &encoding->bpe->known[XXH3_64bits(word, (size_t)size) % KNOWN_WORDS];
    if (known->size == size && memcmp(known->bytes, word, (size_t)size) == 0)
        return emit(encoding, known->tokens, known->count);
    PT_TRY(pt_bpe_merger_run(merger, word, size, false));
    if (size <= KNOWN_BYTES && merger->count <= KNOWN_TOKENS) {
        known->size = (unsigned char)size;
        known->count = (unsigned char)merger->count;
        memcpy(known->bytes, word, (size_t)size);
        memcpy(known->tokens, merger->tokens, (size_t)merger->count * sizeof *merger->tokens);
    }
    return emit(encoding, merger->tokens, merger->count);
}

static pt_status encode_words(encoding *encoding, const char *text, int64_t size) {
    pt_bpe *bpe = encoding->bpe;
    int64_t length = 0;
    if (bpe->vocabulary.adds_prefix_space && size > 0 && text[0] != ' ') {
        PT_TRY(pt_bpe_pattern_measure(&bpe->pattern, PT_BPE_WORD_AFTER_SPACE, text, size, &length));
        PT_TRY(pt_bpe_merger_run(&bpe->merger, text, length, true));
        PT_TRY(emit(encoding, bpe->merger.tokens, bpe->merger.count));
    }
    for (int64_t done = length; done < size; done += length) {
        PT_TRY(pt_bpe_pattern_measure(&bpe->pattern, PT_BPE_WORD, text + done, size - done, &length));
        PT_TRY(encode_word(encoding, text + done, length));
    }
    return PT_OK;
}

/* Of sorted tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static const pt_bpe_added_token *first_from(const pt_bpe_added_token *first, const pt_bpe_added_token *end,
                                            int64_t depth, int byte) {
    while (first < end) {
        const pt_bpe_added_token *middle = first + (end - first) / 2;
        if ((unsigned char)middle->text[depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* The longest that the text starts with, or NULL. */
static const pt_bpe_added_token *added_at(const pt_bpe *bpe, bool is_late, const char *text, int64_t size) {
    const pt_bpe_added_token *first = bpe->vocabulary.added, *end = first + bpe->vocabulary.added_count;
    const pt_bpe_added_token *longest = NULL;
    for (int64_t depth = 0; depth < size && text[depth] != '\0' && first < end; depth++) {
        first = first_from(first, end, depth, (unsigned char)text[depth]);
        end = first_from(first, end, depth, (unsigned char)text[depth] + 1);
        if (first < end && first->text[depth + 1] == '\0' && first->is_late == is_late)
            longest = first;
    }
    return longest;
}

/* Moves `*end` back over white space, but not past `start`. */
static pt_status strip_end(pt_bpe *bpe, const char *text, int64_t start, int64_t *end) {
    for (int64_t spaces = 1; spaces > 0 && *end > start; *end -= spaces) {
        int64_t last = *end - 1;
        while ((text[last] & 0xC0) == 0x80)
            last--;
        PT_TRY(pt_bpe_pattern_measure(&bpe->pattern, PT_BPE_SPACES, text + last, *end - last, &spaces));
    }
    return PT_OK;
}

static pt_status encode_around_added(encoding *encoding, bool is_late, part_encoder *encode_between,
                                     const char *text, int64_t size) {
    pt_bpe *bpe = encoding->bpe;
    int64_t done = 0;
    for (int64_t next = 0; next < size;) {
        const pt_bpe_added_token *added = bpe->starts_added[is_late][(unsigned char)text[next]]
                                              ? added_at(bpe, is_late, text + next, size - next)
                                              : NULL;
        if (!added) {
            next++;
            continue;
        }
        int64_t end = pt_max(next, done), spaces = 0;
        if (added->strips_left)
            PT_TRY(strip_end(bpe, text, done, &end));
        PT_TRY(encode_between(encoding, text + done, end - done));
        PT_TRY(emit(encoding, &added->id, 1));
        next += (int64_t)strlen(added->text);
        done = added->strips_right ? pt_max(next, done) : next;
        if (added->strips_right)
            PT_TRY(pt_bpe_pattern_measure(&bpe->pattern, PT_BPE_SPACES, text + done, size - done, &spaces));
        done += spaces;
    }
    return encode_between(encoding, text + done, size - done);
}

static pt_status encode_around_late(encoding *encoding, const char *text, int64_t size) {
    return encode_around_added(encoding, true, encode_words, text, size);
}

pt_status pt_bpe_encode(pt_bpe *bpe, const char *text, int64_t size, pt_token_sink *take, void *context) {
    if (size == 0)
        return PT_OK;
    PT_TRY(pt_bpe_pattern_check_text(&bpe->pattern, text, size));
    encoding encoding = {.bpe = bpe, .take = take, .context = context};
    PT_TRY(encode_around_added(&encoding, false, encode_around_late, text, size));
    return take(context, encoding.piece, encoding.count);
}
