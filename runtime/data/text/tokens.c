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
    int64_t evicted = 0;
    for (const unsigned char *next = file->bytes, *end = next + file->size; next < end;) {
        pt_file_pass(file, next, &evicted);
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
    pt_task_progress progress;
    FILE *stream;
    int64_t done, evicted; /* of the text, the former as its tokens decode */
} encoding;

static pt_status write_tokens(void *context, const int32_t *tokens, int64_t count) {
    encoding *encoding = context;
    const pt_array *text = encoding->text;
    for (int64_t i = 0; i < count; i++) { /* the low bytes come first */
        int size;
        fwrite_unlocked(&tokens[i], (size_t)pt_type_size(encoding->type), 1, encoding->stream);
        pt_bpe_token_bytes(encoding->bpe, tokens[i], &size);
        encoding->done = pt_min(encoding->done + size, text->shape.size[0] - 1);
    }
    pt_file_pass(&text->storage, text->data + encoding->done, &encoding->evicted);
    pt_task_progress_tell(&encoding->progress, (double)encoding->done / (double)text->shape.size[0]);
    return PT_OK;
}

static pt_status write_encoded(void *context, FILE *stream) {
    encoding *encoding = context;
    encoding->stream = stream;
    return pt_bpe_encode_file(encoding->bpe, &encoding->text->storage, write_tokens, encoding);
}

static pt_status encode(const pt_data_options *options, pt_array *tokens) {
    pt_bpe *bpe = options->bpe;
    pt_array text = *tokens;
    encoding encoding = {
        bpe, &text, pt_bpe_size(bpe) > UINT16_MAX + 1 ? PT_U32 : PT_U16, {options->listener, "tokenizing"}};
    pt_status status = pt_spill(pt_spill_key(text.storage.stamp, "tokenize", pt_bpe_stamp(bpe)),
                                write_encoded, &encoding, &tokens->storage);
    pt_task_progress_tell(&encoding.progress, 1);
    pt_array_close(&text);
    *tokens = (pt_array){tokens->storage.bytes, encoding.type,
                         PT_SHAPE(tokens->storage.size / pt_type_size(encoding.type)), tokens->storage};
    return status;
}

/* A text that was cut to a size may end within a character, which does its bytes no harm. */
static pt_status decode_text(const pt_dataset *dataset, pt_file *file) {
    const pt_data_options *options = dataset->options;

    bool is_named =
        options->encoding || (pt_unicode_mark_bytes(file) > 0 && pt_unicode_mark_bytes(file) != 3);
    if (!is_named && !options->bpe) {
        if (options->takes_any_bytes || dataset->schema.is_format_1)
            return PT_OK;
        pt_text_survey survey = pt_unicode_survey(file);
        if (file->size - survey.valid < 4 && !survey.is_ascii && survey.first_zero < 0)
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
    pt_file *file = &tokens->storage;
    const char *kind = pt_array_foreign_kind(file);
    if (kind && !dataset->options->takes_any_bytes && !pt_format_1_is_resumed(dataset))
        return PT_REFUSE("this is %.*s; save its texts as JSONL, or as plain text", (int)strcspn(kind, ";"),
                         kind);
    PT_TRY(decode_text(dataset, file));
    bool is_binary = memchr(file->bytes, '\0', (size_t)pt_min(file->size, PT_MIB)) != NULL;
    if (!is_binary && pt_file_has_byte(file, '\r'))
        PT_TRY(pt_spill_replace(file, "plain lines", write_plain_lines, NULL));
    int start = pt_unicode_mark_bytes(file);
    *tokens = (pt_array){file->bytes + start, PT_U8, PT_SHAPE(file->size - start), *file};
    return dataset->options->bpe ? encode(dataset->options, tokens) : PT_OK;
}

pt_status pt_tokens_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set) {
    pt_array *tokens = &set->inputs;
    tokens->storage = *file;
    *file = (pt_file){0};
    if (tokens->storage.size > 0 && pt_npy_recognise(&tokens->storage))
        return PT_REFUSE("this is a .npy file; end its name in .npy");
    set->kind = PT_TEXT_ROWS;
    return pt_tokens_are_in(set->path) ? interpret_binary(dataset, set) : interpret_text(dataset, tokens);
}

/* With zeros, on which no earlier output of a causal model depends. */
static pt_status fill_last_window(pt_array *tokens, int64_t context) {
    int64_t count = tokens->shape.size[0], whole = pt_round_up(count, context);
    pt_array filled;
    void *data;
    PT_TRY(pt_array_create(PT_F64, PT_SHAPE(whole), &filled, &data));
    for (int64_t i = 0; i < whole; i++)
        ((double *)data)[i] = i < count ? pt_array_at(tokens, i) : 0;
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
    inputs->shape = PT_SHAPE((count - shift) / context, context);
    if (!options->lacks_labels)
        set->labels = pt_array_view(inputs, 1, inputs->shape);
    return PT_OK;
}

pt_status pt_tokens_check_width(const pt_sample_set *set, int64_t vocabulary) {
    return set->has_untyped_tokens && vocabulary > UINT16_MAX + 1
               ? PT_REFUSE("nothing says how wide its tokens are, and the model's %s need more than 16 "
                           "bits; " SET_THE_TYPE,
                           pt_text_number(vocabulary).text)
               : PT_OK;
}

/* The first element of a run that is no token, or the count of all. */
static int64_t skip_sound(const pt_array *tokens, int64_t count) {
    int64_t total = tokens->shape.size[0], index = 0;
    if ((tokens->type == PT_U8 && count > UINT8_MAX) || (tokens->type == PT_U16 && count > UINT16_MAX))
        return total;
    for (uint16_t token; index < total && tokens->type == PT_U16; index++) {
        memcpy(&token, tokens->data + 2 * index, sizeof token);
        if (token >= count)
            break;
    }
    for (; index < total; index++) {
        double token = pt_array_at(tokens, index);
        if (token != floor(token) || token < 0 || token >= (double)count)
            break;
    }
    return index;
}

int64_t pt_tokens_find_unsound(const pt_array *tokens, int64_t count) {
    for (int64_t done = 0, total = pt_shape_count(tokens->shape); done < total;) {
        pt_array run = pt_array_contiguous(tokens, done, total - done);
        int64_t sound = skip_sound(&run, count);
        if (sound < run.shape.size[0])
            return done + sound;
        done += sound;
    }
    return -1;
}

pt_status pt_refuse_token(int64_t index, double token, int64_t count, const char *limit) {
    if (token != floor(token) || token < 0)
        return PT_REFUSE("element %s (counted from 0) is %g, and a token is a whole number from 0",
                         pt_text_number(index).text, token);
    return PT_REFUSE("element %s (counted from 0) is the token %.0f, but %s has only %s",
                     pt_text_number(index).text, token, limit, pt_text_number(count).text);
}

pt_status pt_tokens_check(const pt_array *tokens, int64_t count, const char *limit) {
    int64_t index = pt_tokens_find_unsound(tokens, count);
    return index < 0 ? PT_OK : pt_refuse_token(index, pt_array_at(tokens, index), count, limit);
}
