#include "runtime/data/tokens.h"

#include <math.h>
#include <string.h>

static bool has_two_bytes_each(const char *path) {
    return pt_path_has_suffix(path, ".bin") || pt_path_has_suffix(path, ".bin.gz");
}

/* Tokens may happen to start like IDX. */
bool pt_tokens_are_in(const char *path, const pt_file *file) {
    return !pt_npy_recognise(file) && (has_two_bytes_each(path) || !pt_idx_recognise(file));
}

static pt_status cut(const char *path, int64_t context, pt_array *inputs, pt_array *labels) {
    const pt_file *file = &inputs->storage;

    inputs->data = file->bytes;
    inputs->type = has_two_bytes_each(path) ? PT_U16 : PT_U8;
    int64_t size = pt_type_size(inputs->type), count = file->size / size, needed = context + (labels != NULL);
    if (file->size % size != 0)
        return PT_REFUSE("a .bin file holds tokens of two bytes, and this has an odd number of bytes");
    if (context == 0)
        return PT_REFUSE("a text needs data.context, the number of tokens in a sample");
    if (count < needed)
        return PT_REFUSE("it has %s, and one sample needs %s; lower data.context",
                         pt_text_counted(count, "token").text, pt_text_number(needed).text);
    inputs->shape = PT_SHAPE((count - (labels != NULL)) / context, context);
    if (labels)
        *labels = (pt_array){.data = inputs->data + size, .type = inputs->type, .shape = inputs->shape};
    return PT_OK;
}

pt_status pt_tokens_cut(const char *path, int64_t context, pt_array *inputs, pt_array *labels) {
    PT_TRY_AT(cut(path, context, inputs, labels), "%s", path);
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
