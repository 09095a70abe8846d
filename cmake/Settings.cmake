# Compiler settings and test helpers, for the whole project and for core/ built alone.
include_guard(GLOBAL)

option(LOOKALIKE_TESTS "Build the C tests, which need cmocka" OFF)
option(LOOKALIKE_WERROR "Treat warnings as errors" OFF)
set(LOOKALIKE_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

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
  add_compile_options(-fsanitize=${LOOKALIKE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${LOOKALIKE_SANITIZE})
endif()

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
