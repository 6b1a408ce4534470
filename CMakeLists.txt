cmake_minimum_required(VERSION 3.22)
project(ptrain VERSION 0.1.0 LANGUAGES C)

option(PTRAIN_TESTS "Build the tests" OFF)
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

function(ptrain_sources variable)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

ptrain_sources(library_sources
  runtime/*.c runtime/cpu/*.c runtime/data/*.c runtime/io/*.c models/*.c models/layers/*.c parallel/*.c
  launch/*.c launch/checks/*.c)
add_library(libptrain STATIC ${library_sources})
set_target_properties(libptrain PROPERTIES OUTPUT_NAME ptrain)
target_link_libraries(libptrain PUBLIC ptrain_options ptrain_dependencies)

ptrain_sources(program_sources launch/program/*.c)
add_executable(ptrain ${program_sources})
target_compile_definitions(ptrain PRIVATE PTRAIN_MPIRUN="${PTRAIN_MPIRUN}")
target_link_libraries(ptrain PRIVATE libptrain)

if(PTRAIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
