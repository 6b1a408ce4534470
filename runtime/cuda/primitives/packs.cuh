/* Kernels are templates over a pack: the elements that a thread moves in one access. That is 16 bytes of them
 * where sizes and addresses allow, and one element otherwise. */
#pragma once

#include "runtime/cuda/primitives/common.cuh"

#include <initializer_list>
#include <type_traits>

constexpr int ACCESS_BYTES = 16;

/* As in memory. It holds words, which stay packed in registers until they are widened. */
template <typename Element, int COUNT>
struct alignas(COUNT * sizeof(Element) < ACCESS_BYTES ? COUNT * sizeof(Element) : ACCESS_BYTES) pack {
    using element = Element;
    using word = std::conditional_t<COUNT * sizeof(Element) == 2, uint16_t, uint32_t>;
    static constexpr int SIZE = COUNT;
    word words[COUNT * sizeof(Element) / sizeof(word)];
};

template <typename Element>
using widest_pack = pack<Element, ACCESS_BYTES / sizeof(Element)>;

/* The fp32 weights that go with a pack of activations. */
template <typename Pack>
using float_pack = pack<float, Pack::SIZE>;

template <typename First, typename Second = First>
struct two {
    First first;
    Second second;
};

template <int COUNT>
struct floats {
    float at[COUNT];
};

template <typename Element>
__device__ __forceinline__ float widen_half(uint32_t bits) {
    if constexpr (std::is_same_v<Element, __nv_bfloat16>)
        return __uint_as_float(bits << 16);
    else
        return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
}

/* Two 16-bit elements in one word, the first in its low half. */
template <typename Element>
__device__ __forceinline__ uint32_t narrow_pair(float first, float second) {
    uint32_t word;
    if constexpr (std::is_same_v<Element, __nv_bfloat16>) {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
        memcpy(&word, &pair, sizeof word);
    } else {
        __half2_raw pair = __floats2half2_rn(first, second);
        memcpy(&word, &pair, sizeof word);
    }
    return word;
}

/* By value, so that an operand in memory is read in one access. */
template <typename Element, int COUNT>
__device__ __forceinline__ floats<COUNT> widen(pack<Element, COUNT> stored) {
    floats<COUNT> values;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if constexpr (std::is_same_v<Element, float>)
            values.at[i] = __uint_as_float(stored.words[i]);
        else
            values.at[i] = widen_half<Element>(stored.words[i / 2] >> 16 * (i % 2));
    return values;
}

template <typename Pack>
__device__ __forceinline__ Pack narrow(const floats<Pack::SIZE> &values) {
    using element = typename Pack::element;
    Pack stored;
    if constexpr (std::is_same_v<element, float>) {
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++)
            stored.words[i] = __float_as_uint(values.at[i]);
    } else if constexpr (Pack::SIZE == 1) {
        stored.words[0] = static_cast<uint16_t>(narrow_pair<element>(values.at[0], 0.0F));
    } else {
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i += 2)
            stored.words[i / 2] = narrow_pair<element>(values.at[i], values.at[i + 1]);
    }
    return stored;
}

/* The bits that storing `values` and then adding in a kernel of its own would give: they are rounded first,
 * and the addition can't fuse with a product before it. */
template <typename Pack>
__device__ __forceinline__ floats<Pack::SIZE> add_rounded(const floats<Pack::SIZE> &values, Pack addend) {
    floats<Pack::SIZE> sums = widen(narrow<Pack>(values)), addends = widen(addend);
#pragma unroll
    for (int i = 0; i < Pack::SIZE; i++)
        sums.at[i] = __fadd_rn(sums.at[i], addends.at[i]);
    return sums;
}

/* For kernels that are too rarely used to be compiled for each type. */
__device__ __forceinline__ float load_element(pt_type type, const void *array, int64_t index) {
    if (type == PT_F32)
        return static_cast<const float *>(array)[index];
    uint16_t bits = static_cast<const uint16_t *>(array)[index];
    return type == PT_BF16 ? widen_half<__nv_bfloat16>(bits) : widen_half<__half>(bits);
}

__device__ __forceinline__ void store_element(pt_type type, void *array, int64_t index, float value) {
    if (type == PT_F32)
        static_cast<float *>(array)[index] = value;
    else
        static_cast<uint16_t *>(array)[index] = static_cast<uint16_t>(
            type == PT_BF16 ? narrow_pair<__nv_bfloat16>(value, 0.0F) : narrow_pair<__half>(value, 0.0F));
}

/* Calls `visit` with a value of the type's C++ type. */
template <typename Visit>
pt_status with_element(pt_type type, Visit visit) {
    return type == PT_F32 ? visit(float()) : type == PT_BF16 ? visit(__nv_bfloat16()) : visit(__half());
}

using sizes = std::initializer_list<int64_t>;
using addresses = std::initializer_list<const void *>;

/* Whether all sizes are whole packs of `count`, and all arrays start on an access. */
inline bool suit_packs(int count, sizes counts, addresses arrays) {
    uintptr_t remainders = 0;
    for (int64_t size : counts)
        remainders |= static_cast<uintptr_t>(size % count);
    for (const void *array : arrays)
        remainders |= reinterpret_cast<uintptr_t>(array) % ACCESS_BYTES;
    return remainders == 0;
}

/* Calls `visit` with the widest pack of the type that suits the sizes and arrays. */
template <typename Visit>
pt_status with_pack(pt_type type, sizes counts, addresses arrays, Visit visit) {
    return with_element(type, [&](auto element) {
        using widest = widest_pack<decltype(element)>;
        return suit_packs(widest::SIZE, counts, arrays) ? visit(widest())
                                                        : visit(pack<decltype(element), 1>());
    });
}
