/* Coarse levels, digests and grades of committed references, so that most verifying reads no disk.
 * It is set-associative, holds a bounded number of entries, and serves all of an engine's
 * collections.
 *
 * Any thread may use it. */
#ifndef LOOKALIKE_COLLECTION_COARSE_CACHE_H
#define LOOKALIKE_COLLECTION_COARSE_CACHE_H

#include <lookalike/bytes.h>

#include <stdatomic.h>

typedef struct lk_coarse_cache lk_coarse_cache;

typedef enum lk_cached { LK_CACHED_COARSE, LK_CACHED_DIGEST, LK_CACHED_GRADES } lk_cached;

typedef struct lk_cache_key {
    /* The collection's serial. */
    uint64_t collection;
    uint64_t position;
    lk_cached kind;
} lk_cache_key;

/* It grows only by what it can take from `spare_bytes`. NULL when out of memory. */
lk_coarse_cache *lk_coarse_cache_create(atomic_size_t *spare_bytes);

/* Accepts NULL. */
void lk_coarse_cache_destroy(lk_coarse_cache *cache);

/* Shows `visit` the entry, under a lock, if there is one. */
bool lk_coarse_cache_visit(lk_coarse_cache *cache, lk_cache_key key,
                           void (*visit)(void *context, lk_bytes bytes), void *context);

/* Copies the entry into `space`, which must have room for it. Returns its size, or 0. */
size_t lk_coarse_cache_get(lk_coarse_cache *cache, lk_cache_key key, uint8_t *space);

/* Does nothing if there is no memory. */
void lk_coarse_cache_put(lk_coarse_cache *cache, lk_cache_key key, lk_bytes bytes);

void lk_coarse_cache_drop_reference(lk_coarse_cache *cache, uint64_t collection, uint64_t position);
void lk_coarse_cache_drop_collection(lk_coarse_cache *cache, uint64_t collection);
void lk_coarse_cache_drop_all(lk_coarse_cache *cache);

#endif
