/* Brings both forms of a tokenizer's files into one, and refuses tokenizers that aren't GPT-2's kind. */
#include "runtime/data/text/bpe.h"
#include "runtime/io/bytes.h"

#include <jansson.h>

#define ONLY_GPT2 "; only GPT-2's byte-level BPE is supported, so tokenize the text beforehand"
#define MOST_FILE_BYTES (256 * PT_MIB)

static bool has_file(const char *folder, const char *name) {
    return pt_file_exists(pt_path_in(folder, name).text);
}

bool pt_bpe_is_in(const char *folder) {
    return has_file(folder, "tokenizer.json") ||
           (has_file(folder, "vocab.json") && has_file(folder, "merges.txt"));
}

static pt_status read_if_there(const char *folder, const char *name, pt_file *file) {
    if (!has_file(folder, name))
        return PT_OK;
    PT_TRY_AT(pt_file_read_up_to(pt_path_in(folder, name).text, MOST_FILE_BYTES, file), "%s", name);
    if (pt_bytes_match(file, 0, "version https://git-lfs", 23))
        return PT_REFUSE("%s: this is a Git LFS pointer; run git lfs pull", name);
    return file->size > 0 ? PT_OK : PT_REFUSE("%s: the file is empty", name);
}

pt_status pt_bpe_files_read(const char *folder, pt_bpe_files *files) {
    if (!pt_bpe_is_in(folder))
        return PT_REFUSE("it has no tokenizer: that takes tokenizer.json, or vocab.json and merges.txt");
    if (has_file(folder, "tokenizer.json"))
        return read_if_there(folder, "tokenizer.json", &files->tokenizer);
    PT_TRY(read_if_there(folder, "vocab.json", &files->vocabulary));
    PT_TRY(read_if_there(folder, "merges.txt", &files->merges));
    PT_TRY(read_if_there(folder, "added_tokens.json", &files->added_tokens));
    return read_if_there(folder, "tokenizer_config.json", &files->settings);
}

void pt_bpe_files_close(pt_bpe_files *files) {
    pt_file_close(&files->tokenizer);
    pt_file_close(&files->vocabulary);
    pt_file_close(&files->merges);
    pt_file_close(&files->added_tokens);
    pt_file_close(&files->settings);
}

/* Leaves `*object` NULL for an absent file. Hugging Face's settings hold integers such as 10^30. */
static pt_status parse_object(const pt_file *file, const char *name, size_t flags, json_t **object) {
    if (file->size == 0)
        return PT_OK;
    json_error_t error;
    *object = json_loadb((const char *)file->bytes, (size_t)file->size, flags, &error);
    if (!*object)
        return PT_REFUSE("%s is damaged at line %d: %s", name, error.line, error.text);
    return json_is_object(*object) ? PT_OK : PT_REFUSE("%s is damaged: it isn't a JSON object", name);
}

static const char *text_at(const json_t *object, const char *key, const char *otherwise) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

static pt_status check_model(const json_t *model) {
    /* The oldest files don't give the type. */
    const char *type = text_at(model, "type", json_object_get(model, "merges") ? "BPE" : "of no known type");
    if (strcmp(type, "BPE") != 0)
        return PT_REFUSE("its model is %s" ONLY_GPT2, type);
    static const char *const extras[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                                         "byte_fallback", "ignore_merges"};
    for (int i = 0; i < PT_LENGTH(extras); i++) {
        const json_t *value = json_object_get(model, extras[i]);
        if (json_is_true(value) || json_number_value(value) != 0.0 || json_string_length(value) > 0)
            return PT_REFUSE("its model sets %s" ONLY_GPT2, extras[i]);
    }
    return PT_OK;
}

static pt_status check_pre_tokenizer(const json_t *step) {
    pt_phrase kind = pt_phrase_of("%s", text_at(step, "type", "missing"));
    const json_t *parts = json_object_get(step, "pretokenizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        pt_phrase_append(&kind, "%s %s", i == 0 ? " of" : ",",
                         text_at(json_array_get(parts, i), "type", "?"));
    if (strcmp(kind.text, "ByteLevel") != 0)
        return PT_REFUSE("its pre-tokenizer is %s" ONLY_GPT2, kind.text);
    if (json_is_false(json_object_get(step, "use_regex")))
        return PT_REFUSE("its pre-tokenizer doesn't use GPT-2's pattern" ONLY_GPT2);
    return PT_OK;
}

static pt_status parse_tokenizer(const pt_file *file, json_t **tokenizer) {
    PT_TRY(parse_object(file, "tokenizer.json", 0, tokenizer));
    PT_TRY(check_model(json_object_get(*tokenizer, "model")));
    const json_t *normalizer = json_object_get(*tokenizer, "normalizer");
    if (normalizer && !json_is_null(normalizer))
        return PT_REFUSE("it has the normalizer %s" ONLY_GPT2, text_at(normalizer, "type", "?"));
    json_t *step = json_object_get(*tokenizer, "pre_tokenizer");
    json_t *parts = json_object_get(step, "pretokenizers");
    if (json_array_size(parts) == 1 &&
        json_object_set(*tokenizer, "pre_tokenizer", json_array_get(parts, 0)) != 0)
        return PT_FAIL("out of host memory");
    return check_pre_tokenizer(json_object_get(*tokenizer, "pre_tokenizer"));
}

/* The separate files, on their way into one. */
typedef struct {
    json_t *vocabulary, *added_tokens, *settings;
    json_t *merges, *added; /* as tokenizer.json has them */
} parts;

static pt_status list_merges(const pt_file *file, json_t *merges) {
    for (int64_t start = 0, line = 1; start < file->size; line++) {
        const char *text = (const char *)file->bytes + start;
        const char *end = memchr(text, '\n', (size_t)(file->size - start));
        int64_t length = end ? end - text : file->size - start;
        size_t kept = (size_t)length - (length > 0 && text[length - 1] == '\r');
        if (kept > 0 && !pt_bytes_match(file, start, "#version", 8) &&
            json_array_append_new(merges, json_stringn(text, kept)) != 0)
            return PT_REFUSE("merges.txt is damaged: line %s isn't UTF-8", pt_text_number(line).text);
        start += length + 1;
    }
    return PT_OK;
}

/* The settings, where they list the token, say how it is matched. */
static pt_status list_added(const parts *parts, const char *text, json_t *id) {
    json_t *entry = json_pack("{s:s, s:O}", "content", text, "id", id);
    PT_TRY_ALLOCATION(json_array_append_new(parts->added, entry) == 0);
    json_t *manners = json_object_get(parts->settings, "added_tokens_decoder");
    json_object_update_missing(entry,
                               json_object_get(manners, pt_phrase_of("%lld", json_integer_value(id)).text));
    return PT_OK;
}

/* Special tokens that the vocabulary has already aren't in added_tokens.json. */
static pt_status list_all_added(const parts *parts) {
    const char *key;
    json_t *value, *ids = parts->added_tokens, *vocabulary = parts->vocabulary;
    json_object_foreach (json_object_get(parts->settings, "added_tokens_decoder"), key, value) {
        const char *text = text_at(value, "content", "");
        json_object_set(ids, text, json_object_get(vocabulary, text)); /* does nothing with NULL */
    }
    json_object_set(ids, PT_BPE_END_OF_TEXT, json_object_get(vocabulary, PT_BPE_END_OF_TEXT));
    json_object_foreach (ids, key, value)
        PT_TRY(list_added(parts, key, value));
    return PT_OK;
}

static pt_status join_parts(const pt_bpe_files *files, parts *parts, json_t **tokenizer) {
    PT_TRY(
        parse_object(&files->settings, "tokenizer_config.json", JSON_DECODE_INT_AS_REAL, &parts->settings));
    const char *class = text_at(parts->settings, "tokenizer_class", "GPT2");
    if (strncmp(class, "GPT2", 4) != 0) /* others have the same files, and other patterns */
        return PT_REFUSE("its tokenizer is a %s" ONLY_GPT2, class);
    PT_TRY(parse_object(&files->vocabulary, "vocab.json", 0, &parts->vocabulary));
    if (json_object_get(parts->vocabulary, "a</w>"))
        return PT_REFUSE("its tokens mark the ends of words with </w>" ONLY_GPT2);
    PT_TRY(parse_object(&files->added_tokens, "added_tokens.json", 0, &parts->added_tokens));
    if (!parts->added_tokens)
        parts->added_tokens = json_object();
    parts->merges = json_array();
    parts->added = json_array();
    *tokenizer = json_pack("{s:{s:O?, s:O}, s:O, s:{s:b}}", "model", "vocab", parts->vocabulary, "merges",
                           parts->merges, "added_tokens", parts->added, "pre_tokenizer", "add_prefix_space",
                           json_is_true(json_object_get(parts->settings, "add_prefix_space")));
    PT_TRY_ALLOCATION(*tokenizer && parts->added_tokens);
    PT_TRY(list_merges(&files->merges, parts->merges));
    return list_all_added(parts);
}

pt_status pt_bpe_files_parse(const pt_bpe_files *files, json_t **tokenizer) {
    if (files->tokenizer.size > 0)
        return parse_tokenizer(&files->tokenizer, tokenizer);
    parts parts = {0};
    pt_status status = join_parts(files, &parts, tokenizer);
    json_decref(parts.vocabulary);
    json_decref(parts.added_tokens);
    json_decref(parts.settings);
    json_decref(parts.merges);
    json_decref(parts.added);
    return status;
}
