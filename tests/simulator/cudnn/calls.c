/* The entry points of the three passes, which differ only in the order and the names of their arguments. */
#include "cudnn/algorithms.h"
#include "cudnn/rankings.h"
#include "cudnn/refusals.h"

#define REQUEST(pass, x, w, y) (&(struct request){__func__, pass, handle, x, w, y, convDesc})
#define RESULTS ((struct results){requestedAlgoCount, returnedAlgoCount, perfResults})

static cudnnStatus_t give_workspace_size(const struct request *request, int algorithm, size_t *bytes) {
    const char *call = request->call;
    struct convolution convolution;
    TRY(convolution_describe(request, &convolution));
    REQUIRE(bytes, "the result is NULL");
    REQUIRE(algorithm >= 0 && algorithm < algorithm_count(request->pass), "the algorithm is not valid");
    /* Asking is a fair way to learn that an algorithm is unsupported, so it breaks no rule. */
    cudnnConvolutionFwdAlgoPerf_t facts = algorithm_facts(&convolution, algorithm, convolution.window.math);
    *bytes = facts.memory;
    return facts.status;
}

static cudnnStatus_t convolve(const struct request *request, int algorithm, const void *alpha,
                              const void *beta, const struct buffers *buffers) {
    const char *call = request->call;
    struct convolution convolution;
    TRY(convolution_describe(request, &convolution));
    REQUIRE(alpha && beta, "alpha or beta is NULL");
    REQUIRE(algorithm >= 0 && algorithm < algorithm_count(request->pass), "the algorithm is not valid");
    cudnnConvolutionFwdAlgoPerf_t facts = algorithm_facts(&convolution, algorithm, convolution.window.math);
    SUPPORT(!facts.status, "the algorithm does not support this convolution");
    SUPPORT(algorithm_math(&convolution, algorithm, facts.mathType) == facts.mathType,
            "the algorithm needs the math type that it was listed with");
    REQUIRE(buffers->workspace_bytes >= facts.memory,
            "the workspace is smaller than the algorithm needs with this math type");
    /* The caller could not have known, so it breaks no rule. */
    if (refusal_strikes(&convolution, algorithm))
        return CUDNN_STATUS_NOT_SUPPORTED;
    convolution.alpha = *(const float *)alpha;
    convolution.beta = *(const float *)beta;
    convolution.races = facts.determinism == CUDNN_NON_DETERMINISTIC;
    uint64_t ordinal = simulated_count(COUNT_CONVOLUTIONS);
    convolution.order = convolution.races ? draw_for_call(&convolution, ordinal) : (uint64_t)algorithm;
    convolution.used_workspace_bytes = facts.memory;
    if (convolution_is_short_and_unaligned(&convolution))
        simulated_count(COUNT_UNALIGNED_SHORT_PRODUCTS);
    return convolution_start(request, &convolution, buffers);
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithmMaxCount(cudnnHandle_t handle, int *count) {
    ENTER();
    return ranking_length(__func__, handle, FORWARD, count);
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, cudnnTensorDescriptor_t srcDesc,
                                                     cudnnFilterDescriptor_t filterDesc,
                                                     cudnnConvolutionDescriptor_t convDesc,
                                                     cudnnTensorDescriptor_t destDesc, int requestedAlgoCount,
                                                     int *returnedAlgoCount,
                                                     cudnnConvolutionFwdAlgoPerf_t *perfResults) {
    ENTER();
    return rank_by_heuristic(REQUEST(FORWARD, srcDesc, filterDesc, destDesc), RESULTS);
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithm(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                   cudnnFilterDescriptor_t wDesc,
                                                   cudnnConvolutionDescriptor_t convDesc,
                                                   cudnnTensorDescriptor_t yDesc, int requestedAlgoCount,
                                                   int *returnedAlgoCount,
                                                   cudnnConvolutionFwdAlgoPerf_t *perfResults) {
    ENTER();
    return rank_by_search(REQUEST(FORWARD, xDesc, wDesc, yDesc), NULL, RESULTS);
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithmEx(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                     const void *x, cudnnFilterDescriptor_t wDesc,
                                                     const void *w, cudnnConvolutionDescriptor_t convDesc,
                                                     cudnnTensorDescriptor_t yDesc, void *y,
                                                     int requestedAlgoCount, int *returnedAlgoCount,
                                                     cudnnConvolutionFwdAlgoPerf_t *perfResults,
                                                     void *workSpace, size_t workSpaceSizeInBytes) {
    ENTER();
    struct buffers buffers = {x, w, y, workSpace, workSpaceSizeInBytes};
    return rank_by_search(REQUEST(FORWARD, xDesc, wDesc, yDesc), &buffers, RESULTS);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                      cudnnFilterDescriptor_t wDesc,
                                                      cudnnConvolutionDescriptor_t convDesc,
                                                      cudnnTensorDescriptor_t yDesc,
                                                      cudnnConvolutionFwdAlgo_t algo, size_t *sizeInBytes) {
    ENTER();
    return give_workspace_size(REQUEST(FORWARD, xDesc, wDesc, yDesc), (int)algo, sizeInBytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t xDesc,
                                      const void *x, cudnnFilterDescriptor_t wDesc, const void *w,
                                      cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionFwdAlgo_t algo,
                                      void *workSpace, size_t workSpaceSizeInBytes, const void *beta,
                                      cudnnTensorDescriptor_t yDesc, void *y) {
    ENTER();
    struct buffers buffers = {x, w, y, workSpace, workSpaceSizeInBytes};
    return convolve(REQUEST(FORWARD, xDesc, wDesc, yDesc), (int)algo, alpha, beta, &buffers);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithmMaxCount(cudnnHandle_t handle, int *count) {
    ENTER();
    return ranking_length(__func__, handle, BACKWARD_DATA, count);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t filterDesc, cudnnTensorDescriptor_t diffDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t gradDesc, int requestedAlgoCount,
    int *returnedAlgoCount, cudnnConvolutionBwdDataAlgoPerf_t *perfResults) {
    ENTER();
    return rank_by_heuristic(REQUEST(BACKWARD_DATA, gradDesc, filterDesc, diffDesc), RESULTS);
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithm(cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc,
                                                        cudnnTensorDescriptor_t dyDesc,
                                                        cudnnConvolutionDescriptor_t convDesc,
                                                        cudnnTensorDescriptor_t dxDesc,
                                                        int requestedAlgoCount, int *returnedAlgoCount,
                                                        cudnnConvolutionBwdDataAlgoPerf_t *perfResults) {
    ENTER();
    return rank_by_search(REQUEST(BACKWARD_DATA, dxDesc, wDesc, dyDesc), NULL, RESULTS);
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithmEx(
    cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc, const void *w, cudnnTensorDescriptor_t dyDesc,
    const void *dy, cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc, void *dx,
    int requestedAlgoCount, int *returnedAlgoCount, cudnnConvolutionBwdDataAlgoPerf_t *perfResults,
    void *workSpace, size_t workSpaceSizeInBytes) {
    ENTER();
    struct buffers buffers = {dx, w, dy, workSpace, workSpaceSizeInBytes};
    return rank_by_search(REQUEST(BACKWARD_DATA, dxDesc, wDesc, dyDesc), &buffers, RESULTS);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t wDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnTensorDescriptor_t dxDesc, cudnnConvolutionBwdDataAlgo_t algo,
    size_t *sizeInBytes) {
    ENTER();
    return give_workspace_size(REQUEST(BACKWARD_DATA, dxDesc, wDesc, dyDesc), (int)algo, sizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha,
                                           cudnnFilterDescriptor_t wDesc, const void *w,
                                           cudnnTensorDescriptor_t dyDesc, const void *dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algo, void *workSpace,
                                           size_t workSpaceSizeInBytes, const void *beta,
                                           cudnnTensorDescriptor_t dxDesc, void *dx) {
    ENTER();
    struct buffers buffers = {dx, w, dy, workSpace, workSpaceSizeInBytes};
    return convolve(REQUEST(BACKWARD_DATA, dxDesc, wDesc, dyDesc), (int)algo, alpha, beta, &buffers);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithmMaxCount(cudnnHandle_t handle, int *count) {
    ENTER();
    return ranking_length(__func__, handle, BACKWARD_FILTER, count);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t srcDesc, cudnnTensorDescriptor_t diffDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc, int requestedAlgoCount,
    int *returnedAlgoCount, cudnnConvolutionBwdFilterAlgoPerf_t *perfResults) {
    ENTER();
    return rank_by_heuristic(REQUEST(BACKWARD_FILTER, srcDesc, gradDesc, diffDesc), RESULTS);
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithm(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                          cudnnTensorDescriptor_t dyDesc,
                                                          cudnnConvolutionDescriptor_t convDesc,
                                                          cudnnFilterDescriptor_t dwDesc,
                                                          int requestedAlgoCount, int *returnedAlgoCount,
                                                          cudnnConvolutionBwdFilterAlgoPerf_t *perfResults) {
    ENTER();
    return rank_by_search(REQUEST(BACKWARD_FILTER, xDesc, dwDesc, dyDesc), NULL, RESULTS);
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithmEx(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, const void *x, cudnnTensorDescriptor_t dyDesc,
    const void *y, cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t dwDesc, void *dw,
    int requestedAlgoCount, int *returnedAlgoCount, cudnnConvolutionBwdFilterAlgoPerf_t *perfResults,
    void *workSpace, size_t workSpaceSizeInBytes) {
    ENTER();
    struct buffers buffers = {x, dw, y, workSpace, workSpaceSizeInBytes};
    return rank_by_search(REQUEST(BACKWARD_FILTER, xDesc, dwDesc, dyDesc), &buffers, RESULTS);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc, cudnnTensorDescriptor_t dyDesc,
    cudnnConvolutionDescriptor_t convDesc, cudnnFilterDescriptor_t gradDesc,
    cudnnConvolutionBwdFilterAlgo_t algo, size_t *sizeInBytes) {
    ENTER();
    return give_workspace_size(REQUEST(BACKWARD_FILTER, xDesc, gradDesc, dyDesc), (int)algo, sizeInBytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void *alpha,
                                             cudnnTensorDescriptor_t xDesc, const void *x,
                                             cudnnTensorDescriptor_t dyDesc, const void *dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algo, void *workSpace,
                                             size_t workSpaceSizeInBytes, const void *beta,
                                             cudnnFilterDescriptor_t dwDesc, void *dw) {
    ENTER();
    struct buffers buffers = {x, dw, dy, workSpace, workSpaceSizeInBytes};
    return convolve(REQUEST(BACKWARD_FILTER, xDesc, dwDesc, dyDesc), (int)algo, alpha, beta, &buffers);
}
