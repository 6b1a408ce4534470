/* Choosing a device and asking about it. */
#include "cudart/errors.h"
#include "device/blocks.h"
#include "device/identity.h"
#include "device/multiprocessor.h"
#include "device/queue.h"
#include "graph/rules.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

static unsigned device_flags[MAX_GPUS];

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
    ENTER();
    REQUIRE(runtimeVersion, "the result is NULL");
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    ENTER();
    REQUIRE(driverVersion, "the result is NULL");
    enum driver_state driver = simulated_settings()->driver;
    int previous_major = (CUDART_VERSION / 1000 - 1) * 1000 + 20;
    *driverVersion = driver == DRIVER_NONE ? 0 : driver == DRIVER_OLD ? previous_major : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    ENTER();
    REQUIRE(count, "the result is NULL");
    TRY(simulated_driver_error());
    *count = visible_gpu_count();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    ENTER();
    return remember(select_ordinal(device));
}

cudaError_t cudaGetDevice(int *device) {
    ENTER();
    REQUIRE(device, "the result is NULL");
    TRY(simulated_driver_error());
    *device = current_ordinal();
    return cudaSuccess;
}

cudaError_t cudaSetDeviceFlags(unsigned int flags) {
    ENTER();
    unsigned schedule = flags & cudaDeviceScheduleMask;
    REQUIRE(!(flags & ~(unsigned)cudaDeviceMask) && !(schedule & (schedule - 1)), "the flags are not valid");
    int gpu;
    TRY(simulated_context(&gpu));
    device_flags[gpu] = flags;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceFlags(unsigned int *flags) {
    ENTER();
    REQUIRE(flags, "the result is NULL");
    int gpu;
    TRY(gpu_of_ordinal(current_ordinal(), &gpu));
    *flags = device_flags[gpu] | cudaDeviceMapHost;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    ENTER();
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(check_device_query(__func__, gpu));
    simulated_count(COUNT_SYNCHRONIZATIONS);
    return remember(queue_drain(gpu));
}

static void describe(int gpu, struct cudaDeviceProp *properties) {
    struct identity identity = simulated_identity(gpu);
    struct multiprocessor multiprocessor = multiprocessor_limits();
    *properties = (struct cudaDeviceProp){
        .major = simulated_settings()->capability / 10,
        .minor = simulated_settings()->capability % 10,
        .totalGlobalMem = simulated_settings()->memory,
        .multiProcessorCount = simulated_settings()->multiprocessors,
        .pciBusID = (int)identity.bus,
        .warpSize = WARP_SIZE,
        .maxThreadsPerBlock = MAX_BLOCK_THREADS,
        .maxThreadsDim = {MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, MAX_BLOCK_DEPTH},
        .maxGridSize = {INT_MAX, MAX_GRID_HEIGHT, MAX_GRID_HEIGHT},
        .maxThreadsPerMultiProcessor = multiprocessor.threads,
        .maxBlocksPerMultiProcessor = multiprocessor.blocks,
        .sharedMemPerBlock = MAX_SHARED_BYTES,
        .sharedMemPerBlockOptin = multiprocessor.block_shared_bytes,
        .sharedMemPerMultiprocessor = multiprocessor.shared_bytes,
        .reservedSharedMemPerBlock = multiprocessor.reserved_shared_bytes,
        .regsPerBlock = 64 << 10,
        .regsPerMultiprocessor = 64 << 10,
        .totalConstMem = 64 << 10,
        .memPitch = INT_MAX,
        .l2CacheSize = 4 << 20,
        .memoryBusWidth = 256,
        .asyncEngineCount = 2,
        .concurrentKernels = 1,
        .canMapHostMemory = 1,
        .unifiedAddressing = 1,
        .streamPrioritiesSupported = 1,
    };
    memcpy(properties->name, identity.name, sizeof identity.name);
    memcpy(properties->uuid.bytes, identity.uuid, sizeof identity.uuid);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    ENTER();
    REQUIRE(prop, "the result is NULL");
    int gpu;
    TRY(gpu_of_ordinal(device, &gpu));
    describe(gpu, prop);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    ENTER();
    REQUIRE(value, "the result is NULL");
    int gpu;
    TRY(gpu_of_ordinal(device, &gpu));
    struct cudaDeviceProp properties;
    describe(gpu, &properties);
    const struct {
        enum cudaDeviceAttr attribute;
        int value;
    } answers[] = {
        {cudaDevAttrComputeCapabilityMajor, properties.major},
        {cudaDevAttrComputeCapabilityMinor, properties.minor},
        {cudaDevAttrComputeMode, simulated_settings()->exclusive ? cudaComputeModeExclusiveProcess : 0},
        {cudaDevAttrMultiProcessorCount, properties.multiProcessorCount},
        {cudaDevAttrPciBusId, properties.pciBusID},
        {cudaDevAttrPciDeviceId, properties.pciDeviceID},
        {cudaDevAttrPciDomainId, properties.pciDomainID},
        {cudaDevAttrWarpSize, properties.warpSize},
        {cudaDevAttrMaxThreadsPerBlock, properties.maxThreadsPerBlock},
        {cudaDevAttrMaxBlockDimX, properties.maxThreadsDim[0]},
        {cudaDevAttrMaxBlockDimY, properties.maxThreadsDim[1]},
        {cudaDevAttrMaxBlockDimZ, properties.maxThreadsDim[2]},
        {cudaDevAttrMaxGridDimX, properties.maxGridSize[0]},
        {cudaDevAttrMaxGridDimY, properties.maxGridSize[1]},
        {cudaDevAttrMaxGridDimZ, properties.maxGridSize[2]},
        {cudaDevAttrMaxThreadsPerMultiProcessor, properties.maxThreadsPerMultiProcessor},
        {cudaDevAttrMaxBlocksPerMultiprocessor, properties.maxBlocksPerMultiProcessor},
        {cudaDevAttrMaxSharedMemoryPerBlock, (int)properties.sharedMemPerBlock},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, (int)properties.sharedMemPerBlockOptin},
        {cudaDevAttrMaxSharedMemoryPerMultiprocessor, (int)properties.sharedMemPerMultiprocessor},
        {cudaDevAttrReservedSharedMemoryPerBlock, (int)properties.reservedSharedMemPerBlock},
        {cudaDevAttrMaxRegistersPerBlock, properties.regsPerBlock},
        {cudaDevAttrMaxRegistersPerMultiprocessor, properties.regsPerMultiprocessor},
        {cudaDevAttrTotalConstantMemory, (int)properties.totalConstMem},
        {cudaDevAttrMaxPitch, (int)properties.memPitch},
        {cudaDevAttrL2CacheSize, properties.l2CacheSize},
        {cudaDevAttrGlobalMemoryBusWidth, properties.memoryBusWidth},
        {cudaDevAttrAsyncEngineCount, properties.asyncEngineCount},
        {cudaDevAttrConcurrentKernels, properties.concurrentKernels},
        {cudaDevAttrCanMapHostMemory, properties.canMapHostMemory},
        {cudaDevAttrUnifiedAddressing, properties.unifiedAddressing},
        {cudaDevAttrStreamPrioritiesSupported, properties.streamPrioritiesSupported},
        {cudaDevAttrClockRate, 1000000},
        {cudaDevAttrMemoryClockRate, 1000000},
    };
    REQUIRE(attr > 0 && attr < cudaDevAttrMax, "there is no such attribute");
    *value = 0; /* the rest are features that this device lacks */
    for (size_t index = 0; index < sizeof answers / sizeof *answers; index++)
        if (answers[index].attribute == attr)
            *value = answers[index].value;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    ENTER();
    int gpu;
    TRY(gpu_of_ordinal(device, &gpu));
    REQUIRE(pciBusId && len >= 13, "the buffer needs 13 bytes");
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", simulated_identity(gpu).bus);
    return cudaSuccess;
}

/* GPUs are linked in pairs, so that a machine with three or more gives both answers. MIG has no links. */
cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice) {
    ENTER();
    REQUIRE(canAccessPeer, "the result is NULL");
    int gpu, peer;
    TRY(gpu_of_ordinal(device, &gpu));
    TRY(gpu_of_ordinal(peerDevice, &peer));
    *canAccessPeer = !is_sliced() && (gpu ^ peer) == 1;
    return cudaSuccess;
}
