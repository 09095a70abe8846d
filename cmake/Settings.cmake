# Compiler settings and test helpers, for the whole project and for core/ built alone.
include_guard(GLOBAL)

option(LOOKALIKE_TESTS "Build the C tests, which need cmocka" OFF)
option(LOOKALIKE_WERROR "Treat warnings as errors" OFF)
set(LOOKALIKE_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
option(LOOKALIKE_FUZZ "Build the libFuzzer targets, which need clang" OFF)

if(LOOKALIKE_FUZZ)
  if(NOT CMAKE_C_COMPILER_ID MATCHES Clang)
    message(FATAL_ERROR "LOOKALIKE_FUZZ needs clang. Pass -DCMAKE_C_COMPILER=clang to a new build folder.")
  endif()
  # The targets live in the tests folders.
  set(LOOKALIKE_TESTS ON)
  set(LOOKALIKE_SANITIZE address,undefined)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_custom_target(fuzzers)
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

add_compile_definitions(_GNU_SOURCE)
# A fused multiply-add rounds differently, and would change hashes from one CPU to the next.
add_compile_options(-ffp-contract=off)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
                    -Wformat=2 -Wvla)
if(LOOKALIKE_WERROR)
  add_compile_options(-Werror)
endif()
if(LOOKALIKE_SANITIZE)
  # Instrumented code gains less from optimising than it costs to compile.
  add_compile_options(-fsanitize=${LOOKALIKE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1)
  # Instrumentation makes GCC raise this one falsely. Plain builds keep it.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${LOOKALIKE_SANITIZE})
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Libraries.cmake)

if(LOOKALIKE_TESTS)
  enable_testing()
endif()

# lookalike_test(NAME SOURCES... [LIBRARIES ...]) adds the cmocka program test_NAME.
function(lookalike_test name)
  cmake_parse_arguments(TEST "" "" LIBRARIES ${ARGN})
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(cmocka REQUIRED QUIET IMPORTED_TARGET cmocka)
  add_executable(test_${name} ${TEST_UNPARSED_ARGUMENTS})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE ${TEST_LIBRARIES} PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

# lookalike_fuzzer(NAME SOURCES... [LIBRARIES ...]) adds the libFuzzer program fuzzers/fuzz_NAME,
# whose seeds, if any, are in seeds/NAME beside the caller. Without LOOKALIKE_FUZZ the sources are
# only compiled, so that warnings and clang-tidy cover them.
function(lookalike_fuzzer name)
  cmake_parse_arguments(FUZZER "" "" "SOURCES;LIBRARIES" ${ARGN})
  set(sources ${FUZZER_UNPARSED_ARGUMENTS} ${FUZZER_SOURCES})
  if(LOOKALIKE_FUZZ)
    add_executable(fuzz_${name} ${sources})
    set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  ${CMAKE_BINARY_DIR}/fuzzers)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${name})
  else()
    add_library(fuzz_${name} OBJECT ${sources})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE ${FUZZER_LIBRARIES})
endfunction()
