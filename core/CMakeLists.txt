cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  include(../cmake/Version.cmake)
  project(lookalike_core VERSION ${LOOKALIKE_VERSION} LANGUAGES C)
  include(../cmake/Settings.cmake)
endif()

find_package(Threads REQUIRED)

# Code that uses the library sees only include/. The parts of core, their tests and the
# benchmarks link this target to see the private headers too.
add_library(lookalike_private INTERFACE)
target_include_directories(lookalike_private INTERFACE . include)

add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(store)
