#include "runtime/data/text/bpe_files.h"

#include "runtime/io/bytes.h"

#include "runtime/io/formats/json.h"
#include "runtime/io/unicode.h"
#include <string.h>
#include <xxhash.h>

#define ONLY_GPT2 "; without a tokenizer.json, ptrain reads only GPT-2's kind"
#define MOST_FILE_BYTES (256 * PT_MIB)

static bool has_file(const char *folder, const char *name) {
    return pt_file_exists(pt_path_in(folder, name).text);
}

static bool has_bpe_parts(const char *folder) {
    return has_file(folder, "vocab.json") && has_file(folder, "merges.txt");
}

/* Other programs keep other things under this name. */
static bool has_word_pieces(const char *folder) {
    pt_file file = {0};
    bool has = has_file(folder, "vocab.txt") &&
               pt_file_read(pt_path_in(folder, "vocab.txt").text, &file) == PT_OK && file.size > 0 &&
               memmem(file.bytes, (size_t)file.size, "[CLS]", 5);
    pt_file_close(&file);
    return has;
}

bool pt_bpe_is_in(const char *folder) {
    return has_file(folder, "tokenizer.json") || has_bpe_parts(folder) || has_word_pieces(folder);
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
        return PT_REFUSE("it has no tokenizer: that takes tokenizer.json, or vocab.json and merges.txt, or "
                         "BERT's vocab.txt");
    PT_TRY(read_if_there(folder, "tokenizer_config.json", &files->settings));
    PT_TRY(read_if_there(folder, "special_tokens_map.json", &files->special_tokens));
    PT_TRY(read_if_there(folder, "chat_template.jinja", &files->chat_template));
    if (has_file(folder, "tokenizer.json"))
        return read_if_there(folder, "tokenizer.json", &files->tokenizer);
    PT_TRY(has_bpe_parts(folder) ? read_if_there(folder, "vocab.json", &files->vocabulary)
                                 : read_if_there(folder, "vocab.txt", &files->word_pieces));
    PT_TRY(read_if_there(folder, "merges.txt", &files->merges));
    return read_if_there(folder, "added_tokens.json", &files->added_tokens);
}

#define ALL_OF(files)                                                                                        \
    {                                                                                                        \
        &(files)->tokenizer, &(files)->word_pieces, &(files)->vocabulary, &(files)->merges,                  \
            &(files)->added_tokens, &(files)->settings, &(files)->special_tokens, &(files)->chat_template,   \
            NULL                                                                                             \
    }

void pt_bpe_files_close(pt_bpe_files *files) {
    pt_file *all[] = ALL_OF(files);
    for (int i = 0; all[i]; i++)
        pt_file_close(all[i]);
}

uint64_t pt_bpe_files_hash(const pt_bpe_files *files) {
    const pt_file *all[] = ALL_OF(files);
    uint64_t hash = 0;
    for (int i = 0; all[i]; i++)
        hash = XXH3_64bits_withSeed(all[i]->bytes, (size_t)all[i]->size, hash);
    return hash;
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

/* Newer files list their special tokens among the settings, and older ones apart. */
static pt_status parse_settings(const pt_bpe_files *files, json_t **settings) {
    PT_TRY(parse_object(&files->settings, "tokenizer_config.json", JSON_DECODE_INT_AS_REAL, settings));
    *settings = *settings ? *settings : json_object();
    json_t *special = NULL, *value;
    pt_status status = parse_object(&files->special_tokens, "special_tokens_map.json", 0, &special);
    (json_object_get(*settings, "added_tokens_decoder") ? json_object_update_missing
                                                        : json_object_update)(*settings, special);
    json_decref(special);
    const char *key;
    json_object_foreach (*settings, key, value)
        if (pt_path_has_suffix(key, "_token"))
            json_object_set(*settings, key, json_object_get(value, "content")); /* does nothing with NULL */
    json_t *templates = json_incref(json_object_get(*settings, "chat_template"));
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const char *name = pt_json_text_or(json_array_get(templates, i), "name", "");
        json_object_set(*settings,
                        strcmp(name, "default") == 0 ? "chat_template"
                                                     : pt_phrase_of("chat_template.%.40s", name).text,
                        json_object_get(json_array_get(templates, i), "template"));
    }
    json_decref(templates);
    const pt_file *own = &files->chat_template;
    if (own->size > 0 && json_object_set_new(*settings, "chat_template",
                                             json_stringn((const char *)own->bytes, (size_t)own->size)) != 0)
        return PT_REFUSE("chat_template.jinja isn't UTF-8");
    return status;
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
        const char *text = pt_json_text_or(value, "content", "");
        json_object_set(ids, text, json_object_get(vocabulary, text)); /* does nothing with NULL */
    }
    json_object_set(ids, PT_BPE_END_OF_TEXT, json_object_get(vocabulary, PT_BPE_END_OF_TEXT));
    json_object_foreach (ids, key, value)
        PT_TRY(list_added(parts, key, value));
    return PT_OK;
}

static pt_status join_parts(const pt_bpe_files *files, parts *parts, json_t **tokenizer) {

    const char *class = pt_json_text_or(parts->settings, "tokenizer_class", "GPT2");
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
    *tokenizer =
        json_pack("{s:{s:O?, s:O}, s:O, s:{s:s, s:b}}", "model", "vocab", parts->vocabulary, "merges",
                  parts->merges, "added_tokens", parts->added, "pre_tokenizer", "type", "ByteLevel",
                  "add_prefix_space", json_is_true(json_object_get(parts->settings, "add_prefix_space")));
    PT_TRY_ALLOCATION(*tokenizer && parts->added_tokens);
    PT_TRY(list_merges(&files->merges, parts->merges));
    return list_all_added(parts);
}

static pt_status list_word_pieces(const pt_file *file, json_t *vocabulary) {
    for (int64_t start = pt_unicode_mark_bytes(file), id = 0; start < file->size; id++) {
        const char *text = (const char *)file->bytes + start,
                   *end = memchr(text, '\n', (size_t)(file->size - start));
        int64_t length = end ? end - text : file->size - start;
        size_t kept = (size_t)length - (length > 0 && text[length - 1] == '\r');
        if (memchr(text, 0, kept) || json_object_setn_new(vocabulary, text, kept, json_integer(id)) != 0)
            return PT_REFUSE("vocab.txt is damaged: line %s isn't UTF-8", pt_text_number(id + 1).text);
        start += length + 1;
    }
    return PT_OK;
}

/* Its settings may name another token for each purpose. */
static const char *special_token(const parts *parts, const char *purpose, const char *usual, json_t **id) {
    const char *text = pt_json_text_or(parts->settings, pt_phrase_of("%s_token", purpose).text, usual);
    *id = json_object_get(parts->vocabulary, text);
    json_object_set(parts->added_tokens, text, *id);
    return text;
}

static pt_status join_word_pieces(const pt_bpe_files *files, parts *parts, json_t **tokenizer) {
    json_t *settings = parts->settings, *start, *end, *other;
    const char *class = pt_json_text_or(settings, "tokenizer_class", "BertTokenizer");
    if (!strstr(class, "BertTokenizer") || json_is_false(json_object_get(settings, "do_basic_tokenize")) ||
        json_array_size(json_object_get(settings, "never_split")) > 0)
        return PT_REFUSE("its %.60s isn't BERT's plain one; save it with a tokenizer.json", class);
    PT_TRY(parse_object(&files->added_tokens, "added_tokens.json", 0, &parts->added_tokens));
    parts->added_tokens = parts->added_tokens ? parts->added_tokens : json_object();
    parts->vocabulary = json_object();
    parts->added = json_array();
    PT_TRY(list_word_pieces(&files->word_pieces, parts->vocabulary));
    special_token(parts, "pad", "[PAD]", &other);
    special_token(parts, "mask", "[MASK]", &other);
    const char *unknown = special_token(parts, "unk", "[UNK]", &other),
               *first = special_token(parts, "cls", "[CLS]", &start),
               *last = special_token(parts, "sep", "[SEP]", &end);
    *tokenizer = json_pack(
        "{s:{s:s, s:O, s:s}, s:O, s:{s:s, s:O*, s:O*, s:O*}, s:{s:s}, s:{s:s, s:[sO?], s:[sO?]}}", "model",
        "type", "WordPiece", "vocab", parts->vocabulary, "unk_token", unknown, "added_tokens", parts->added,
        "normalizer", "type", "BertNormalizer", "lowercase", json_object_get(settings, "do_lower_case"),
        "strip_accents", json_object_get(settings, "strip_accents"), "handle_chinese_chars",
        json_object_get(settings, "tokenize_chinese_chars"), "pre_tokenizer", "type", "BertPreTokenizer",
        "post_processor", "type", "BertProcessing", "cls", first, start, "sep", last, end);
    PT_TRY_ALLOCATION(*tokenizer);
    return list_all_added(parts);
}

pt_status pt_bpe_files_parse(const pt_bpe_files *files, json_t **tokenizer, json_t **settings) {
    PT_TRY(parse_settings(files, settings));
    if (files->tokenizer.size > 0)
        return parse_object(&files->tokenizer, "tokenizer.json", 0, tokenizer);
    parts parts = {.settings = *settings};
    pt_status status =
        (files->word_pieces.size > 0 ? join_word_pieces : join_parts)(files, &parts, tokenizer);
    json_decref(parts.vocabulary);
    json_decref(parts.added_tokens);

    json_decref(parts.merges);
    json_decref(parts.added);
    return status;
}
