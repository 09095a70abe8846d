if(NOT LOOKALIKE_SERVICE)
  message(FATAL_ERROR "LOOKALIKE_BENCH needs LOOKALIKE_SERVICE")
endif()
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_library(bench_support STATIC support.c)
target_link_libraries(bench_support PUBLIC lookalike_core)

add_subdirectory(json)
add_subdirectory(load)

add_executable(dedupe_hashes dedupe_hashes.c)
target_link_libraries(dedupe_hashes PRIVATE bench_support lookalike_dedupe lookalike_private)

add_executable(measure_pairs measure_pairs.c)
target_link_libraries(measure_pairs PRIVATE bench_support lookalike_private)

add_library(in_process MODULE in_process.c blends.c)
# The codecs' archives are not built for use in a shared object. Their shared forms come first, so
# that nothing is taken from them.
target_link_libraries(in_process PRIVATE
                      jpeg png z deflate gif webpdemux webp lookalike_core lookalike_private)
target_link_options(in_process PRIVATE LINKER:--no-as-needed)
# Or the libcrypto inside it would bind to the one that Python has loaded.
target_link_options(in_process PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(in_process PROPERTIES
                      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
