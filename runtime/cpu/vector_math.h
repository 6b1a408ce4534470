/* exp, tanh, erf and log1p without branches or calls, so that loops over them vectorise, and give the same
 * bits at every vector width. Each is within a few roundings of the truth. */
#pragma once

#include <math.h>
#include <string.h>

PT_INLINE float pt_polynomial(float x, const float *coefficients, int count) {
    float value = coefficients[count - 1];
    PT_UNROLL
    for (int i = count - 2; i >= 0; i--)
        value = value * x + coefficients[i];
    return value;
}

/* Saturates at e^88, and is 0 below e^-87 rather than subnormal. */
PT_INLINE float pt_exp(float x) {
    static const float taylor[] = {1.0F,      1.0F,       1.0F / 2,   1.0F / 6,
                                   1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040};
    const float rounder = 12582912.0F; /* adding 1.5 * 2^23 leaves a whole number in the low bits */
    float bounded = x > 88.0F ? 88.0F : x;
    bounded = bounded < -87.0F ? -87.0F : bounded;
    float shifted = bounded * 1.44269504F + rounder;
    float twos = shifted - rounder;
    float rest = (bounded - twos * 0.693359375F) + twos * 2.12194440e-4F; /* ln 2 in two parts */
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127U) << 23;
    float power;
    memcpy(&power, &bits, sizeof power);
    return pt_polynomial(rest, taylor, PT_LENGTH(taylor)) * (x < -87.0F ? 0.0F : power);
}

PT_INLINE float pt_tanh(float x) {
    static const float taylor[] = {1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925};
    float size = fabsf(x), decay = pt_exp(-2.0F * size);
    float near_zero = size * pt_polynomial(x * x, taylor, PT_LENGTH(taylor));
    return copysignf(size < 0.3F ? near_zero : (1.0F - decay) / (1.0F + decay), x);
}

/* Abramowitz and Stegun's formula 7.1.26. Its error is absolute, which suits 1 + erf(x). */
PT_INLINE float pt_erf(float x) {
    static const float fit[] = {0.0F, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F};
    float t = 1.0F / (1.0F + 0.3275911F * fabsf(x));
    return copysignf(1.0F - pt_polynomial(t, fit, PT_LENGTH(fit)) * pt_exp(-x * x), x);
}

/* For x in [0, 1], as 2 atanh(x / (2 + x)). */
PT_INLINE float pt_log1p(float x) {
    static const float series[] = {2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13};
    float ratio = x / (2.0F + x);
    return ratio * pt_polynomial(ratio * ratio, series, PT_LENGTH(series));
}

#include "runtime/kernels/formulas.h"
