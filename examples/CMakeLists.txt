# Each example includes only <ptrain.h> and the C library, and runs with no arguments on any machine.
foreach(name tensors two_devices custom_layer find_leak)
  add_executable(example_${name} ${name}.c)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example_${name} PRIVATE ptrain_shared ptrain_options m)
  if(PTRAIN_SANITIZE)
    target_sources(example_${name} PRIVATE ../cmake/sanitizer_defaults.c)
  endif()
endforeach()
