# Run while packaging. Copies into `notices` the licence of each package that one of `archives`
# comes from, since their code is in the programs.
execute_process(COMMAND dpkg-query --search ${archives} OUTPUT_VARIABLE owners ERROR_QUIET)
string(REGEX MATCHALL "[^\n]+" owners "${owners}")
list(TRANSFORM owners REPLACE ":.*" "")
list(REMOVE_DUPLICATES owners)
foreach(package IN LISTS owners)
  file(REAL_PATH /usr/share/doc/${package}/copyright licence)
  if(EXISTS ${licence})
    file(INSTALL ${licence} DESTINATION ${notices} RENAME ${package})
  else()
    message(WARNING "${licence} is missing, so the package lacks the licence of ${package}")
  endif()
endforeach()
