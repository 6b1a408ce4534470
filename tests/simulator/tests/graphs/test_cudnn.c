/* Convolutions in graphs. */
#include "capturing.h"

#include <cudnn.h>

static void a_convolution_is_captured_but_a_search_is_not(void) {
    cudaStream_t stream = new_stream();
    cudnnHandle_t handle;
    cudnnTensorDescriptor_t tensor;
    cudnnFilterDescriptor_t filter;
    cudnnConvolutionDescriptor_t window;
    OK(cudnnCreate(&handle));
    OK(cudnnSetStream(handle, stream));
    OK(cudnnCreateTensorDescriptor(&tensor));
    OK(cudnnCreateFilterDescriptor(&filter));
    OK(cudnnCreateConvolutionDescriptor(&window));
    OK(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 1, 1, 1, 1));
    OK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 1, 1, 1, 1));
    OK(cudnnSetConvolution2dDescriptor(window, 0, 0, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    float *x = upload(&(float){2}, 4), *w = upload(&(float){3}, 4), *y = upload(&(float){1}, 4), one = 1;

    int count;
    cudnnConvolutionFwdAlgoPerf_t best;
    begin(stream);
    assert_int_equal(
        cudnnFindConvolutionForwardAlgorithm(handle, tensor, filter, window, tensor, 1, &count, &best),
        CUDNN_STATUS_EXECUTION_FAILED);
    expect_no_graph(stream, cudaErrorStreamCaptureInvalidated);

    begin(stream);
    OK(cudnnConvolutionForward(handle, &one, tensor, x, filter, w, window,
                               CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, NULL, 0, &one, tensor, y));
    cudaGraphExec_t graph = finish(stream);
    OK(cudnnDestroyTensorDescriptor(tensor));
    EXPECT(CUDA_R_32F, y, 1);
    OK(cudaGraphLaunch(graph, stream));
    OK(cudaGraphLaunch(graph, stream));
    EXPECT(CUDA_R_32F, y, 13);
    OK(cudaFree(w));
    assert_int_equal(cudaGraphLaunch(graph, stream), cudaErrorIllegalAddress);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(a_convolution_is_captured_but_a_search_is_not,
                 .reports = "stream is capturing|freed, in cudnnConvolutionForward"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
