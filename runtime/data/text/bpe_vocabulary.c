#include "runtime/data/text/bpe_vocabulary.h"

#include <jansson.h>
#include <string.h>
#include <xxhash.h>

enum { MOST_IDS = 1 << 22, LONGEST_TOKEN = 4096, STAND_INS = 68 };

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

/* A name that spells no bytes stands for itself, as an added token's does. */
static pt_status add_token(pt_bpe_vocabulary *vocabulary, const char *name, const json_t *id, bool is_spelt) {
    PT_TRY(make_room_for(vocabulary, name, id));
    int32_t index = (int32_t)json_integer_value(id);
    pt_bpe_token *token = &vocabulary->tokens[index];
    if (token->bytes)
        return PT_REFUSE("its token '%.100s' has the id %d, and so has another", name, index);
    PT_NEW(token->bytes, strlen(name) + 1);
    if (!is_spelt || !unspell(name, token)) {
        token->size = (int)strlen(name);
        memcpy(token->bytes, name, (size_t)token->size);
    } else if (token->size == 1) {
        vocabulary->byte_ids[(unsigned char)token->bytes[0]] = index;
    }
    if (strcmp(name, PT_BPE_END_OF_TEXT) == 0)
        vocabulary->end_of_text = index;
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

static pt_status read_model(pt_bpe_vocabulary *vocabulary, json_t *ids, const json_t *merges) {
    if (json_object_size(ids) == 0 || !json_is_array(merges))
        return PT_REFUSE("its tokenizer lacks a vocabulary or a list of merges");
    const char *name;
    json_t *id;
    json_object_foreach (ids, name, id)
        PT_TRY(add_token(vocabulary, name, id, true));
    vocabulary->merge_count = (int32_t)json_array_size(merges);
    PT_NEW(vocabulary->merges, vocabulary->merge_count);
    for (int32_t i = 0; i < vocabulary->merge_count; i++)
        PT_TRY_AT(read_merge(ids, json_array_get(merges, (size_t)i), &vocabulary->merges[i]), "merge %s",
                  pt_text_number(i + 1).text);
    return PT_OK;
}

static pt_status read_added(pt_bpe_vocabulary *vocabulary, const json_t *ids, const json_t *entry) {
    const char *text = json_string_value(json_object_get(entry, "content"));
    if (!text || !*text)
        return PT_REFUSE("one of its added tokens has no content");
    if (json_is_true(json_object_get(entry, "single_word")))
        return PT_REFUSE("its added token '%.100s' sets single_word, which is not supported", text);
    const json_t *id = json_object_get(ids, text);
    if (!id) {
        id = json_object_get(entry, "id");
        PT_TRY(add_token(vocabulary, text, id, false));
    }
    pt_bpe_added_token *added = &vocabulary->added[vocabulary->added_count++];
    *added = (pt_bpe_added_token){.id = (int32_t)json_integer_value(id),
                                  .is_late = json_is_true(json_object_get(entry, "normalized")),
                                  .strips_left = json_is_true(json_object_get(entry, "lstrip")),
                                  .strips_right = json_is_true(json_object_get(entry, "rstrip"))};
    return pt_text_set(&added->text, "%s", text);
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(((const pt_bpe_added_token *)a)->text, ((const pt_bpe_added_token *)b)->text);
}

static pt_status read_tokenizer(pt_bpe_vocabulary *vocabulary, const json_t *tokenizer) {
    json_t *model = json_object_get(tokenizer, "model"), *ids = json_object_get(model, "vocab");
    PT_TRY(read_model(vocabulary, ids, json_object_get(model, "merges")));
    const json_t *added = json_object_get(tokenizer, "added_tokens");
    PT_NEW(vocabulary->added, json_array_size(added));
    for (size_t i = 0; i < json_array_size(added); i++)
        PT_TRY(read_added(vocabulary, ids, json_array_get(added, i)));
    qsort(vocabulary->added, (size_t)vocabulary->added_count, sizeof *vocabulary->added, compare_texts);
    vocabulary->adds_prefix_space =
        json_is_true(json_object_get(json_object_get(tokenizer, "pre_tokenizer"), "add_prefix_space"));
    return PT_OK;
}

pt_status pt_bpe_vocabulary_init(pt_bpe_vocabulary *vocabulary, const pt_bpe_files *files) {
    vocabulary->end_of_text = -1;
    for (int byte = 0; byte < PT_LENGTH(vocabulary->byte_ids); byte++)
        vocabulary->byte_ids[byte] = -1;
    json_t *tokenizer = NULL;
    pt_status status = pt_bpe_files_parse(files, &tokenizer);
    if (status == PT_OK)
        status = read_tokenizer(vocabulary, tokenizer);
    json_decref(tokenizer);
    return status;
}

uint64_t pt_bpe_vocabulary_fingerprint(const pt_bpe_vocabulary *vocabulary) {
    uint64_t hash = XXH64(vocabulary->merges, (size_t)vocabulary->merge_count * sizeof *vocabulary->merges,
                          vocabulary->adds_prefix_space);
    for (int32_t id = 0; id < vocabulary->size; id++)
        hash = XXH64(vocabulary->tokens[id].bytes, (size_t)vocabulary->tokens[id].size, hash);
    return hash;
}

void pt_bpe_vocabulary_destroy(pt_bpe_vocabulary *vocabulary) {
    for (int32_t id = 0; id < vocabulary->size; id++)
        free(vocabulary->tokens[id].bytes);
    for (int32_t i = 0; i < vocabulary->added_count; i++)
        free(vocabulary->added[i].text);
    free(vocabulary->tokens);
    free(vocabulary->merges);
    free(vocabulary->added);
    *vocabulary = (pt_bpe_vocabulary){0};
}
