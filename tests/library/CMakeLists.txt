# The C library through its public header, on the CPU, on a real GPU and on the simulated ones.
add_library(library_fixtures STATIC fixtures.c)
target_link_libraries(library_fixtures PUBLIC test_support)

# library_tests(PREFIX SUFFIX VARIABLE=value...) runs the programs test_*SUFFIX as PREFIX.*.
function(library_tests prefix suffix)
  set(results ${CMAKE_CURRENT_BINARY_DIR}/${prefix}-results)
  foreach(topic tensors by_hand inputs)
    ptrain_test(${prefix}.${topic} ENVIRONMENT ${ARGN} COMMAND test_${topic}${suffix})
  endforeach()
  ptrain_test(${prefix}.one_worker ENVIRONMENT ${ARGN} COMMAND test_workers${suffix} write ${results})
  ptrain_test(${prefix}.workers WORKERS 4 ENVIRONMENT ${ARGN} PTRAIN_SYNCHRONOUS_SENDS=1
    COMMAND test_workers${suffix} compare ${results})
  set_tests_properties(${prefix}.one_worker PROPERTIES FIXTURES_SETUP ${prefix})
  set_tests_properties(${prefix}.workers PROPERTIES FIXTURES_REQUIRED ${prefix})
  set_tests_properties(${prefix}.tensors ${prefix}.by_hand ${prefix}.inputs ${prefix}.one_worker ${prefix}.workers
    PROPERTIES FAIL_REGULAR_EXPRESSION "simulator: ")
endfunction()

function(library_programs suffix library)
  foreach(topic tensors by_hand inputs workers)
    add_executable(test_${topic}${suffix} test_${topic}.c)
    target_link_libraries(test_${topic}${suffix} PRIVATE library_fixtures ${library})
  endforeach()
endfunction()

# example_test(NAME EXPECTED ...) passes if the output matches. The rest is as for ptrain_test.
function(example_test name expected)
  ptrain_test(${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}"
    FAIL_REGULAR_EXPRESSION "error: ;simulator: ;Sanitizer;signal")
endfunction()

library_programs("" libptrain)
library_tests(library "")
set_property(TEST library.tensors library.by_hand library.one_worker APPEND PROPERTY LABELS sanitized)

set(learned "step 100: loss 0.0[0-9]+\ntest accuracy (0.9[0-9]|1.00)")
example_test(examples.tensors "cpu +norm 6689 " COMMAND example_tensors)
example_test(examples.two_devices "3562 parameters.*step 5: loss 0" COMMAND example_two_devices)
example_test(examples.find_leak "find_leak.c:[0-9]+\n  \\+ +1 x F32 +.256, 512. +0.52 MB  scores"
  COMMAND example_find_leak)
example_test(examples.custom_layer "${learned}" COMMAND example_custom_layer)
example_test(examples.custom_layer.2 "${learned}" WORKERS 2 COMMAND example_custom_layer parallel.mode=pipeline)

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_executable(test_header header.cpp)
  set_target_properties(test_header PROPERTIES CXX_STANDARD 11 CXX_EXTENSIONS OFF)
  target_compile_options(test_header PRIVATE -Wall -Wextra -Wpedantic -Werror)
  target_link_libraries(test_header PRIVATE libptrain)
  ptrain_test(library.header WORKERS 2 COMMAND test_header)
else()
  skipped_test(library.header "there is no C++ compiler")
endif()

if(PTRAIN_HAS_CUDA)
  library_tests(gpu.library "" PTRAIN_TEST_DEVICE=cuda)
endif()

if(TARGET libptrain_simulated)
  library_programs(_simulated libptrain_simulated)
  library_tests(simulated.library _simulated PTRAIN_TEST_DEVICE=cuda PTRAIN_TEST_NEEDS_DEVICE=1 SIMULATED_GPUS=4)
  # Workers that share a GPU move data only while their hosts poll, which a callback's wait must keep doing.
  ptrain_test(simulated.library.workers.one_gpu WORKERS 4
    ENVIRONMENT PTRAIN_TEST_DEVICE=cuda PTRAIN_TEST_NEEDS_DEVICE=1 SIMULATED_GPUS=1 PTRAIN_SYNCHRONOUS_SENDS=1
    COMMAND test_workers_simulated compare ${CMAKE_CURRENT_BINARY_DIR}/simulated.library-results)
  set_tests_properties(simulated.library.workers.one_gpu
    PROPERTIES FIXTURES_REQUIRED simulated.library FAIL_REGULAR_EXPRESSION "simulator: ")
  add_executable(example_two_devices_simulated ${PROJECT_SOURCE_DIR}/examples/two_devices.c)
  target_link_libraries(example_two_devices_simulated PRIVATE libptrain_simulated)
  example_test(simulated.examples.two_devices "on cpu, the second on cuda:0.*step 5: loss 0"
    ENVIRONMENT SIMULATED_GPUS=1 COMMAND example_two_devices_simulated)
endif()

# Threads that spin for each other are slow where tests share the cores.
get_directory_property(names TESTS)
set_property(TEST ${names} APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=1)
if(TEST simulated.library.workers) # too long to be quick
  set_property(TEST simulated.library.workers simulated.library.workers.one_gpu PROPERTY LABELS "")
endif()
