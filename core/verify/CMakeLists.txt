target_sources(lookalike_core PRIVATE
  changes.c channel.c classifier.c criteria.c damage.c edits.c measures.c placement.c
  registration.c residuals.c seams.c
  sketch.c subject.c tiny.c transform.c transparency.c verify.c)

# Nothing here reads floating-point flags or errno, and GCC vectorises a clip only if told so.
set_property(SOURCE registration.c residuals.c TARGET_DIRECTORY lookalike_core
             APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math -fno-math-errno)

if(LOOKALIKE_TESTS)
  add_subdirectory(tests)
endif()
