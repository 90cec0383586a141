# cmake -S . -B build -Dtilewright_DIR="$(tilewright cmake-dir)" && cmake --build build && build/engine 32
cmake_minimum_required(VERSION 3.19)
project(engine C)
find_package(tilewright CONFIG REQUIRED)

tilewright_add_library(kernels SPECS kernels.yaml TARGETS cpu)

add_executable(engine main.c)
target_link_libraries(engine PRIVATE kernels)

# Other projects then find the kernels with find_package(kernels) or pkg-config, and need no Python.
install(DIRECTORY "${kernels_LINKED_DIR}/" DESTINATION .)
