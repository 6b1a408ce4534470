/* Convolutions of floats that are faster than oneDNN's, each for the shapes that it suits. */
#pragma once

#include "runtime/cpu/dnn.h"

/* Under one window, in all channels. */
PT_INLINE int64_t pt_window_inputs(const pt_window *window) {
    return window->channels * pt_window_taps(window);
}

typedef struct {
    bool (*suits)(const pt_convolution *call);
    int64_t (*scratch_bytes)(const pt_device *device, const pt_convolution *call);
    pt_status (*run)(pt_device *device, const pt_convolution *call, void *scratch);
} pt_convolution_method;

extern const pt_convolution_method pt_thin_convolution, pt_winograd_convolution, pt_unfolded_convolution;
