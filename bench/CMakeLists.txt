if(NOT LOOKALIKE_SERVICE)
  message(FATAL_ERROR "LOOKALIKE_BENCH needs LOOKALIKE_SERVICE")
endif()
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(bench_sqlite REQUIRED QUIET IMPORTED_TARGET sqlite3)

add_library(bench_support STATIC support.c)
target_link_libraries(bench_support PUBLIC lookalike_core)

add_subdirectory(load)

add_executable(bare_server bare_server.c)
target_include_directories(bare_server PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bare_server PRIVATE bench_support lookalike_grpc)

add_executable(paced_client paced_client.c)
target_link_libraries(paced_client PRIVATE bench_support lookalike_grpc Threads::Threads)

add_executable(open_loop open_loop.c)
target_link_libraries(open_loop PRIVATE bench_support lookalike_client)

add_executable(bare_select bare_select.c)
target_link_libraries(bare_select PRIVATE bench_support PkgConfig::bench_sqlite)

add_executable(dedupe_list dedupe_list.c)
target_link_libraries(dedupe_list PRIVATE bench_support lookalike_dedupe lookalike_private)

add_executable(robust_dedupe robust_dedupe.c)
target_link_libraries(robust_dedupe PRIVATE bench_support lookalike_dedupe lookalike_private)

add_library(in_process MODULE in_process.c hashing.c bare_decode.c blends.c radius.c)
# The codecs' archives are not built for use in a shared object. Their shared forms come first, so
# that nothing is taken from them.
target_link_libraries(in_process PRIVATE
                      jpeg png z deflate gif webpdemux webp lookalike_core lookalike_private)
target_link_options(in_process PRIVATE LINKER:--no-as-needed)
# Or the libcrypto inside it would bind to the one that Python has loaded.
target_link_options(in_process PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(in_process PROPERTIES
                      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# --wrap reaches every object that is linked in, and no shared library. Shared gRPC comes first, so
# that nothing is taken from its archives and its allocations go uncounted.
separate_arguments(shared_grpc UNIX_COMMAND "-L${GRPC_LIBRARY_DIRS} ${GRPC_LINK_FLAGS}")
add_executable(lookaliked_counted ${PROJECT_SOURCE_DIR}/service/main.c count_allocations.c)
target_link_libraries(lookaliked_counted PRIVATE
                      ${shared_grpc} lookalike_service bench_support)
target_link_options(lookaliked_counted PRIVATE LINKER:--no-as-needed)
foreach(allocator malloc calloc realloc aligned_alloc posix_memalign strdup)
  target_link_options(lookaliked_counted PRIVATE LINKER:--wrap=${allocator})
endforeach()
add_subdirectory(json)
