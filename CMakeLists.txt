cmake_minimum_required(VERSION 3.22)
project(ptrain VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "Trains neural networks on one GPU or many, with the same result on every layout")

option(BUILD_TESTING "Build the tests" OFF)
option(BUILD_SHARED_LIBS "Let the program and the tests share one copy of their code" OFF)
option(PTRAIN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(PTRAIN_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/options.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)

# A pattern reaches into subfolders too.
function(ptrain_sources variable)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB_RECURSE files RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# The tests link these parts in other ways too, such as on the simulated GPU, so each is compiled once.
function(ptrain_part name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${name} PUBLIC ptrain_options ptrain_dependencies)
endfunction()

ptrain_sources(core_sources runtime/*.c models/*.c parallel/*.c launch/*.c library/*.c)
list(FILTER core_sources EXCLUDE REGEX "^(runtime/cuda|parallel/comm/nccl|launch/cli|launch/parquet)/")
ptrain_part(ptrain_core ${core_sources} runtime/cuda/footprint.c runtime/cuda/nvml.c runtime/cuda/platform.c)
if(PTRAIN_SANITIZE)
  target_sources(ptrain_dependencies INTERFACE
    $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${PROJECT_SOURCE_DIR}/cmake/sanitizer_defaults.c>)
endif()
ptrain_sources(program_sources launch/cli/*.c)
ptrain_part(ptrain_program ${program_sources})
target_compile_definitions(ptrain_program PRIVATE PTRAIN_MPIRUN="${PTRAIN_MPIRUN}")
ptrain_part(ptrain_no_cuda runtime/cuda/absent.c parallel/comm/nccl/absent.c)

if(PTRAIN_HAS_CUDA)
  ptrain_part(ptrain_cuda runtime/cuda/backend.c runtime/cuda/blas.c runtime/cuda/discovery.c runtime/cuda/graphs.c)
  target_include_directories(ptrain_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(ptrain_cuda PRIVATE PTRAIN_CUDA_TARGETS="${PTRAIN_CUDA_TARGETS}")
  if(PTRAIN_NCCL_INCLUDE_DIR)
    target_sources(ptrain_cuda PRIVATE parallel/comm/nccl/transport.c)
    target_include_directories(ptrain_cuda SYSTEM PRIVATE ${PTRAIN_NCCL_INCLUDE_DIR})
  else()
    target_sources(ptrain_cuda PRIVATE parallel/comm/nccl/absent.c)
  endif()

  if(PTRAIN_CUDNN_INCLUDE_DIR)
    target_sources(ptrain_cuda PRIVATE runtime/cuda/cudnn.c)
    target_include_directories(ptrain_cuda SYSTEM PRIVATE ${PTRAIN_CUDNN_INCLUDE_DIR})
  else()
    target_sources(ptrain_cuda PRIVATE runtime/cuda/cudnn_absent.c)
  endif()

  ptrain_sources(kernel_sources runtime/cuda/*.cu)
  add_library(ptrain_kernels OBJECT ${kernel_sources})
  target_include_directories(ptrain_kernels PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(ptrain_kernels PRIVATE ${PTRAIN_NVCC_OPTIONS})
  # Without subnormal results, an exponential is one instruction.
  set_source_files_properties(runtime/cuda/kernels/attention.cu PROPERTIES COMPILE_OPTIONS -ftz=true)

  set(gpu_objects $<TARGET_OBJECTS:ptrain_cuda> $<TARGET_OBJECTS:ptrain_kernels>)
  set(gpu_runtime CUDA::cudart_static)
  list(TRANSFORM PTRAIN_CUDA_LIBRARY_DIRS PREPEND "LINKER:-rpath," OUTPUT_VARIABLE gpu_search_paths)
else()
  set(gpu_objects $<TARGET_OBJECTS:ptrain_no_cuda>)
endif()

# All of the code with all of its names, for the program and the tests.
add_library(libptrain $<TARGET_OBJECTS:ptrain_core> ${gpu_objects})
set_target_properties(libptrain PROPERTIES OUTPUT_NAME ptrain_internal LINKER_LANGUAGE C)
target_link_libraries(libptrain PUBLIC ptrain_options ptrain_dependencies PRIVATE ${gpu_runtime})
target_link_options(libptrain PUBLIC ${gpu_search_paths})

# The same behind include/ptrain.h, for everyone else. That header only grows, so the soname stays.
set(exports ${PROJECT_SOURCE_DIR}/packaging/exports.map)
add_library(ptrain_shared SHARED $<TARGET_OBJECTS:ptrain_core> ${gpu_objects})
set_target_properties(ptrain_shared PROPERTIES OUTPUT_NAME ptrain EXPORT_NAME ptrain LINKER_LANGUAGE C LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION 0)
target_include_directories(ptrain_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ptrain_shared PRIVATE ptrain_dependencies ${gpu_runtime})
target_link_options(ptrain_shared PRIVATE ${gpu_search_paths} LINKER:--version-script=${exports})

add_executable(ptrain $<TARGET_OBJECTS:ptrain_program>)
target_link_libraries(ptrain PRIVATE libptrain)

add_executable(ptrain-parquet launch/parquet/main.c runtime/base/shared_library.c runtime/base/status.c runtime/base/text.c)
target_link_libraries(ptrain-parquet PRIVATE ptrain_options m ${CMAKE_DL_LIBS})
add_dependencies(ptrain ptrain-parquet)

add_executable(make_samples configs/make_samples.c)
target_link_libraries(make_samples PRIVATE libptrain)
add_custom_command(TARGET make_samples POST_BUILD COMMAND make_samples ${PROJECT_BINARY_DIR}/samples)

if(SKBUILD)
  include(packaging/wheel.cmake)
  return()
endif()

add_subdirectory(examples)
add_subdirectory(packaging)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
