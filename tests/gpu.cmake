# The tests of the CUDA back end: on a real GPU where there is one, and on the simulated device.

# Lists a test that couldn't be built as skipped.
function(skipped_test name remedy)
  ptrain_test(${name} COMMAND sh -c "echo 'skipped: ${remedy}' && exit 77")
  message(STATUS "ptrain: the test ${name} is skipped: ${remedy}")
endfunction()

if(NOT PTRAIN_HAS_CUDA)
  skipped_test(gpu.all "this build has no CUDA toolkit, which scripts/setup --cuda installs")
  skipped_test(simulated.all "the simulated GPU needs the CUDA toolkit, which scripts/setup --cuda installs")
  return()
endif()

test_program(runs/gpu_graphs)

# These skip themselves, with the reason, where there is no GPU. scripts/lib/bundle/check runs most of them.
set(on_gpu PTRAIN_TEST_DEVICE=cuda)
foreach(topic kernels allocator tracker memory layouts jobs models pitfalls plan overflow resume auto bench fusion work pieces gpu_graphs)
  ptrain_test(gpu.${topic} ENVIRONMENT ${on_gpu} COMMAND test_${topic})
endforeach()
ptrain_test(gpu.transfers WORKERS 2 ENVIRONMENT ${on_gpu} COMMAND test_transfers)
ptrain_test(gpu.any_layout WORKERS 4 ENVIRONMENT ${on_gpu} COMMAND test_any_layout)

foreach(topic pytorch layers inference presets as_asked llama lora chat sharding classifiers masks)
  ptrain_test(gpu.python.${topic} SLOW ENVIRONMENT ${on_gpu} COMMAND sh -c "\"$PTRAIN_PROGRAM\" devices | grep -q cuda:0 || exit 77 && exec \"$@\""
    sh ${PTRAIN_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${topic}.py)
endforeach()
ptrain_test(python.machine_code SLOW ENVIRONMENT PTRAIN_NVCC=${CMAKE_CUDA_COMPILER} PTRAIN_NVCC_HOST=${CMAKE_CUDA_HOST_COMPILER}
  COMMAND ${PTRAIN_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/test_machine_code.py)

if(NOT PTRAIN_NCCL_INCLUDE_DIR OR NOT PTRAIN_CUDNN_INCLUDE_DIR)
  skipped_test(simulated.all "the simulated GPU needs the headers of NCCL and cuDNN, which scripts/setup --cuda installs")
  return()
endif()

add_subdirectory(simulator)
add_library(libptrain_simulated STATIC $<TARGET_OBJECTS:ptrain_core> $<TARGET_OBJECTS:ptrain_cuda>)
set_target_properties(libptrain_simulated PROPERTIES OUTPUT_NAME ptrain_simulated)
list(TRANSFORM kernel_sources PREPEND ${PROJECT_SOURCE_DIR}/)
simulated_kernel_sources(libptrain_simulated ${kernel_sources})
target_link_libraries(libptrain_simulated PUBLIC ptrain_options ptrain_dependencies simulated_cudart)
add_dependencies(libptrain_simulated simulated_libraries)

add_executable(ptrain-simulated $<TARGET_OBJECTS:ptrain_program>)
target_link_libraries(ptrain-simulated PRIVATE libptrain_simulated)

# A build without CUDA that finds the simulated NVML, as one on a GPU machine finds the real one.
add_executable(ptrain-without-cuda
  $<TARGET_OBJECTS:ptrain_program> $<TARGET_OBJECTS:ptrain_core> $<TARGET_OBJECTS:ptrain_no_cuda>)
target_link_libraries(ptrain-without-cuda PRIVATE ptrain_dependencies)
target_link_options(ptrain-without-cuda PRIVATE
  LINKER:--disable-new-dtags LINKER:-rpath,$<TARGET_FILE_DIR:simulated_nvml>)

foreach(path runtime/allocator runtime/kernels runtime/gpu_threads runtime/tracker parallel/transfers launch/any_layout launch/memory
    runs/bench runs/fusion runs/layouts runs/jobs runs/models runs/pitfalls runs/plan runs/overflow runs/resume runs/auto runs/gpu_layouts runs/gpu_choice runs/gpu_faults runs/gpu_models runs/gpu_habits
    runs/gpu_graphs runs/gpu_sensors runs/pieces)
  test_program(${path} simulated)
endforeach()

target_sources(test_any_layout_simulated PRIVATE launch/draws.c)

function(simulated_test name gpus)
  cmake_parse_arguments(test "" "" "ENVIRONMENT" ${ARGN})
  ptrain_test(simulated.${name} ${test_UNPARSED_ARGUMENTS})
  set_property(TEST simulated.${name} APPEND PROPERTY ENVIRONMENT ${on_gpu} PTRAIN_TEST_NEEDS_DEVICE=1 SIMULATED_GPUS=${gpus}
    PTRAIN_PROGRAM=$<TARGET_FILE:ptrain-simulated> PTRAIN_PROGRAM_WITHOUT_CUDA=$<TARGET_FILE:ptrain-without-cuda>
    ${test_ENVIRONMENT})
  set_property(TEST simulated.${name} PROPERTY FAIL_REGULAR_EXPRESSION "simulator: ")
endfunction()

simulated_test(kernels 1 COMMAND test_kernels_simulated)
simulated_test(kernels.large_gpu_without_lt 1 COMMAND test_kernels_simulated
  ENVIRONMENT SIMULATED_MULTIPROCESSORS=132 SIMULATED_HEURISTIC=never SIMULATED_SEED=1)
simulated_test(transfers.nccl 4 WORKERS 4 COMMAND test_transfers_simulated)
simulated_test(transfers.staged 2 WORKERS 6 COMMAND test_transfers_simulated ENVIRONMENT PTRAIN_SYNCHRONOUS_SENDS=1)
simulated_test(memory 3 WORKERS 3 COMMAND test_memory_simulated)
foreach(workers RANGE 1 6)
  simulated_test(any_layout.nccl.${workers} 6 WORKERS ${workers} COMMAND test_any_layout_simulated 15
    ENVIRONMENT SIMULATED_SEED=${workers})
endforeach()
foreach(workers 3 4 6)
  simulated_test(any_layout.staged.${workers} 2 WORKERS ${workers} COMMAND test_any_layout_simulated 15 100
    ENVIRONMENT SIMULATED_SEED=${workers} PTRAIN_SYNCHRONOUS_SENDS=1)
endforeach()
simulated_test(any_layout.one_gpu 1 WORKERS 4 COMMAND test_any_layout_simulated 10 200)
foreach(topic allocator tracker gpu_threads bench fusion layouts jobs models pitfalls plan overflow resume auto gpu_layouts gpu_choice gpu_faults gpu_models gpu_habits
    gpu_graphs gpu_sensors pieces)
  simulated_test(${topic} 4 COMMAND test_${topic}_simulated)
endforeach()
foreach(topic pytorch layers inference as_asked classifiers masks modules)
  simulated_test(${topic} 4 SLOW COMMAND ${PTRAIN_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${topic}.py)
endforeach()
simulated_test(llama 4 SLOW COMMAND ${PTRAIN_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/test_llama.py
  ${CMAKE_CURRENT_SOURCE_DIR}/python/test_lora.py ${CMAKE_CURRENT_SOURCE_DIR}/python/test_sharding.py
  -k "qwen or gpt2 and not turn or bf16 or byte")
simulated_test(trace 2 SLOW COMMAND ${PTRAIN_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/test_report.py -k trace)
simulated_test(elastic 4 SLOW COMMAND ${PTRAIN_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/test_elastic.py -k gpu
  ENVIRONMENT PTRAIN_HELD_SEND=$<TARGET_FILE:held_send>)
