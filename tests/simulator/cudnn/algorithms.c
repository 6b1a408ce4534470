#include "cudnn/algorithms.h"

enum shapes { NO_SHAPES, ALL_SHAPES, SOME_SHAPES, UNIT_STRIDES, THREE_BY_THREE };
enum appetite { NO_WORKSPACE, MODEST_WORKSPACE, HUGE_WORKSPACE };

struct algorithm {
    enum shapes shapes;
    enum appetite appetite;
    bool races;
};

/* Those left out are the ones that the vendor never implemented. */
static const struct algorithm forward[CUDNN_CONVOLUTION_FWD_ALGO_COUNT] = {
    [CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM] = {ALL_SHAPES, NO_WORKSPACE, false},
    [CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM] = {ALL_SHAPES, MODEST_WORKSPACE, false},
    [CUDNN_CONVOLUTION_FWD_ALGO_GEMM] = {ALL_SHAPES, HUGE_WORKSPACE, false},
    [CUDNN_CONVOLUTION_FWD_ALGO_FFT] = {UNIT_STRIDES, HUGE_WORKSPACE, false},
    [CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING] = {SOME_SHAPES, MODEST_WORKSPACE, false},
    [CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD] = {THREE_BY_THREE, MODEST_WORKSPACE, false},
    [CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED] = {THREE_BY_THREE, HUGE_WORKSPACE, false},
};
static const struct algorithm backward_data[CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT] = {
    [CUDNN_CONVOLUTION_BWD_DATA_ALGO_0] = {ALL_SHAPES, NO_WORKSPACE, true},
    [CUDNN_CONVOLUTION_BWD_DATA_ALGO_1] = {ALL_SHAPES, MODEST_WORKSPACE, false},
    [CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT] = {UNIT_STRIDES, HUGE_WORKSPACE, false},
    [CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING] = {SOME_SHAPES, MODEST_WORKSPACE, false},
    [CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD] = {THREE_BY_THREE, MODEST_WORKSPACE, false},
    [CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED] = {THREE_BY_THREE, HUGE_WORKSPACE, false},
};
static const struct algorithm backward_filter[CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT] = {
    [CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0] = {ALL_SHAPES, NO_WORKSPACE, true},
    [CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1] = {ALL_SHAPES, MODEST_WORKSPACE, false},
    [CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT] = {UNIT_STRIDES, HUGE_WORKSPACE, false},
    [CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3] = {SOME_SHAPES, MODEST_WORKSPACE, true},
    [CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED] = {THREE_BY_THREE, HUGE_WORKSPACE, false},
    [CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING] = {SOME_SHAPES, MODEST_WORKSPACE, false},
};

static const struct {
    const struct algorithm *algorithms;
    int count, tiling;
} passes[] = {
    [FORWARD] = {forward, CUDNN_CONVOLUTION_FWD_ALGO_COUNT, CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING},
    [BACKWARD_DATA] = {backward_data, CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT,
                       CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING},
    [BACKWARD_FILTER] = {backward_filter, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT,
                         CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING},
};

int algorithm_count(enum pass pass) {
    return passes[pass].count;
}

bool algorithm_is_spare(enum pass pass, int algorithm) {
    return simulated_settings()->cudnn_refusals && algorithm == passes[pass].tiling;
}

uint64_t draw_for_shape(const struct convolution *convolution) {
    uint64_t draw = mix(mix(simulated_settings()->seed, convolution->pass), convolution->x.type);
    for (int axis = 0; axis < AXES; axis++)
        draw = mix(mix(mix(draw, convolution->x.sizes[axis]), convolution->w.sizes[axis]),
                   convolution->y.sizes[axis]);
    return draw;
}

uint64_t draw_for_call(const struct convolution *convolution, uint64_t ordinal) {
    return mix(mix(draw_for_shape(convolution), convolution->gpu), ordinal);
}

static bool supports(enum shapes shapes, const struct convolution *convolution, uint64_t draw) {
    const struct window *window = &convolution->window;
    bool unit = window->stride[0] == 1 && window->stride[1] == 1 && window->dilation[0] == 1 &&
                window->dilation[1] == 1;
    if (shapes == THREE_BY_THREE)
        return unit && convolution->w.sizes[H] == 3 && convolution->w.sizes[W] == 3;
    return shapes == ALL_SHAPES || (shapes == UNIT_STRIDES && unit) || (shapes == SOME_SHAPES && draw % 4);
}

/* Drawn, since nothing promises that a smaller batch or another math type needs no more. */
static size_t workspace_bytes(enum appetite appetite, uint64_t draw) {
    if (appetite == HUGE_WORKSPACE)
        return (size_t)(1 + draw % 16) << 30;
    return appetite == MODEST_WORKSPACE ? 16 * (1 + draw % 1024) : 0;
}

cudnnConvolutionFwdAlgoPerf_t algorithm_facts(const struct convolution *convolution, int algorithm,
                                              cudnnMathType_t math) {
    const struct algorithm *traits = &passes[convolution->pass].algorithms[algorithm];
    uint64_t draw = mix(draw_for_shape(convolution), algorithm);
    bool supported =
        algorithm_is_spare(convolution->pass, algorithm) || supports(traits->shapes, convolution, draw);
    return (cudnnConvolutionFwdAlgoPerf_t){
        .algo = (cudnnConvolutionFwdAlgo_t)algorithm,
        .status = supported ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
        .time = -1,
        .memory = supported ? workspace_bytes(traits->appetite, mix(draw, math)) : 0,
        .determinism = traits->races ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC,
        .mathType = math,
    };
}

cudnnMathType_t algorithm_math(const struct convolution *convolution, int algorithm, cudnnMathType_t wanted) {
    enum pass pass = convolution->pass;
    uint64_t draw = mix(draw_for_shape(convolution), algorithm) >> 32;
    if (algorithm == DEPENDABLE_ALGORITHM || algorithm_is_spare(pass, algorithm) ||
        passes[pass].algorithms[algorithm].appetite != MODEST_WORKSPACE || draw % 2)
        return wanted;
    return draw / 2 % 2 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
}
