foreach(subject hashes reducers)
  lookalike_test(${subject} test_${subject}.c drawing.c
                 LIBRARIES lookalike_core lookalike_private m)
endforeach()

lookalike_test(vectors test_vectors.c LIBRARIES lookalike_core)
target_compile_definitions(test_vectors PRIVATE
  LOOKALIKE_VECTORS="${CMAKE_CURRENT_LIST_DIR}/../../../vectors/hashes.tsv")
