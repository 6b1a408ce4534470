/* ldmatrix.x4. Lanes 8 * i to 8 * i + 7 name the rows of matrix i, which goes to register i. Lane 4 * g + t
 * gets elements 2 * t and 2 * t + 1 of row g, or of column g when transposed. */
#include "device/blocks.h"
#include "device/shared_memory.h"

#include <string.h>

enum { MATRICES = 4, SIDE = 8, ROW_BYTES = SIDE * sizeof(uint16_t) };

static inline void load(const void *const operands[WARP_SIZE], bool transposed) {
    blocks_require_capability_80();
    uint16_t matrices[MATRICES][SIDE][SIDE];
    for (int lane = 0; lane < WARP_SIZE; lane++)
        memcpy(matrices[lane / SIDE][lane % SIDE], ((const struct simulated_ldmatrix *)operands[lane])->row,
               ROW_BYTES);
    for (int g = 0; g < SIDE; g++) {
        for (int t = 0; t < 4; t++) {
            uint32_t *fragments = ((const struct simulated_ldmatrix *)operands[4 * g + t])->fragments;
            for (int i = 0; i < MATRICES; i++)
                fragments[i] = transposed ? matrices[i][2 * t][g] | (uint32_t)matrices[i][2 * t + 1][g] << 16
                                          : matrices[i][g][2 * t] | (uint32_t)matrices[i][g][2 * t + 1] << 16;
        }
    }
}

static void load_plain(const void *const operands[WARP_SIZE]) {
    load(operands, false);
}

static void load_transposed(const void *const operands[WARP_SIZE]) {
    load(operands, true);
}

/* On arrival, so that a report names the lane at fault. */
static inline void check_row(const void *row) {
    if ((uintptr_t)row % ROW_BYTES)
        blocks_abandon(cudaErrorMisalignedAddress, "gave ldmatrix a row that is not aligned to 16 bytes");
    if (!shared_memory_holds(row, ROW_BYTES))
        blocks_abandon(cudaErrorIllegalAddress, "gave ldmatrix a row outside shared memory");
}

void simulated_ldmatrix_plain(const struct simulated_ldmatrix *operands, int line) {
    check_row(operands->row);
    blocks_converge(operands, line, load_plain);
}

void simulated_ldmatrix_transposed(const struct simulated_ldmatrix *operands, int line) {
    check_row(operands->row);
    blocks_converge(operands, line, load_transposed);
}
