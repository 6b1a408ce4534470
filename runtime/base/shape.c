#include "runtime/base/shape.h"

#include <inttypes.h>
#include <string.h>

static const struct {
    const char *name;
    int64_t size;
} types[PT_TYPE_COUNT] = {
    [PT_F32] = {"F32", 4},
    [PT_F64] = {"F64", 8},
    [PT_F16] = {"F16", 2},
    [PT_BF16] = {"BF16", 2},
    [PT_I8] = {"I8", 1},
    [PT_I16] = {"I16", 2},
    [PT_I32] = {"I32", 4},
    [PT_I64] = {"I64", 8},
    [PT_U8] = {"U8", 1},
    [PT_U16] = {"U16", 2},
    [PT_U32] = {"U32", 4},
    [PT_U64] = {"U64", 8},
    [PT_BOOL] = {"BOOL", 1},
    [PT_F8_E4M3] = {"F8_E4M3", 1},
    [PT_F8_E5M2] = {"F8_E5M2", 1},
    [PT_F8_E4M3_FNUZ] = {"F8_E4M3FNUZ", 1},
    [PT_F8_E5M2_FNUZ] = {"F8_E5M2FNUZ", 1},
};

int64_t pt_type_size(pt_type type) {
    return types[type].size;
}

const char *pt_type_name(pt_type type) {
    return types[type].name;
}

void *pt_element(pt_type type, const void *array, int64_t index) {
    return (char *)array + index * pt_type_size(type);
}

bool pt_type_is_real(pt_type type) {
    return type == PT_F32 || type == PT_F64 || type == PT_F16 || type == PT_BF16 || type >= PT_F8_E4M3;
}

pt_status pt_shape_check(pt_shape shape) {
    int64_t count = 1; /* a zero mustn't hide the other sizes, since parts of the shape are counted too */
    for (int i = 0; i < shape.rank; i++)
        if (shape.size[i] < 0 || __builtin_mul_overflow(count, pt_max(shape.size[i], 1), &count) ||
            count > PT_MAX_ELEMENTS)
            return PT_REFUSE("no machine can hold the shape %s", pt_shape_text(shape).text);
    return PT_OK;
}

int64_t pt_shape_count(pt_shape shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.rank; i++)
        count *= shape.size[i];
    return count;
}

int64_t pt_shape_last(pt_shape shape) {
    return shape.rank > 0 ? shape.size[shape.rank - 1] : 1;
}

bool pt_shape_equal(pt_shape a, pt_shape b) {
    return a.rank == b.rank && memcmp(a.size, b.size, (size_t)a.rank * sizeof a.size[0]) == 0;
}

pt_shape pt_shape_of_batch(int64_t rows, pt_shape sample) {
    pt_shape batch = {sample.rank + 1, {rows}};
    memcpy(batch.size + 1, sample.size, (size_t)sample.rank * sizeof sample.size[0]);
    return batch;
}

pt_shape pt_shape_of_sample(pt_shape batch) {
    pt_shape sample = {.rank = batch.rank - 1};
    memcpy(sample.size, batch.size + 1, (size_t)sample.rank * sizeof sample.size[0]);
    return sample;
}

pt_phrase pt_shape_text(pt_shape shape) {
    pt_phrase phrase = {"("};
    for (int i = 0; i < shape.rank; i++)
        pt_phrase_append(&phrase, "%s%" PRId64, i > 0 ? ", " : "", shape.size[i]);
    pt_phrase_append(&phrase, ")");
    return phrase;
}
