#include "cudart/functions.h"

#include "cudart/errors.h"
#include "device/blocks.h"
#include "device/multiprocessor.h"
#include "device/symbols.h"

struct function {
    struct function *next;
    const void *address;
    size_t static_bytes, dynamic_limit[MAX_GPUS];
};

static struct function *functions;

static struct function *find_function(const void *address) {
    for (struct function *function = functions; function; function = function->next)
        if (function->address == address)
            return function;
    struct function *function = simulated_allocate(sizeof *function);
    size_t static_bytes = symbols_static_shared_bytes(address);
    *function = (struct function){.next = functions, .address = address, .static_bytes = static_bytes};
    for (int gpu = 0; gpu < MAX_GPUS && static_bytes < MAX_SHARED_BYTES; gpu++)
        function->dynamic_limit[gpu] = MAX_SHARED_BYTES - static_bytes;
    functions = function;
    return function;
}

size_t function_dynamic_shared_limit(const void *address, int gpu) {
    return find_function(address)->dynamic_limit[gpu];
}

static cudaError_t set_dynamic_limit(struct function *function, int gpu, int bytes) {
    size_t most = multiprocessor_limits().block_shared_bytes;
    if (bytes < 0 || function->static_bytes + (size_t)bytes > most)
        return REFUSE(cudaErrorInvalidValue,
                      "cudaFuncSetAttribute: %d bytes of dynamic shared memory and %zu of static do not fit "
                      "a block's %zu",
                      bytes, function->static_bytes, most);
    function->dynamic_limit[gpu] = (size_t)bytes;
    return cudaSuccess;
}

static cudaError_t check_function(const char *call, const void *address, int *gpu) {
    TRY(simulated_context(gpu));
    return address ? cudaSuccess : REFUSE(cudaErrorInvalidDeviceFunction, "%s: the kernel is NULL", call);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    ENTER();
    int gpu;
    TRY(check_function(__func__, func, &gpu));
    if (attr == cudaFuncAttributeMaxDynamicSharedMemorySize)
        return remember(set_dynamic_limit(find_function(func), gpu, value));
    REQUIRE(attr == cudaFuncAttributePreferredSharedMemoryCarveout, "the attribute is not simulated");
    REQUIRE(value >= cudaSharedmemCarveoutDefault && value <= cudaSharedmemCarveoutMaxShared,
            "the carveout is not a percentage");
    return cudaSuccess; /* only a hint */
}

static size_t round_up(size_t value, size_t step) {
    return (value + step - 1) / step * step;
}

static int resident_blocks(const struct function *function, int gpu, int threads, size_t dynamic_bytes) {
    if (threads > MAX_BLOCK_THREADS || dynamic_bytes > function->dynamic_limit[gpu])
        return 0;
    struct multiprocessor limits = multiprocessor_limits();
    int blocks = limits.threads / (int)round_up((size_t)threads, WARP_SIZE);
    size_t share = round_up(limits.reserved_shared_bytes + function->static_bytes + dynamic_bytes,
                            limits.shared_granule);
    if (share && limits.shared_bytes / share < (size_t)blocks)
        blocks = (int)(limits.shared_bytes / share);
    return blocks < limits.blocks ? blocks : limits.blocks;
}

static cudaError_t occupancy(int *blocks, const void *address, int threads, size_t dynamic_bytes) {
    int gpu;
    TRY(check_function(__func__, address, &gpu));
    REQUIRE(blocks, "the result is NULL");
    REQUIRE(threads > 0, "a block needs a thread");
    *blocks = resident_blocks(find_function(address), gpu, threads, dynamic_bytes);
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func, int blockSize,
                                                          size_t dynamicSMemSize) {
    ENTER();
    return occupancy(numBlocks, func, blockSize, dynamicSMemSize);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *func,
                                                                   int blockSize, size_t dynamicSMemSize,
                                                                   unsigned int flags) {
    ENTER();
    REQUIRE(!(flags & ~(unsigned)cudaOccupancyDisableCachingOverride), "the flags are not valid");
    return occupancy(numBlocks, func, blockSize, dynamicSMemSize);
}
