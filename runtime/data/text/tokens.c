#include "runtime/data/text/tokens.h"

#include "runtime/data/format_1.h"
#include "runtime/io/bytes.h"
#include "runtime/io/spill.h"
#include "runtime/io/unicode.h"

#include <math.h>
#include <string.h>

#define SET_THE_TYPE "set data.token_type to uint16, uint32 or int64"

bool pt_tokens_are_in(const char *path) {
    return pt_path_has_suffix(path, ".bin") || pt_path_has_suffix(path, ".bin.gz");
}

/* llm.c begins with 256 int32: a magic number that tells the tokens' type, a version, and their count. */
static pt_status read_header(pt_array *tokens) {
    enum { GPT2_MAGIC = 20240520, LLAMA_MAGIC = 20240801, HEADER_BYTES = 1024 };
    const pt_file *file = &tokens->storage;
    int32_t header[3] = {0};
    memcpy(header, file->bytes, (size_t)pt_min(file->size, sizeof header));
    if (header[0] != GPT2_MAGIC && header[0] != LLAMA_MAGIC)
        return PT_OK;
    tokens->type = header[0] == LLAMA_MAGIC ? PT_U32 : PT_U16;
    int64_t size = pt_type_size(tokens->type), bytes = file->size - HEADER_BYTES;
    if (bytes < 0 || bytes != header[2] * size)
        return PT_REFUSE("the file is %s: llm.c's header counts %s, and it has %s",
                         bytes < header[2] * size ? "cut off" : "longer than its header says",
                         pt_text_counted(header[2], "token").text,
                         pt_text_number(pt_max(bytes, 0) / size).text);
    tokens->data += HEADER_BYTES;
    return PT_OK;
}

/* Megatron's index has nine bytes of magic, a version of eight, and the tokens' type. */
static pt_status read_index(const char *path, pt_file *index, pt_type *type) {
    enum { TYPE_OFFSET = 17 };
    static const pt_type types[] = {PT_TYPE_COUNT, PT_U8,         PT_I8,         PT_I16, PT_I32,
                                    PT_I64,        PT_TYPE_COUNT, PT_TYPE_COUNT, PT_U16};
    pt_path name;
    snprintf(name.text, sizeof name.text, "%.*s.idx",
             (int)(strlen(path) - strlen(pt_path_has_suffix(path, ".gz") ? ".bin.gz" : ".bin")), path);
    if (!pt_file_exists(name.text))
        return PT_OK;
    PT_TRY_AT(pt_file_read(name.text, index), "%s", name.text);
    if (!pt_bytes_match(index, 0, "MMIDIDX\0", 9))
        return PT_OK;
    *type = index->size > TYPE_OFFSET && index->bytes[TYPE_OFFSET] < PT_LENGTH(types)
                ? types[index->bytes[TYPE_OFFSET]]
                : PT_TYPE_COUNT;
    return *type != PT_TYPE_COUNT ? PT_OK : PT_REFUSE("%s names no type of whole numbers", name.text);
}

/* The upper halves of wider tokens are all 0, or tiny beside the lower ones. */
static bool look_wider(const pt_array *tokens) {
    int64_t count = pt_min(pt_shape_count(tokens->shape), 64 * PT_KIB);
    double largest[2] = {0};
    for (int64_t i = 0; i < count; i++)
        largest[i % 2] = fmax(largest[i % 2], pt_array_at(tokens, i));
    return count >= 16 && largest[0] > 0 && largest[1] <= 15 && largest[0] > 256 * largest[1];
}

static pt_status interpret_binary(const pt_dataset *dataset, pt_sample_set *set) {
    static const pt_type types[] = {PT_TYPE_COUNT, PT_U16, PT_U32, PT_I64};
    pt_array *tokens = &set->inputs;
    pt_type asked = pt_format_1_is_resumed(dataset) ? PT_TYPE_COUNT : types[dataset->options->token_type];
    pt_file index = {0};
    *tokens = (pt_array){tokens->storage.bytes, PT_TYPE_COUNT, .storage = tokens->storage};
    PT_TRY(read_header(tokens));
    pt_status status = tokens->type == PT_TYPE_COUNT && !pt_format_1_is_resumed(dataset)
                           ? read_index(set->path, &index, &tokens->type)
                           : PT_OK;
    pt_file_close(&index);
    PT_TRY(status);
    if (tokens->type != PT_TYPE_COUNT && asked != PT_TYPE_COUNT &&
        pt_type_size(asked) != pt_type_size(tokens->type))
        return PT_REFUSE(
            "its header or its .idx gives its tokens %d bytes, and data.token_type %d; remove that key",
            (int)pt_type_size(tokens->type), (int)pt_type_size(asked));
    set->has_untyped_tokens =
        tokens->type == PT_TYPE_COUNT && asked == PT_TYPE_COUNT && !pt_format_1_is_resumed(dataset);
    if (tokens->type == PT_TYPE_COUNT)
        tokens->type = asked != PT_TYPE_COUNT ? asked : PT_U16;
    int64_t size = pt_type_size(tokens->type),
            bytes = tokens->storage.bytes + tokens->storage.size - tokens->data;
    if (bytes % size != 0)
        return PT_REFUSE("it holds tokens of %d bytes, and has %s", (int)size,
                         bytes % 2 ? "an odd number of bytes" : "some bytes left over");
    tokens->shape = PT_SHAPE(bytes / size);
    if (set->has_untyped_tokens && look_wider(tokens))
        return PT_REFUSE(
            "its tokens seem to have 32 or 64 bits, as every second uint16 is 0 or nearly; " SET_THE_TYPE);
    return PT_OK;
}

/* As Python reads a text: every line ends in one line feed. */
static pt_status write_plain_lines(void *context, FILE *stream) {
    const pt_file *file = context;
    for (const unsigned char *next = file->bytes, *end = next + file->size; next < end;) {
        const unsigned char *stop = memchr(next, '\r', (size_t)(end - next));
        fwrite(next, 1, (size_t)((stop ? stop : end) - next), stream);
        next = stop ? stop + 1 : end;
        if (stop && (next == end || *next != '\n'))
            fputc('\n', stream);
    }
    return PT_OK;
}

typedef struct {
    pt_bpe *bpe;
    const pt_array *text;
    pt_type type;
    FILE *stream;
} encoding;

static pt_status write_tokens(void *context, const int32_t *tokens, int64_t count) {
    const encoding *encoding = context;
    for (int64_t i = 0; i < count; i++) /* the low bytes come first */
        fwrite_unlocked(&tokens[i], (size_t)pt_type_size(encoding->type), 1, encoding->stream);
    return PT_OK;
}

static pt_status write_encoded(void *context, FILE *stream) {
    encoding *encoding = context;
    encoding->stream = stream;
    return pt_bpe_encode(encoding->bpe, (const char *)encoding->text->data, encoding->text->shape.size[0],
                         write_tokens, encoding);
}

static pt_status encode(pt_bpe *bpe, pt_array *tokens) {
    pt_array text = *tokens;
    encoding encoding = {bpe, &text, pt_bpe_size(bpe) > UINT16_MAX + 1 ? PT_U32 : PT_U16};
    pt_status status = pt_spill(pt_spill_key(text.storage.stamp, "tokenize", pt_bpe_stamp(bpe)),
                                write_encoded, &encoding, &tokens->storage);
    pt_array_close(&text);
    *tokens = (pt_array){tokens->storage.bytes, encoding.type,
                         PT_SHAPE(tokens->storage.size / pt_type_size(encoding.type)), tokens->storage};
    return status;
}

/* A text that was cut to a size may end within a character, which does its bytes no harm. */
static pt_status decode_text(const pt_dataset *dataset, pt_file *file) {
    const pt_data_options *options = dataset->options;
    const char *text = (const char *)file->bytes;
    bool is_named =
        options->encoding || (pt_unicode_mark_bytes(file) > 0 && pt_unicode_mark_bytes(file) != 3);
    if (!is_named && !options->bpe) {
        if (options->takes_any_bytes || dataset->schema.is_format_1)
            return PT_OK;
        int64_t valid = pt_unicode_valid_bytes(text, file->size);
        if (file->size - valid < 4 && !pt_unicode_is_ascii(text, valid) && !memchr(text, '\0', (size_t)valid))
            return PT_OK;
    }
    if (!is_named && dataset->schema.is_format_1 && options->is_resumed)
        return PT_OK;
    pt_status status = pt_unicode_decode(file, options->encoding);
    return status != PT_REFUSED
               ? status
               : PT_REFUSE("%s; save it as UTF-8 or set data.encoding. A file of tokens has a name that ends "
                           "in .bin%s",
                           pt_error_message(),
                           options->bpe ? "" : ", and data.tokenizer = bytes takes any file as it is");
}

static pt_status interpret_text(const pt_dataset *dataset, pt_array *tokens) {
    pt_bpe *bpe = dataset->options->bpe;
    pt_file *file = &tokens->storage;
    const char *kind = pt_array_foreign_kind(file);
    bool is_parquet = kind && pt_bytes_match(file, 0, "PAR1", 4) &&
                      pt_bytes_match(file, file->size - 4, "PAR1", 4); /* in which people keep texts */
    if (kind && (is_parquet || !dataset->options->takes_any_bytes) && !pt_format_1_is_resumed(dataset))
        return PT_REFUSE("this is %.*s; save its texts as JSONL, or as plain text", (int)strcspn(kind, ";"),
                         kind);
    PT_TRY(decode_text(dataset, file));
    bool is_binary = memchr(file->bytes, '\0', (size_t)pt_min(file->size, PT_MIB)) != NULL;
    if (!is_binary && memchr(file->bytes, '\r', (size_t)file->size))
        PT_TRY(pt_spill_replace(file, "plain lines", write_plain_lines, NULL));
    int start = pt_unicode_mark_bytes(file);
    *tokens = (pt_array){file->bytes + start, PT_U8, PT_SHAPE(file->size - start), *file};
    return bpe ? encode(bpe, tokens) : PT_OK;
}

pt_status pt_tokens_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set) {
    pt_array *tokens = &set->inputs;
    tokens->storage = *file;
    *file = (pt_file){0};
    if (tokens->storage.size > 0 && pt_npy_recognise(&tokens->storage))
        return PT_REFUSE("this is a .npy file; end its name in .npy");
    PT_TRY(pt_tokens_are_in(set->path) ? interpret_binary(dataset, set) : interpret_text(dataset, tokens));
    return pt_tokens_cut(dataset->options, set);
}

/* With zeros, on which no earlier output of a causal model depends. */
static pt_status fill_last_window(pt_array *tokens, int64_t context) {
    int64_t count = tokens->shape.size[0], size = pt_type_size(tokens->type),
            whole = pt_round_up(count, context);
    pt_array filled;
    void *data;
    PT_TRY(pt_array_create(tokens->type, PT_SHAPE(whole), &filled, &data));
    memcpy(data, tokens->data, (size_t)(count * size));
    memset((char *)data + count * size, 0, (size_t)((whole - count) * size));
    pt_array_close(tokens);
    *tokens = filled;
    return PT_OK;
}

pt_status pt_tokens_cut(const pt_data_options *options, pt_sample_set *set) {
    pt_array *inputs = &set->inputs;
    int64_t context = options->context > 0 ? options->context : options->text_context,
            shift = !options->lacks_labels;
    set->tokens = inputs->shape.size[0];
    if (options->lacks_labels && context > 0 && set->tokens % context > 0)
        PT_TRY(fill_last_window(inputs, context));
    int64_t count = inputs->shape.size[0];
    if (context == 0)
        return PT_REFUSE("a text needs data.context, the number of tokens in a sample");
    if (count < context + shift)
        return PT_REFUSE("it has %s, and one sample needs %s; lower data.context",
                         pt_text_counted(count, "token").text, pt_text_number(context + shift).text);
    set->kind = PT_TEXT_ROWS;
    inputs->shape = PT_SHAPE((count - shift) / context, context);
    if (!options->lacks_labels)
        set->labels = (pt_array){inputs->data + pt_type_size(inputs->type), inputs->type, inputs->shape};
    return PT_OK;
}

pt_status pt_tokens_check_width(const pt_sample_set *set, int64_t vocabulary) {
    return set->has_untyped_tokens && vocabulary > UINT16_MAX + 1
               ? PT_REFUSE("nothing says how wide its tokens are, and the model's %s need more than 16 "
                           "bits; " SET_THE_TYPE,
                           pt_text_number(vocabulary).text)
               : PT_OK;
}

/* The first element that may be out of range, or the count of all. It is quick: a corpus has billions. */
static int64_t skip_sound(const pt_array *tokens, int64_t count) {
    int64_t total = pt_shape_count(tokens->shape), index = 0;
    if ((tokens->type == PT_U8 && count > UINT8_MAX) || (tokens->type == PT_U16 && count > UINT16_MAX))
        return total;
    for (uint16_t token; index < total && tokens->type == PT_U16; index++) {
        memcpy(&token, tokens->data + 2 * index, sizeof token);
        if (token >= count)
            break;
    }
    return index;
}

pt_status pt_tokens_check(const pt_array *tokens, int64_t count, const char *limit) {
    for (int64_t i = skip_sound(tokens, count), total = pt_shape_count(tokens->shape); i < total; i++) {
        double token = pt_array_at(tokens, i);
        if (token != floor(token) || token < 0)
            return PT_REFUSE("element %s (counted from 0) is %g, and a token is a whole number from 0",
                             pt_text_number(i).text, token);
        if (token >= (double)count)
            return PT_REFUSE("element %s (counted from 0) is the token %.0f, but %s has only %s",
                             pt_text_number(i).text, token, limit, pt_text_number(count).text);
    }
    return PT_OK;
}
