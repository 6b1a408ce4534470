/* cuDNN against convolutions worked by hand and the defining sum, and what its algorithms ask of a caller. */
#include "harness.h"

#include <cudnn.h>
#include <math.h>

enum { WORKSPACE_BYTES = 16 << 10, MOST = 1024, DEPENDABLE = 1 };

static const float one = 1, zero = 0;

struct shape {
    int images, inputs, height, width, outputs, rows, columns, groups;
    int padding[2], stride[2], dilation[2];
};

static const struct shape single = {1, 1, 1, 1, 1, 1, 1, 1, {0, 0}, {1, 1}, {1, 1}};
static const struct shape small = {1, 1, 3, 3, 1, 2, 2, 1, {0, 0}, {1, 1}, {1, 1}};
static const struct shape plain = {2, 8, 5, 5, 8, 3, 3, 1, {1, 1}, {1, 1}, {1, 1}};

static struct {
    cudnnHandle_t handle;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t window;
    int height, width; /* of y */
    char *workspace;
} layer;

static void prepare(struct shape shape, cudaDataType stored, cudnnTensorFormat_t format) {
    cudnnDataType_t type = stored == CUDA_R_32F   ? CUDNN_DATA_FLOAT
                           : stored == CUDA_R_16F ? CUDNN_DATA_HALF
                                                  : CUDNN_DATA_BFLOAT16;
    if (!layer.handle) {
        OK(cudnnCreate(&layer.handle));
        OK(cudnnSetStream(layer.handle, new_stream()));
        OK(cudnnCreateTensorDescriptor(&layer.x));
        OK(cudnnCreateTensorDescriptor(&layer.y));
        OK(cudnnCreateFilterDescriptor(&layer.w));
        OK(cudnnCreateConvolutionDescriptor(&layer.window));
        layer.workspace = upload((char[WORKSPACE_BYTES]){0}, WORKSPACE_BYTES);
    }
    int n, c;
    OK(cudnnSetTensor4dDescriptor(layer.x, format, type, shape.images, shape.inputs, shape.height,
                                  shape.width));
    OK(cudnnSetFilter4dDescriptor(layer.w, type, format, shape.outputs, shape.inputs / shape.groups,
                                  shape.rows, shape.columns));
    OK(cudnnSetConvolution2dDescriptor(layer.window, shape.padding[0], shape.padding[1], shape.stride[0],
                                       shape.stride[1], shape.dilation[0], shape.dilation[1],
                                       CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    OK(cudnnSetConvolutionGroupCount(layer.window, shape.groups));
    OK(cudnnGetConvolution2dForwardOutputDim(layer.window, layer.x, layer.w, &n, &c, &layer.height,
                                             &layer.width));
    OK(cudnnSetTensor4dDescriptor(layer.y, format, type, n, c, layer.height, layer.width));
}

static cudnnStatus_t forward(int algorithm, const void *x, const void *w, void *y) {
    return cudnnConvolutionForward(layer.handle, &one, layer.x, x, layer.w, w, layer.window, algorithm,
                                   layer.workspace, WORKSPACE_BYTES, &zero, layer.y, y);
}

static cudnnStatus_t backward_data(int algorithm, void *dx, const void *w, const void *dy) {
    return cudnnConvolutionBackwardData(layer.handle, &one, layer.w, w, layer.y, dy, layer.window, algorithm,
                                        layer.workspace, WORKSPACE_BYTES, &zero, layer.x, dx);
}

static cudnnStatus_t backward_filter(int algorithm, const void *x, void *dw, const void *dy) {
    return cudnnConvolutionBackwardFilter(layer.handle, &one, layer.x, x, layer.y, dy, layer.window,
                                          algorithm, layer.workspace, WORKSPACE_BYTES, &zero, layer.w, dw);
}

static void *fresh(void) {
    return upload(NULL, MOST * sizeof(float));
}

static cudnnStatus_t forward_anything(void) {
    return forward(DEPENDABLE, fresh(), fresh(), fresh());
}

static void three_passes_in_three_types(void) {
    const cudaDataType types[] = {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
    for (int index = 0; index < 3; index++) {
        cudaDataType type = types[index];
        prepare(small, type, CUDNN_TENSOR_NCHW);
        void *x = upload_as(type, (float[]){1, 2, 3, 4, 5, 6, 7, 8, 9}, 9),
             *w = upload_as(type, (float[]){1, 2, 3, 4}, 4);
        void *dy = upload_as(type, (float[]){1, 0, -1, 2}, 4), *result = fresh();
        OK(forward(DEPENDABLE, x, w, result));
        EXPECT(type, result, 37, 47, 67, 77);
        OK(backward_data(DEPENDABLE, result, w, dy));
        EXPECT(type, result, 1, 2, 0, 2, 4, 4, -3, 2, 8);
        OK(backward_filter(DEPENDABLE, x, result, dy));
        EXPECT(type, result, 7, 9, 13, 15);
        /* The flipped filter gives 23, 33, 53 and 63. */
        OK(cudnnSetConvolution2dDescriptor(layer.window, 0, 0, 1, 1, 1, 1, CUDNN_CONVOLUTION,
                                           index == 1 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT));
        OK(cudnnConvolutionForward(layer.handle, &(float){2}, layer.x, x, layer.w, w, layer.window, 0, NULL,
                                   0, &(float){-1}, layer.y, result));
        EXPECT(type, result, 39, 57, 93, 111);
    }
    assert_int_equal(counted(COUNT_CONVOLUTIONS), 12);
}

static int place(bool last, int channels, int height, int width, int n, int c, int h, int w) {
    return last ? ((n * height + h) * width + w) * channels + c
                : ((n * channels + c) * height + h) * width + w;
}

static void compare_with_the_definition(struct shape shape, bool last) {
    float x[MOST], w[MOST], dy[MOST], y[MOST] = {0}, dx[MOST] = {0}, dw[MOST] = {0};
    prepare(shape, CUDA_R_32F, last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW);
    for (int index = 0; index < MOST; index++) {
        x[index] = (float)(index % 7 - 3);
        w[index] = (float)(index % 11 - 4);
        dy[index] = (float)(index % 13 - 6);
    }
    int inputs = shape.inputs / shape.groups, taps = shape.rows * shape.columns,
        pixels = layer.height * layer.width;
    for (int output = 0; output < shape.images * shape.outputs * pixels; output++) {
        int n = output / pixels / shape.outputs, k = output / pixels % shape.outputs;
        int p = output % pixels / layer.width, q = output % layer.width;
        for (int term = 0; term < inputs * taps; term++) {
            int c = term / taps, r = term % taps / shape.columns, s = term % shape.columns;
            int row = p * shape.stride[0] + r * shape.dilation[0] - shape.padding[0];
            int column = q * shape.stride[1] + s * shape.dilation[1] - shape.padding[1];
            if (row < 0 || row >= shape.height || column < 0 || column >= shape.width)
                continue;
            int channel = k / (shape.outputs / shape.groups) * inputs + c;
            int in_x = place(last, shape.inputs, shape.height, shape.width, n, channel, row, column);
            int in_w = place(last, inputs, shape.rows, shape.columns, k, c, r, s);
            int in_y = place(last, shape.outputs, layer.height, layer.width, n, k, p, q);
            y[in_y] += x[in_x] * w[in_w];
            dx[in_x] += dy[in_y] * w[in_w];
            dw[in_w] += dy[in_y] * x[in_x];
        }
    }
    void *on_x = upload(x, sizeof x), *on_w = upload(w, sizeof w), *on_dy = upload(dy, sizeof dy),
         *result = fresh();
    for (int algorithm = 0; algorithm < 2; algorithm++) {
        OK(forward(algorithm, on_x, on_w, result));
        expect_values(CUDA_R_32F, result, y, shape.images * shape.outputs * pixels);
        OK(backward_data(algorithm, result, on_w, on_dy));
        expect_values(CUDA_R_32F, result, dx, shape.images * shape.inputs * shape.height * shape.width);
        OK(backward_filter(algorithm, on_x, result, on_dy));
        expect_values(CUDA_R_32F, result, dw, shape.outputs * inputs * taps);
    }
}

static void layouts_strides_padding_and_groups(void) {
    for (int last = 0; last < 2; last++) {
        compare_with_the_definition(plain, last);
        compare_with_the_definition((struct shape){2, 4, 7, 6, 6, 3, 2, 2, {1, 0}, {2, 3}, {1, 2}}, last);
        compare_with_the_definition((struct shape){3, 5, 4, 6, 5, 3, 3, 5, {2, 1}, {2, 1}, {2, 1}}, last);
    }
}

static void an_output_keeps_its_gaps(void) {
    prepare(small, CUDA_R_32F, CUDNN_TENSOR_NCHW);
    OK(cudnnSetTensor4dDescriptorEx(layer.y, CUDNN_DATA_FLOAT, 1, 1, 2, 2, 6, 6, 3, 1));
    void *y = upload((float[5]){0}, 20);
    OK(forward(0, upload((float[]){1, 2, 3, 4, 5, 6, 7, 8, 9}, 36), upload((float[]){1, 2, 3, 4}, 16), y));
    EXPECT(CUDA_R_32F, y, 37, 47, 0, 67, 77);
}

static bool rounds_to_tf32(cudnnMathType_t math) {
    float fine = 1 + 0x1p-12F, *y = fresh(), result;
    prepare(single, CUDA_R_32F, CUDNN_TENSOR_NCHW);
    OK(cudnnSetConvolutionMathType(layer.window, math));
    OK(forward(DEPENDABLE, upload(&fine, 4), upload(&one, 4), y));
    download(&result, y, 4);
    assert_true(result == 1 || result == fine);
    return result == 1;
}

static void tf32_is_opt_out(void) {
    assert_true(rounds_to_tf32(CUDNN_DEFAULT_MATH) && rounds_to_tf32(CUDNN_TENSOR_OP_MATH));
    assert_false(rounds_to_tf32(CUDNN_FMA_MATH));
}

static void an_older_gpu_has_no_bfloat_or_tf32(void) {
    assert_false(rounds_to_tf32(CUDNN_DEFAULT_MATH));
    prepare(single, CUDA_R_16BF, CUDNN_TENSOR_NHWC);
    assert_int_equal(forward_anything(), CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
}

static void only_some_algorithms_repeat(void) {
    float values[MOST], first[400], later[400];
    for (int index = 0; index < MOST; index++)
        values[index] = sinf((float)index);
    for (int form = 0; form < 8; form++) {
        int algorithm = form % 2;
        cudaDataType type = form & 2 ? CUDA_R_16BF : CUDA_R_32F;
        prepare(plain, type, CUDNN_TENSOR_NHWC);
        void *input = upload_as(type, values, MOST), *result = fresh();
        bool repeats = true;
        for (int round = 0; round < 8; round++) {
            OK(form & 4 ? backward_data(algorithm, result, input, input)
                        : backward_filter(algorithm, input, result, input));
            download_as(type, round ? later : first, result, 400);
            for (int index = 0; round && index < 400; index++)
                repeats &= first[index] == later[index];
        }
        assert_int_equal(repeats, algorithm == DEPENDABLE);
    }
}

static void the_heuristic_needs_filtering(void) {
    int unsupported = 0, racing = 0, huge = 0, rounding = 0;
    for (struct shape shape = plain; shape.images < 200; shape.images++) {
        cudnnConvolutionBwdFilterAlgoPerf_t found[CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT];
        int count = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT, usable = 0;
        prepare(shape, CUDA_R_32F, CUDNN_TENSOR_NHWC);
        OK(cudnnSetConvolutionMathType(layer.window, CUDNN_FMA_MATH));
        OK(cudnnGetConvolutionBackwardFilterAlgorithm_v7(layer.handle, layer.x, layer.y, layer.window,
                                                         layer.w, count, &count, found));
        unsupported += found->status != CUDNN_STATUS_SUCCESS;
        racing += found->determinism == CUDNN_NON_DETERMINISTIC;
        huge += found->memory >= 1 << 30;
        rounding += found->mathType != CUDNN_FMA_MATH;
        for (const cudnnConvolutionBwdFilterAlgoPerf_t *entry = found; entry < found + count; entry++) {
            size_t bytes;
            OK(cudnnSetConvolutionMathType(layer.window, entry->mathType));
            assert_int_equal(cudnnGetConvolutionBackwardFilterWorkspaceSize(
                                 layer.handle, layer.x, layer.y, layer.window, layer.w, entry->algo, &bytes),
                             entry->status);
            assert_int_equal(bytes, entry->memory);
            usable += !entry->status && entry->determinism == CUDNN_DETERMINISTIC &&
                      bytes <= WORKSPACE_BYTES && entry->mathType == CUDNN_FMA_MATH;
        }
        assert_true(usable);
    }
    assert_true(unsupported && racing && huge && rounding);
    assert_int_equal(counted(COUNT_CONVOLUTION_SEARCHES), 0);
}

static void searches_vary_block_and_overwrite(void) {
    prepare(plain, CUDA_R_32F, CUDNN_TENSOR_NHWC);
    float *input = fresh(), *dx = upload((float[MOST]){0}, sizeof(float[MOST])), left[2];
    cudnnConvolutionBwdDataAlgoPerf_t found[16];
    uint64_t before = counted(COUNT_SYNCHRONIZATIONS);
    int count, winners = 0;
    for (int round = 0; round < 30; round++) {
        OK(cudnnFindConvolutionBackwardDataAlgorithmEx(layer.handle, layer.w, input, layer.y, input,
                                                       layer.window, layer.x, dx, 16, &count, found,
                                                       layer.workspace, WORKSPACE_BYTES));
        assert_true(!found->status && found->memory <= WORKSPACE_BYTES && found[count - 1].status);
        winners |= 1 << found->algo;
    }
    OK(cudnnFindConvolutionBackwardDataAlgorithm(layer.handle, layer.w, layer.y, layer.window, layer.x, 2,
                                                 &count, found));
    assert_true(count == 2 && found[0].time < found[1].time && __builtin_popcount(winners) > 1);
    assert_int_equal(counted(COUNT_SYNCHRONIZATIONS) - before, 31);
    assert_int_equal(counted(COUNT_CONVOLUTION_SEARCHES), 31);
    download(&left[0], dx, 4);
    download(&left[1], layer.workspace, 4);
    assert_true(isnan(left[0]) && isnan(left[1]));
}

static void a_search_needs_free_memory_of_its_own(void) {
    enum { OPERAND_BYTES = (2 * 400 + 576) * sizeof(float) };
    cudnnConvolutionFwdAlgoPerf_t found[16];
    size_t unused, after;
    int count;
    prepare(plain, CUDA_R_32F, CUDNN_TENSOR_NHWC);
    OK(cudaMemGetInfo(&unused, NULL));
    upload(NULL, unused - OPERAND_BYTES - 256);
    OK(cudaMemGetInfo(&unused, NULL));
    OK(cudnnFindConvolutionForwardAlgorithm(layer.handle, layer.x, layer.w, layer.window, layer.y, 16, &count,
                                            found));
    OK(cudaMemGetInfo(&after, NULL));
    assert_int_equal(after, unused);
    OK(found->status);
    for (int index = 0; index < count; index++)
        if (found[index].memory > unused - OPERAND_BYTES)
            assert_int_equal(found[index].status, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
    upload(NULL, 256);
    assert_int_equal(cudnnFindConvolutionForwardAlgorithm(layer.handle, layer.x, layer.w, layer.window,
                                                          layer.y, 16, &count, found),
                     CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
    assert_int_equal(count, 0);
    OK(cudaGetLastError());
}

enum { PASSES = 3 };

/* The three passes' entries have one layout. Asks for ALGO_COUNT of them, and keeps the attractive ones. */
static int usable_entries(int pass, cudnnConvolutionFwdAlgoPerf_t *found) {
    int count, kept = 0;
    if (pass == 0)
        OK(cudnnGetConvolutionForwardAlgorithm_v7(layer.handle, layer.x, layer.w, layer.window, layer.y,
                                                  CUDNN_CONVOLUTION_FWD_ALGO_COUNT, &count, found));
    else if (pass == 1)
        OK(cudnnGetConvolutionBackwardDataAlgorithm_v7(layer.handle, layer.w, layer.y, layer.window, layer.x,
                                                       CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT, &count,
                                                       (void *)found));
    else
        OK(cudnnGetConvolutionBackwardFilterAlgorithm_v7(layer.handle, layer.x, layer.y, layer.window,
                                                         layer.w, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT,
                                                         &count, (void *)found));
    for (int index = 0; index < count; index++)
        if (!found[index].status && found[index].determinism == CUDNN_DETERMINISTIC &&
            found[index].memory <= WORKSPACE_BYTES)
            found[kept++] = found[index];
    return kept;
}

static cudnnStatus_t run_pass(int pass, int algorithm, cudnnMathType_t math) {
    static void *x, *w, *y;
    if (!x) {
        x = fresh();
        w = fresh();
        y = fresh();
    }
    OK(cudnnSetConvolutionMathType(layer.window, math));
    return pass == 0   ? forward(algorithm, x, w, y)
           : pass == 1 ? backward_data(algorithm, x, w, y)
                       : backward_filter(algorithm, x, w, y);
}

static void an_entry_needs_its_math_type(void) {
    for (int pass = 0; pass < PASSES; pass++) {
        int refused = 0;
        for (struct shape shape = small; shape.images < 60; shape.images++) {
            cudnnConvolutionFwdAlgoPerf_t found[16];
            prepare(shape, CUDA_R_32F, CUDNN_TENSOR_NHWC);
            OK(cudnnSetConvolutionMathType(layer.window, CUDNN_FMA_MATH));
            for (int index = 0, count = usable_entries(pass, found); index < count; index++) {
                OK(run_pass(pass, found[index].algo, found[index].mathType));
                cudnnStatus_t status = run_pass(pass, found[index].algo, CUDNN_FMA_MATH);
                assert_true(!status || status == CUDNN_STATUS_NOT_SUPPORTED);
                refused += status != CUDNN_STATUS_SUCCESS;
            }
        }
        assert_true(refused > 0);
    }
}

static void the_first_algorithm_is_refused_and_another_runs(void) {
    struct shape strided = {1, 1, 3, 3, 1, 2, 2, 1, {1, 1}, {2, 2}, {1, 1}};
    for (int task = 0; task < 60 * PASSES; task++) {
        cudnnConvolutionFwdAlgoPerf_t found[16];
        int pass = task % PASSES, first = -1, ran = 0;
        strided.images = 1 + task / PASSES;
        prepare(strided, CUDA_R_32F, CUDNN_TENSOR_NHWC);
        OK(cudnnSetConvolutionMathType(layer.window, CUDNN_FMA_MATH));
        uint64_t before = counted(COUNT_CONVOLUTIONS);
        for (int index = 0, count = usable_entries(pass, found); index < count; index++) {
            int algorithm = found[index].algo;
            if (found[index].mathType != CUDNN_FMA_MATH)
                continue;
            first = first < 0 ? algorithm : first;
            assert_int_equal(run_pass(pass, algorithm, CUDNN_FMA_MATH),
                             algorithm == first ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS);
            ran += algorithm != first;
        }
        assert_true(ran > 0);
        assert_int_equal(run_pass(pass, first, CUDNN_DEFAULT_MATH), CUDNN_STATUS_NOT_SUPPORTED);
        assert_int_equal(counted(COUNT_CONVOLUTIONS) - before, ran);
    }
}

static void pointers_need_16_bytes_of_alignment(void) {
    float *x = fresh(), *w = fresh(), *y = fresh();
    prepare(small, CUDA_R_32F, CUDNN_TENSOR_NCHW);
    assert_int_equal(forward(DEPENDABLE, x + 2, w, y), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
    assert_int_equal(backward_filter(DEPENDABLE, x, w + 1, y), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
    assert_int_equal(backward_data(DEPENDABLE, x, w, y + 3), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
    OK(forward(DEPENDABLE, x + 4, w + 4, y + 4));
    OK(cudaDeviceSynchronize());
}

static void unaligned_short_convolutions_are_counted(void) {
    struct shape odd = plain, grouped = plain;
    odd.inputs = 3;
    grouped.inputs = grouped.groups = 4;
    const struct {
        struct shape shape;
        cudaDataType type;
        cudnnTensorFormat_t format;
    } cases[] = {{plain, CUDA_R_16F, CUDNN_TENSOR_NHWC},
                 {grouped, CUDA_R_16F, CUDNN_TENSOR_NHWC},
                 {odd, CUDA_R_32F, CUDNN_TENSOR_NHWC},
                 {odd, CUDA_R_16F, CUDNN_TENSOR_NCHW},
                 {odd, CUDA_R_16F, CUDNN_TENSOR_NHWC}};
    for (int index = 0; index < 5; index++) {
        prepare(cases[index].shape, cases[index].type, cases[index].format);
        OK(forward_anything());
        assert_int_equal(counted(COUNT_UNALIGNED_SHORT_PRODUCTS), index == 4);
    }
}

static void bad_arguments_are_refused(void) {
    const cudnnTensorFormat_t last = CUDNN_TENSOR_NHWC;
    prepare(plain, CUDA_R_32F, last);
    assert_int_equal(cudnnSetTensor4dDescriptor(layer.x, last, CUDNN_DATA_HALF, 0, 1, 1, 1),
                     CUDNN_STATUS_BAD_PARAM);
    assert_int_equal(cudnnSetTensor4dDescriptor(layer.x, last, CUDNN_DATA_HALF, 2, 1024, 1024, 1024),
                     CUDNN_STATUS_NOT_SUPPORTED);
    assert_int_equal(forward(CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, fresh(), fresh(), fresh()),
                     CUDNN_STATUS_NOT_SUPPORTED);
    assert_int_equal(forward(CUDNN_CONVOLUTION_FWD_ALGO_GEMM, fresh(), fresh(), fresh()),
                     CUDNN_STATUS_BAD_PARAM);
    OK(cudnnSetTensor4dDescriptor(layer.y, last, CUDNN_DATA_FLOAT, 2, 8, 5, 4));
    assert_int_equal(forward_anything(), CUDNN_STATUS_BAD_PARAM);
    OK(cudnnSetTensor4dDescriptor(layer.y, last, CUDNN_DATA_HALF, 2, 8, 5, 5));
    assert_int_equal(forward_anything(), CUDNN_STATUS_BAD_PARAM);
    OK(cudnnSetTensor4dDescriptor(layer.y, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 2, 8, 5, 5));
    assert_int_equal(forward_anything(), CUDNN_STATUS_NOT_SUPPORTED);
    OK(cudnnDestroyFilterDescriptor(layer.w));
    assert_int_equal(forward_anything(), CUDNN_STATUS_BAD_PARAM);
    OK(cudnnDestroy(layer.handle));
}

static void a_tensor_out_of_bounds_is_sticky(void) {
    prepare(small, CUDA_R_32F, CUDNN_TENSOR_NCHW);
    assert_int_equal(backward_data(0, upload(NULL, 32), fresh(), fresh()), CUDNN_STATUS_EXECUTION_FAILED);
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

static void a_tensor_in_the_workspace_is_sticky(void) {
    prepare(small, CUDA_R_32F, CUDNN_TENSOR_NCHW);
    assert_int_equal(forward(0, layer.workspace + 256, fresh(), fresh()), CUDNN_STATUS_EXECUTION_FAILED);
}

static void a_handle_keeps_to_its_device(void) {
    prepare(small, CUDA_R_32F, CUDNN_TENSOR_NCHW);
    OK(cudaSetDevice(1));
    cudaStream_t foreign = new_stream();
    OK(cudaSetDevice(0));
    assert_int_equal(cudnnSetStream(layer.handle, foreign), CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH);
    OK(cudaSetDevice(1));
    assert_int_equal(forward_anything(), CUDNN_STATUS_EXECUTION_FAILED);
}

static void there_is_no_handle(void) {
    assert_int_equal(cudnnGetVersion(), CUDNN_VERSION);
    assert_string_equal(cudnnGetErrorString(cudnnCreate(&layer.handle)), "CUDNN_STATUS_NOT_INITIALIZED");
}

static void a_convolution_is_one_timed_operation(void) {
    prepare(small, CUDA_R_32F, CUDNN_TENSOR_NCHW);
    cudaEvent_t start = mark(NULL);
    OK(cudaEventSynchronize(start));
    OK(forward_anything());
    OK(cudaDeviceSynchronize());
    assert_true(elapsed(start, mark(NULL)) == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(three_passes_in_three_types),
        PLAIN(layouts_strides_padding_and_groups),
        PLAIN(an_output_keeps_its_gaps),
        PLAIN(tf32_is_opt_out),
        SCENARIO(an_older_gpu_has_no_bfloat_or_tf32, .environment = "SIMULATED_CAPABILITY=75",
                 .reports = "capability 8.0"),
        PLAIN(only_some_algorithms_repeat),
        PLAIN(the_heuristic_needs_filtering),
        PLAIN(searches_vary_block_and_overwrite),
        SCENARIO(a_search_needs_free_memory_of_its_own, .environment = "SIMULATED_MEMORY=65536"),
        SCENARIO(an_entry_needs_its_math_type, .reports = "math type that it was listed with"),
        SCENARIO(the_first_algorithm_is_refused_and_another_runs, .environment = "SIMULATED_CUDNN_REFUSES=1"),
        SCENARIO(pointers_need_16_bytes_of_alignment, .reports = "not aligned to 16 bytes"),
        PLAIN(unaligned_short_convolutions_are_counted),
        SCENARIO(bad_arguments_are_refused,
                 .reports =
                     "is zero|2^31|not support|smaller than|2 x 8 x 5 x 5|in type|NHWC filter|destroyed"),
        SCENARIO(a_tensor_out_of_bounds_is_sticky, .reports = "dx leaves the bounds"),
        SCENARIO(a_tensor_in_the_workspace_is_sticky, .reports = "x overlaps the workspace"),
        SCENARIO(a_handle_keeps_to_its_device, .environment = "SIMULATED_GPUS=2",
                 .reports = "handle belongs to another device"),
        SCENARIO(there_is_no_handle, .environment = "SIMULATED_NO_CUDNN=1"),
        SCENARIO(there_is_no_handle, .environment = "SIMULATED_DRIVER=none"),
        SCENARIO(a_convolution_is_one_timed_operation, .environment = "SIMULATED_OPERATION_NS=1000000"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
