find_package(LibArchive REQUIRED)

add_subdirectory(hash_list)

add_library(lookalike_dedupe STATIC
  cache.c file.c map.c names.c reader.c scan.c unpack.c walk.c
  against.c dedupe.c drops.c ledger.c local_judge.c path_id.c)
target_link_libraries(lookalike_dedupe
  PUBLIC lookalike_core lookalike_hash_list
  PRIVATE lookalike_private lookalike_sqlite LibArchive::LibArchive)

if(LOOKALIKE_TESTS)
  lookalike_test(dedupe tests/test_dedupe.c LIBRARIES lookalike_dedupe LibArchive::LibArchive)
endif()
