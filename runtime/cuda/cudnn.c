/* Convolutions through cuDNN, with deterministic algorithms only. */
#include "runtime/base/shared_library.h"
#include "runtime/cuda/internal.h"

#include <cudnn.h>
#include <string.h>

/* clang-format off */
#define FOR_EACH_FUNCTION(X) \
    X(cudnnGetVersion) X(cudnnGetErrorString) X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) \
    X(cudnnCreateTensorDescriptor) X(cudnnSetTensor4dDescriptor) X(cudnnDestroyTensorDescriptor) \
    X(cudnnCreateFilterDescriptor) X(cudnnSetFilter4dDescriptor) X(cudnnDestroyFilterDescriptor) \
    X(cudnnCreateConvolutionDescriptor) X(cudnnSetConvolution2dDescriptor) X(cudnnSetConvolutionGroupCount) \
    X(cudnnSetConvolutionMathType) X(cudnnDestroyConvolutionDescriptor) \
    X(cudnnGetConvolutionForwardAlgorithm_v7) X(cudnnFindConvolutionForwardAlgorithm) \
    X(cudnnGetConvolutionForwardWorkspaceSize) X(cudnnConvolutionForward) \
    X(cudnnGetConvolutionBackwardDataAlgorithm_v7) X(cudnnFindConvolutionBackwardDataAlgorithm) \
    X(cudnnGetConvolutionBackwardDataWorkspaceSize) X(cudnnConvolutionBackwardData) \
    X(cudnnGetConvolutionBackwardFilterAlgorithm_v7) X(cudnnFindConvolutionBackwardFilterAlgorithm) \
    X(cudnnGetConvolutionBackwardFilterWorkspaceSize) X(cudnnConvolutionBackwardFilter)
/* clang-format on */

typedef struct {
    FOR_EACH_FUNCTION(PT_FUNCTION)
} library;

enum { MOST_CANDIDATES = 16 };

typedef struct {
    int algorithm;
    cudnnMathType_t math;
    size_t workspace_bytes;
} candidate;

typedef struct {
    pt_plan_key key;
    cudnnTensorDescriptor_t input, output;
    cudnnFilterDescriptor_t filter;
    cudnnConvolutionDescriptor_t form;
    candidate candidates[MOST_CANDIDATES]; /* the best first */
    int count, current;                    /* cuDNN may refuse one only when it is run */
    size_t workspace_bytes;                /* for the first, and at least one other */
} plan;

struct pt_cudnn {
    library api;
    cudnnHandle_t handle;
    plan *plans;
    int plan_count;
};

#define CUDNN(device, function, ...) PT_WATCHED(device, "CUDA", cudnn_of(device)->api.function(__VA_ARGS__))
#define TRY_CUDNN(device, function, ...)                                                                     \
    PT_TRY(check(device, CUDNN(device, function, __VA_ARGS__), #function))

static struct pt_cudnn *cudnn_of(const pt_device *device) {
    return ((const pt_cuda *)device->state)->cudnn;
}

static pt_status check(pt_device *device, cudnnStatus_t result, const char *function) {
    if (result == CUDNN_STATUS_SUCCESS)
        return PT_OK;
    PT_TRY(pt_gpu_check_health(device)); /* an earlier kernel's fault says more than cuDNN can */
    return pt_cuda_defer_if_capturing(device, PT_FAIL("%s failed on %s: %s", function, device->name,
                                                      cudnn_of(device)->api.cudnnGetErrorString(result)));
}

static pt_status load(library *api) {
    const pt_symbol symbols[] = {FOR_EACH_FUNCTION(PT_SYMBOL)};
    return pt_shared_library_load(pt_phrase_of("libcudnn.so.%d", CUDNN_MAJOR).text, symbols,
                                  PT_LENGTH(symbols));
}

static pt_status start(pt_device *device, struct pt_cudnn *cudnn) {
    PT_TRY(load(&cudnn->api));
    PT_TRY(pt_cuda_enter(device));
    TRY_CUDNN(device, cudnnCreate, &cudnn->handle);
    TRY_CUDNN(device, cudnnSetStream, cudnn->handle,
              ((const pt_cuda *)device->state)->streams[PT_STREAM_COMPUTE]);
    return PT_OK;
}

pt_status pt_cuda_cudnn_open(pt_device *device) {
    pt_cuda *cuda = device->state;
    if (cuda->cudnn)
        return PT_OK;
    PT_NEW(cuda->cudnn, 1);
    if (start(device, cuda->cudnn) == PT_OK)
        return PT_OK;
    pt_cuda_cudnn_close(device);
    pt_error_prefix(
        "convolutions on a GPU need cuDNN %d; add its folder to LD_LIBRARY_PATH, or run scripts/setup --cuda",
        CUDNN_MAJOR);
    return PT_REFUSED;
}

void pt_cuda_cudnn_close(pt_device *device) {
    struct pt_cudnn *cudnn = cudnn_of(device);
    if (!cudnn)
        return;
    for (const plan *plan = cudnn->plans; plan < cudnn->plans + cudnn->plan_count; plan++) {
        cudnn->api.cudnnDestroyTensorDescriptor(plan->input);
        cudnn->api.cudnnDestroyTensorDescriptor(plan->output);
        cudnn->api.cudnnDestroyFilterDescriptor(plan->filter);
        cudnn->api.cudnnDestroyConvolutionDescriptor(plan->form);
    }
    if (cudnn->handle)
        cudnn->api.cudnnDestroy(cudnn->handle);
    free(cudnn->plans);
    free(cudnn);
    ((pt_cuda *)device->state)->cudnn = NULL;
}

pt_phrase pt_cuda_cudnn_version(void) {
    library api;
    if (load(&api) != PT_OK)
        return pt_phrase_of("no cuDNN %d", CUDNN_MAJOR);
    size_t code = api.cudnnGetVersion();
    return pt_phrase_of("cuDNN %zu.%zu.%zu", code / 10000, code / 100 % 100, code % 100);
}

/* Every size is below 2^31, as the caller has cut the samples to fit. */
static pt_status describe(pt_device *device, const pt_convolution *convolution, plan *plan) {
    const pt_window *window = &convolution->window;
    cudnnDataType_t type = convolution->type == PT_F32    ? CUDNN_DATA_FLOAT
                           : convolution->type == PT_BF16 ? CUDNN_DATA_BFLOAT16
                                                          : CUDNN_DATA_HALF;
    int samples = (int)window->samples, kernel = (int)window->kernel, stride = (int)window->stride,
        spread = (int)window->gap + 1;
    TRY_CUDNN(device, cudnnCreateTensorDescriptor, &plan->input);
    TRY_CUDNN(device, cudnnCreateTensorDescriptor, &plan->output);
    TRY_CUDNN(device, cudnnCreateFilterDescriptor, &plan->filter);
    TRY_CUDNN(device, cudnnCreateConvolutionDescriptor, &plan->form);
    TRY_CUDNN(device, cudnnSetTensor4dDescriptor, plan->input, CUDNN_TENSOR_NHWC, type, samples,
              (int)window->channels, (int)window->height, (int)window->width);
    TRY_CUDNN(device, cudnnSetTensor4dDescriptor, plan->output, CUDNN_TENSOR_NHWC, type, samples,
              (int)convolution->out_channels, (int)window->out_height, (int)window->out_width);
    TRY_CUDNN(device, cudnnSetFilter4dDescriptor, plan->filter, type, CUDNN_TENSOR_NHWC,
              (int)convolution->out_channels, (int)(window->channels / convolution->groups),
              (int)pt_window_rows(window), kernel);
    TRY_CUDNN(device, cudnnSetConvolution2dDescriptor, plan->form, (int)pt_window_top_padding(window),
              (int)window->padding, stride, stride, spread, spread, CUDNN_CROSS_CORRELATION,
              CUDNN_DATA_FLOAT);
    TRY_CUDNN(device, cudnnSetConvolutionGroupCount, plan->form, (int)convolution->groups);
    return PT_OK;
}

/* cuDNN's default would round fp32 to TF32. */
static cudnnMathType_t own_math(const pt_device *device, pt_type type) {
    return type != PT_F32                ? CUDNN_TENSOR_OP_MATH
           : device->request.allows_tf32 ? CUDNN_DEFAULT_MATH
                                         : CUDNN_FMA_MATH;
}

static bool is_precise_enough(cudnnMathType_t math, cudnnMathType_t own) {
    return own == CUDNN_FMA_MATH ? math == own
                                 : own != CUDNN_DEFAULT_MATH || math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
}

/* cuDNN has the same list three times over, in three types. */
#define LIST_ALGORITHMS(Task, Short, first, second, last)                                                    \
    do {                                                                                                     \
        cudnnConvolution##Short##AlgoPerf_t list[MOST_CANDIDATES];                                           \
        result = by_timing ? CUDNN(device, cudnnFindConvolution##Task##Algorithm, handle, first, second,     \
                                   plan->form, last, MOST_CANDIDATES, &listed, list)                         \
                           : CUDNN(device, cudnnGetConvolution##Task##Algorithm_v7, handle, first, second,   \
                                   plan->form, last, MOST_CANDIDATES, &listed, list);                        \
        for (int i = 0; result == CUDNN_STATUS_SUCCESS && i < listed; i++)                                   \
            if (list[i].status == CUDNN_STATUS_SUCCESS && list[i].determinism == CUDNN_DETERMINISTIC)        \
                entries[(*count)++] = (candidate){(int)list[i].algo, list[i].mathType};                      \
    } while (0)

/* Those that repeat their bits. A search takes memory of its own, and finds nothing where there is none. */
static pt_status list_algorithms(pt_device *device, pt_kernel_task task, const plan *plan, bool by_timing,
                                 candidate *entries, int *count) {
    cudnnHandle_t handle = cudnn_of(device)->handle;
    cudnnStatus_t result;
    int listed = 0;
    if (task == PT_PASS_FORWARD)
        LIST_ALGORITHMS(Forward, Fwd, plan->input, plan->filter, plan->output);
    else if (task == PT_PASS_BACKWARD_DATA)
        LIST_ALGORITHMS(BackwardData, BwdData, plan->filter, plan->output, plan->input);
    else
        LIST_ALGORITHMS(BackwardFilter, BwdFilter, plan->input, plan->output, plan->filter);
    if (!by_timing)
        return check(device, result, "cuDNN's heuristic");
    cudaGetLastError(); /* of an allocation, which cuBLAS would report */
    return PT_OK;
}

static cudnnStatus_t size_workspace(pt_device *device, pt_kernel_task task, const plan *plan,
                                    candidate *entry) {
    cudnnHandle_t handle = cudnn_of(device)->handle;
    if (task == PT_PASS_FORWARD)
        return CUDNN(device, cudnnGetConvolutionForwardWorkspaceSize, handle, plan->input, plan->filter,
                     plan->form, plan->output, (cudnnConvolutionFwdAlgo_t)entry->algorithm,
                     &entry->workspace_bytes);
    if (task == PT_PASS_BACKWARD_DATA)
        return CUDNN(device, cudnnGetConvolutionBackwardDataWorkspaceSize, handle, plan->filter, plan->output,
                     plan->form, plan->input, (cudnnConvolutionBwdDataAlgo_t)entry->algorithm,
                     &entry->workspace_bytes);
    return CUDNN(device, cudnnGetConvolutionBackwardFilterWorkspaceSize, handle, plan->input, plan->output,
                 plan->form, plan->filter, (cudnnConvolutionBwdFilterAlgo_t)entry->algorithm,
                 &entry->workspace_bytes);
}

/* An entry is run with its own math type. Those whose type would round too much come last, with ours. */
static pt_status add_candidates(pt_device *device, const pt_convolution *convolution, bool by_timing,
                                size_t limit, plan *plan) {
    cudnnMathType_t own = own_math(device, convolution->type);
    candidate entries[MOST_CANDIDATES];
    int count = 0;
    TRY_CUDNN(device, cudnnSetConvolutionMathType, plan->form, own);
    PT_TRY(list_algorithms(device, convolution->task, plan, by_timing, entries, &count));
    for (int i = 0; i < 2 * count; i++) {
        candidate entry = entries[i % count];
        if (is_precise_enough(entry.math, own) != (i < count))
            continue;
        entry.math = i < count ? entry.math : own;
        TRY_CUDNN(device, cudnnSetConvolutionMathType, plan->form, entry.math);
        if (size_workspace(device, convolution->task, plan, &entry) == CUDNN_STATUS_SUCCESS &&
            entry.workspace_bytes <= limit)
            plan->candidates[plan->count++] = entry;
    }
    return PT_OK;
}

static pt_status choose_algorithms(pt_device *device, const pt_convolution *convolution, plan *plan) {
    if (device->request.autotunes)
        PT_TRY(add_candidates(device, convolution, true, PT_CUDNN_MOST_WORKSPACE, plan));
    if (plan->count == 0)
        PT_TRY(add_candidates(device, convolution, false, PT_CUDNN_MOST_WORKSPACE, plan));
    if (plan->count == 0)
        PT_TRY(add_candidates(device, convolution, false, SIZE_MAX, plan));
    if (plan->count == 0)
        return PT_FAIL("cuDNN has no deterministic algorithm for this convolution on %s", device->name);
    const candidate *first = plan->candidates;
    size_t spare = SIZE_MAX;
    for (const candidate *other = first + 1; other < first + plan->count; other++)
        if (other->algorithm != first->algorithm && other->workspace_bytes < spare)
            spare = other->workspace_bytes;
    plan->workspace_bytes =
        spare > first->workspace_bytes && spare <= PT_CUDNN_MOST_WORKSPACE ? spare : first->workspace_bytes;
    return PT_OK;
}

static pt_status find_plan(pt_device *device, const pt_convolution *convolution, plan **found) {
    struct pt_cudnn *cudnn = cudnn_of(device);
    pt_convolution bare = *convolution;
    bare.bias = NULL;
    bare.relu = bare.accumulate = false;
    pt_plan_key key = pt_convolution_key(&bare);
    key.numbers[PT_LENGTH(key.numbers) - 1] = device->request.autotunes;
    for (*found = cudnn->plans; *found < cudnn->plans + cudnn->plan_count; ++*found)
        if (memcmp(&(*found)->key, &key, sizeof key) == 0)
            return PT_OK;
    PT_GROW(cudnn->plans, cudnn->plan_count);
    plan *fresh = *found = &cudnn->plans[cudnn->plan_count++];
    *fresh = (plan){0};
    PT_TRY(describe(device, convolution, fresh));
    PT_TRY(choose_algorithms(device, convolution, fresh));
    fresh->key = key;
    return PT_OK;
}

static cudnnStatus_t run_algorithm(pt_device *device, const pt_convolution *call, const plan *plan,
                                   int algorithm, void *workspace) {
    const float one = 1, kept = call->accumulate ? 1 : 0;
    cudnnHandle_t handle = cudnn_of(device)->handle;
    if (call->task == PT_PASS_FORWARD)
        return CUDNN(device, cudnnConvolutionForward, handle, &one, plan->input, call->input, plan->filter,
                     call->weights, plan->form, (cudnnConvolutionFwdAlgo_t)algorithm, workspace,
                     plan->workspace_bytes, &kept, plan->output, call->output);
    if (call->task == PT_PASS_BACKWARD_DATA)
        return CUDNN(device, cudnnConvolutionBackwardData, handle, &one, plan->filter, call->weights,
                     plan->output, call->output, plan->form, (cudnnConvolutionBwdDataAlgo_t)algorithm,
                     workspace, plan->workspace_bytes, &kept, plan->input, call->input);
    return CUDNN(device, cudnnConvolutionBackwardFilter, handle, &one, plan->input, call->input, plan->output,
                 call->output, plan->form, (cudnnConvolutionBwdFilterAlgo_t)algorithm, workspace,
                 plan->workspace_bytes, &kept, plan->filter, call->weights);
}

/* From cuDNN 9 on, the last three digits of a status give its reason. */
static bool is_unsupported(cudnnStatus_t result) {
    return result == CUDNN_STATUS_NOT_SUPPORTED ||
           (CUDNN_MAJOR >= 9 && result - result % 1000 == CUDNN_STATUS_NOT_SUPPORTED);
}

static pt_status run_plan(pt_device *device, const pt_convolution *convolution, plan *plan, void *workspace) {
    for (; plan->current < plan->count; plan->current++) {
        const candidate *next = &plan->candidates[plan->current];
        if (next->workspace_bytes > plan->workspace_bytes)
            continue;
        TRY_CUDNN(device, cudnnSetConvolutionMathType, plan->form, next->math);
        cudnnStatus_t result = run_algorithm(device, convolution, plan, next->algorithm, workspace);
        if (!is_unsupported(result))
            return check(device, result, "a convolution");
    }
    return PT_FAIL("cuDNN refuses every deterministic algorithm for this convolution on %s", device->name);
}

static pt_status convolve_slice(pt_device *device, const pt_convolution *ours, pt_cudnn_fitting fitting) {
    char *scratch = device->scratch.data;
    int64_t channels = fitting.channels;
    const pt_window *window = &ours->window;
    pt_type type = ours->type;
    pt_convolution theirs = *ours;
    theirs.window.channels = channels;
    bool finds_weights = ours->task == PT_PASS_BACKWARD_WEIGHTS, is_padded = channels != window->channels;
    int64_t pixels = window->samples * window->height * window->width,
            taps = ours->out_channels * pt_window_taps(window);
    int64_t our_width = window->channels / ours->groups, their_width = channels / ours->groups;
    if (is_padded)
        theirs.input = scratch;
    if (fitting.weight_bytes > 0) {
        theirs.weights = scratch + fitting.input_bytes;
        theirs.accumulate = false;
    }
    if (is_padded && ours->task != PT_PASS_BACKWARD_DATA)
        PT_TRY(pt_cuda_refit_rows(device, &(pt_cuda_refit){pixels, type, type, window->channels, channels,
                                                           ours->input, theirs.input}));
    if (is_padded && !finds_weights)
        PT_TRY(pt_cuda_refit_rows(device, &(pt_cuda_refit){taps, type, type, our_width, their_width,
                                                           ours->weights, theirs.weights}));

    plan *plan;
    PT_TRY(find_plan(device, &theirs, &plan));
    PT_TRY(run_plan(device, &theirs, plan,
                    plan->workspace_bytes > 0 ? scratch + fitting.input_bytes + fitting.weight_bytes : NULL));

    if (is_padded && ours->task == PT_PASS_BACKWARD_DATA)
        return pt_cuda_refit_rows(device, &(pt_cuda_refit){pixels, type, type, channels, window->channels,
                                                           theirs.input, ours->input});
    if (finds_weights && theirs.weights != ours->weights)
        return pt_cuda_refit_rows(device, &(pt_cuda_refit){taps, type, PT_F32, their_width, our_width,
                                                           theirs.weights, ours->weights, ours->accumulate});
    if (!ours->bias && !ours->relu)
        return PT_OK;
    return pt_cuda_finish_rows(
        device, &(pt_cuda_ending){type, type, window->samples * window->out_height * window->out_width,
                                  ours->out_channels, ours->out_channels, ours->output, ours->bias,
                                  ours->relu, ours->output});
}

pt_status pt_cuda_convolve_scratch(pt_device *device, const pt_convolution *convolution, int64_t *bytes) {
    PT_TRY(pt_cuda_cudnn_open(device));
    PT_TRY(pt_cuda_enter(device));
    pt_cudnn_fitting fitting = pt_cudnn_fit(convolution);
    if (fitting.most_samples == 0)
        return PT_REFUSE("one sample of this convolution, or its weights, are too large for cuDNN");
    for (int64_t first = 0; first < convolution->window.samples; first += fitting.most_samples) {
        pt_convolution slice = pt_convolution_slice(convolution, first, fitting.most_samples);
        slice.window.channels = fitting.channels;
        plan *plan;
        PT_TRY(find_plan(device, &slice, &plan));
        *bytes = pt_max(*bytes, fitting.input_bytes + fitting.weight_bytes + (int64_t)plan->workspace_bytes);
    }
    return PT_OK;
}

pt_status pt_cuda_convolve(pt_device *device, const pt_convolution *convolution) {
    int64_t samples = convolution->window.samples;
    if (samples == 0 && convolution->task == PT_PASS_BACKWARD_WEIGHTS && !convolution->accumulate)
        return device->backend->zero(device, convolution->weights,
                                     pt_convolution_weights(convolution) * (int64_t)sizeof(float));
    PT_TRY(pt_cuda_enter(device));
    pt_cudnn_fitting fitting = pt_cudnn_fit(convolution);
    for (int64_t first = 0; first < samples; first += fitting.most_samples) {
        pt_convolution slice = pt_convolution_slice(convolution, first, fitting.most_samples);
        PT_TRY(convolve_slice(device, &slice, fitting));
    }
    return PT_OK;
}
