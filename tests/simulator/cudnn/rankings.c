#include "cudnn/rankings.h"

#include "cudnn/algorithms.h"
#include "device/memory.h"
#include "graph/rules.h"

#include <string.h>

typedef cudnnConvolutionFwdAlgoPerf_t entry;
_Static_assert(sizeof(entry) == sizeof(cudnnConvolutionBwdDataAlgoPerf_t), "one struct serves every pass");
_Static_assert(sizeof(entry) == sizeof(cudnnConvolutionBwdFilterAlgoPerf_t), "one struct serves every pass");

struct ranking {
    entry entries[CUDNN_CONVOLUTION_FWD_ALGO_COUNT + 1];
    int count;
};

cudnnStatus_t ranking_length(const char *call, cudnnHandle_t handle, enum pass pass, int *count) {
    TRY(handle_check(call, handle));
    REQUIRE(count, "the result is NULL");
    *count = algorithm_count(pass) + 1;
    return CUDNN_STATUS_SUCCESS;
}

/* Every algorithm once, some with another math type than the descriptor's; the dependable one with both. */
static struct ranking shuffled(const struct convolution *convolution, uint64_t draw) {
    cudnnMathType_t own = convolution->window.math;
    cudnnMathType_t other = own == CUDNN_DEFAULT_MATH ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
    struct ranking ranking = {.count = algorithm_count(convolution->pass)};
    for (int algorithm = 0; algorithm < ranking.count; algorithm++) {
        draw = mix(draw, algorithm);
        bool differs = algorithm == DEPENDABLE_ALGORITHM ||
                       (draw / 256 % 3 == 0 && !algorithm_is_spare(convolution->pass, algorithm));
        cudnnMathType_t math = algorithm_math(convolution, algorithm, differs ? other : own);
        int place = (int)(draw % (uint64_t)(algorithm + 1));
        ranking.entries[algorithm] = ranking.entries[place];
        ranking.entries[place] = algorithm_facts(convolution, algorithm, math);
    }
    /* Neither it nor the spare is last, so that a caller who asks for ALGO_COUNT entries gets both. */
    int place = (int)(mix(draw, 0) % (uint64_t)ranking.count);
    if (algorithm_is_spare(convolution->pass, (int)ranking.entries[place].algo))
        place = (place + 1) % ranking.count;
    ranking.entries[ranking.count++] = ranking.entries[place];
    ranking.entries[place] = algorithm_facts(convolution, DEPENDABLE_ALGORITHM, own);
    return ranking;
}

static cudnnStatus_t begin(const struct request *request, struct results results,
                           struct convolution *convolution) {
    const char *call = request->call;
    REQUIRE(results.requested > 0 && results.returned && results.entries, "there is no room for a result");
    *results.returned = 0;
    return convolution_describe(request, convolution);
}

static cudnnStatus_t give(const struct ranking *ranking, struct results results) {
    *results.returned = results.requested < ranking->count ? results.requested : ranking->count;
    memcpy(results.entries, ranking->entries, (size_t)*results.returned * sizeof(entry));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t rank_by_heuristic(const struct request *request, struct results results) {
    struct convolution convolution;
    TRY(begin(request, results, &convolution));
    struct ranking ranking = shuffled(&convolution, draw_for_shape(&convolution));
    return give(&ranking, results);
}

/* Those that ran come first, with rising times. */
static struct ranking timed(struct ranking tried, size_t room) {
    struct ranking ranking = {.count = tried.count};
    int ran = 0, failed = 0;
    for (int index = 0; index < tried.count; index++) {
        entry facts = tried.entries[index];
        if (facts.memory > room)
            facts.status = CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
        if (!facts.status)
            facts.time = 0.125F * (float)(ran + 1);
        ranking.entries[facts.status ? tried.count - ++failed : ran++] = facts;
    }
    return ranking;
}

cudnnStatus_t rank_by_search(const struct request *request, const struct buffers *buffers,
                             struct results results) {
    struct convolution convolution;
    TRY(begin(request, results, &convolution));
    cudaStream_t stream = request->handle->stream;
    if (simulated_stream_on(request->call, convolution.gpu, &stream) ||
        simulated_check_stream_query(request->call, stream))
        return CUDNN_STATUS_EXECUTION_FAILED;
    uint64_t draw = draw_for_call(&convolution, simulated_count(COUNT_CONVOLUTION_SEARCHES));
    size_t room = simulated_memory_free(convolution.gpu);
    if (buffers) {
        room = buffers->workspace_bytes;
        convolution.trial = true;
        convolution.used_workspace_bytes = room;
        TRY(convolution_start(request, &convolution, buffers));
    } else {
        size_t bytes = span_bytes(&convolution.x) + span_bytes(&convolution.w) + span_bytes(&convolution.y);
        if (bytes > room)
            return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
        room -= bytes;
    }
    simulated_count(COUNT_SYNCHRONIZATIONS);
    if (simulated_wait(simulated_stream_end(stream)))
        return CUDNN_STATUS_EXECUTION_FAILED;
    struct ranking ranking = timed(shuffled(&convolution, draw), room);
    return give(&ranking, results);
}
