/* Which algorithms support a convolution, whether they repeat, and what workspace they need. */
#ifndef SIMULATED_CUDNN_ALGORITHMS_H
#define SIMULATED_CUDNN_ALGORITHMS_H

#include "cudnn/convolution.h"

/* In every pass this one supports all shapes, repeats, and needs a modest workspace. */
enum { DEPENDABLE_ALGORITHM = 1 };

int algorithm_count(enum pass pass);
/* Under SIMULATED_CUDNN_REFUSES, a second algorithm that is as good as the dependable one. */
bool algorithm_is_spare(enum pass pass, int algorithm);
/* `wanted`, unless for this shape the algorithm exists with one math type only. */
cudnnMathType_t algorithm_math(const struct convolution *convolution, int algorithm, cudnnMathType_t wanted);
/* All but the time. The forward pass's struct serves the other two, which have its layout. */
cudnnConvolutionFwdAlgoPerf_t algorithm_facts(const struct convolution *convolution, int algorithm,
                                              cudnnMathType_t math);

/* Depends on the seed, the pass, the shape and the type, and so is the same on every rank. */
uint64_t draw_for_shape(const struct convolution *convolution);
/* Differs from call to call and from GPU to GPU. */
uint64_t draw_for_call(const struct convolution *convolution, uint64_t ordinal);

#endif
