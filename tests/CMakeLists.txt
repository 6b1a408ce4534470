set(PTRAIN_PYTHON python3 CACHE STRING "A Python with PyTorch, safetensors and pytest")
find_path(cmocka_INCLUDE_DIR cmocka.h REQUIRED)
find_library(cmocka_LIBRARY cmocka REQUIRED)
add_library(PkgConfig::cmocka UNKNOWN IMPORTED)
set_target_properties(PkgConfig::cmocka PROPERTIES
  IMPORTED_LOCATION ${cmocka_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${cmocka_INCLUDE_DIR}
  INTERFACE_COMPILE_OPTIONS -Wno-deprecated-declarations) # cmocka 2 deprecates assertions that 1 has no other name for

add_library(test_support STATIC support/testing.c support/devices.c support/plans.c support/runs.c)
target_link_libraries(test_support PUBLIC ptrain_options ptrain_dependencies PkgConfig::cmocka)

# test_program(FOLDER/NAME [simulated]) builds FOLDER/test_NAME.c as test_NAME, or as test_NAME_simulated.
function(test_program path)
  string(REPLACE "/" "/test_" source ${path})
  get_filename_component(target ${source} NAME)
  set(library libptrain)
  if(ARGN)
    string(APPEND target _simulated)
    set(library libptrain_simulated)
  endif()
  add_executable(${target} ${source}.c)
  target_link_libraries(${target} PRIVATE test_support ${library})
endfunction()

# Sets VARIABLE to a path that the host can run: the target's, or in a cross build, a script that emulates it.
function(runnable variable target)
  set(path $<TARGET_FILE:${target}>)
  if(CMAKE_CROSSCOMPILING_EMULATOR)
    list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "' '" emulator)
    set(script ${PROJECT_BINARY_DIR}/emulated/${target})
    file(GENERATE OUTPUT ${script} CONTENT "#!/bin/sh\nexec '${emulator}' '${path}' \"$@\"\n"
      FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
    set(path ${script})
  endif()
  set(${variable} ${path} PARENT_SCOPE)
endfunction()
runnable(ptrain_path ptrain)

set(PTRAIN_TEST_SECONDS 600 CACHE STRING "The time after which a test counts as hung")
math(EXPR command_seconds "${PTRAIN_TEST_SECONDS} / 2") # so that the test lives to say which command hung

# ptrain_test(NAME [SLOW] [WORKERS N] [ENVIRONMENT VARIABLE=value...] COMMAND ...). All but SLOW ones are quick.
function(ptrain_test name)
  cmake_parse_arguments(test "SLOW" "WORKERS" "ENVIRONMENT;COMMAND" ${ARGN})
  list(GET test_COMMAND 0 target)
  set_property(GLOBAL PROPERTY program_of_${name} ${target})
  if(test_WORKERS)
    list(POP_FRONT test_COMMAND)
    # mpiruns that share a session folder race to make and remove it.
    set(test_COMMAND sh -c "export TMPDIR=$(mktemp -d) && trap 'rm -r $TMPDIR' EXIT && \"$@\"" sh
      ${PTRAIN_MPIRUN} --allow-run-as-root --oversubscribe --bind-to none -np ${test_WORKERS} $<TARGET_FILE:${target}>
      ${test_COMMAND})
  endif()
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set(environment PTRAIN_PROGRAM=${ptrain_path} PTRAIN_MPIRUN=${PTRAIN_MPIRUN} PYTHONDONTWRITEBYTECODE=1
    PTRAIN_CONFIGS=${PROJECT_SOURCE_DIR}/configs PTRAIN_SAMPLES=${PROJECT_BINARY_DIR}/samples
    PTRAIN_WORKLOADS=${PROJECT_SOURCE_DIR}/bench/workloads PTRAIN_COMMAND_SECONDS=${command_seconds}
    PTRAIN_TWO_HOSTS=${CMAKE_CURRENT_SOURCE_DIR}/support/two_hosts.sh ASAN_OPTIONS=allocator_may_return_null=1
    OMP_WAIT_POLICY=passive # tests share cores, where a thread that spins holds up the one it waits for
    HWLOC_COMPONENTS=-pci,-linuxio HWLOC_PLUGINS_PATH=/nonexistent # mpirun's survey of the PCI bus is a third of a short run
    UCX_MEM_EVENTS=no # or conda's Open MPI takes half a second to start each process
    LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/support/leaks.supp:print_suppressions=0
    ${test_ENVIRONMENT})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 TIMEOUT ${PTRAIN_TEST_SECONDS})
  if(NOT test_SLOW)
    set_tests_properties(${name} PROPERTIES LABELS quick)
  endif()
endfunction()

foreach(path runtime/allocator runtime/cpu_kernels runtime/files runtime/kernels runtime/sampling runtime/tables runtime/tracker models/gradients models/graph
    parallel/programs parallel/schedules parallel/piece_tree parallel/rank_mapping parallel/splitter launch/config launch/config_page launch/memory launch/ranking
    runs/bench runs/disk runs/errors runs/hosts runs/jobs runs/layouts runs/models runs/outputs runs/peaks runs/pitfalls runs/plan runs/text
    runs/auto runs/large_models runs/pieces runs/fusion runs/work runs/overflow runs/resume runs/signals parallel/balancer parallel/contention parallel/planner)
  test_program(${path})
  string(REPLACE "/" "." name ${path})
  get_filename_component(topic ${path} NAME)
  ptrain_test(${name} COMMAND test_${topic})
endforeach()

add_library(disk_faults MODULE support/disk_faults.c)
target_compile_definitions(disk_faults PRIVATE _GNU_SOURCE)
set_property(TEST runs.disk APPEND PROPERTY ENVIRONMENT PTRAIN_DISK_FAULTS=$<TARGET_FILE:disk_faults>
  ASAN_OPTIONS=verify_asan_link_order=0)

test_program(parallel/transfers)
ptrain_test(parallel.transfers.3 WORKERS 3 COMMAND test_transfers)
ptrain_test(parallel.transfers.6.synchronous WORKERS 6 ENVIRONMENT PTRAIN_SYNCHRONOUS_SENDS=1 COMMAND test_transfers)
ptrain_test(launch.memory.3 WORKERS 3 COMMAND test_memory)
add_library(fake_clock OBJECT support/fake_clock.c)
target_link_libraries(fake_clock PUBLIC ptrain_options ptrain_dependencies)
foreach(function pt_clock_wall pt_clock_thread pt_clock_queued pt_world_all_gather pt_loader_finish)
  target_link_options(fake_clock INTERFACE LINKER:--wrap=${function})
endforeach()
foreach(topic predicted_time stragglers)
  test_program(launch/${topic})
  target_link_libraries(test_${topic} PRIVATE fake_clock)
  ptrain_test(launch.${topic} WORKERS 4 COMMAND test_${topic})
endforeach()
test_program(launch/any_layout)
target_sources(test_any_layout PRIVATE launch/draws.c)
foreach(workers RANGE 1 6)
  math(EXPR synchronous "${workers} % 2") # the others send through shared windows
  ptrain_test(launch.any_layout.${workers} WORKERS ${workers} ENVIRONMENT PTRAIN_SYNCHRONOUS_SENDS=${synchronous}
    COMMAND test_any_layout 60)
endforeach()

add_executable(draw_schedules parallel/draw_schedules.c)
target_link_libraries(draw_schedules PRIVATE test_support libptrain)
runnable(draw_schedules_path draw_schedules)
ptrain_test(project.pictures COMMAND sh -c "mkdir -p schedules && \"$0\" schedules && diff -r schedules \"$1\""
  ${draw_schedules_path} ${PROJECT_SOURCE_DIR}/docs/schedules)
ptrain_test(project.manual COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/manual.sh)
ptrain_test(project.includes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/includes.sh)
ptrain_test(project.includes_self_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/includes_self_test.sh)

ptrain_test(packaging.exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packaging/exports.sh $<TARGET_FILE:ptrain_shared>)
ptrain_test(packaging.completion COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packaging/completion.sh ${PROJECT_BINARY_DIR}/packaging/ptrain.bash)
ptrain_test(packaging.man_page COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packaging/man_page.sh ${PROJECT_BINARY_DIR}/packaging/ptrain.1)
set(same_tools CC=${CMAKE_C_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR})
ptrain_test(packaging.deb SLOW ENVIRONMENT ${same_tools} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packaging/deb.sh ${PROJECT_BINARY_DIR})
ptrain_test(packaging.git SLOW ENVIRONMENT ${same_tools} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packaging/git.sh ${PROJECT_BINARY_DIR})

ptrain_test(project.clean_shell SLOW COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/clean_shell.sh ${PTRAIN_PYTHON})
foreach(topic pytorch layers presets pretrained inference download terminal report held_out inputs tables as_asked
    keeping launching elastic releases llama lora records chat sharding muon campaign classifiers masks parquet package modules tracking large_data)
  ptrain_test(python.${topic} SLOW COMMAND ${PTRAIN_PYTHON} -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${topic}.py)
endforeach()
ptrain_test(python.mlflow_server SLOW ENVIRONMENT PTRAIN_MLFLOW=${PROJECT_SOURCE_DIR}/.tools/mlflow/bin/mlflow
  COMMAND ${PTRAIN_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/test_tracking.py -k real)
ptrain_test(packaging.wheel SLOW COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packaging/wheel.sh ${PTRAIN_PYTHON})
add_library(call_faults MODULE support/call_faults.c)
target_compile_definitions(call_faults PRIVATE _GNU_SOURCE)
target_compile_options(call_faults PRIVATE -U_FORTIFY_SOURCE)
target_link_libraries(call_faults PRIVATE ${CMAKE_DL_LIBS})
set_property(TEST python.keeping APPEND PROPERTY ENVIRONMENT PTRAIN_CALL_FAULTS=$<TARGET_FILE:call_faults>)
add_library(held_send MODULE support/held_send.c)
target_link_libraries(held_send PRIVATE ptrain_options ptrain_dependencies)
set_property(TEST python.elastic APPEND PROPERTY ENVIRONMENT PTRAIN_HELD_SEND=$<TARGET_FILE:held_send>)
ptrain_test(python.failures SLOW COMMAND ${PTRAIN_PYTHON} ${PROJECT_SOURCE_DIR}/bench/failures.py 10 --build ${PROJECT_BINARY_DIR}
  --kinds kill stall host disk)
set_tests_properties(python.pretrained python.chat PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")

foreach(topic catalog cifar)
  test_program(runtime/${topic})
  ptrain_test(runtime.${topic} COMMAND test_${topic})
endforeach()
target_sources(test_catalog PRIVATE support/file_server.c)
add_executable(fetch_model support/fetch_model.c)
target_link_libraries(fetch_model PRIVATE libptrain)
ptrain_test(python.hub SLOW ENVIRONMENT PTRAIN_FETCH_MODEL=$<TARGET_FILE:fetch_model>
  COMMAND ${PTRAIN_PYTHON} -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/python/test_hub.py)

add_executable(decoders runtime/decoders.c)
target_link_libraries(decoders PRIVATE libptrain)
foreach(topic images bpe jinja)
  ptrain_test(python.${topic} SLOW ENVIRONMENT PTRAIN_DECODERS=$<TARGET_FILE:decoders>
    COMMAND ${PTRAIN_PYTHON} -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${topic}.py)
endforeach()

include(gpu.cmake)
add_subdirectory(library)

function(relabel labels)
  foreach(name IN LISTS ARGN)
    if(TEST ${name})
      set_property(TEST ${name} PROPERTY LABELS "${labels}")
    endif()
  endforeach()
endfunction()

# These need nothing that the quick ones don't, but take too long for that.
relabel("" launch.stragglers runs.auto runs.bench runs.disk runs.hosts runs.large_models runs.peaks runs.signals simulated.fusion
  simulated.gpu_faults simulated.gpu_graphs simulated.gpu_habits simulated.gpu_layouts simulated.gpu_threads simulated.pieces)
# These repeat on the simulated GPU what runs on the CPU, or on it in another form. scripts/test --all has them.
relabel(exhaustive simulated.any_layout.nccl.5 simulated.any_layout.nccl.6 simulated.any_layout.staged.6 simulated.as_asked simulated.auto
  simulated.bench simulated.classifiers simulated.inference simulated.jobs simulated.kernels.large_gpu_without_lt simulated.layouts
  simulated.masks simulated.modules simulated.plan simulated.pytorch)
# These install and build for minutes.
relabel(exhaustive packaging.wheel python.mlflow_server)

# Gives the tests a further label, and the target LABEL_tests their programs.
function(sanitize label)
  add_custom_target(${label}_tests DEPENDS ptrain make_samples test_tensors test_by_hand test_workers)
  foreach(name IN LISTS ARGN)
    if(TEST ${name})
      set_property(TEST ${name} APPEND PROPERTY LABELS ${label})
      get_property(program GLOBAL PROPERTY program_of_${name})
      add_dependencies(${label}_tests ${program})
    endif()
  endforeach()
endfunction()

# Between them, these reach nearly all the code; under the sanitizers every test takes five times as long.
sanitize(sanitized runtime.allocator runtime.cpu_kernels runtime.files runtime.kernels runtime.sampling runtime.tables models.gradients models.graph
  parallel.schedules parallel.rank_mapping parallel.splitter parallel.transfers.3 launch.config launch.memory
  launch.any_layout.2 runtime.tracker parallel.balancer runs.models runs.overflow runs.resume runs.text)
sanitize(sanitized_gpu simulated.kernels simulated.gpu_models simulated.any_layout.nccl.2 simulated.any_layout.one_gpu)
add_dependencies(sanitized_gpu_tests sanitized_tests)
if(TARGET ptrain-simulated)
  add_dependencies(sanitized_gpu_tests ptrain-simulated)
endif()

# The longest start first, so that no core idles at the end.
foreach(name launch.stragglers python.chat python.llama python.lora python.keeping python.pretrained python.presets project.clean_shell runs.resume runtime.kernels simulated.gpu_faults
    simulated.gpu_layouts simulated.layouts simulated.pytorch simulated.bench)
  if(TEST ${name})
    set_property(TEST ${name} PROPERTY COST 100)
  endif()
endforeach()
