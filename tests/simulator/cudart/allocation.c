/* Allocating and freeing device and pinned memory. */
#include "cudart/errors.h"
#include "device/memory.h"
#include "device/queue.h"
#include "graph/rules.h"

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    ENTER();
    int gpu;
    TRY(simulated_context(&gpu));
    if (free)
        *free = simulated_memory_free(gpu);
    if (total)
        *total = simulated_settings()->memory;
    return cudaSuccess;
}

static cudaError_t allocate(void **pointer, int gpu, size_t bytes) {
    const struct allocation *allocation = bytes ? memory_allocate(gpu, bytes) : NULL;
    if (bytes && !allocation)
        return cudaErrorMemoryAllocation;
    *pointer = allocation ? allocation->start : NULL;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    ENTER();
    REQUIRE(devPtr, "the result is NULL");
    simulated_count(COUNT_ALLOCATIONS);
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_check_unsafe(__func__));
    if (simulated_fault_strikes(FAULT_MALLOC, gpu) || simulated_fault_strikes(FAULT_FULL, gpu) ||
        size > simulated_memory_free(gpu))
        return remember(cudaErrorMemoryAllocation);
    return remember(allocate(devPtr, gpu, size));
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags) {
    ENTER();
    REQUIRE(pHost, "the result is NULL");
    simulated_count(COUNT_ALLOCATIONS);
    REQUIRE(!(flags & ~(unsigned)(cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined)),
            "the flags are not valid");
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_check_unsafe(__func__));
    return remember(allocate(pHost, NO_GPU, size));
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    return cudaHostAlloc(ptr, size, cudaHostAllocDefault);
}

static cudaError_t release(const char *call, void *pointer, bool pinned) {
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_check_unsafe(call));
    if (!pointer)
        return cudaSuccess;
    struct allocation *allocation = memory_find(pointer);
    if (!allocation || allocation->start != pointer || pinned != (allocation->gpu == NO_GPU))
        return REFUSE(cudaErrorInvalidValue, "%s: the pointer is not one that its allocator returned", call);
    const char *reason = simulated_unreachable(gpu, pointer, 0);
    if (reason)
        return REFUSE(cudaErrorInvalidValue, "%s: the pointer %s", call, reason);
    simulated_count(COUNT_SYNCHRONIZATIONS);
    for (int other = 0; other < MAX_GPUS; other++)
        if (pinned || other == gpu)
            TRY(queue_drain(other));
    if (!memory_release(allocation))
        return simulated_stick(REFUSE(
            cudaErrorIllegalAddress, "%s: something wrote just outside the bounds of this allocation", call));
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
    ENTER();
    return remember(release(__func__, devPtr, false));
}

cudaError_t cudaFreeHost(void *ptr) {
    ENTER();
    return remember(release(__func__, ptr, true));
}
