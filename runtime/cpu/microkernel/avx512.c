#if defined(__x86_64__)

#include <immintrin.h>

#define MICROKERNEL pt_microkernel_avx512
#define TARGET __attribute__((target("avx512f")))
#define LOAD _mm512_loadu_ps
#define STORE _mm512_storeu_ps
#define BROADCAST _mm512_set1_ps
#define MAXIMUM _mm512_max_ps
#define MULTIPLY_ADD _mm512_fmadd_ps
typedef __m512 vector;
enum { MOST_VECTORS = 4 }; /* so sums fill 24 of the 32 registers */

#include "runtime/cpu/microkernel/register_tiles.h"

#endif
