/* Convolutions of floats that are faster than oneDNN's, each for the shapes that it suits. */
#pragma once

#include "runtime/cpu/dnn.h"

/* As matrix products. */
bool pt_unfolding_suits(const pt_convolution *convolution);
int64_t pt_unfolding_scratch_bytes(const pt_device *device, const pt_convolution *convolution);
pt_status pt_convolve_unfolded(pt_device *device, const pt_convolution *convolution, void *scratch);

/* Of 3 × 3 filters, with fewer multiplications. */
bool pt_winograd_suits(const pt_convolution *call);
int64_t pt_winograd_scratch_bytes(const pt_device *device, const pt_convolution *call);
pt_status pt_convolve_winograd(pt_device *device, const pt_convolution *call, void *scratch);

/* For a first layer, without scratch. */
bool pt_thin_convolution_suits(const pt_convolution *call);
pt_status pt_convolve_thin(pt_device *device, const pt_convolution *call);
