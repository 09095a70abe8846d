/* Random requests, drawn from few enough ids and pictures that they keep meeting one another. */
#ifndef LOOKALIKE_ENGINE_TESTS_WORKLOAD_H
#define LOOKALIKE_ENGINE_TESTS_WORKLOAD_H

#include "engine/tests/model.h"

typedef struct lk_workload {
    uint64_t random;
    /* Of the collections that it creates. */
    lk_algorithm_id algorithm;
    /* Read for its time and for each collection's algorithm. */
    lk_model *model;
    /* Holds what the requests point to. */
    lk_arena arena;
    /* Of the latest thumbnail. */
    size_t subject;
    /* The latest request to remember since the arena was released, for retries. */
    lk_request last_remember;
} lk_workload;

/* The collection that most requests go to. It is never deleted, and is left room to grow. */
#define LK_LARGE_COLLECTION "large"

/* Any request whose order a stream keeps. */
lk_request lk_workload_request(lk_workload *workload);

/* Hundreds of references for the large collection. */
lk_request lk_workload_large_put(lk_workload *workload);

/* Creates, deletes or lists collections. */
lk_request lk_workload_catalog_request(lk_workload *workload);

/* Frees every request so far. */
void lk_workload_release(lk_workload *workload);

#endif
