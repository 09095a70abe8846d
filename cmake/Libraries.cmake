# The one search for other projects' libraries.
include_guard(GLOBAL)

set(LOOKALIKE_GRPC_PREFIX "" CACHE PATH
    "A folder with another gRPC, as scripts/fetch-grpc makes. Empty means the system's")

# Static libraries start faster and keep less in memory, but a sanitizer's suppressions can name
# only shared ones.
if(LOOKALIKE_SANITIZE)
  set(LOOKALIKE_PREFER_STATIC OFF CACHE INTERNAL "")
else()
  set(LOOKALIKE_PREFER_STATIC ON CACHE INTERNAL "")
endif()

# lookalike_find_libraries(RESULT STATIC NAME...) sets RESULT to a file for each name, or to
# NAME-NOTFOUND. If STATIC is true, that is the static library wherever there is one.
#
# The gRPC in LOOKALIKE_GRPC_PREFIX loads the OpenSSL and zlib that lie beside it. A static copy in
# the program would take over some of their functions and not others, so all must share those.
function(lookalike_find_libraries result static)
  set(files)
  foreach(name IN LISTS ARGN)
    unset(file)
    if(LOOKALIKE_GRPC_PREFIX AND name MATCHES "^(grpc|gpr|ssl|crypto|z)$")
      find_library(file NAMES lib${name}.so lib${name}.so.1 PATHS ${LOOKALIKE_GRPC_PREFIX}/lib
                   NO_DEFAULT_PATH NO_CACHE)
    elseif(static AND NOT name MATCHES "^(c|m|dl|rt|pthread)$")
      find_library(file lib${name}.a NO_CACHE)
    endif()
    find_library(file ${name} NO_CACHE)
    if(NOT file)
      set(file ${name}-NOTFOUND)
    endif()
    list(APPEND files ${file})
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# lookalike_link_system(TARGET PRIVATE|PUBLIC|INTERFACE NAME...) links libraries that must exist.
function(lookalike_link_system target scope)
  lookalike_find_libraries(files ${LOOKALIKE_PREFER_STATIC} ${ARGN})
  if("${files}" MATCHES "([^;]+)-NOTFOUND")
    message(FATAL_ERROR "lib${CMAKE_MATCH_1} and its headers are missing. Run scripts/setup.")
  endif()
  target_link_libraries(${target} ${scope} ${files})
endfunction()
