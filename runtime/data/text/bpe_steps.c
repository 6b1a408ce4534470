#include "runtime/data/text/bpe_steps.h"

#include "runtime/io/formats/json.h"
#include <string.h>
#include <utf8proc.h>

#define GPT2_PATTERN "'(?:[stmd]|re|ve|ll)| ?\\p{L}++| ?\\p{N}++| ?[^\\s\\p{L}\\p{N}]++|\\s+(?!\\S)|\\s++"
#define MOST_GROWTH 64 /* of a piece, by all steps */

enum { MOST_STEPS = 32 };

enum { CLEANS = 1, SPACES_CHINESE = 2, STRIPS_ACCENTS = 4, LOWERS = 8 }; /* how a step maps characters */
typedef enum { NORMALIZE, MAP, REPLACE, PREPEND, PREPEND_IF_MISSING, PREPEND_TO_FIRST, SPLIT } step_kind;
typedef enum { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS } behaviour;

struct pt_bpe_step {
    step_kind kind;
    int manner; /* utf8proc's options, how it maps, or a behaviour */
    bool inverts;
    pt_bpe_pattern pattern;
    char *text;
    char *output; /* of a step that rewrites */
    int64_t size, capacity;
};

static pt_status add(pt_bpe_steps *steps, pt_bpe_step step, const char *text) {
    if (steps->count == MOST_STEPS)
        return PT_REFUSE("it has more than %d steps", MOST_STEPS);
    PT_GROW(steps->items, steps->count);
    steps->items[steps->count++] = step;
    return pt_text_set(&steps->items[steps->count - 1].text, "%s", text);
}

static pt_status add_matching(pt_bpe_steps *steps, pt_bpe_step step, const char *text, const char *pattern,
                              bool is_literal) {
    PT_TRY(add(steps, step, text));
    return pt_bpe_pattern_compile(&steps->items[steps->count - 1].pattern, pattern, is_literal);
}

static pt_status add_with_pattern(pt_bpe_steps *steps, pt_bpe_step step, const json_t *description) {
    const json_t *pattern = json_object_get(description, "pattern");
    bool is_literal = json_object_get(pattern, "String") != NULL;
    return add_matching(steps, step, pt_json_text(description, "content"),
                        pt_json_text(pattern, is_literal ? "String" : "Regex"), is_literal);
}

static pt_status add_bert_normalizer(pt_bpe_steps *steps, const json_t *normalizer) {
    bool lowers = !json_is_false(json_object_get(normalizer, "lowercase"));
    const json_t *accents = pt_json_field(normalizer, "strip_accents");
    bool strips = accents ? json_is_true(accents) : lowers;
    PT_TRY(add(steps,
               (pt_bpe_step){MAP, (json_is_false(json_object_get(normalizer, "clean_text")) ? 0 : CLEANS) |
                                      (json_is_false(json_object_get(normalizer, "handle_chinese_chars"))
                                           ? 0
                                           : SPACES_CHINESE)},
               ""));
    if (strips)
        PT_TRY(add(steps, (pt_bpe_step){NORMALIZE, UTF8PROC_DECOMPOSE}, ""));
    return add(steps, (pt_bpe_step){MAP, (strips ? STRIPS_ACCENTS : 0) | (lowers ? LOWERS : 0)}, "");
}

pt_status pt_bpe_steps_add_normalizer(pt_bpe_steps *steps, const json_t *normalizer) {
    const char *type = pt_json_text(normalizer, "type");
    const json_t *parts = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        PT_TRY(pt_bpe_steps_add_normalizer(steps, json_array_get(parts, i)));
    if (!json_is_object(normalizer) || strcmp(type, "Sequence") == 0)
        return PT_OK;
    if (pt_word_is_among(type, "NFC NFD NFKC NFKD"))
        return add(steps,
                   (pt_bpe_step){NORMALIZE, (strchr(type, 'C') ? UTF8PROC_COMPOSE | UTF8PROC_STABLE
                                                               : UTF8PROC_DECOMPOSE) |
                                                (strchr(type, 'K') ? UTF8PROC_COMPAT : 0)},
                   "");
    if (strcmp(type, "BertNormalizer") == 0)
        return add_bert_normalizer(steps, normalizer);
    if (strcmp(type, "Lowercase") == 0)
        return add(steps, (pt_bpe_step){MAP, LOWERS}, "");
    if (strcmp(type, "Prepend") == 0)
        return add(steps, (pt_bpe_step){PREPEND}, pt_json_text(normalizer, "prepend"));
    if (strcmp(type, "Replace") == 0)
        return add_with_pattern(steps, (pt_bpe_step){REPLACE}, normalizer);
    return PT_REFUSE("ptrain doesn't compute its normalizer %.40s", type);
}

static pt_status add_metaspace(pt_bpe_steps *steps, const json_t *description) {
    const char *space = pt_json_text(description, "replacement"),
               *scheme = pt_json_text(description, "prepend_scheme");
    if (strcmp(space, PT_BPE_SPACE) != 0)
        return PT_REFUSE("its Metaspace has another replacement than " PT_BPE_SPACE);
    PT_TRY(add_matching(steps, (pt_bpe_step){REPLACE}, space, " ", true));
    if (strcmp(scheme, "never") != 0 && !json_is_false(json_object_get(description, "add_prefix_space")))
        PT_TRY(add(steps, (pt_bpe_step){strcmp(scheme, "first") == 0 ? PREPEND_TO_FIRST : PREPEND_IF_MISSING},
                   space));
    return json_is_false(json_object_get(description, "split"))
               ? PT_OK
               : add_matching(steps, (pt_bpe_step){SPLIT, MERGED_WITH_NEXT}, "", space, true);
}

static pt_status add_byte_level(pt_bpe_steps *steps, const json_t *description) {
    steps->is_byte_level = true;
    steps->adds_prefix_space = json_is_true(json_object_get(description, "add_prefix_space"));
    if (steps->adds_prefix_space)
        PT_TRY(add(steps, (pt_bpe_step){PREPEND_IF_MISSING}, " "));
    return json_is_false(json_object_get(description, "use_regex"))
               ? PT_OK
               : add_matching(steps, (pt_bpe_step){SPLIT}, "", GPT2_PATTERN, false);
}

pt_status pt_bpe_steps_add_pre_tokenizer(pt_bpe_steps *steps, const json_t *pre_tokenizer) {
    static const char *const behaviours[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                             "MergedWithNext", "Contiguous", NULL};
    const char *type = pt_json_text(pre_tokenizer, "type");
    const json_t *parts = json_object_get(pre_tokenizer, "pretokenizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        PT_TRY(pt_bpe_steps_add_pre_tokenizer(steps, json_array_get(parts, i)));
    if (!json_is_object(pre_tokenizer) || strcmp(type, "Sequence") == 0)
        return PT_OK;
    if (steps->is_byte_level)
        return PT_REFUSE("ptrain doesn't compute its pre-tokenizer %.40s after ByteLevel", type);
    if (strcmp(type, "ByteLevel") == 0)
        return add_byte_level(steps, pre_tokenizer);
    if (strcmp(type, "Metaspace") == 0)
        return add_metaspace(steps, pre_tokenizer);
    if (pt_word_is_among(type, "BertPreTokenizer WhitespaceSplit")) {
        PT_TRY(add_matching(steps, (pt_bpe_step){SPLIT, REMOVED}, "", "\\s+", false));
        return *type == 'B' ? add_matching(steps, (pt_bpe_step){SPLIT}, "", "[\\p{P}$+<=>^`|~]", false)
                            : PT_OK;
    }
    pt_bpe_step split = {
        SPLIT, json_is_true(json_object_get(pre_tokenizer, "individual_digits")) ? ISOLATED : CONTIGUOUS,
        json_is_true(json_object_get(pre_tokenizer, "invert"))};
    if (strcmp(type, "Digits") == 0)
        return add_matching(steps, split, "", "\\p{N}", false);
    if (strcmp(type, "Split") != 0)
        return PT_REFUSE("ptrain doesn't compute its pre-tokenizer %.40s", type);
    PT_TRY_AT(pt_parse_choice(pt_json_text(pre_tokenizer, "behavior"), behaviours, &split.manner),
              "its Split's behavior");
    return add_with_pattern(steps, split, pre_tokenizer);
}

pt_status pt_bpe_steps_add_word_starts(pt_bpe_steps *steps) {
    return add_matching(steps, (pt_bpe_step){SPLIT, MERGED_WITH_NEXT}, "", PT_BPE_SPACE "++", false);
}

typedef struct {
    pt_bpe_steps *steps;
    pt_bpe_piece_sink *take;
    void *context;
    int64_t most_bytes;
} run;

static pt_status put(const run *run, pt_bpe_step *step, const char *bytes, int64_t size) {
    if (step->size + size > run->most_bytes)
        return PT_REFUSE("the tokenizer makes it more than %d times as long", MOST_GROWTH);
    if (step->size + size >= step->capacity) {
        int64_t capacity = (step->size + size) * 3 / 2 + 64;
        char *grown = realloc(step->output, (size_t)capacity);
        PT_TRY_ALLOCATION(grown);
        step->output = grown;
        step->capacity = capacity;
    }
    memcpy(step->output + step->size, bytes, (size_t)size);
    step->size += size;
    return PT_OK;
}

/* Hugging Face's tokenizers normalise by Unicode 9, and so leave alone these later characters, which utf8proc
 * would decompose or reorder. */
static bool is_too_new(int32_t point) {
    static const int32_t ranges[][2] = {
        {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
        {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},   {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},
        {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C0, 0x105FF},
        {0x10780, 0x107BF}, {0x10D00, 0x10D8F}, {0x10E80, 0x10FAF}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
        {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11800, 0x1184F}, {0x11900, 0x11AAF}, {0x11D00, 0x11DAF},
        {0x11F00, 0x11F5F}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9},
        {0x1E030, 0x1E7FF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};
    int i = 0;
    while (i < PT_LENGTH(ranges) && ranges[i][1] < point)
        i++;
    return i < PT_LENGTH(ranges) && ranges[i][0] <= point;
}

/* The end of the characters from `start` on that are neither ASCII nor too new. `*skipped` is the size of a
 * new one there, or 0. */
static int64_t end_of_run(pt_bpe_piece piece, int64_t start, int64_t *skipped) {
    for (int32_t point; start < piece.size && (unsigned char)piece.bytes[start] >= 0x80; start += *skipped) {
        *skipped = pt_max(
            utf8proc_iterate((const utf8proc_uint8_t *)piece.bytes + start, piece.size - start, &point), 1);
        if (is_too_new(point))
            return start;
    }
    *skipped = 0;
    return start;
}

/* ASCII is in every form, and nothing combines across it. Only its last letter may take an accent. */
static pt_status normalize(const run *run, pt_bpe_step *step, pt_bpe_piece piece) {
    for (int64_t done = 0, end = 0, skipped = 0; done < piece.size; done = end += skipped) {
        while (end < piece.size && (unsigned char)piece.bytes[end] < 0x80)
            end++;
        int64_t start = end == piece.size ? end : pt_max(end - 1, done);
        end = end_of_run(piece, end, &skipped);
        PT_TRY(put(run, step, piece.bytes + done, start - done));
        utf8proc_uint8_t *normal = NULL;
        int64_t size = start == end ? 0
                                    : utf8proc_map((const utf8proc_uint8_t *)piece.bytes + start, end - start,
                                                   &normal, (utf8proc_option_t)step->manner);
        pt_status status = size < 0 ? PT_FAIL("out of host memory")
                                    : put(run, step, normal ? (const char *)normal : "", size);
        free(normal);
        PT_TRY(status);
        PT_TRY(put(run, step, piece.bytes + end, skipped));
    }
    return PT_OK;
}

static bool is_chinese(int32_t point) {
    static const int32_t ranges[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                        {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                        {0x2F800, 0x2FA1F}};
    for (int i = 0; i < PT_LENGTH(ranges) && point >= ranges[i][0]; i++)
        if (point <= ranges[i][1])
            return true;
    return false;
}

static pt_status map_character(const run *run, pt_bpe_step *step, int32_t point) {
    enum { DOTTED_I = 0x130, REPLACEMENT = 0xFFFD };
    utf8proc_category_t category = utf8proc_category(point);
    bool is_space = point == '\t' || point == '\n' || point == '\r' ||
                    (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP),
         is_control = category >= UTF8PROC_CATEGORY_CC || point == REPLACEMENT;
    if (step->manner & CLEANS && (is_space || is_control))
        return put(run, step, " ", is_space);
    if (step->manner & STRIPS_ACCENTS && category == UTF8PROC_CATEGORY_MN && !is_too_new(point))
        return PT_OK;
    if (step->manner & LOWERS && point == DOTTED_I)
        return put(run, step, "i\xCC\x87", 3);
    char bytes[8] = " ";
    int64_t margin = step->manner & SPACES_CHINESE && is_chinese(point),
            size = utf8proc_encode_char(step->manner & LOWERS ? utf8proc_tolower(point) : point,
                                        (utf8proc_uint8_t *)bytes + margin);
    bytes[margin + size] = ' ';
    return put(run, step, bytes, size + 2 * margin);
}

static pt_status map(const run *run, pt_bpe_step *step, pt_bpe_piece piece) {
    for (int64_t done = 0; done < piece.size;) {
        int32_t point = 0;
        done += pt_max(
            utf8proc_iterate((const utf8proc_uint8_t *)piece.bytes + done, piece.size - done, &point), 1);
        PT_TRY(map_character(run, step, point));
    }
    return PT_OK;
}

static pt_status replace(const run *run, pt_bpe_step *step, pt_bpe_piece piece) {
    pt_range found;
    for (int64_t done = 0, size = (int64_t)strlen(step->text); done < piece.size;
         done = found.first + found.count) {
        PT_TRY(pt_bpe_pattern_find(&step->pattern, piece.bytes, piece.size, done, &found));
        PT_TRY(put(run, step, piece.bytes + done, found.first - done));
        PT_TRY(put(run, step, step->text, found.count > 0 ? size : 0));
    }
    return PT_OK;
}

static pt_status prepend(const run *run, pt_bpe_step *step, pt_bpe_piece piece) {
    int64_t size = (int64_t)strlen(step->text);
    bool is_missing = piece.size < size || memcmp(piece.bytes, step->text, (size_t)size) != 0;
    if (step->kind == PREPEND || (is_missing && (step->kind == PREPEND_IF_MISSING || piece.is_first)))
        PT_TRY(put(run, step, step->text, size));
    return put(run, step, piece.bytes, piece.size);
}

static pt_status run_from(const run *run, int index, pt_bpe_piece piece);

static bool joins(behaviour behaviour, bool was_match, bool is_match) {
    return behaviour == CONTIGUOUS             ? was_match == is_match
           : behaviour == MERGED_WITH_PREVIOUS ? is_match && !was_match
                                               : behaviour == MERGED_WITH_NEXT && was_match && !is_match;
}

/* Goes through the matches and the gaps between them. `start` is that of the piece which is still growing. */
static pt_status split(const run *run, int index, pt_bpe_piece piece) {
    const pt_bpe_step *step = &run->steps->items[index];
    pt_range found = {0};
    bool was_match = false;
    for (int64_t start = 0, done = 0;;) {
        if (done >= found.first + found.count && done < piece.size)
            PT_TRY(pt_bpe_pattern_find(&step->pattern, piece.bytes, piece.size, done, &found));
        bool is_match = (done == found.first) != step->inverts;
        if (done == piece.size || !joins((behaviour)step->manner, was_match, is_match)) {
            if (step->manner != REMOVED || !was_match)
                PT_TRY(run_from(
                    run, index + 1,
                    (pt_bpe_piece){piece.bytes + start, done - start, piece.is_first && start == 0}));
            start = done;
        }
        if (done == piece.size)
            return PT_OK;
        done = done < found.first ? found.first : found.first + found.count;
        was_match = is_match;
    }
}

static pt_status run_from(const run *run, int index, pt_bpe_piece piece) {
    if (piece.size == 0 || index == run->steps->count)
        return piece.size == 0 ? PT_OK : run->take(run->context, piece);
    pt_bpe_step *step = &run->steps->items[index];
    if (step->kind == SPLIT)
        return split(run, index, piece);
    step->size = 0;
    PT_TRY((step->kind == NORMALIZE ? normalize
            : step->kind == MAP     ? map
            : step->kind == REPLACE ? replace
                                    : prepend)(run, step, piece));
    return run_from(run, index + 1, (pt_bpe_piece){step->output, step->size, piece.is_first});
}

pt_status pt_bpe_steps_run(pt_bpe_steps *steps, pt_bpe_piece piece, pt_bpe_piece_sink *take, void *context) {
    return run_from(&(run){steps, take, context, MOST_GROWTH * piece.size}, 0, piece);
}

pt_status pt_bpe_steps_fork(const pt_bpe_steps *steps, pt_bpe_steps *fork) {
    for (const pt_bpe_step *step = steps->items; step < steps->items + steps->count; step++) {
        PT_TRY(add(fork, (pt_bpe_step){step->kind, step->manner, .inverts = step->inverts}, step->text));
        PT_TRY(pt_bpe_pattern_fork(&step->pattern, &fork->items[fork->count - 1].pattern));
    }
    return PT_OK;
}

void pt_bpe_steps_destroy(pt_bpe_steps *steps) {
    for (pt_bpe_step *step = steps->items; step < steps->items + steps->count; step++) {
        pt_bpe_pattern_destroy(&step->pattern);
        free(step->text);
        free(step->output);
    }
    free(steps->items);
    *steps = (pt_bpe_steps){0};
}
