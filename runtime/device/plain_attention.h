/* Attention by matrix products and a softmax, a bounded tile of scores at a time, on any back end's kernels.
 * It serves the CPU, fp32, and GPUs whose fused kernels can't be used. Backward finds the scores again. */
#pragma once

#include "runtime/device/device.h"

pt_attend_kernel pt_attend_plainly;
/* Whether the device takes that path. Its tiles then take their own scratch. */
bool pt_attention_is_plain(const pt_device *device, const pt_attention *attention);
