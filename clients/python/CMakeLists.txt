# pip configures this folder alone. A build with tests adds it too, so that they need not compile
# the core again.
cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  include(../../cmake/Version.cmake)
  project(lookalike_python VERSION ${LOOKALIKE_VERSION} LANGUAGES NONE)
  include(CheckLanguage)
  check_language(C)
  if(NOT CMAKE_C_COMPILER)
    message(FATAL_ERROR "Lookalike's Python package cannot be built without a C compiler. "
                        "On Debian or Ubuntu:\n  sudo apt-get install build-essential\n")
  endif()
  enable_language(C)
  include(../../cmake/Settings.cmake)
  include(Requirements.cmake)
  set(LOOKALIKE_STATIC_CODECS OFF CACHE BOOL "Link the image libraries statically")
  add_subdirectory(../../core core EXCLUDE_FROM_ALL)
else()
  include(Requirements.cmake)
endif()

# What is built goes here, and is installed in the component "python". With this folder's parent
# and src on Python's path, the two halves make one package.
set(package_folder ${CMAKE_BINARY_DIR}/python/lookalike)

# Generated Python files are dependencies of the first target.
add_custom_target(lookalike_python_files ALL)
add_custom_target(lookalike_python)
add_dependencies(lookalike_python lookalike_python_files)

# A sanitizer's runtime would have to be loaded before Python, so those builds make it on request.
if(LOOKALIKE_SANITIZE)
  add_subdirectory(extension EXCLUDE_FROM_ALL)
else()
  add_subdirectory(extension)
endif()
add_dependencies(lookalike_python lookalike_python_core)
