# Someone else's project, on an installed ptrain.
cmake_minimum_required(VERSION 3.22)
project(dependent LANGUAGES C)

find_package(ptrain 0.1 REQUIRED)
add_executable(by_cmake ${EXAMPLES}/tensors.c)
target_link_libraries(by_cmake PRIVATE ptrain::ptrain m)
