/* The descriptor calls, which need no device. Their statuses are those that cuDNN 9.19 gives. */
#include "cudnn/descriptors.h"

#include <math.h>

double element_span(const struct tensor *tensor) {
    double span = 1;
    for (int axis = 0; axis < AXES; axis++)
        span += (double)(tensor->sizes[axis] - 1) * fabs((double)tensor->strides[axis]);
    return span;
}

static cudnnStatus_t check_type_and_sizes(const char *call, const struct tensor *tensor) {
    REQUIRE((unsigned)tensor->type <= CUDNN_DATA_FAST_FLOAT_FOR_FP8, "the data type is not valid");
    for (int axis = 0; axis < AXES; axis++)
        REQUIRE(tensor->sizes[axis] > 0, "a dimension is zero or negative");
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t set_packed_strides(const char *call, struct tensor *tensor, cudnnTensorFormat_t format) {
    static const enum axis inside_out[2][AXES] = {
        [CUDNN_TENSOR_NCHW] = {W, H, C, N}, [CUDNN_TENSOR_NHWC] = {C, W, H, N}};
    REQUIRE((unsigned)format <= CUDNN_TENSOR_NHWC, "the format is neither NCHW nor NHWC");
    uint64_t stride = 1;
    for (int place = 0; place < AXES; place++) {
        enum axis axis = inside_out[format][place];
        tensor->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)tensor->sizes[axis];
    }
    return CUDNN_STATUS_SUCCESS;
}

static void give_sizes(const int64_t sizes[AXES], int *n, int *c, int *h, int *w) {
    *n = (int)sizes[N];
    *c = (int)sizes[C];
    *h = (int)sizes[H];
    *w = (int)sizes[W];
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensorDesc) {
    ENTER();
    const char *call = __func__;
    REQUIRE(tensorDesc, "the result is NULL");
    *tensorDesc = object_create(KIND_TENSOR, sizeof **tensorDesc);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc) {
    ENTER();
    return object_destroy(__func__, KIND_TENSOR, tensorDesc);
}

static cudnnStatus_t set_tensor(const char *call, cudnnTensorDescriptor_t descriptor,
                                const struct tensor *tensor) {
    TRY(object_check(call, KIND_TENSOR, descriptor));
    TRY(check_type_and_sizes(call, tensor));
    for (int axis = 0; axis < AXES; axis++)
        REQUIRE(tensor->strides[axis], "a stride is zero");
    SUPPORT(element_count(tensor) < 0x1p31 && element_span(tensor) < 0x1p31,
            "the tensor spans 2^31 elements or more");
    descriptor->tensor = *tensor;
    descriptor->base.set = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc, cudnnTensorFormat_t format,
                                         cudnnDataType_t dataType, int n, int c, int h, int w) {
    ENTER();
    struct tensor tensor = {.type = dataType, .sizes = {n, c, h, w}};
    TRY(set_packed_strides(__func__, &tensor, format));
    return set_tensor(__func__, tensorDesc, &tensor);
}

cudnnStatus_t cudnnSetTensor4dDescriptorEx(cudnnTensorDescriptor_t tensorDesc, cudnnDataType_t dataType,
                                           int n, int c, int h, int w, int nStride, int cStride, int hStride,
                                           int wStride) {
    ENTER();
    struct tensor tensor = {NULL, dataType, {n, c, h, w}, {nStride, cStride, hStride, wStride}};
    return set_tensor(__func__, tensorDesc, &tensor);
}

cudnnStatus_t cudnnGetTensor4dDescriptor(cudnnTensorDescriptor_t tensorDesc, cudnnDataType_t *dataType,
                                         int *n, int *c, int *h, int *w, int *nStride, int *cStride,
                                         int *hStride, int *wStride) {
    ENTER();
    const char *call = __func__;
    TRY(object_check_set(call, KIND_TENSOR, tensorDesc));
    REQUIRE(dataType && n && c && h && w && nStride && cStride && hStride && wStride, "a result is NULL");
    *dataType = tensorDesc->tensor.type;
    give_sizes(tensorDesc->tensor.sizes, n, c, h, w);
    give_sizes(tensorDesc->tensor.strides, nStride, cStride, hStride, wStride);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *filterDesc) {
    ENTER();
    const char *call = __func__;
    REQUIRE(filterDesc, "the result is NULL");
    *filterDesc = object_create(KIND_FILTER, sizeof **filterDesc);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filterDesc) {
    ENTER();
    return object_destroy(__func__, KIND_FILTER, filterDesc);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filterDesc, cudnnDataType_t dataType,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
    ENTER();
    struct tensor tensor = {.type = dataType, .sizes = {k, c, h, w}};
    TRY(object_check(__func__, KIND_FILTER, filterDesc));
    TRY(check_type_and_sizes(__func__, &tensor));
    TRY(set_packed_strides(__func__, &tensor, format));
    filterDesc->tensor = tensor;
    filterDesc->format = format;
    filterDesc->base.set = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetFilter4dDescriptor(cudnnFilterDescriptor_t filterDesc, cudnnDataType_t *dataType,
                                         cudnnTensorFormat_t *format, int *k, int *c, int *h, int *w) {
    ENTER();
    const char *call = __func__;
    TRY(object_check_set(call, KIND_FILTER, filterDesc));
    REQUIRE(dataType && format && k && c && h && w, "a result is NULL");
    *dataType = filterDesc->tensor.type;
    *format = filterDesc->format;
    give_sizes(filterDesc->tensor.sizes, k, c, h, w);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *convDesc) {
    ENTER();
    const char *call = __func__;
    REQUIRE(convDesc, "the result is NULL");
    *convDesc = object_create(KIND_CONVOLUTION, sizeof **convDesc);
    (*convDesc)->window.groups = 1;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convDesc) {
    ENTER();
    return object_destroy(__func__, KIND_CONVOLUTION, convDesc);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convDesc, int pad_h, int pad_w,
                                              int u, int v, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t computeType) {
    ENTER();
    const char *call = __func__;
    TRY(object_check(call, KIND_CONVOLUTION, convDesc));
    REQUIRE(pad_h >= 0 && pad_w >= 0, "the padding is negative");
    REQUIRE(u > 0 && v > 0 && dilation_h > 0 && dilation_w > 0, "a stride or dilation is zero or negative");
    REQUIRE(mode == CUDNN_CONVOLUTION || mode == CUDNN_CROSS_CORRELATION, "the mode is not valid");
    REQUIRE((unsigned)computeType <= CUDNN_DATA_HALF || computeType == CUDNN_DATA_INT32,
            "the compute type is not valid");
    convDesc->window = (struct window){.padding = {pad_h, pad_w},
                                       .stride = {u, v},
                                       .dilation = {dilation_h, dilation_w},
                                       .groups = convDesc->window.groups,
                                       .mode = mode,
                                       .compute = computeType,
                                       .math = convDesc->window.math};
    convDesc->base.set = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convDesc, int groupCount) {
    ENTER();
    const char *call = __func__;
    TRY(object_check(call, KIND_CONVOLUTION, convDesc));
    REQUIRE(groupCount > 0, "the group count is zero or negative");
    convDesc->window.groups = groupCount;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionGroupCount(cudnnConvolutionDescriptor_t convDesc, int *groupCount) {
    ENTER();
    const char *call = __func__;
    TRY(object_check(call, KIND_CONVOLUTION, convDesc));
    REQUIRE(groupCount, "the result is NULL");
    *groupCount = convDesc->window.groups;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc, cudnnMathType_t mathType) {
    ENTER();
    const char *call = __func__;
    TRY(object_check(call, KIND_CONVOLUTION, convDesc));
    REQUIRE((unsigned)mathType <= CUDNN_FMA_MATH, "the math type is not valid");
    convDesc->window.math = mathType;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc, cudnnMathType_t *mathType) {
    ENTER();
    const char *call = __func__;
    TRY(object_check(call, KIND_CONVOLUTION, convDesc));
    REQUIRE(mathType, "the result is NULL");
    *mathType = convDesc->window.math;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t output_sizes(const char *call, cudnnConvolutionDescriptor_t convolution,
                           cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filter,
                           int64_t sizes[AXES]) {
    TRY(object_check_set(call, KIND_CONVOLUTION, convolution));
    TRY(object_check_set(call, KIND_TENSOR, input));
    TRY(object_check_set(call, KIND_FILTER, filter));
    const struct window *window = &convolution->window;
    const int64_t *x = input->tensor.sizes, *w = filter->tensor.sizes;
    REQUIRE(x[C] == w[C] * window->groups, "the input's channels are not the filter's times the group count");
    sizes[N] = x[N];
    sizes[C] = w[N];
    for (int side = 0; side < 2; side++) {
        int64_t room =
            x[H + side] + 2 * (int64_t)window->padding[side] - (w[H + side] - 1) * window->dilation[side];
        REQUIRE(room > 0, "the filter is larger than the padded input");
        SUPPORT(room <= INT32_MAX, "the padded input is too large");
        sizes[H + side] = (room - 1) / window->stride[side] + 1;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolution2dForwardOutputDim(cudnnConvolutionDescriptor_t convDesc,
                                                    cudnnTensorDescriptor_t inputTensorDesc,
                                                    cudnnFilterDescriptor_t filterDesc, int *n, int *c,
                                                    int *h, int *w) {
    ENTER();
    const char *call = __func__;
    int64_t sizes[AXES];
    REQUIRE(n && c && h && w, "a result is NULL");
    TRY(output_sizes(call, convDesc, inputTensorDesc, filterDesc, sizes));
    give_sizes(sizes, n, c, h, w);
    return CUDNN_STATUS_SUCCESS;
}
