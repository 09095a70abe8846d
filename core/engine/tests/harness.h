/* An engine for each test, with a clock that moves only when told to, and a folder of its own on
 * the faulty disk. */
#ifndef LOOKALIKE_ENGINE_TESTS_HARNESS_H
#define LOOKALIKE_ENGINE_TESTS_HARNESS_H

#include "engine/tests/pictures.h"
#include "engine/tests/requests.h"
#include "engine/tests/require.h"
#include "store/tests/faulty_disk.h"

#include <lookalike/serving.h>

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct lk_harness {
    /* Change these, or set `folder` to NULL, before starting. */
    lk_engine_options options;
    lk_engine *engine;
    atomic_uint_least64_t now_ms;
    /* Lasts as long as the test. */
    lk_arena arena;
    lk_job *job;
    pthread_mutex_t warnings_lock;
    char warnings[4096];
    char folder[PATH_MAX];
} lk_harness;

int lk_harness_set_up(void **state);
int lk_harness_set_up_in_memory(void **state);
int lk_harness_tear_down(void **state);

#define DISK_TEST(test)                                                                            \
    { #test " on disk", test, lk_harness_set_up, lk_harness_tear_down, NULL }
#define MEMORY_TEST(test)                                                                          \
    { #test " in memory", test, lk_harness_set_up_in_memory, lk_harness_tear_down, NULL }

/* Stops the engine first, if it is running. */
void lk_harness_start(lk_harness *harness);
void lk_harness_stop(lk_harness *harness);

/* Stops the engine, and forgets its store and its warnings. */
void lk_harness_erase(lk_harness *harness);

/* The result lasts until the next request. */
const lk_result *lk_try(lk_harness *harness, lk_request request);

/* lk_try, for a request that must succeed. */
const lk_result *lk_run_request(lk_harness *harness, lk_request request);

/* How many references the default collection has. */
uint64_t lk_count(lk_harness *harness);

/* How many warnings have held these words. */
size_t lk_warning_count(lk_harness *harness, const char *words);

/* Runs SQL on the store behind the engine's back. Returns the first value that it gives, or -1. */
int64_t lk_query_store(const lk_harness *harness, const char *sql);

void lk_assert_refused(const lk_status *status, lk_code code, const char *reason);

#endif
