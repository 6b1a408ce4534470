#include "runtime/data/tokens.h"

#include "runtime/io/spill.h"
#include "runtime/io/unicode.h"

#include <math.h>
#include <string.h>

bool pt_tokens_are_in(const char *path) {
    return pt_path_has_suffix(path, ".bin") || pt_path_has_suffix(path, ".bin.gz");
}

/* llm.c begins with 256 int32: a magic number that tells the tokens' type, a version, and their count. */
static pt_status interpret_binary(pt_array *tokens) {
    enum { GPT2_MAGIC = 20240520, LLAMA_MAGIC = 20240801, HEADER_BYTES = 1024 };
    const pt_file *file = &tokens->storage;
    int32_t header[3] = {0};
    memcpy(header, file->bytes, (size_t)pt_min(file->size, sizeof header));
    int64_t start = header[0] == GPT2_MAGIC || header[0] == LLAMA_MAGIC ? HEADER_BYTES : 0;
    tokens->type = header[0] == LLAMA_MAGIC ? PT_U32 : PT_U16;
    int64_t size = pt_type_size(tokens->type), bytes = file->size - start;
    if (start > 0 && (bytes < 0 || bytes != header[2] * size))
        return PT_REFUSE("the file is %s: llm.c's header counts %s, and it has %s",
                         bytes < header[2] * size ? "cut off" : "longer than its header says",
                         pt_text_counted(header[2], "token").text,
                         pt_text_number(pt_max(bytes, 0) / size).text);
    if (bytes % size != 0)
        return PT_REFUSE("a .bin file holds tokens of two bytes, and this has an odd number of bytes");
    tokens->data = file->bytes + start;
    tokens->shape = PT_SHAPE(bytes / size);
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
    pt_status status = pt_spill(pt_spill_key(text.storage.stamp, "tokenize", pt_bpe_fingerprint(bpe)),
                                write_encoded, &encoding, &tokens->storage);
    pt_array_close(&text);
    *tokens = (pt_array){tokens->storage.bytes, encoding.type,
                         PT_SHAPE(tokens->storage.size / pt_type_size(encoding.type)), tokens->storage};
    return status;
}

static pt_status interpret_text(pt_bpe *bpe, pt_array *tokens) {
    pt_file *file = &tokens->storage;
    if (pt_unicode_mark_bytes(file) > 0)
        PT_TRY(pt_unicode_narrow(file));
    bool is_binary = memchr(file->bytes, '\0', (size_t)pt_min(file->size, PT_MIB)) != NULL;
    if (is_binary && bpe)
        return PT_REFUSE("this is not UTF-8 text; a file of tokens has a name that ends in .bin");
    if (!is_binary && memchr(file->bytes, '\r', (size_t)file->size))
        PT_TRY(pt_spill_replace(file, "plain lines", write_plain_lines));
    int start = pt_unicode_mark_bytes(file);
    *tokens = (pt_array){file->bytes + start, PT_U8, PT_SHAPE(file->size - start), *file};
    return bpe ? encode(bpe, tokens) : PT_OK;
}

static bool has_gaps(const pt_array *tokens) {
    int64_t count = pt_min(pt_shape_count(tokens->shape), 1024), zeros = 0;
    for (int64_t i = 1; i < count; i += 2)
        zeros += pt_array_at(tokens, i) == 0;
    return count >= 16 && zeros == count / 2;
}

pt_status pt_tokens_read(const pt_dataset *dataset, pt_file *file, pt_sample_set *set) {
    pt_array *tokens = &set->inputs;
    tokens->storage = *file;
    *file = (pt_file){0};
    if (tokens->storage.size > 0 && pt_npy_recognise(&tokens->storage))
        return PT_REFUSE("this is a .npy file; end its name in .npy");
    PT_TRY(pt_tokens_are_in(set->path) ? interpret_binary(tokens)
                                       : interpret_text(dataset->options->bpe, tokens));
    if (has_gaps(tokens))
        pt_notify(
            dataset->options->once,
            "every second token of %s is 0, so it may hold wider numbers than the %s that it is read as",
            set->path, tokens->type == PT_U8 ? "bytes" : "uint16");
    return pt_tokens_cut(dataset->options, set);
}

pt_status pt_tokens_cut(const pt_data_options *options, pt_sample_set *set) {
    pt_array *inputs = &set->inputs;
    int64_t count = inputs->shape.size[0], context = options->context, shift = !options->lacks_labels;
    if (context == 0)
        return PT_REFUSE("a text needs data.context, the number of tokens in a sample");
    if (count < context + shift)
        return PT_REFUSE("it has %s, and one sample needs %s; lower data.context",
                         pt_text_counted(count, "token").text, pt_text_number(context + shift).text);
    set->kind = PT_TEXT_ROWS;
    inputs->shape = PT_SHAPE((count - shift) / context, context);
    if (!options->lacks_labels)
        set->labels = (pt_array){inputs->data + pt_type_size(inputs->type), inputs->type, inputs->shape};
    else if (count % context > 0)
        pt_notify(options->once, "the last %s make no whole window, and get no prediction",
                  pt_text_counted(count % context, "token").text);
    return PT_OK;
}

/* The first element that may be out of range, or the count of all. A corpus has billions, so this is quick.
 */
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
