# A user's project, which test_installed.py builds against an installed Lookalike.
cmake_minimum_required(VERSION 3.22)
project(user C)

find_package(lookalike 0.1 REQUIRED COMPONENTS core client)

add_library(core_example OBJECT ../../../core/example/in_process.c)
target_link_libraries(core_example PRIVATE lookalike::core)
add_library(client_example OBJECT ../../../clients/c/example/seen_before.c)
target_link_libraries(client_example PRIVATE lookalike::client_static)

foreach(library core core_static client client_static)
  string(REPLACE _static "" component ${library})
  add_executable(${library} $<TARGET_OBJECTS:${component}_example>)
  target_link_libraries(${library} PRIVATE lookalike::${library})
endforeach()

# The two libraries have some functions in common, which must not clash.
add_executable(both $<TARGET_OBJECTS:client_example>)
target_link_libraries(both PRIVATE lookalike::client_static lookalike::core_static)
target_link_options(both PRIVATE LINKER:--require-defined=lk_phash)
