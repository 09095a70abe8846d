lookalike_test(verify_sketches test_sketches.c ../../robust/tests/scenes.c
               LIBRARIES lookalike_core lookalike_private)
lookalike_fuzzer(sketch fuzz_sketch.c LIBRARIES lookalike_core lookalike_private)
