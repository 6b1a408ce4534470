/* Sums run in a fixed number of lanes, whatever the processor's vector width, so that they vectorise without
 * leaving the order of additions to the compiler. */
#pragma once

#include "runtime/basics.h"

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
