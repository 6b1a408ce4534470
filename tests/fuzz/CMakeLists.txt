# The fuzzers: a project of its own, since it needs clang and only the code that reads files. scripts/fuzz runs it.
cmake_minimum_required(VERSION 3.22)
project(ptrain_fuzzers VERSION 0 LANGUAGES C)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

get_filename_component(root ../.. ABSOLUTE)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/runtime/*.c ${root}/models/*.c ${root}/launch/config/*.c)
list(FILTER sources EXCLUDE REGEX "/runtime/(cpu|cuda)/")

add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
  -fno-sanitize-recover=all -fno-sanitize=pointer-overflow) # which objects to the end of an empty list, NULL + 0
add_link_options(-fsanitize=fuzzer,address,undefined)
add_library(readers STATIC ${sources} input.c)
target_include_directories(readers PUBLIC ${root})
target_compile_definitions(readers PUBLIC _GNU_SOURCE PTRAIN_VERSION="0")
target_link_libraries(readers PUBLIC jansson z xxhash curl crypto jpeg turbojpeg png webp tiff pcre2-8 utf8proc m)

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE readers)
endforeach()
