# This folder also configures alone, for cross-compilers that lack the rest of core's libraries.
cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(lookalike_kernels LANGUAGES C)
  include(../../cmake/Settings.cmake)
  find_package(Threads REQUIRED)
  add_library(lookalike_private INTERFACE)
  target_include_directories(lookalike_private INTERFACE .. ../include)
  add_subdirectory(../base base)
endif()

add_library(lookalike_kernels STATIC hash_plain.c kernels.c levels.c search_plain.c sheet.c)
target_link_libraries(lookalike_kernels PRIVATE lookalike_private lookalike_base Threads::Threads)
