/* The 16-bit floating formats, which C has no types for. Narrowing rounds to nearest, ties to even. */
#ifndef SIMULATED_SHORT_FLOATS_H
#define SIMULATED_SHORT_FLOATS_H

#include <math.h>
#include <stdint.h>

union float_bits {
    float value;
    uint32_t bits;
};

/* Keeps the range of a float and `kept` of its 23 fraction bits. */
static inline float round_fraction(float value, int kept) {
    union float_bits number = {value};
    int dropped = 23 - kept;
    number.bits += (1U << (dropped - 1)) - 1 + (number.bits >> dropped & 1);
    number.bits &= ~0U << dropped;
    return isnan(value) ? NAN : number.value;
}

static inline float bfloat_to_float(uint16_t bits) {
    return (union float_bits){.bits = (uint32_t)bits << 16}.value;
}

static inline uint16_t float_to_bfloat(float value) {
    return (uint16_t)((union float_bits){round_fraction(value, 7)}.bits >> 16);
}

static inline float half_to_float(uint16_t bits) {
    uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size =
        (union float_bits){.bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13}.value;
    if (exponent == 0)
        size = (float)fraction * 0x1p-24F;
    return bits >> 15 ? -size : size;
}

static inline uint16_t float_to_half(float value) {
    uint32_t sign = signbit(value) ? 0x8000 : 0;
    float size = fabsf(value);
    if (isnan(value))
        return 0x7fff;
    if (size >= 65520)
        return (uint16_t)(sign | 0x7c00);
    if (size < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)rintf(size * 0x1p24F));
    return (uint16_t)(sign | (((union float_bits){round_fraction(size, 10)}.bits >> 13) - (112 << 10)));
}

#endif
