# Looks for a CUDA toolkit, 12 or later, and for NCCL's and cuDNN's headers.
# Sets PTRAIN_HAS_CUDA, PTRAIN_NCCL_INCLUDE_DIR and PTRAIN_CUDNN_INCLUDE_DIR.
option(PTRAIN_CUDA "Build the CUDA back end if there is a toolkit" ON)
set(PTRAIN_CUDA_ARCHITECTURES "all-major" CACHE STRING
  "all-major, or compute capabilities such as 80;90. The last one's PTX serves newer GPUs")

set(PTRAIN_HAS_CUDA OFF)
if(PTRAIN_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  find_program(PTRAIN_CXX_PROGRAM NAMES $ENV{CXX} c++ g++ ${CMAKE_CXX_COMPILER})
endif()
if(NOT PTRAIN_CUDA)
  set(reason "no toolkit suits, or PTRAIN_CUDA is off")
elseif(NOT CMAKE_CUDA_COMPILER)
  set(reason "no toolkit was found")
elseif(NOT PTRAIN_CXX_PROGRAM)
  set(reason "nvcc needs a C++ compiler")
else()
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
  if(nvcc_version MATCHES "release (1[2-9]|[2-9][0-9])\\.")
    set(PTRAIN_HAS_CUDA ON)
  else()
    set(reason "${CMAKE_CUDA_COMPILER} is older than 12")
  endif()
endif()
if(NOT PTRAIN_HAS_CUDA)
  message(STATUS "ptrain: no CUDA, as ${reason}; scripts/setup --cuda installs a toolkit")
  return()
endif()

# CMake 3.22 knows neither all-major nor the newest architectures, so nvcc is told directly.
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_STANDARD 17)
enable_language(CXX CUDA)
set(CMAKE_CUDA_RUNTIME_LIBRARY None) # each program names its own: NVIDIA's, or the simulated one

# conda keeps the toolkit under targets/ alone, where Debian 12's CMake doesn't look; nvcc has said where.
find_path(PTRAIN_CUDA_HEADERS cuda_runtime.h PATHS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} NO_DEFAULT_PATH NO_CACHE)
if(PTRAIN_CUDA_HEADERS)
  get_filename_component(CUDAToolkit_TARGET_DIR ${PTRAIN_CUDA_HEADERS}/.. ABSOLUTE)
  list(APPEND CMAKE_PREFIX_PATH ${CUDAToolkit_TARGET_DIR})
endif()
find_package(CUDAToolkit REQUIRED)

# nvcc's host compiler may be an older one, with libraries of its own, so the C compiler does all the linking.
foreach(language CXX CUDA)
  set(CMAKE_${language}_LINKER_PREFERENCE_PROPAGATES OFF)
  set(CMAKE_${language}_IMPLICIT_LINK_DIRECTORIES "")
  set(CMAKE_${language}_IMPLICIT_LINK_LIBRARIES -l:libstdc++.so.6 m)
endforeach()

if(PTRAIN_CUDA_ARCHITECTURES STREQUAL "all-major")
  set(PTRAIN_NVCC_OPTIONS -arch=all-major)
  set(PTRAIN_CUDA_TARGETS "every major architecture")
else()
  foreach(architecture IN LISTS PTRAIN_CUDA_ARCHITECTURES)
    list(APPEND PTRAIN_NVCC_OPTIONS -gencode=arch=compute_${architecture},code=sm_${architecture})
    string(APPEND PTRAIN_CUDA_TARGETS "sm_${architecture}, ")
  endforeach()
  list(GET PTRAIN_CUDA_ARCHITECTURES -1 newest)
  list(APPEND PTRAIN_NVCC_OPTIONS -gencode=arch=compute_${newest},code=compute_${newest})
  string(REGEX REPLACE ", $" "" PTRAIN_CUDA_TARGETS "${PTRAIN_CUDA_TARGETS}")
endif()
string(APPEND PTRAIN_CUDA_TARGETS " and PTX")
list(APPEND PTRAIN_NVCC_OPTIONS -lineinfo)
if(PTRAIN_WERROR)
  list(APPEND PTRAIN_NVCC_OPTIONS -Werror=all-warnings)
endif()

# cuBLAS, NCCL and cuDNN are loaded on demand, so only their headers and their folders are needed here.
find_path(PTRAIN_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT} ENV NCCL_HOME ENV NCCL_ROOT
  PATH_SUFFIXES include)
set(PTRAIN_CUDA_LIBRARY_DIRS ${CUDAToolkit_LIBRARY_DIR})
set(nccl_status "without NCCL, so GPUs will talk through MPI")
if(PTRAIN_NCCL_INCLUDE_DIR)
  file(STRINGS ${PTRAIN_NCCL_INCLUDE_DIR}/nccl.h nccl_config REGEX "int blocking;")
  if(nccl_config) # non-blocking communicators came with 2.14
    set(nccl_status "with NCCL from ${PTRAIN_NCCL_INCLUDE_DIR}")
    get_filename_component(nccl_libraries ${PTRAIN_NCCL_INCLUDE_DIR}/../lib ABSOLUTE)
    list(APPEND PTRAIN_CUDA_LIBRARY_DIRS ${nccl_libraries})
  else()
    set(PTRAIN_NCCL_INCLUDE_DIR "")
  endif()
endif()

find_path(PTRAIN_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT} ENV CUDNN_HOME ENV CUDNN_ROOT
  PATH_SUFFIXES include) # this header came with 9
set(cudnn_status "without cuDNN 9, so with no convolutions")
if(PTRAIN_CUDNN_INCLUDE_DIR)
  set(cudnn_status "with cuDNN")
  get_filename_component(cudnn_libraries ${PTRAIN_CUDNN_INCLUDE_DIR}/../lib ABSOLUTE)
  list(APPEND PTRAIN_CUDA_LIBRARY_DIRS ${cudnn_libraries})
endif()
message(STATUS "ptrain: CUDA ${CUDAToolkit_VERSION} for ${PTRAIN_CUDA_TARGETS}, ${nccl_status}, ${cudnn_status}")
