/* Sums run in a fixed number of lanes, whatever the processor's vector width, so that they vectorise without
 * leaving the order of additions to the compiler. */
#pragma once

#include "runtime/base/basics.h"

enum { PT_LANES = 16 };

/* Runs the statement for every `index` below `count`, with `lane` = index % PT_LANES. */
#define PT_FOR_LANES(count, index, lane, ...)                                                                \
    do {                                                                                                     \
        int64_t lanes_start = 0;                                                                             \
        for (; lanes_start + PT_LANES <= (count); lanes_start += PT_LANES)                                   \
            _Pragma("omp simd") for (int lane = 0; (lane) < PT_LANES; (lane)++) {                            \
                int64_t index = lanes_start + (lane);                                                        \
                __VA_ARGS__;                                                                                 \
            }                                                                                                \
        for (int lane = 0; lanes_start + (lane) < (count); (lane)++) {                                       \
            int64_t index = lanes_start + (lane);                                                            \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
    } while (0)

PT_INLINE double pt_lanes_total(const double lanes[PT_LANES]) {
    double total = 0.0;
    for (int lane = 0; lane < PT_LANES; lane++)
        total += lanes[lane];
    return total;
}

PT_INLINE float pt_float_lanes_total(float lanes[PT_LANES]) {
    PT_UNROLL
    for (int half = PT_LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            lanes[lane] += lanes[lane + half];
    return lanes[0];
}

PT_INLINE float pt_largest_of(const float *values, int64_t count) {
    float lanes[PT_LANES], largest = values[0];
    for (int lane = 0; lane < PT_LANES; lane++)
        lanes[lane] = largest;
    PT_FOR_LANES(count, i, lane, lanes[lane] = values[i] > lanes[lane] ? values[i] : lanes[lane]);
    for (int lane = 0; lane < PT_LANES; lane++)
        largest = lanes[lane] > largest ? lanes[lane] : largest;
    return largest;
}
