/* SIMULATED_CUDNN_REFUSES: algorithms that every query accepts, and that fail when they are run. */
#ifndef SIMULATED_CUDNN_REFUSALS_H
#define SIMULATED_CUDNN_REFUSALS_H

#include "cudnn/convolution.h"

/* Notes the attempt. What was refused once stays refused, with any math type. */
bool refusal_strikes(const struct convolution *convolution, int algorithm);

#endif
