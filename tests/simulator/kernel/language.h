// Included ahead of a .cu file, this makes it host C++: the keywords, the built-in variables and the launch.
#ifndef SIMULATED_KERNEL_LANGUAGE_H
#define SIMULATED_KERNEL_LANGUAGE_H

// The vendor's header already makes __global__, __device__ and __host__ vanish for a host compiler.
#include <cuda_runtime.h>

#include "arithmetic.h"
#include "cooperation.h"
#include "interface.h"
#include "ptx.h"

#include <type_traits>
#include <utility>

#define SIMULATED_DEVICE 1

// A block's threads are fibers of one host thread and blocks run one at a time, so this is shared rightly.
#undef __shared__
#define __shared__ thread_local
#undef __launch_bounds__
#define __launch_bounds__(...)

// References and not macros, because cudaLaunchConfig_t has members of the same names.
inline constexpr const uint3 &threadIdx = simulated_running.thread;
inline constexpr const uint3 &blockIdx = simulated_running.block;
inline constexpr const dim3 &blockDim = simulated_running.block_size;
inline constexpr const dim3 &gridDim = simulated_running.grid_size;

namespace simulated {

template <typename Argument>
const void *pointer_in(const Argument &argument) {
    if constexpr (std::is_convertible_v<Argument, const void *> && std::is_pointer_v<Argument>)
        return argument;
    else
        return nullptr;
}

template <typename Call>
void run_thread(const void *call) {
    (*static_cast<const Call *>(call))();
}

template <typename... Parameters>
cudaError_t launch_converted(const char *name, const cudaLaunchConfig_t *config,
                             void (*kernel)(Parameters...), Parameters... arguments) {
    static_assert((std::is_trivially_copyable_v<Parameters> && ...), "kernel arguments are copied as bytes");
    const auto call = [kernel, arguments...] { kernel(arguments...); };
    const void *const pointers[] = {pointer_in(arguments)..., nullptr};
    const simulated_kernel launched = {name,
                                       reinterpret_cast<const void *>(kernel),
                                       run_thread<decltype(call)>,
                                       &call,
                                       sizeof call,
                                       pointers,
                                       sizeof...(Parameters)};
    return simulated_launch(config, &launched);
}

// Carries the place of the launch into the reports.
struct launcher {
    const char *name;

    template <typename... Parameters, typename... Arguments>
    cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                       Arguments &&...arguments) const {
        return launch_converted<Parameters...>(name, config, kernel, std::forward<Arguments>(arguments)...);
    }
};

} // namespace simulated

// The vendor's header declares this form for nvcc only.
template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute, int value) {
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), attribute, value);
}

// Inside a templated helper, the function's full name holds the kernel's parameter types.
#define cudaLaunchKernelEx(...) simulated::launcher{__PRETTY_FUNCTION__}.launch(__VA_ARGS__)

#endif
