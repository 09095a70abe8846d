include(GNUInstallDirs)

find_program(LOOKALIKE_PROTOC protoc REQUIRED)
find_program(LOOKALIKE_PROTOC_NANOPB protoc-gen-nanopb REQUIRED)
find_path(LOOKALIKE_NANOPB_HEADERS pb_encode.h REQUIRED PATH_SUFFIXES nanopb)
find_library(LOOKALIKE_NANOPB_LIBRARY NAMES libprotobuf-nanopb.a protobuf-nanopb REQUIRED)

# The plugin names its own interpreter, so it does not matter which python3 is first on PATH. The
# variables would point that interpreter at another one's packages.
set(contract ${PROJECT_SOURCE_DIR}/proto)
add_custom_command(
  OUTPUT lookalike/v1/lookalike.pb.c lookalike/v1/lookalike.pb.h
  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONHOME PYTHONNOUSERSITE=1
          ${LOOKALIKE_PROTOC} --plugin=${LOOKALIKE_PROTOC_NANOPB} -I${contract}
          --nanopb_opt=-flookalike.options --nanopb_out=${CMAKE_CURRENT_BINARY_DIR}
          lookalike/v1/lookalike.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${contract}/lookalike/v1/lookalike.proto lookalike.options VERBATIM)

add_library(lookalike_client_objects OBJECT
  backlog.c calls.c connection.c decode.c encode.c errors.c flights.c retry.c rpc.c score_stream.c
  ${CMAKE_CURRENT_BINARY_DIR}/lookalike/v1/lookalike.pb.c)
target_include_directories(lookalike_client_objects
  PUBLIC include ${PROJECT_SOURCE_DIR}/core/include)
target_include_directories(lookalike_client_objects SYSTEM
  PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${LOOKALIKE_NANOPB_HEADERS} ${GRPC_INCLUDE_DIRS})

# For the programs of this project, which link gRPC as the server does.
add_library(lookalike_client STATIC)
target_link_libraries(lookalike_client
  PUBLIC lookalike_client_objects PRIVATE lookalike_base ${LOOKALIKE_NANOPB_LIBRARY} lookalike_grpc)

# What is installed. It shares the system's gRPC with whatever else the user's program links.
find_library(LOOKALIKE_SHARED_GRPC grpc HINTS ${GRPC_LIBRARY_DIRS} REQUIRED)
find_library(LOOKALIKE_SHARED_GPR gpr HINTS ${GRPC_LIBRARY_DIRS} REQUIRED)
add_library(lookalike_client_shared SHARED
  ${PROJECT_SOURCE_DIR}/core/base/clock.c
  ${PROJECT_SOURCE_DIR}/core/base/status.c ${PROJECT_SOURCE_DIR}/core/base/text.c)
target_link_libraries(lookalike_client_shared
  PUBLIC lookalike_client_objects
  PRIVATE lookalike_private ${LOOKALIKE_NANOPB_LIBRARY} ${LOOKALIKE_SHARED_GRPC}
          ${LOOKALIKE_SHARED_GPR})
target_link_options(lookalike_client_shared
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(lookalike_client_shared PROPERTIES
  OUTPUT_NAME lookalike-client VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map INSTALL_RPATH_USE_LINK_PATH ON)
# exports.map does the hiding.
set_target_properties(lookalike_client_objects lookalike_client_shared
  PROPERTIES C_VISIBILITY_PRESET default)

# The file finds the prefix from its own place, so `cmake --install --prefix` works.
file(RELATIVE_PATH prefix_from_pkgconfig
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" prefix_from_pkgconfig ${prefix_from_pkgconfig})
configure_file(lookalike-client.pc.in lookalike-client.pc @ONLY)

set(core_headers ${PROJECT_SOURCE_DIR}/core/include/lookalike)
install(TARGETS lookalike_client_shared COMPONENT client)
install(FILES include/lookalike/client.h ${core_headers}/bytes.h ${core_headers}/request.h
              ${core_headers}/clock.h ${core_headers}/status.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lookalike COMPONENT client)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/lookalike-client.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT client)

if(LOOKALIKE_TESTS)
  add_subdirectory(tests)
endif()
