find_package(PkgConfig REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)
find_library(LOOKALIKE_CSV_LIBRARY csv REQUIRED)

add_library(lookalike_hash_list STATIC cell.c)
target_include_directories(lookalike_hash_list PRIVATE ${LOOKALIKE_CRYPTO_HEADERS})
target_link_libraries(lookalike_hash_list
  PUBLIC lookalike_core
  PRIVATE lookalike_private PkgConfig::jansson ${LOOKALIKE_CSV_LIBRARY} ${LOOKALIKE_CRYPTO_LIBRARY})
