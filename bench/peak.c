/* Prints one core's fused multiply-adds in GFLOP/s. compare.py builds it for the processor at hand. */
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

enum { CHAINS = 12, TURNS = 10000000, TRIES = 9 }; /* enough chains to hide an instruction's latency */

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double measure(void) {
    static volatile float factor = 0.999F, sink;
    lanes chains[CHAINS], factors = (lanes){0} + factor;
    for (int i = 0; i < CHAINS; i++)
        chains[i] = factors * (float)i;
    double start = now();
    for (int turn = 0; turn < TURNS; turn++)
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            chains[i] = chains[i] * factors + factors;
    for (int i = 0; i < CHAINS; i++)
        for (int lane = 0; lane < LANES; lane++)
            sink += chains[i][lane];
    return 2e-9 * TURNS * CHAINS * LANES / (now() - start);
}

int main(void) {
    for (int try = 0; try < TRIES; try++)
        printf("%.1f\n", measure());
    return 0;
}
