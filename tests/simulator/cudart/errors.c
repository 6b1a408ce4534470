#include "cudart/errors.h"

_Thread_local cudaError_t last_error;

struct description {
    cudaError_t error;
    const char *name, *text;
};

#define DESCRIBE(error, text)                                                                                \
    { error, #error, text }

static const struct description descriptions[] = {
    DESCRIBE(cudaSuccess, "no error"),
    DESCRIBE(cudaErrorInvalidValue, "invalid argument"),
    DESCRIBE(cudaErrorMemoryAllocation, "out of memory"),
    DESCRIBE(cudaErrorInitializationError, "initialization error"),
    DESCRIBE(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    DESCRIBE(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    DESCRIBE(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    DESCRIBE(cudaErrorStubLibrary, "CUDA driver is a stub library"),
    DESCRIBE(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"),
    DESCRIBE(cudaErrorDevicesUnavailable, "CUDA-capable device(s) is/are busy or unavailable"),
    DESCRIBE(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal"),
    DESCRIBE(cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device"),
    DESCRIBE(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    DESCRIBE(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    DESCRIBE(cudaErrorNotReady, "device not ready"),
    DESCRIBE(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    DESCRIBE(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    DESCRIBE(cudaErrorIllegalInstruction, "an illegal instruction was encountered"),
    DESCRIBE(cudaErrorMisalignedAddress, "misaligned address"),
    DESCRIBE(cudaErrorLaunchFailure, "unspecified launch failure"),
    DESCRIBE(cudaErrorNotSupported, "operation not supported"),
    DESCRIBE(cudaErrorSystemNotReady, "system not yet initialized"),
    DESCRIBE(cudaErrorSystemDriverMismatch,
             "system has unsupported display driver / cuda driver combination"),
    DESCRIBE(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    DESCRIBE(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
    DESCRIBE(cudaErrorStreamCaptureMerge, "operation would result in a merge of separate capture sequences"),
    DESCRIBE(cudaErrorStreamCaptureUnmatched, "capture was not ended in the same stream as it began"),
    DESCRIBE(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"),
    DESCRIBE(cudaErrorStreamCaptureIsolation, "dependency created on uncaptured work in another stream"),
    DESCRIBE(cudaErrorStreamCaptureImplicit,
             "operation would make the legacy stream depend on a capturing blocking stream"),
    DESCRIBE(cudaErrorCapturedEvent,
             "operation not permitted on an event last recorded in a capturing stream"),
    DESCRIBE(cudaErrorStreamCaptureWrongThread,
             "attempt to terminate a thread-local capture sequence from another thread"),
    DESCRIBE(cudaErrorUnknown, "unknown error"),
};

static struct description describe(cudaError_t error) {
    for (size_t index = 0; index < sizeof descriptions / sizeof *descriptions; index++)
        if (descriptions[index].error == error)
            return descriptions[index];
    return (struct description){error, "unrecognized error code", "unrecognized error code"};
}

const char *cudaGetErrorName(cudaError_t error) {
    return describe(error).name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return describe(error).text;
}

static cudaError_t standing_error(void) {
    if (simulated_driver_error())
        return simulated_driver_error();
    return simulated_sticky_error() ? simulated_sticky_error() : last_error;
}

cudaError_t cudaPeekAtLastError(void) {
    ENTER();
    return standing_error();
}

cudaError_t cudaGetLastError(void) {
    ENTER();
    cudaError_t error = standing_error();
    last_error = cudaSuccess;
    return error;
}
