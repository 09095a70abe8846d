include_guard(GLOBAL)

# Sets `files` to the shared form of each library in ARGN, which may be a name or the path of either
# form, and `flags` to what a user's linker needs to find them.
function(lookalike_find_shared files flags)
  set(found)
  set(folders)
  set(names)
  foreach(library IN LISTS ARGN)
    get_filename_component(folder ${library} DIRECTORY)
    string(REGEX REPLACE "^.*/lib([^/]+)\\.(a|so[.0-9]*)$" "\\1" name ${library})
    list(APPEND names -l${name})
    unset(file)
    find_library(file NAMES lib${name}.so lib${name}.so.1 NAMES_PER_DIR HINTS ${folder} NO_CACHE)
    if(NOT file)
      list(APPEND found ${name})
      continue()
    endif()
    list(APPEND found ${file})
    get_filename_component(folder ${file} DIRECTORY)
    if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
      list(APPEND folders -L${folder})
    endif()
  endforeach()
  list(PREPEND names ${folders})
  list(REMOVE_DUPLICATES names)
  set(${files} ${found} PARENT_SCOPE)
  set(${flags} ${names} PARENT_SCOPE)
endfunction()

# Joins archives that are built anyway into one object, in which only the public functions are
# global. Both forms of a library are made from it, so they export the same.
function(lookalike_join_objects object parts extras objcopy_flags)
  list(TRANSFORM parts REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_LINKER} -r -o ${object}.whole --whole-archive ${archives} --no-whole-archive
            ${extras}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=lk_* ${objcopy_flags}
            ${object}.whole ${object}
    DEPENDS ${parts} VERBATIM)
endfunction()

# lookalike_install_library(COMPONENT NAME file DESCRIPTION text HEADERS ... PARTS targets...
#                           [CONTAINS archives...] NEEDS libraries... [OBJCOPY flags...])
# adds lookalike_COMPONENT_shared and lookalike_COMPONENT_static, which users know as
# lookalike::COMPONENT and lookalike::COMPONENT_static.
function(lookalike_install_library component)
  cmake_parse_arguments(LIBRARY "" "NAME;DESCRIPTION" "HEADERS;PARTS;CONTAINS;NEEDS;OBJCOPY" ${ARGN})
  set(folder ${CMAKE_BINARY_DIR}/lib)
  set(object ${folder}/${LIBRARY_NAME}.o)
  lookalike_join_objects(${object} "${LIBRARY_PARTS}" "${LIBRARY_CONTAINS}" "${LIBRARY_OBJCOPY}")
  add_custom_target(lookalike_${component}_object DEPENDS ${object})
  lookalike_find_shared(needed_files needed_flags ${LIBRARY_NEEDS})

  set(shared lookalike_${component}_shared)
  set(static lookalike_${component}_static)
  add_library(${shared} SHARED ${object})
  add_library(${static} STATIC ${object})
  target_link_libraries(${shared} PRIVATE ${needed_files})
  target_link_libraries(${static} INTERFACE ${needed_flags})
  target_link_options(${shared} PRIVATE LINKER:--as-needed LINKER:-Bsymbolic-functions)
  if(NOT LOOKALIKE_SANITIZE)
    target_link_options(${shared} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${shared} PROPERTIES EXPORT_NAME ${component} VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR})
  set_target_properties(${static} PROPERTIES EXPORT_NAME ${component}_static)

  list(TRANSFORM LIBRARY_HEADERS REPLACE "(.*)/lookalike/[^/]+$" "$<BUILD_INTERFACE:\\1>"
       OUTPUT_VARIABLE includes)
  list(REMOVE_DUPLICATES includes)
  foreach(target ${shared} ${static})
    add_dependencies(${target} lookalike_${component}_object)
    target_include_directories(${target} INTERFACE ${includes})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${LIBRARY_NAME} LINKER_LANGUAGE C
      LIBRARY_OUTPUT_DIRECTORY ${folder} ARCHIVE_OUTPUT_DIRECTORY ${folder})
  endforeach()

  # The file finds the prefix from its own place, so `cmake --install --prefix` works.
  file(RELATIVE_PATH includes_from_pkgconfig
       ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN needed_flags " " needed_flags)
  set(templates ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../packaging)
  configure_file(${templates}/library.pc.in ${folder}/${LIBRARY_NAME}.pc @ONLY)
  write_basic_package_version_file(${folder}/lookalike-config-version.cmake
                                   COMPATIBILITY SameMajorVersion)

  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME ${component})
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lookalike)
  install(TARGETS ${shared} ${static} EXPORT lookalike-${component}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT lookalike-${component} NAMESPACE lookalike:: DESTINATION ${package_folder})
  install(FILES ${templates}/lookalike-config.cmake ${folder}/lookalike-config-version.cmake
          DESTINATION ${package_folder})
  install(FILES ${LIBRARY_HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lookalike)
  install(FILES ${folder}/${LIBRARY_NAME}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
