foreach(subject hashes reducers)
  lookalike_test(${subject} test_${subject}.c drawing.c
                 LIBRARIES lookalike_core lookalike_private m)
endforeach()
