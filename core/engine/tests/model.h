/* What lookalike.proto promises, one request at a time, over plain lists. It knows only
 * well-formed requests, but for a put with an empty id. It verifies every candidate, so an engine
 * agrees with it only where those are no crowd. */
#ifndef LOOKALIKE_ENGINE_TESTS_MODEL_H
#define LOOKALIKE_ENGINE_TESTS_MODEL_H

#include "engine/tests/pictures.h"

enum { LK_MODEL_COLLECTIONS = 8 };

typedef struct lk_model_reference {
    /* As it is read back. */
    lk_reference exported;
    lk_bytes sketch;
    uint64_t lease_until_ms;
    uint64_t signature[];
} lk_model_reference;

typedef struct lk_model_collection {
    lk_bytes name;
    lk_settings settings;
    const lk_algorithm *algorithm;
    /* Oldest first. */
    lk_model_reference **references;
    size_t count;
    size_t capacity;
} lk_model_collection;

typedef struct lk_model {
    lk_model_collection collections[LK_MODEL_COLLECTIONS];
    size_t collection_count;
    uint64_t now_ms;
    lk_arena kept;
    lk_arena answer;
} lk_model;

/* With an empty default collection. */
lk_model lk_model_create(uint64_t now_ms);
void lk_model_release(lk_model *model);

/* NULL if there is none of that name. */
lk_model_collection *lk_model_find(lk_model *model, lk_bytes name);

/* The result lasts until the next request. An export gives everything in one page. */
lk_result lk_model_apply(lk_model *model, const lk_request *request);

#endif
