# How every C file of the project is compiled.
add_library(ptrain_options INTERFACE)
target_include_directories(ptrain_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ptrain_options INTERFACE _GNU_SOURCE PTRAIN_VERSION="${PROJECT_VERSION}")

# Function tables fix their entries' parameters, and structs leave zeros unsaid, hence the two exceptions.
set(warnings -Wall -Wextra -Wvla -Wstrict-prototypes -Wmissing-prototypes
  -Wno-unused-parameter -Wno-missing-field-initializers)
if(PTRAIN_WERROR)
  list(APPEND warnings -Werror)
endif()
# No fused multiply-adds of the compiler's choosing, so a kernel gives the same bits at every vector width.
# The other two only let loops with square roots and comparisons vectorise.
set(arithmetic -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_compile_options(ptrain_options INTERFACE "$<$<COMPILE_LANGUAGE:C>:${warnings};${arithmetic}>")

# The program and the shared library are linked from the same objects.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options($<$<COMPILE_LANGUAGE:C>:-fno-semantic-interposition>) # or only static functions are inlined

if(PTRAIN_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitizers}>")
  add_link_options(${sanitizers})
endif()
