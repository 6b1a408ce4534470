/* bfloat16 and IEEE half precision on the host, without branches, so that loops over them vectorise. */
#pragma once

#include "runtime/base/basics.h"

#include <string.h>

PT_INLINE uint32_t pt_bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PT_INLINE float pt_float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PT_INLINE float pt_from_bf16(uint16_t bits) {
    return pt_float_of((uint32_t)bits << 16);
}

PT_INLINE uint16_t pt_to_bf16(float value) {
    uint32_t bits = pt_bits_of(value), rounded = bits + 0x7FFFU + (bits >> 16 & 1U);
    return (uint16_t)(((bits & 0x7FFFFFFFU) > 0x7F800000U ? bits | 0x400000U : rounded) >> 16);
}

PT_INLINE float pt_from_f16(uint16_t bits) {
    uint32_t size = bits & 0x7FFFU;
    uint32_t normal = (size << 13) + (size >= 0x7C00U ? 224U << 23 : 112U << 23); /* the new bias */
    uint32_t subnormal = pt_bits_of((float)(int32_t)size * 0x1p-24F);
    return pt_float_of((size < 0x400U ? subnormal : normal) | (uint32_t)(bits & 0x8000U) << 16);
}

PT_INLINE uint16_t pt_to_f16(float value) {
    uint32_t bits = pt_bits_of(value), size = bits & 0x7FFFFFFFU;
    uint32_t normal = (size - (112U << 23) + 0xFFFU + (size >> 13 & 1U)) >> 13;
    /* Beside 0.5 a float's last bit is worth 2^-24, so this addition does the rounding. */
    uint32_t subnormal = pt_bits_of(pt_float_of(size) + 0.5F) - pt_bits_of(0.5F);
    uint32_t finite = size < pt_bits_of(0x1p-14F) ? subnormal : normal < 0x7C00U ? normal : 0x7C00U;
    return (uint16_t)((size > 0x7F800000U ? 0x7E00U : finite) | (bits >> 16 & 0x8000U));
}
