#if defined(__x86_64__)

#include <immintrin.h>

#define MICROKERNEL pt_microkernel_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LOAD _mm256_loadu_ps
#define STORE _mm256_storeu_ps
#define BROADCAST _mm256_set1_ps
#define MAXIMUM _mm256_max_ps
#define MULTIPLY_ADD _mm256_fmadd_ps
typedef __m256 vector;
enum { MOST_VECTORS = 2 }; /* so sums fill 12 of the 16 registers */

#include "runtime/cpu/microkernel/register_tiles.h"

#endif
