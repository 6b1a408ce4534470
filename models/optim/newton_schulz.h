/* Muon's orthogonalisation of one matrix, as torch.optim.Muon has it with `match_rms_adamw`. */
#pragma once

#include "runtime/device/tensor.h"

double pt_newton_schulz_flops(pt_shape shape);

/* In place, with products in `type`. The matrix is followed by zeros up to a multiple of PT_SQUARES_BLOCK
 * elements, so that its norm has the same bits on any number of threads. */
pt_status pt_newton_schulz(pt_device *device, pt_type type, const char *name, pt_shape shape, float *matrix);
