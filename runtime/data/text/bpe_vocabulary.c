#include "runtime/data/text/bpe_vocabulary.h"

#include "runtime/io/formats/json.h"
#include <ctype.h>
#include <string.h>
#include <xxhash.h>

enum { MOST_IDS = 1 << 22, LONGEST_TOKEN = PT_BPE_LONGEST_TOKEN, STAND_INS = 68 };

/* The files spell each byte as a visible character: itself where Latin-1 has one, and otherwise the next from
 * U+0100 on. Gives -1 for a character that spells no byte. */
static int byte_spelt_by(int point) {
    if (point < 0x100)
        return (point > ' ' && point < 0x7F) || (point > 0xA0 && point != 0xAD) ? point : -1;
    int index = point - 0x100;
    if (index >= STAND_INS)
        return -1;
    return index <= ' ' ? index : index == STAND_INS - 1 ? 0xAD : 0x7F + (index - ' ' - 1);
}

static int point_spelling(unsigned char byte) {
    return byte_spelt_by(byte) >= 0 ? byte
                                    : 0x100 + (byte <= ' '    ? byte
                                               : byte == 0xAD ? STAND_INS - 1
                                                              : byte - 0x7F + ' ' + 1);
}

int32_t pt_bpe_vocabulary_find(const pt_bpe_vocabulary *vocabulary, const char *bytes, int64_t size) {
    char name[2 * LONGEST_TOKEN], *end = name;
    if (size > LONGEST_TOKEN)
        return PT_BPE_UNKNOWN;
    for (int64_t i = 0; i < size; i++) {
        int point = vocabulary->is_byte_level ? point_spelling((unsigned char)bytes[i]) : 0;
        if (point >= 0x80)
            *end++ = (char)(0xC0 | point >> 6);
        *end++ = (char)(point >= 0x80 ? 0x80 | (point & 0x3F) : bytes[i]);
    }
    const json_t *id = json_object_getn(vocabulary->ids, name, (size_t)(end - name));
    return id ? (int32_t)json_integer_value(id) : PT_BPE_UNKNOWN;
}

/* Jansson has checked that the name is UTF-8. */
static bool unspell(const char *name, pt_bpe_token *token) {
    for (const unsigned char *next = (const unsigned char *)name; *next; next += *next < 0x80 ? 1 : 2) {
        int byte =
            *next >= 0xE0 ? -1 : byte_spelt_by(*next < 0x80 ? *next : (*next & 0x1F) << 6 | (next[1] & 0x3F));
        if (byte < 0)
            return false;
        token->bytes[token->size++] = (char)byte;
    }
    return true;
}

static pt_status make_room_for(pt_bpe_vocabulary *vocabulary, const char *name, const json_t *id) {
    if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= MOST_IDS)
        return PT_REFUSE("the id of its token '%.100s' isn't a whole number below %s", name,
                         pt_text_number(MOST_IDS).text);
    if (strlen(name) > LONGEST_TOKEN)
        return PT_REFUSE("its token '%.100s...' is longer than %d bytes", name, LONGEST_TOKEN);
    for (; vocabulary->size <= json_integer_value(id); vocabulary->size++) {
        PT_GROW(vocabulary->tokens, vocabulary->size);
        vocabulary->tokens[vocabulary->size] = (pt_bpe_token){0};
    }
    return PT_OK;
}

/* SentencePiece's names have their own space, and bytes as <0x0A>. */
static void decode_piece(pt_bpe_vocabulary *vocabulary, const char *name, int32_t id) {
    pt_bpe_token *token = &vocabulary->tokens[id];
    if (strlen(name) == strlen("<0x0A>") && strncmp(name, "<0x", 3) == 0 &&
        isxdigit((unsigned char)name[3]) && isxdigit((unsigned char)name[4]) && name[5] == '>') {
        long byte = strtol(name + 3, NULL, 16);
        token->bytes[token->size++] = (char)byte;
        vocabulary->byte_ids[byte] = id;
        return;
    }
    while (*name) {
        bool is_space = strncmp(name, PT_BPE_SPACE, strlen(PT_BPE_SPACE)) == 0;
        vocabulary->has_inner_spaces |= is_space && token->size > 0 && token->bytes[token->size - 1] != ' ';
        token->bytes[token->size++] = (char)(is_space ? ' ' : *name);
        name += is_space ? strlen(PT_BPE_SPACE) : 1;
    }
}

/* A name that spells no bytes stands for itself, as an added token's does. */
static pt_status add_token(pt_bpe_vocabulary *vocabulary, const char *name, const json_t *id, bool is_spelt) {
    PT_TRY(make_room_for(vocabulary, name, id));
    int32_t index = (int32_t)json_integer_value(id);
    pt_bpe_token *token = &vocabulary->tokens[index];
    if (token->bytes)
        return PT_REFUSE("its token '%.100s' has the id %d, and so has another", name, index);
    PT_NEW(token->bytes, strlen(name) + 1);
    if (is_spelt && !vocabulary->is_byte_level) {
        decode_piece(vocabulary, name, index);
    } else if (!is_spelt || !unspell(name, token)) {
        token->size = (int)strlen(name);
        memcpy(token->bytes, name, (size_t)token->size);
    } else if (token->size == 1) {
        vocabulary->byte_ids[(unsigned char)token->bytes[0]] = index;
    }
    return PT_OK;
}

static pt_status find_id(const json_t *ids, const char *name, int32_t *id) {
    const json_t *found = json_object_get(ids, name);
    *id = (int32_t)json_integer_value(found);
    return found ? PT_OK : PT_REFUSE("the vocabulary lacks '%.100s'; are the files of one tokenizer?", name);
}

/* An entry is "left right", or a pair of them. */
static pt_status read_merge(const json_t *ids, const json_t *entry, pt_bpe_merge *merge) {
    const char *left = json_string_value(json_is_array(entry) ? json_array_get(entry, 0) : entry);
    const char *right = json_string_value(json_array_get(entry, 1));
    size_t left_size = !left ? 0 : right ? strlen(left) : strcspn(left, " ");
    if (json_is_string(entry) && left && left[left_size] == ' ')
        right = left + left_size + 1;
    if (!left || !right || json_array_size(entry) > 2 || left_size + strlen(right) > LONGEST_TOKEN)
        return PT_REFUSE("it isn't a pair of tokens");
    char name[LONGEST_TOKEN + 1];
    memcpy(name, left, left_size);
    name[left_size] = '\0';
    PT_TRY(find_id(ids, name, &merge->left));
    PT_TRY(find_id(ids, right, &merge->right));
    memcpy(name + left_size, right, strlen(right) + 1);
    return find_id(ids, name, &merge->merged);
}

static bool is_set(const json_t *model, const char *key) {
    const json_t *value = json_object_get(model, key);
    return json_is_true(value) || json_number_value(value) != 0.0 || json_string_length(value) > 0;
}

static pt_status check_model(const pt_bpe_vocabulary *vocabulary, const json_t *model) {
    static const char *const extras[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    const char *type =
        json_string_value(json_object_get(model, "type")); /* which the oldest files don't give */
    if (type && strcmp(type, "BPE") != 0)
        return PT_REFUSE(
            "its model is %.40s, and ptrain computes only BPE and WordPiece; tokenize the text beforehand",
            type);
    for (int i = 0; i < PT_LENGTH(extras); i++)
        if (is_set(model, extras[i]))
            return PT_REFUSE("its model sets %s, which ptrain doesn't compute; tokenize the text beforehand",
                             extras[i]);
    return vocabulary->is_byte_level || is_set(model, "byte_fallback")
               ? PT_OK
               : PT_REFUSE("it has neither a ByteLevel pre-tokenizer nor byte_fallback; tokenize the text "
                           "beforehand");
}

/* Hugging Face drops a byte that has no token. That is harmless only for one that no visible text has: of a
 * control character, or of the planes from 4 on. */
static void drop_unseen_bytes(pt_bpe_vocabulary *vocabulary) {
    for (int byte = 0; byte < PT_LENGTH(vocabulary->byte_ids); byte++)
        if (vocabulary->byte_ids[byte] == PT_BPE_UNKNOWN &&
            ((byte < ' ' && !isspace(byte)) || byte == 0x7F || byte > 0xF0))
            vocabulary->byte_ids[byte] = PT_BPE_DROPPED;
}

/* A piece that starts a word decodes with a space before it. */
static pt_status read_word_pieces(pt_bpe_vocabulary *vocabulary, const json_t *model) {
    enum { USUAL_WORD = 100, LONGEST_PREFIX = 16 };
    const char *prefix = pt_json_text_or(model, "continuing_subword_prefix", "##"), *name;
    json_int_t longest = json_integer_value(json_object_get(model, "max_input_chars_per_word"));
    if (strlen(prefix) > LONGEST_PREFIX || longest > PT_LONGEST_WORD_IN_PIECES || vocabulary->is_byte_level)
        return PT_REFUSE(
            "its WordPiece has a longer prefix or longer words than ptrain takes, or works on bytes");
    PT_TRY(pt_text_set(&vocabulary->word_piece.prefix, "%s", prefix));
    vocabulary->word_piece.longest_word = longest > 0 ? longest : USUAL_WORD;
    json_t *id;
    json_object_foreach (vocabulary->ids, name, id) {
        PT_TRY(make_room_for(vocabulary, name, id));
        bool goes_on = strncmp(name, prefix, strlen(prefix)) == 0;
        pt_bpe_token *token = &vocabulary->tokens[json_integer_value(id)];
        PT_TRY(
            pt_text_set(&token->bytes, "%s%s", goes_on ? "" : " ", goes_on ? name + strlen(prefix) : name));
        token->size = (int)strlen(token->bytes);
    }
    return find_id(vocabulary->ids, pt_json_text_or(model, "unk_token", "[UNK]"),
                   &vocabulary->word_piece.unknown);
}

static pt_status read_model(pt_bpe_vocabulary *vocabulary, const json_t *model) {
    json_t *ids = vocabulary->ids = json_incref(json_object_get(model, "vocab")),
           *merges = json_object_get(model, "merges"), *id;
    if (strcmp(pt_json_text_or(model, "type",
                               json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : ""),
               "WordPiece") == 0)
        return read_word_pieces(vocabulary, model);
    PT_TRY(check_model(vocabulary, model));
    if (json_object_size(ids) == 0 || !json_is_array(merges))
        return PT_REFUSE("its tokenizer lacks a vocabulary or a list of merges");
    const char *name;
    json_object_foreach (ids, name, id)
        PT_TRY(add_token(vocabulary, name, id, true));
    if (vocabulary->is_byte_level && !is_set(model, "unk_token"))
        drop_unseen_bytes(vocabulary);
    vocabulary->ignores_merges = is_set(model, "ignore_merges");
    vocabulary->merge_count = (int32_t)json_array_size(merges);
    PT_NEW(vocabulary->merges, vocabulary->merge_count);
    for (int32_t i = 0; i < vocabulary->merge_count; i++)
        PT_TRY_AT(read_merge(ids, json_array_get(merges, (size_t)i), &vocabulary->merges[i]), "merge %s",
                  pt_text_number(i + 1).text);
    return PT_OK;
}

static pt_status take_text(void *added, pt_bpe_piece piece) {
    return pt_text_set(&((pt_bpe_added_token *)added)->text, "%.*s", (int)piece.size, piece.bytes);
}

static pt_status read_added(pt_bpe_vocabulary *vocabulary, pt_bpe_steps *normalizer, const json_t *entry,
                            const json_t *own_id) {
    const char *text = json_string_value(json_object_get(entry, "content"));
    if (!text || !*text)
        return PT_REFUSE("one of its added tokens has no content");
    if (is_set(entry, "single_word"))
        return PT_REFUSE("its added token '%.100s' sets single_word, which is not supported", text);
    const json_t *id = json_object_get(vocabulary->ids, text);
    if (!id)
        PT_TRY(add_token(vocabulary, text, id = own_id, false));
    vocabulary->tokens[json_integer_value(id)].is_special = is_set(entry, "special");
    PT_GROW(vocabulary->added, vocabulary->added_count);
    pt_bpe_added_token *added = &vocabulary->added[vocabulary->added_count++];
    *added = (pt_bpe_added_token){NULL, (int32_t)json_integer_value(id), is_set(entry, "normalized"),
                                  is_set(entry, "lstrip"), is_set(entry, "rstrip")};
    PT_TRY(pt_text_set(&added->text, "%s", text));
    return added->is_late
               ? pt_bpe_steps_run(normalizer, (pt_bpe_piece){text, (int64_t)strlen(text)}, take_text, added)
               : PT_OK;
}

/* transformers adds those that only the settings list. */
static pt_status read_listed(pt_bpe_vocabulary *vocabulary, pt_bpe_steps *normalizer, json_t *listed) {
    const char *key;
    json_t *entry;
    json_object_foreach (listed, key, entry) {
        long long number = strtoll(key, NULL, 10);
        if (number >= 0 && number < vocabulary->size && vocabulary->tokens[number].bytes)
            continue;
        json_t *id = json_integer(number);
        pt_status status = read_added(vocabulary, normalizer, entry, id);
        json_decref(id);
        PT_TRY(status);
    }
    return PT_OK;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(((const pt_bpe_added_token *)a)->text, ((const pt_bpe_added_token *)b)->text);
}

pt_status pt_bpe_vocabulary_init(pt_bpe_vocabulary *vocabulary, const json_t *tokenizer,
                                 const json_t *settings, pt_bpe_steps *normalizer,
                                 const pt_bpe_steps *pre_tokenizer) {
    vocabulary->is_byte_level = pre_tokenizer->is_byte_level;
    for (int byte = 0; byte < PT_LENGTH(vocabulary->byte_ids); byte++)
        vocabulary->byte_ids[byte] = PT_BPE_UNKNOWN;
    PT_TRY(read_model(vocabulary, json_object_get(tokenizer, "model")));
    const json_t *added = json_object_get(tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        PT_TRY(read_added(vocabulary, normalizer, json_array_get(added, i),
                          json_object_get(json_array_get(added, i), "id")));
    uint64_t *hash = &vocabulary->fingerprint;
    *hash = XXH64(vocabulary->merges, (size_t)vocabulary->merge_count * sizeof *vocabulary->merges,
                  pre_tokenizer->adds_prefix_space);
    for (int32_t id = 0; id < vocabulary->size; id++)
        *hash = XXH64(vocabulary->tokens[id].bytes, (size_t)vocabulary->tokens[id].size, *hash);
    PT_TRY(read_listed(vocabulary, normalizer, json_object_get(settings, "added_tokens_decoder")));
    if (vocabulary->added)
        qsort(vocabulary->added, (size_t)vocabulary->added_count, sizeof *vocabulary->added, compare_texts);
    return PT_OK;
}

void pt_bpe_vocabulary_destroy(pt_bpe_vocabulary *vocabulary) {
    for (int32_t id = 0; id < vocabulary->size; id++)
        free(vocabulary->tokens[id].bytes);
    for (int32_t i = 0; i < vocabulary->added_count; i++)
        free(vocabulary->added[i].text);
    json_decref(vocabulary->ids);
    free(vocabulary->tokens);
    free(vocabulary->merges);
    free(vocabulary->word_piece.prefix);
    free(vocabulary->added);
    *vocabulary = (pt_bpe_vocabulary){0};
}
