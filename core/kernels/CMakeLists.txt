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

add_library(lookalike_kernels STATIC
  bitslice.c dispatch.c join_plain.c keypoints_plain.c
  phash_plain.c probe_plain.c robust_plain.c rows_plain.c
  search_plain.c verify_plain.c)
target_link_libraries(lookalike_kernels PRIVATE lookalike_private lookalike_base Threads::Threads)

# Only these files get an instruction set's flags, so the rest runs on any CPU of the architecture.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set(avx2 join_avx2.c keypoints_avx2.c
    phash_avx2.c probe_avx2.c robust_avx2.c rows_avx2.c search_avx2.c
           verify_avx2.c)
  set(avx512 keypoints_avx512.c phash_avx512.c robust_avx512.c rows_avx512.c search_avx512.c)
  target_sources(lookalike_kernels PRIVATE ${avx2} ${avx512})
  target_compile_definitions(lookalike_kernels PRIVATE LK_BUILD_X86)
  set_source_files_properties(${avx2} PROPERTIES COMPILE_OPTIONS "-mavx2;-mpopcnt")
  set_source_files_properties(${avx512} PROPERTIES
                              COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mpopcnt")
  # AddressSanitizer's fake stack frames are not aligned to 64 bytes, though GCC 12 assumes so.
  if(LOOKALIKE_SANITIZE MATCHES address AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    set_property(SOURCE ${avx512} APPEND PROPERTY COMPILE_OPTIONS --param=asan-use-after-return=0)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_sources(lookalike_kernels PRIVATE phash_neon.c rows_neon.c search_neon.c)
  target_compile_definitions(lookalike_kernels PRIVATE LK_BUILD_NEON)
endif()

# GCC vectorises a clamp only if it is told that nothing reads the floating-point flags.
set_property(SOURCE verify_avx2.c verify_plain.c APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math)

if(LOOKALIKE_TESTS)
  add_subdirectory(tests)
endif()
