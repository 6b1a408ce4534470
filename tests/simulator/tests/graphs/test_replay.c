/* What a graph does when it is launched. */
#include "capturing.h"
#include "scale.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <math.h>

static float *number(float value) {
    return upload(&value, sizeof value);
}

static cudaGraphExec_t doubling(float *value, cudaStream_t stream) {
    begin(stream);
    OK(scale(value, 2, stream));
    return finish(stream);
}

static void work_runs_at_each_launch_and_not_in_the_capture(void) {
    cudaStream_t stream = new_stream();
    float *value = number(1), *cleared = number(5), *pinned, pageable = 0;
    OK(cudaMallocHost((void **)&pinned, 4));
    begin(stream);
    OK(cudaMemcpyAsync(value, pinned, 4, cudaMemcpyHostToDevice, stream));
    OK(scale(value, 3, stream));
    OK(cudaMemcpyAsync(&pageable, value, 4, cudaMemcpyDeviceToHost, stream));
    OK(cudaMemsetAsync(cleared, 0, 4, stream));
    cudaGraphExec_t graph = finish(stream);
    EXPECT(CUDA_R_32F, value, 1);
    EXPECT(CUDA_R_32F, cleared, 5);
    for (int round = 1; round <= 4; round++) {
        *pinned = (float)round;
        OK(cudaGraphLaunch(graph, stream));
        OK(cudaStreamSynchronize(stream));
        assert_true(pageable == 3 * *pinned);
    }
    EXPECT(CUDA_R_32F, cleared, 0);
    assert_int_equal(counted(COUNT_LAUNCHES), 1);
    assert_int_equal(counted(COUNT_CAPTURED_KERNELS), 1);
    assert_int_equal(counted(COUNT_GRAPH_INSTANTIATIONS), 1);
    assert_int_equal(counted(COUNT_GRAPH_LAUNCHES), 4);
    assert_int_equal(counted(COUNT_REPLAYED_KERNELS), 4);
}

static void products_keep_their_scalars_and_descriptors(void) {
    cudaStream_t stream = new_stream();
    cublasHandle_t handle;
    cublasLtHandle_t light;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout;
    OK(cublasCreate(&handle) | cublasLtCreate(&light));
    OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 1, 1, 1));
    float *a = number(2), *sum = number(0), alpha = 1, beta = 1;
    begin(stream);
    OK(cublasSetStream(handle, stream));
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &alpha, a, 1, a, 1, &beta, sum, 1));
    alpha = 10;
    OK(cublasLtMatmul(light, operation, &alpha, a, layout, a, layout, &beta, sum, layout, sum, layout, NULL,
                      NULL, 0, stream));
    cudaGraphExec_t graph = finish(stream);
    alpha = beta = NAN;
    OK(cublasLtMatrixLayoutDestroy(layout) | cublasLtMatmulDescDestroy(operation));
    OK(cudaGraphLaunch(graph, stream));
    OK(scale(a, 2, stream));
    OK(cudaGraphLaunch(graph, stream));
    EXPECT(CUDA_R_32F, sum, 44 + 176);
    OK(cudaFree(a));
    assert_int_equal(cudaGraphLaunch(graph, stream), cudaErrorIllegalAddress);
}

/* In how many of 100 launches a branch read what the origin wrote after the fork. */
static int fresh_reads(bool waits) {
    cudaStream_t origin = new_stream(), branch = new_stream();
    unsigned char *device = upload(NULL, 1), *host;
    OK(cudaMallocHost((void **)&host, 1));
    begin(origin);
    OK(cudaMemsetAsync(device, 0, 1, origin));
    order(origin, branch);
    OK(cudaMemsetAsync(device, 1, 1, origin));
    if (waits)
        order(origin, branch);
    OK(cudaMemcpyAsync(host, device, 1, cudaMemcpyDeviceToHost, branch));
    order(branch, origin);
    cudaGraphExec_t graph = finish(origin);
    OK(cudaStreamDestroy(branch));
    int fresh = 0;
    for (int round = 0; round < 100; round++) {
        *host = 200;
        OK(cudaGraphLaunch(graph, origin));
        OK(cudaStreamSynchronize(origin));
        assert_true(*host <= 1);
        fresh += *host;
    }
    OK(cudaGraphExecDestroy(graph));
    return fresh;
}

static void only_edges_order_branches(void) {
    assert_int_equal(fresh_reads(true), 100);
    assert_in_range(fresh_reads(false), 5, 95);
}

static void launches_follow_each_other_and_outlive_the_graph(void) {
    cudaStream_t first = new_stream(), second = new_stream();
    float *value = number(1), seen;
    for (int round = 1; round <= 20; round++) {
        cudaGraphExec_t graph = doubling(value, first);
        OK(cudaGraphLaunch(graph, first));
        OK(cudaGraphLaunch(graph, second));
        OK(cudaGraphExecDestroy(graph));
        OK(cudaMemcpyAsync(&seen, value, 4, cudaMemcpyDeviceToHost, second));
        OK(cudaStreamSynchronize(second));
        assert_true(seen == ldexpf(1, 2 * round));
    }
}

static void a_launch_takes_one_place_in_the_queue(void) {
    cudaStream_t stream = new_stream();
    float *value = number(1);
    begin(stream);
    for (int node = 0; node < 40; node++)
        OK(scale(value, 2, stream));
    cudaGraphExec_t graph = finish(stream);
    OK(cudaGraphLaunch(graph, stream));
    OK(cudaGraphLaunch(graph, stream));
    assert_int_equal(cudaStreamQuery(stream), cudaErrorNotReady);
}

static void external_events_time_a_graph_and_order_it(void) {
    cudaStream_t stream = new_stream(), producer = new_stream();
    cudaEvent_t start = mark(stream), end = mark(stream), ready = mark(producer);
    float *value = number(0), *source = number(1);
    begin(stream);
    OK(cudaStreamWaitEvent(stream, ready, cudaEventWaitExternal));
    OK(cudaEventRecordWithFlags(start, stream, cudaEventRecordExternal));
    OK(cudaMemcpyAsync(value, source, 4, cudaMemcpyDeviceToDevice, stream));
    OK(scale(value, 3, stream));
    OK(cudaEventRecordWithFlags(end, stream, cudaEventRecordExternal));
    cudaGraphExec_t graph = finish(stream);
    for (int round = 1; round <= 20; round++) {
        OK(scale(source, 2, producer));
        OK(cudaEventRecord(ready, producer));
        OK(cudaGraphLaunch(graph, stream));
        assert_true(elapsed(start, end) == 2);
        OK(cudaEventQuery(end));
        EXPECT(CUDA_R_32F, value, ldexpf(3, round));
    }
    OK(cudaEventDestroy(end));
    assert_int_equal(cudaGraphLaunch(graph, stream), cudaErrorLaunchFailure);
}

static void freed_memory_is_reported_however_long_ago(void) {
    cudaStream_t stream = new_stream();
    float *value = number(1);
    cudaGraphExec_t graph = doubling(value, stream);
    OK(cudaFree(value));
    for (int round = 0; round < 300; round++)
        OK(cudaFree(number(1)));
    number(1);
    assert_int_equal(cudaGraphLaunch(graph, stream), cudaErrorIllegalAddress);
}

static void a_fault_counts_replays_and_not_captures(void) {
    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = doubling(number(1), stream);
    for (int round = 1; round <= 3; round++) {
        OK(cudaGraphLaunch(graph, stream));
        assert_int_equal(cudaStreamSynchronize(stream), round == 3 ? cudaErrorLaunchFailure : cudaSuccess);
    }
}

static void handles_and_flags_are_checked(void) {
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    begin(stream);
    OK(cudaStreamEndCapture(stream, &graph));
    assert_int_equal(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUpload),
                     cudaErrorInvalidValue);
    OK(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority));
    OK(cudaGraphLaunch(executable, NULL));
    OK(cudaSetDevice(1));
    assert_int_equal(cudaGraphLaunch(executable, NULL), cudaErrorInvalidValue);
    OK(cudaGraphDestroy(graph) | cudaGraphExecDestroy(executable));
    assert_int_equal(cudaGraphDestroy(graph), cudaErrorInvalidValue);
    assert_int_equal(cudaGraphLaunch(executable, NULL), cudaErrorInvalidValue);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(work_runs_at_each_launch_and_not_in_the_capture),
        SCENARIO(products_keep_their_scalars_and_descriptors, .environment = "SIMULATED_HEURISTIC=always",
                 .reports = "freed, in cuBLAS gemm"),
        PLAIN(only_edges_order_branches),
        PLAIN(launches_follow_each_other_and_outlive_the_graph),
        SCENARIO(a_launch_takes_one_place_in_the_queue,
                 .environment = "SIMULATED_QUEUE_DEPTH=2 SIMULATED_FAULT=stall:0:1"),
        SCENARIO(external_events_time_a_graph_and_order_it, .environment = "SIMULATED_OPERATION_NS=1000000",
                 .reports = "event of the graph was destroyed"),
        SCENARIO(freed_memory_is_reported_however_long_ago, .reports = "memory that was freed"),
        SCENARIO(a_fault_counts_replays_and_not_captures, .environment = "SIMULATED_FAULT=kernel:0:3"),
        SCENARIO(handles_and_flags_are_checked, .environment = "SIMULATED_GPUS=2",
                 .reports = "flags|another device|the graph was destroyed|executable graph was destroyed"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
