#include "nccl/reduction.h"

#include "device/short_floats.h"

#include <string.h>

#define SAME(value) (value)

#define EACH_ELEMENT(load, store, expression)                                                                \
    for (size_t index = 0; index < count; index++) {                                                         \
        number first = load(total[index]), second = load(part[index]);                                       \
        total[index] = (element)store(expression);                                                           \
    }

/* Integers are added and multiplied as uint64_t, where overflow wraps. */
#define DEFINE_COMBINE(name, stored, loaded, arithmetic, load, store)                                        \
    static void combine_##name(ncclRedOp_t reduction, void *into, const void *from, size_t count) {          \
        typedef stored element;                                                                              \
        typedef loaded number;                                                                               \
        element *total = into;                                                                               \
        const element *part = from;                                                                          \
        if (reduction == ncclProd) {                                                                         \
            EACH_ELEMENT(load, store, (arithmetic)first *(arithmetic)second)                                 \
        } else if (reduction == ncclMax) {                                                                   \
            EACH_ELEMENT(load, store, second > first ? second : first)                                       \
        } else if (reduction == ncclMin) {                                                                   \
            EACH_ELEMENT(load, store, second < first ? second : first)                                       \
        } else {                                                                                             \
            EACH_ELEMENT(load, store, (arithmetic)first + (arithmetic)second)                                \
        }                                                                                                    \
    }

/* An average divides integers after the sum. Floating inputs are first multiplied by a rounded 1 / ranks. */
#define DEFINE_INTEGER(name, stored)                                                                         \
    DEFINE_COMBINE(name, stored, stored, uint64_t, SAME, SAME)                                               \
    static void divide_##name(void *values, size_t count, int ranks) {                                       \
        typedef stored element;                                                                              \
        for (size_t index = 0; index < count; index++)                                                       \
            ((element *)values)[index] /= (element)ranks;                                                    \
    }

#define DEFINE_FLOATING(name, stored, loaded, load, store)                                                   \
    DEFINE_COMBINE(name, stored, loaded, loaded, load, store)                                                \
    static void divide_##name(void *values, size_t count, int ranks) {                                       \
        typedef stored element;                                                                              \
        for (size_t index = 0; index < count; index++)                                                       \
            ((element *)values)[index] =                                                                     \
                store(load(((element *)values)[index]) * load(store((loaded)1 / ranks)));                    \
    }

DEFINE_INTEGER(int8, int8_t)
DEFINE_INTEGER(uint8, uint8_t)
DEFINE_INTEGER(int32, int32_t)
DEFINE_INTEGER(uint32, uint32_t)
DEFINE_INTEGER(int64, int64_t)
DEFINE_INTEGER(uint64, uint64_t)
DEFINE_FLOATING(half, uint16_t, float, half_to_float, float_to_half)
DEFINE_FLOATING(bfloat, uint16_t, float, bfloat_to_float, float_to_bfloat)
DEFINE_FLOATING(float, float, float, SAME, SAME)
DEFINE_FLOATING(double, double, double, SAME, SAME)

static const struct type {
    size_t bytes;
    bool floating;
    void (*combine)(ncclRedOp_t reduction, void *into, const void *from, size_t count);
    void (*divide)(void *values, size_t count, int ranks);
} types[] = {
    [ncclInt8] = {1, false, combine_int8, divide_int8},
    [ncclUint8] = {1, false, combine_uint8, divide_uint8},
    [ncclInt32] = {4, false, combine_int32, divide_int32},
    [ncclUint32] = {4, false, combine_uint32, divide_uint32},
    [ncclInt64] = {8, false, combine_int64, divide_int64},
    [ncclUint64] = {8, false, combine_uint64, divide_uint64},
    [ncclFloat16] = {2, true, combine_half, divide_half},
    [ncclFloat32] = {4, true, combine_float, divide_float},
    [ncclFloat64] = {8, true, combine_double, divide_double},
    [ncclBfloat16] = {2, true, combine_bfloat, divide_bfloat},
};

size_t type_bytes(ncclDataType_t type) {
    return (size_t)type < sizeof types / sizeof *types ? types[type].bytes : 0;
}

const void *reduce(const struct signature *signature, char *parts, int ranks) {
    const struct type *type = &types[signature->type];
    size_t count = signature->count, bytes = count * type->bytes;
    size_t first = mix(simulated_settings()->seed, count) % ranks;
    char *total = parts + first * bytes;
    if (signature->reduction == ncclAvg && type->floating)
        type->divide(parts, count * ranks, ranks);
    for (int step = 1; step < ranks; step++)
        type->combine(signature->reduction, total, parts + (first + step) % ranks * bytes, count);
    if (signature->reduction == ncclAvg && !type->floating)
        type->divide(total, count, ranks);
    return total;
}

void shuffle_terms(const struct signature *signature, char *parts, int ranks, uint64_t draw) {
    const struct type *type = &types[signature->type];
    if (!type->floating || (signature->reduction != ncclSum && signature->reduction != ncclAvg))
        return;
    size_t part_bytes = signature->count * type->bytes;
    for (char *terms = parts; terms < parts + part_bytes; terms += type->bytes) {
        for (int rank = 1; rank < ranks; rank++) {
            draw = mix(draw, rank);
            char *own = terms + rank * part_bytes, *other = terms + draw % (rank + 1) * part_bytes;
            char kept[sizeof(double)];
            memcpy(kept, own, type->bytes);
            memmove(own, other, type->bytes);
            memcpy(other, kept, type->bytes);
        }
    }
}
