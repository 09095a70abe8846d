lookalike_test(pool test_pool.c LIBRARIES lookalike_core lookalike_private)
lookalike_test(cpus test_cpus.c LIBRARIES lookalike_core lookalike_private)
