#ifndef LOOKALIKE_ENGINE_TESTS_REQUIRE_H
#define LOOKALIKE_ENGINE_TESTS_REQUIRE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* For any thread: cmocka's assertions jump, and so work on the main thread alone. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition);               \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* ThreadSanitizer is so slow that it gets this fraction of each sweep and long run. */
#ifdef LK_THREAD_SANITIZER
enum { LK_THRIFT = 7 };
#else
enum { LK_THRIFT = 1 };
#endif

/* Only a test that has hung waits this long. */
enum { LK_PATIENCE_SECONDS = 60 };

#endif
