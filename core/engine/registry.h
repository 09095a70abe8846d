/* Collections by name. Any thread may look; one at a time changes it. */
#ifndef LOOKALIKE_ENGINE_REGISTRY_H
#define LOOKALIKE_ENGINE_REGISTRY_H

#include "collection/collection.h"

typedef struct lk_registry {
    pthread_mutex_t lock;
    /* Pointers to collections, in byte order of their names. */
    lk_buffer collections;
    /* A bit for each key that is in use. */
    uint64_t *keys;
    size_t key_count;
    uint32_t last_key;
    uint64_t last_serial;
} lk_registry;

/* Even after a failure, the registry must be released. */
bool lk_registry_init(lk_registry *registry, lk_status *status);
void lk_registry_release(lk_registry *registry);

/* These two return a collection for the caller to release, or NULL. */
lk_collection *lk_registry_find(lk_registry *registry, lk_bytes name);
/* The first whose name comes after `name`. */
lk_collection *lk_registry_next(lk_registry *registry, lk_bytes name);

/* Makes room for one more collection, so that adding it cannot fail, and gives a free key. */
bool lk_registry_reserve(lk_registry *registry, uint32_t *key, lk_status *status);

/* Takes over the caller's hold on `collection`, and drops any other of its name. */
void lk_registry_add(lk_registry *registry, lk_collection *collection);

void lk_registry_remove(lk_registry *registry, lk_bytes name);

/* A key can outlast its collection. */
void lk_registry_set_key(lk_registry *registry, uint32_t key, bool in_use);

#endif
