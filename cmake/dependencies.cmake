# The libraries that every build needs; scripts/setup installs them.
add_library(ptrain_dependencies INTERFACE)

# oneDNN's own CMake package asks for OpenCL on Debian, and the small libraries have none everywhere.
function(ptrain_require name header library)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "${name} is missing (${header}, lib${library}); run scripts/setup")
  endif()
  target_include_directories(ptrain_dependencies SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(ptrain_dependencies INTERFACE ${${name}_LIBRARY})
endfunction()

find_package(MPI REQUIRED COMPONENTS C)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
target_link_libraries(ptrain_dependencies INTERFACE MPI::MPI_C OpenMP::OpenMP_C Threads::Threads m ${CMAKE_DL_LIBS})
ptrain_require(oneDNN oneapi/dnnl/dnnl.h dnnl)
ptrain_require(Jansson jansson.h jansson)
ptrain_require(zlib zlib.h z)
ptrain_require(xxHash xxhash.h xxhash)
ptrain_require(curl curl/curl.h curl)
ptrain_require(OpenSSL openssl/evp.h crypto)
ptrain_require(JPEG jpeglib.h jpeg)
ptrain_require(PNG png.h png)
ptrain_require(PCRE2 pcre2.h pcre2-8)
ptrain_require(utf8proc utf8proc.h utf8proc)

get_filename_component(mpi_programs "${MPI_C_COMPILER}" DIRECTORY)
# On Debian, the plain name may be switched to another MPI at any time.
find_program(PTRAIN_MPIRUN NAMES mpirun.openmpi mpirun NAMES_PER_DIR HINTS ${mpi_programs} REQUIRED)
message(STATUS "ptrain: oneDNN at ${oneDNN_LIBRARY}, mpirun at ${PTRAIN_MPIRUN}")
