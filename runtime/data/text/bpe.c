/* Text is cut at its early added tokens, normalized, cut at the late ones and then into words, whose symbols
 * are merged. */
#include "runtime/data/text/bpe.h"

#include "runtime/data/text/bpe_merger.h"
#include "runtime/io/unicode.h"

#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

enum { KNOWN_WORDS = 1 << 16, KNOWN_BYTES = 22, KNOWN_TOKENS = 10, PIECE_TOKENS = 4096 };

/* Is as large as a cache line. A word takes its slot from any other. */
typedef struct {
    unsigned char size, count;
    char bytes[KNOWN_BYTES];
    int32_t tokens[KNOWN_TOKENS];
} known_word;

struct pt_bpe {
    bool is_fork; /* so it owns only what encoding changes */
    json_t *settings;
    uint64_t stamp;
    pt_bpe_steps normalizer, pre_tokenizer;
    pt_bpe_vocabulary vocabulary;
    pt_bpe_merger merger;
    pt_token_list affixes[2];
    int32_t end_of_text;
    known_word *known;
    bool starts_added[2][256];   /* by is_late and a byte */
    int32_t piece[PIECE_TOKENS]; /* that haven't been handed over yet */
    int64_t count;
};

pt_status pt_token_list_append(void *context, const int32_t *tokens, int64_t count) {
    pt_token_list *list = context;
    for (int64_t i = 0; i < count; i++) {
        PT_GROW(list->items, list->count);
        list->items[list->count++] = tokens[i];
    }
    return PT_OK;
}

static pt_status add_affix(pt_bpe *bpe, bool is_after, const json_t *id) {
    if (!json_is_integer(id) || !pt_bpe_token_bytes(bpe, json_integer_value(id), &(int){0}))
        return PT_REFUSE("its post-processor adds a token that it hasn't");
    return pt_token_list_append(&bpe->affixes[is_after], &(int32_t){(int32_t)json_integer_value(id)}, 1);
}

static pt_status read_template(pt_bpe *bpe, const json_t *processor) {
    const json_t *parts = json_object_get(processor, "single");
    bool is_after = false;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *name = json_string_value(
            json_object_get(json_object_get(json_array_get(parts, i), "SpecialToken"), "id"));
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(processor, "special_tokens"), name), "ids");
        is_after |= !name;
        for (size_t j = 0; j < json_array_size(ids); j++)
            PT_TRY(add_affix(bpe, is_after, json_array_get(ids, j)));
    }
    return PT_OK;
}

static pt_status read_post_processor(pt_bpe *bpe, const json_t *processor) {
    const char *type = json_string_value(json_object_get(processor, "type"));
    const json_t *parts = json_object_get(processor, "processors");
    for (size_t i = 0; i < json_array_size(parts); i++)
        PT_TRY(read_post_processor(bpe, json_array_get(parts, i)));
    if (!type || strcmp(type, "Sequence") == 0 ||
        strcmp(type, "ByteLevel") == 0) /* which only trims offsets */
        return PT_OK;
    if (strcmp(type, "TemplateProcessing") == 0)
        return read_template(bpe, processor);
    if (strcmp(type, "RobertaProcessing") != 0 && strcmp(type, "BertProcessing") != 0)
        return PT_REFUSE("ptrain doesn't compute its post-processor %.40s", type);
    PT_TRY(add_affix(bpe, false, json_array_get(json_object_get(processor, "cls"), 1)));
    return add_affix(bpe, true, json_array_get(json_object_get(processor, "sep"), 1));
}

static int32_t id_of(const pt_bpe *bpe, const char *name) {
    const pt_bpe_vocabulary *vocabulary = &bpe->vocabulary;
    const json_t *own = json_object_get(vocabulary->ids, name);
    for (int32_t i = 0; i < vocabulary->added_count && name && !own; i++)
        if (strcmp(vocabulary->tokens[vocabulary->added[i].id].bytes, name) == 0)
            return vocabulary->added[i].id;
    return own ? (int32_t)json_integer_value(own) : -1;
}

static pt_status read_tokenizer(pt_bpe *bpe, const json_t *tokenizer) {
    pt_bpe_vocabulary *vocabulary = &bpe->vocabulary;
    PT_TRY(pt_bpe_steps_add_normalizer(&bpe->normalizer, json_object_get(tokenizer, "normalizer")));
    PT_TRY(pt_bpe_steps_add_pre_tokenizer(&bpe->pre_tokenizer, json_object_get(tokenizer, "pre_tokenizer")));
    PT_TRY(
        pt_bpe_vocabulary_init(vocabulary, tokenizer, bpe->settings, &bpe->normalizer, &bpe->pre_tokenizer));
    PT_TRY(read_post_processor(bpe, json_object_get(tokenizer, "post_processor")));
    /* Such a tokenizer takes a whole text for one word. Where no merge could tell, real words are faster. */
    if (!vocabulary->is_byte_level && !vocabulary->word_piece.prefix && !vocabulary->has_inner_spaces &&
        !vocabulary->ignores_merges && id_of(bpe, PT_BPE_SPACE) >= 0)
        PT_TRY(pt_bpe_steps_add_word_starts(&bpe->pre_tokenizer));
    bpe->end_of_text = id_of(bpe, json_string_value(json_object_get(bpe->settings, "eos_token")));
    if (bpe->end_of_text < 0)
        bpe->end_of_text = id_of(bpe, PT_BPE_END_OF_TEXT);
    for (int32_t i = 0; i < vocabulary->added_count; i++)
        bpe->starts_added[vocabulary->added[i].is_late][(unsigned char)vocabulary->added[i].text[0]] = true;
    PT_NEW(bpe->known, KNOWN_WORDS);
    return pt_bpe_merger_init(&bpe->merger, vocabulary);
}

pt_status pt_bpe_create(const pt_bpe_files *files, pt_bpe **bpe) {
    PT_NEW(*bpe, 1);
    (*bpe)->stamp = pt_bpe_files_hash(files);
    json_t *tokenizer = NULL;
    pt_status status = pt_bpe_files_parse(files, &tokenizer, &(*bpe)->settings);
    if (status == PT_OK)
        status = read_tokenizer(*bpe, tokenizer);
    json_decref(tokenizer);
    return status;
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

pt_status pt_bpe_fork(const pt_bpe *bpe, pt_bpe **fork) {
    PT_NEW(*fork, 1);
    **fork = (pt_bpe){true, bpe->settings, .vocabulary = bpe->vocabulary,
                      .affixes = {bpe->affixes[0], bpe->affixes[1]}, .end_of_text = bpe->end_of_text};
    memcpy((*fork)->starts_added, bpe->starts_added, sizeof bpe->starts_added);
    PT_TRY(pt_bpe_steps_fork(&bpe->normalizer, &(*fork)->normalizer));
    PT_TRY(pt_bpe_steps_fork(&bpe->pre_tokenizer, &(*fork)->pre_tokenizer));
    PT_NEW((*fork)->known, KNOWN_WORDS);
    return pt_bpe_merger_init(&(*fork)->merger, &bpe->vocabulary);
}

void pt_bpe_close(pt_bpe *bpe) {
    if (!bpe)
        return;
    pt_bpe_steps_destroy(&bpe->normalizer);
    pt_bpe_steps_destroy(&bpe->pre_tokenizer);
    pt_bpe_merger_destroy(&bpe->merger);
    free(bpe->known);
    if (!bpe->is_fork) {
        json_decref(bpe->settings);
        pt_bpe_vocabulary_destroy(&bpe->vocabulary);
        free(bpe->affixes[0].items);
        free(bpe->affixes[1].items);
    }
    free(bpe);
}

int64_t pt_bpe_size(const pt_bpe *bpe) {
    return bpe->vocabulary.size;
}

int32_t pt_bpe_end_of_text(const pt_bpe *bpe) {
    return bpe->end_of_text;
}

uint64_t pt_bpe_fingerprint(const pt_bpe *bpe) {
    return bpe->vocabulary.fingerprint;
}

uint64_t pt_bpe_stamp(const pt_bpe *bpe) {
    return bpe->stamp;
}

static pt_bpe_token token_at(const pt_bpe *bpe, int64_t id) {
    return id >= 0 && id < pt_bpe_size(bpe) ? bpe->vocabulary.tokens[id] : (pt_bpe_token){0};
}

const char *pt_bpe_token_bytes(const pt_bpe *bpe, int64_t token, int *size) {
    *size = token_at(bpe, token).size;
    return token_at(bpe, token).bytes;
}

bool pt_bpe_is_blank(const pt_bpe *bpe, int32_t token) {
    int size;
    const char *bytes = bpe ? pt_bpe_token_bytes(bpe, token, &size) : NULL;
    return bytes && strspn(bytes, " \t\r\n") >= (size_t)size;
}

bool pt_bpe_is_special(const pt_bpe *bpe, int64_t token) {
    return token_at(bpe, token).is_special || token == bpe->end_of_text;
}

int32_t pt_bpe_added_token_at(const pt_bpe *bpe, int index) {
    return index < bpe->vocabulary.added_count ? bpe->vocabulary.added[index].id : -1;
}

bool pt_bpe_is_byte_level(const pt_bpe *bpe) {
    return bpe->vocabulary.is_byte_level;
}

json_t *pt_bpe_settings(const pt_bpe *bpe) {
    return bpe->settings;
}

const pt_token_list *pt_bpe_affix(const pt_bpe *bpe, bool is_after) {
    return &bpe->affixes[is_after];
}

typedef struct {
    pt_bpe *bpe;
    pt_token_sink *take;
    void *context;
    /* Where there are marks, the context is a list. */
    const char *text;
    int64_t *marks, *end_of_marks;
    const pt_file *file; /* that holds the text, if it may be large */
} encoding;

static pt_status flush(encoding *encoding) {
    int64_t count = encoding->bpe->count;
    encoding->bpe->count = 0;
    return encoding->take(encoding->context, encoding->bpe->piece, count);
}

static pt_status emit(encoding *encoding, const int32_t *tokens, int64_t count) {
    pt_bpe *bpe = encoding->bpe;
    for (int64_t i = 0; i < count; i++) {
        if (bpe->count == PIECE_TOKENS)
            PT_TRY(flush(encoding));
        bpe->piece[bpe->count++] = tokens[i];
    }
    return PT_OK;
}

static pt_status encode_word(void *context, pt_bpe_piece word) {
    encoding *encoding = context;
    pt_bpe_merger *merger = &encoding->bpe->merger;
    known_word *known = &encoding->bpe->known[XXH3_64bits(word.bytes, (size_t)word.size) % KNOWN_WORDS];
    if (known->size == word.size && memcmp(known->bytes, word.bytes, (size_t)word.size) == 0)
        return emit(encoding, known->tokens, known->count);
    PT_TRY(pt_bpe_merger_run(merger, word.bytes, word.size));
    if (word.size <= KNOWN_BYTES && merger->count <= KNOWN_TOKENS) {
        known->size = (unsigned char)word.size;
        known->count = (unsigned char)merger->count;
        memcpy(known->bytes, word.bytes, (size_t)word.size);
        memcpy(known->tokens, merger->tokens, (size_t)merger->count * sizeof *merger->tokens);
    }
    return emit(encoding, merger->tokens, merger->count);
}

static pt_status encode_words(void *context, pt_bpe_piece piece) {
    return pt_bpe_steps_run(&((encoding *)context)->bpe->pre_tokenizer, piece, encode_word, context);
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

/* The size of the white space character there, or 0. */
static int64_t space_at(const char *text, int64_t size) {
    int32_t point = 0;
    int64_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, size, &point);
    utf8proc_category_t category = utf8proc_category(point);
    return (point >= '\t' && point <= '\r') || point == 0x85 ||
                   (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP)
               ? length
               : 0;
}

/* Moves `end` back over white space, but not past `start`. */
static int64_t strip_end(const char *text, int64_t start, int64_t end) {
    for (int64_t last = end - 1; last >= start; last--)
        if ((text[last] & 0xC0) != 0x80) {
            if (space_at(text + last, end - last) == 0)
                break;
            end = last;
        }
    return end;
}

static pt_status encode_around_added(encoding *encoding, bool is_late, pt_bpe_piece_sink *encode_between,
                                     pt_bpe_piece piece) {
    pt_bpe *bpe = encoding->bpe;
    const char *text = piece.bytes;
    int64_t done = 0;
    for (int64_t next = 0, evicted = 0; next < piece.size;) {
        if (encoding->file && next % PT_MIB == 0 &&
            (uintptr_t)text - (uintptr_t)encoding->file->bytes < (uintptr_t)encoding->file->size)
            pt_file_pass(encoding->file, text + next, &evicted);
        const pt_bpe_added_token *added = bpe->starts_added[is_late][(unsigned char)text[next]]
                                              ? added_at(bpe, is_late, text + next, piece.size - next)
                                              : NULL;
        if (!added) {
            next++;
            continue;
        }
        int64_t end = added->strips_left ? strip_end(text, done, pt_max(next, done)) : pt_max(next, done);
        PT_TRY(
            encode_between(encoding, (pt_bpe_piece){text + done, end - done, piece.is_first && done == 0}));
        PT_TRY(emit(encoding, &added->id, 1));
        next += (int64_t)strlen(added->text);
        done = added->strips_right ? pt_max(next, done) : next;
        while (added->strips_right && space_at(text + done, piece.size - done) > 0)
            done += space_at(text + done, piece.size - done);
    }
    return encode_between(encoding,
                          (pt_bpe_piece){text + done, piece.size - done, piece.is_first && done == 0});
}

static pt_status encode_normalized(void *context, pt_bpe_piece piece) {
    return encode_around_added(context, true, encode_words, piece);
}

static pt_status encode_plain(void *context, pt_bpe_piece piece) {
    return pt_bpe_steps_run(&((encoding *)context)->bpe->normalizer, piece, encode_normalized, context);
}

/* Only the part of the piece before a mark is encoded again, after the list's end. A mark within the added
 * token before the piece points at that token. */
static pt_status encode_past_marks(void *context, pt_bpe_piece piece) {
    encoding *encoding = context;
    pt_token_list *list = encoding->context;
    PT_TRY(flush(encoding));
    int64_t first = list->count, offset = piece.bytes - encoding->text;
    PT_TRY(encode_plain(encoding, piece));
    PT_TRY(flush(encoding));
    for (int64_t end = list->count, *mark;
         (mark = encoding->marks) < encoding->end_of_marks && *mark <= offset + piece.size;
         encoding->marks++) {
        int64_t size = *mark - offset, common = size < 0 ? -1 : size == piece.size ? end - first : 0;
        if (size > 0 && size < piece.size) {
            PT_TRY(encode_plain(encoding, (pt_bpe_piece){piece.bytes, size, piece.is_first}));
            PT_TRY(flush(encoding));
        }
        while (common >= 0 && first + common < end && end + common < list->count &&
               list->items[first + common] == list->items[end + common])
            common++;
        list->count = end;
        *mark = first + common;
    }
    return PT_OK;
}

static pt_status refuse_byte(const char *text, int64_t offset) {
    int64_t line = 1, line_start = 0;
    for (int64_t i = 0; i < offset; i++)
        if (text[i] == '\n') {
            line++;
            line_start = i + 1;
        }
    return PT_REFUSE("line %s isn't UTF-8 at its byte %s (0x%02X); convert the text, as with iconv -t UTF-8",
                     pt_text_number(line).text, pt_text_number(offset - line_start + 1).text,
                     (unsigned char)text[offset]);
}

static pt_status encode(encoding *encoding, pt_bpe_piece_sink *encode_between, int64_t size) {
    const pt_file *file = encoding->file;
    int64_t valid = file       ? pt_unicode_survey(file).valid - (file->size - size)
                    : size > 0 ? pt_unicode_valid_bytes(encoding->text, size)
                               : 0;
    if (valid < size)
        return refuse_byte(encoding->text, valid);
    encoding->bpe->count = 0;
    PT_TRY(encode_around_added(encoding, false, encode_between, (pt_bpe_piece){encoding->text, size, true}));
    return flush(encoding);
}

pt_status pt_bpe_encode(pt_bpe *bpe, const char *text, int64_t size, pt_token_sink *take, void *context) {
    return encode(&(encoding){bpe, take, context, text}, encode_plain, size);
}

pt_status pt_bpe_encode_file(pt_bpe *bpe, const pt_file *file, pt_token_sink *take, void *context) {
    int start = pt_unicode_mark_bytes(file) == 3 ? 3 : 0;
    return encode(&(encoding){bpe, take, context, (const char *)file->bytes + start, .file = file},
                  encode_plain, file->size - start);
}

pt_status pt_bpe_encode_marked(pt_bpe *bpe, const char *text, int64_t size, int64_t *marks,
                               int64_t mark_count, pt_token_list *list) {
    return encode(&(encoding){bpe, pt_token_list_append, list, text, marks, marks + mark_count},
                  encode_past_marks, size);
}

int64_t pt_token_list_drop_repeat(pt_token_list *list, int64_t count) {
    if (count == 0 || list->count < 2 * count ||
        memcmp(list->items, list->items + count, (size_t)count * sizeof *list->items) != 0)
        return 0;
    list->count -= count;
    memmove(list->items, list->items + count, (size_t)list->count * sizeof *list->items);
    return count;
}
