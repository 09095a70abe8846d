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
add_subdirectory(image)
add_subdirectory(kernels)
add_subdirectory(store)

lookalike_find_libraries(crypto ${LOOKALIKE_PREFER_STATIC} crypto)
set(LOOKALIKE_CRYPTO_LIBRARY ${crypto} CACHE FILEPATH "OpenSSL's libcrypto")
find_path(LOOKALIKE_CRYPTO_HEADERS openssl/sha.h REQUIRED)

add_library(lookalike_core STATIC
  hash/algorithm.c hash/colours.c hash/hash.c hash/imagehash.c hash/middle.c
  hash/pdq.c hash/phash.c
  hash/resize.c hash/shrink.c hash/wavelets.c
  collection/changes.c collection/check.c collection/coarse_cache.c collection/collection.c
  collection/ballot.c collection/edit.c collection/examine.c collection/grading.c collection/ids.c collection/lookup.c
  collection/memory.c collection/metadata.c collection/operations.c collection/reader.c
  collection/follow.c collection/remember.c collection/score.c collection/shortlist.c
  engine/catalog.c engine/clock.c engine/commit.c engine/compactor.c engine/decide.c engine/engine.c
  engine/job.c engine/prepare.c engine/stream.c engine/wait.c engine/worker.c
  engine/follower.c engine/replica.c engine/retry.c engine/transfer.c engine/writers.c)
target_include_directories(lookalike_core PUBLIC include PRIVATE ${LOOKALIKE_CRYPTO_HEADERS})
target_link_libraries(lookalike_core
  PRIVATE lookalike_private lookalike_image lookalike_kernels lookalike_store lookalike_base
          ${LOOKALIKE_CRYPTO_LIBRARY}
          m
  PUBLIC Threads::Threads)

add_subdirectory(index)
add_subdirectory(pool)
add_subdirectory(robust)
add_subdirectory(keypoints)
add_subdirectory(verify)
add_subdirectory(dedupe)
add_subdirectory(join)

if(LOOKALIKE_TESTS)
  add_subdirectory(engine/tests)
  add_subdirectory(hash/tests)
  # test_installed.py builds the example as a user would. This holds it to the project's warnings.
  add_library(in_process_example OBJECT example/in_process.c)
  target_link_libraries(in_process_example PRIVATE lookalike_core)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  include(../cmake/Install.cmake)
endif()
