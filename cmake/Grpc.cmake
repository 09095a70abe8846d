# Defines lookalike_grpc, the gRPC C core, and lookalike_protobuf_c.
#
# Static linking is the default because it is faster: a call through the shared libraries costs
# about twice the CPU. Each library that has no static form is linked shared.
include_guard(GLOBAL)

if(LOOKALIKE_SANITIZE)
  set(static_default OFF)
else()
  set(static_default ON)
endif()
option(LOOKALIKE_STATIC_GRPC "Link gRPC and what it needs statically" ${static_default})

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(PROTOBUF_C QUIET libprotobuf-c)

# pkg_check_modules asks a dozen questions, and each walks Abseil's tangle of modules for seconds.
function(lookalike_ask_about_grpc result)
  if(NOT ${result})
    execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} ${ARGN} grpc OUTPUT_VARIABLE answer
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    set(${result} "${answer}" CACHE INTERNAL "")
  endif()
endfunction()

# These three need no walk. The version is that of the C interface: 29 is gRPC 1.51.
set(ENV{PKG_CONFIG_MAXIMUM_TRAVERSE_DEPTH} 1)
lookalike_ask_about_grpc(GRPC_VERSION --modversion)
lookalike_ask_about_grpc(GRPC_INCLUDE_DIRS --variable=includedir)
lookalike_ask_about_grpc(GRPC_LIBRARY_DIRS --variable=libdir)
unset(ENV{PKG_CONFIG_MAXIMUM_TRAVERSE_DEPTH})
lookalike_ask_about_grpc(GRPC_LINK_FLAGS --libs-only-l)
separate_arguments(GRPC_LIBRARIES UNIX_COMMAND "${GRPC_LINK_FLAGS}")
list(TRANSFORM GRPC_LIBRARIES REPLACE "^-l" "")
if(NOT GRPC_VERSION VERSION_GREATER_EQUAL 29 OR NOT PROTOBUF_C_FOUND)
  message(FATAL_ERROR "lookaliked needs gRPC 1.51 or later and protobuf-c. Run scripts/setup, or "
                      "pass -DLOOKALIKE_SERVICE=OFF to build the core library alone.")
endif()

# Sets `result` to the file of each library in ARGN: the static one where that is wanted and exists.
function(lookalike_find_libraries result folders)
  set(files)
  foreach(name IN LISTS ARGN)
    unset(file)
    if(LOOKALIKE_STATIC_GRPC AND NOT name MATCHES "^(c|m|dl|rt|pthread)$")
      find_library(file lib${name}.a HINTS ${folders} NO_CACHE)
    endif()
    find_library(file ${name} HINTS ${folders} NO_CACHE)
    if(file)
      list(APPEND files ${file})
    else()
      list(APPEND files -l${name})
    endif()
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

lookalike_find_libraries(grpc_files "${GRPC_LIBRARY_DIRS}" ${GRPC_LIBRARIES} stdc++ m)
list(REMOVE_DUPLICATES grpc_files)
if(LOOKALIKE_STATIC_GRPC)
  list(TRANSFORM grpc_files REPLACE "^-lstdc\\+\\+$" "-l:libstdc++.a")
endif()
# One item, so that CMake cannot reorder the group.
list(JOIN grpc_files "," grpc_group)
add_library(lookalike_grpc INTERFACE)
target_include_directories(lookalike_grpc SYSTEM INTERFACE ${GRPC_INCLUDE_DIRS})
target_link_libraries(lookalike_grpc
  INTERFACE "-Wl,--as-needed,--start-group,${grpc_group},--end-group" Threads::Threads)
target_link_options(lookalike_grpc INTERFACE -Wl,--gc-sections)
string(REGEX MATCH "^[0-9]+" grpc_abi ${GRPC_VERSION})
target_compile_definitions(lookalike_grpc INTERFACE LOOKALIKE_GRPC_ABI=${grpc_abi})

lookalike_find_libraries(protobuf_c_files "${PROTOBUF_C_LIBRARY_DIRS}" ${PROTOBUF_C_LIBRARIES})
add_library(lookalike_protobuf_c INTERFACE)
target_include_directories(lookalike_protobuf_c SYSTEM INTERFACE ${PROTOBUF_C_INCLUDE_DIRS})
target_link_libraries(lookalike_protobuf_c INTERFACE ${protobuf_c_files})
