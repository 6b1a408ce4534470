# A simulated CUDA device: stand-ins for the vendor's libraries, under their sonames. See README.md.
find_package(Threads REQUIRED)

function(simulated_library name major)
    set(target simulated_${name})
    set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
    add_library(${target} SHARED ${ARGN})
    set_target_properties(${target} PROPERTIES
        OUTPUT_NAME ${name}
        SOVERSION ${major}
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/simulator/lib
        C_STANDARD 11
        LINK_DEPENDS ${exports})
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_include_directories(${target} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    # Optimised in every build type, because whole training runs go through it.
    target_compile_options(${target} PRIVATE -O3 -ffp-contract=off -Wall -Wextra
        $<$<BOOL:${PTRAIN_WERROR}>:-Werror>)
    # nodelete: queued work may still point into a library that the program has closed.
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
    target_link_libraries(${target} PRIVATE m Threads::Threads)
    if(NOT name STREQUAL cudart)
        target_link_libraries(${target} PRIVATE simulated_cudart)
    endif()
    add_dependencies(simulated_libraries ${target})
endfunction()

# A program that loads the libraries with dlopen depends on this to have them built.
add_custom_target(simulated_libraries)

simulated_library(cudart ${CUDAToolkit_VERSION_MAJOR}
    cudart/allocation.c cudart/copies.c cudart/devices.c cudart/errors.c cudart/events.c cudart/launch.c
    cudart/captures.c cudart/graphs.c cudart/streams.c
    graph/capture.c graph/graph.c graph/replay.c graph/rules.c
    device/clock.c device/identity.c
    device/blocks.c device/contexts.c device/fibers.c device/memory.c device/process.c device/queue.c
    device/settings.c device/shared_memory.c device/traps.c)
# DT_RPATH, unlike DT_RUNPATH, comes before LD_LIBRARY_PATH and also serves a dlopen that ASan intercepts.
target_link_options(simulated_cudart INTERFACE LINKER:--disable-new-dtags)
target_sources(simulated_cudart PRIVATE cudart/functions.c device/async_copies.c device/ldmatrix.c device/mma.c device/multiprocessor.c device/symbols.c)

set(cublas_common cublas/library.c cublas/product_checks.c cublas/product_loops.c)
simulated_library(cublas ${CUDAToolkit_VERSION_MAJOR} cublas/cublas.c ${cublas_common})
simulated_library(cublasLt ${CUDAToolkit_VERSION_MAJOR} cublas/lt_descriptors.c cublas/lt_matmul.c ${cublas_common})

if(NOT PTRAIN_CUDNN_INCLUDE_DIR)
    find_path(PTRAIN_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(PTRAIN_CUDNN_INCLUDE_DIR)
    simulated_library(cudnn 9
        cudnn/algorithms.c cudnn/calls.c cudnn/convolution_checks.c cudnn/convolution_loops.c
        cudnn/descriptors.c cudnn/library.c cudnn/rankings.c cudnn/refusals.c)
    target_include_directories(simulated_cudnn SYSTEM PUBLIC ${PTRAIN_CUDNN_INCLUDE_DIR})
endif()

simulated_library(nvml 1 nvml/nvml.c nvml/sensors.c)
set_target_properties(simulated_nvml PROPERTIES OUTPUT_NAME nvidia-ml)

if(PTRAIN_NCCL_INCLUDE_DIR)
    simulated_library(nccl 2
        nccl/batch.c nccl/calls.c nccl/captured.c nccl/communicator.c nccl/connections.c nccl/deadlock.c
        nccl/environment.c nccl/group.c nccl/launch.c nccl/lifetime.c nccl/meeting.c nccl/operation.c nccl/reduction.c)
    target_include_directories(simulated_nccl SYSTEM PUBLIC ${PTRAIN_NCCL_INCLUDE_DIR})
endif()

# Adds .cu files to a target, compiled as host C++ for the simulated device.
function(simulated_kernel_sources target)
    set(options -std=c++17 -O2 -ffp-contract=off -fno-strict-aliasing -fno-math-errno -Wno-unknown-pragmas
        -fsanitize=alignment)
    if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
        list(APPEND options -fsanitize-trap=alignment)
    else()
        list(APPEND options -fsanitize-undefined-trap-on-error)
    endif()
    foreach(source IN LISTS ARGN)
        get_filename_component(source ${source} ABSOLUTE)
        file(RELATIVE_PATH name ${CMAKE_SOURCE_DIR} ${source})
        string(MAKE_C_IDENTIFIER ${name} name)
        set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${target}_kernels/${name}.cpp)
        file(CONFIGURE OUTPUT ${wrapper} CONTENT
            "#include \"${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel/language.h\"\n#include \"${source}\" // NOLINT\n")
        target_sources(${target} PRIVATE ${wrapper})
        set_source_files_properties(${wrapper} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS "${options}")
    endforeach()
    target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endfunction()

add_subdirectory(tests)
