/* Checks a launch and queues it with a copy of its arguments. */
#include "cudart/errors.h"
#include "cudart/functions.h"
#include "device/blocks.h"
#include "device/memory.h"
#include "graph/capture.h"

#include <limits.h>
#include <string.h>

struct launch {
    bool fails, stalls;
    struct grid grid;
    _Alignas(64) char arguments[];
};

static enum progress run_launch(void *payload) {
    const struct launch *launch = payload;
    if (launch->stalls)
        return WORK_BLOCKED;
    if (launch->fails) {
        simulated_stick(cudaErrorLaunchFailure);
        return WORK_DONE;
    }
    simulated_memory_open(launch->grid.gpu);
    blocks_run(&launch->grid);
    return WORK_DONE;
}

static void issue_launch(cudaStream_t stream, void *payload) {
    static uint64_t issued;
    struct launch *launch = payload;
    launch->fails = simulated_fault_strikes(FAULT_KERNEL, stream->gpu);
    launch->stalls = simulated_fault_strikes(FAULT_STALL, stream->gpu);
    launch->grid.arguments = launch->arguments;
    launch->grid.seed = mix(simulated_settings()->seed, ++issued);
    simulated_count_many(COUNT_REPLAYED_KERNELS, stream->in_graph);
    simulated_enqueue(stream, run_launch, launch);
}

static bool fits(dim3 size, unsigned width, unsigned height, unsigned depth) {
    return size.x && size.y && size.z && size.x <= width && size.y <= height && size.z <= depth;
}

static cudaError_t check_limits(const cudaLaunchConfig_t *config, const struct simulated_kernel *kernel,
                                int gpu) {
    const char *name = kernel->name;
    dim3 grid = config->gridDim, block = config->blockDim;
    if (!fits(grid, INT_MAX, MAX_GRID_HEIGHT, MAX_GRID_HEIGHT) ||
        !fits(block, MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, MAX_BLOCK_DEPTH) ||
        block.x * block.y * block.z > MAX_BLOCK_THREADS)
        return REFUSE(
            cudaErrorInvalidConfiguration,
            "%s: a grid of (%u, %u, %u) blocks of (%u, %u, %u) threads is outside the launch limits", name,
            grid.x, grid.y, grid.z, block.x, block.y, block.z);
    size_t allowed = config->dynamicSmemBytes ? function_dynamic_shared_limit(kernel->function, gpu) : 0;
    if (config->dynamicSmemBytes > allowed)
        return REFUSE(cudaErrorInvalidValue,
                      "%s: %zu bytes of dynamic shared memory are more than the %zu that the kernel may have "
                      "on this device",
                      name, config->dynamicSmemBytes, allowed);
    if (config->numAttrs)
        return REFUSE(cudaErrorNotSupported, "%s: launch attributes are not simulated", name);
    return cudaSuccess;
}

/* Pageable memory cannot be hidden from a kernel that runs on the host, so it is caught here. */
static cudaError_t check_pointers(const struct simulated_kernel *kernel, int gpu) {
    for (size_t index = 0; index < kernel->pointer_count; index++) {
        const char *reason =
            kernel->pointers[index] ? simulated_unreachable(gpu, kernel->pointers[index], 0) : NULL;
        if (reason)
            return simulated_stick(REFUSE(cudaErrorIllegalAddress, "%s: kernel argument %zu %s", kernel->name,
                                          index + 1, reason));
    }
    return cudaSuccess;
}

cudaError_t simulated_launch(const cudaLaunchConfig_t *config, const struct simulated_kernel *kernel) {
    ENTER();
    REQUIRE(config, "the configuration is NULL");
    int gpu;
    cudaStream_t stream = config->stream;
    TRY(simulated_context(&gpu));
    TRY(simulated_stream_on(kernel->name, gpu, &stream));
    TRY(check_limits(config, kernel, gpu));
    TRY(check_pointers(kernel, gpu));

    size_t bytes = sizeof(struct launch) + kernel->argument_bytes;
    struct launch *launch = simulated_allocate(bytes);
    memcpy(launch->arguments, kernel->arguments, kernel->argument_bytes);
    launch->grid = (struct grid){.name = kernel->name,
                                 .run_thread = kernel->run_thread,
                                 .size = config->gridDim,
                                 .block_size = config->blockDim,
                                 .dynamic_shared_bytes = config->dynamicSmemBytes,
                                 .gpu = gpu,
                                 .capability = simulated_settings()->capability};
    simulated_count(COUNT_LAUNCHES);
    simulated_count_many(COUNT_CAPTURED_KERNELS, stream->capture != NULL);
    TRY(simulated_submit(kernel->name, stream, (struct task){issue_launch, launch, bytes, NULL},
                         kernel->pointers, kernel->pointer_count));
    return remember(simulated_sticky_error());
}
