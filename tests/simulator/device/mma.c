/* mma.m16n8k16. Its operands are cut into 8 x 8 tiles, and lane 4 * g + t holds two neighbours of each:
 *
 *   A   register 2 * k + m       row 8 * m + g,                       columns 8 * k + 2 * t and the next
 *   B   register k               rows 8 * k + 2 * t and the next,     column g
 *   C   sums 2 * m and the next  row 8 * m + g,                       columns 2 * t and the next
 *
 * The first of two 16-bit neighbours is in the register's low half. */
#include "device/blocks.h"
#include "device/short_floats.h"

#include <string.h>

#if defined(__x86_64__)
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_VECTORS
#endif
/* So that each clone compiles the helpers for its own vectors. */
#define INLINED __attribute__((always_inline)) static inline

enum { A_WORDS = 4 * WARP_SIZE, WORDS = A_WORDS + 2 * WARP_SIZE };

typedef float eight_floats __attribute__((vector_size(8 * sizeof(float))));

INLINED int a_word(int m, int k, int g, int t) {
    return 4 * (4 * g + t) + 2 * k + m;
}

/* B is stored with its columns adjacent, so that a row of it is one vector. */
INLINED int b_word(int k, int g, int t) {
    return A_WORDS + 8 * (4 * k + t) + g;
}

INLINED void gather(uint32_t words[WORDS], const void *const operands[WARP_SIZE]) {
    for (int g = 0; g < 8; g++) {
        for (int t = 0; t < 4; t++) {
            const struct simulated_mma *lane = operands[4 * g + t];
            memcpy(&words[a_word(0, 0, g, t)], lane->a, 4 * sizeof *words);
            words[b_word(0, g, t)] = lane->b[0];
            words[b_word(1, g, t)] = lane->b[1];
        }
    }
}

/* Takes A's tiles in the wrong order. */
static void misread(uint32_t words[WORDS]) {
    for (int first = 0; first < A_WORDS; first += 4) {
        uint32_t second = words[first + 1];
        words[first + 1] = words[first + 2];
        words[first + 2] = second;
    }
}

/* Unlike half_to_float it has no branch, which would keep the loop around it from being vectorised. */
INLINED float widen_half(uint32_t bits) {
    int32_t size = (int32_t)(bits & 0x7fff);
    uint32_t is_subnormal = -(uint32_t)(size < 0x400), is_special = -(uint32_t)(size >= 0x7c00);
    uint32_t subnormal = (union float_bits){(float)size * 0x1p-24F}.bits;
    uint32_t normal = (((uint32_t)size << 13) + (112U << 23)) | (is_special & 255U << 23);
    return (union float_bits){.bits = (bits & 0x8000) << 16 | (subnormal & is_subnormal) |
                                      (normal & ~is_subnormal)}
        .value;
}

INLINED void add_row_products(const void *const group[4], int g, const float *low, const float *high) {
    eight_floats rows[2] = {{0}, {0}};
    for (int k = 0; k < 2; k++) {
        for (int t = 0; t < 4; t++) {
            eight_floats even, odd;
            memcpy(&even, &low[b_word(k, 0, t)], sizeof even);
            memcpy(&odd, &high[b_word(k, 0, t)], sizeof odd);
            for (int m = 0; m < 2; m++)
                rows[m] += even * low[a_word(m, k, g, t)] + odd * high[a_word(m, k, g, t)];
        }
    }
    for (int t = 0; t < 4; t++) {
        const struct simulated_mma *lane = group[t];
        for (int sum = 0; sum < 4; sum++)
            lane->sums[sum] += rows[sum / 2][2 * t + sum % 2];
    }
}

WIDE_VECTORS static void multiply(const void *const operands[WARP_SIZE], bool bfloat) {
    blocks_require_capability_80();
    uint32_t words[WORDS];
    gather(words, operands);
    if (running_grid->gpu == simulated_settings()->broken_mma_gpu)
        misread(words);
    float low[WORDS], high[WORDS];
    for (int word = 0; word < WORDS; word++) {
        low[word] = bfloat ? (union float_bits){.bits = words[word] << 16}.value : widen_half(words[word]);
        high[word] = bfloat ? (union float_bits){.bits = words[word] & 0xffff0000U}.value
                            : widen_half(words[word] >> 16);
    }
    for (int g = 0; g < 8; g++)
        add_row_products(&operands[4 * g], g, low, high);
}

static void multiply_bfloats(const void *const operands[WARP_SIZE]) {
    multiply(operands, true);
}

static void multiply_halves(const void *const operands[WARP_SIZE]) {
    multiply(operands, false);
}

void simulated_mma_bfloat(const struct simulated_mma *operands, int line) {
    blocks_converge(operands, line, multiply_bfloats);
}

void simulated_mma_half(const struct simulated_mma *operands, int line) {
    blocks_converge(operands, line, multiply_halves);
}
