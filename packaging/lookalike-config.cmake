# find_package(lookalike [COMPONENTS core client]) defines lookalike::COMPONENT, which is the shared
# library, and lookalike::COMPONENT_static, for each component that is installed.
foreach(_lookalike_component core client)
  include("${CMAKE_CURRENT_LIST_DIR}/lookalike-${_lookalike_component}.cmake" OPTIONAL)
endforeach()

foreach(_lookalike_component IN LISTS lookalike_FIND_COMPONENTS)
  if(TARGET lookalike::${_lookalike_component})
    set(lookalike_${_lookalike_component}_FOUND TRUE)
  elseif(lookalike_FIND_REQUIRED_${_lookalike_component})
    set(lookalike_FOUND FALSE)
    set(lookalike_NOT_FOUND_MESSAGE "the component ${_lookalike_component} is not installed")
  endif()
endforeach()
unset(_lookalike_component)
