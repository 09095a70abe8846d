lookalike_test(pool test_pool.c LIBRARIES lookalike_core lookalike_private)
lookalike_test(cgroup test_cgroup.c LIBRARIES lookalike_core lookalike_private)
lookalike_test(admission test_admission.c LIBRARIES lookalike_core lookalike_private m)
