/* What store.c asks of a backend. Arguments arrive checked, and writes arrive only inside a
 * transaction in which nothing has failed. */
#ifndef LOOKALIKE_STORE_BACKEND_H
#define LOOKALIKE_STORE_BACKEND_H

#include "store/store.h"

/* A reference's key and position as one number, which sorts by collection and then by age. */
static inline uint64_t lk_reference_number(uint32_t key, uint64_t position) {
    return key * LK_STORE_POSITION_LIMIT + position;
}

/* A read of one part of the sketches of many references in a collection. */
typedef struct lk_sketch_query {
    /* The number of position 0. */
    uint64_t base;
    const uint64_t *positions;
    size_t count;
    lk_sketch_part part;
    /* Called for each sketch that is found. A part that was not asked for is empty. False when out
     * of memory, which ends the read. */
    bool (*visit)(void *context, size_t index, lk_bytes coarse, lk_bytes fine);
    void *context;
} lk_sketch_query;

/* A backend leaves `begin`, and the entries for loading, collections and erasing, NULL if it has
 * nothing to do there. `rollback` may come when no transaction is open. */
typedef struct lk_backend {
    void (*close)(void *state);
    bool (*load_collections)(void *state, lk_collection_visitor *visit, void *context,
                             lk_status *status);
    bool (*load_references)(void *state, uint32_t key, lk_reference_visitor *visit, void *context,
                            lk_status *status);
    bool (*begin)(void *state, lk_status *status);
    bool (*put_collection)(void *state, const lk_stored_collection *collection, lk_status *status);
    /* Leaves the collection's references to `remove`. */
    bool (*forget_collection)(void *state, uint32_t key, lk_status *status);
    bool (*insert)(void *state, uint64_t number, const lk_stored_reference *reference,
                   lk_status *status);
    /* `last` is included. */
    bool (*remove)(void *state, uint64_t first, uint64_t last, lk_status *status);
    bool (*set_payload)(void *state, uint64_t number, lk_bytes payload, lk_status *status);
    bool (*commit)(void *state, lk_status *status);
    void (*rollback)(void *state);
    /* `details` arrives zeroed. */
    bool (*read)(void *state, uint64_t number, lk_details *details, lk_buffer *payload,
                 lk_status *status);
    bool (*read_sketches)(void *state, const lk_sketch_query *query, lk_status *status);
    bool (*needs_erasing)(const void *state);
    void (*erase)(void *state);
} lk_backend;

extern const lk_backend lk_memory_backend;
void *lk_memory_open(lk_status *status);

extern const lk_backend lk_disk_backend;
void *lk_disk_open(const char *folder, lk_status *status);

/* Writing and loading apply the same rules, so that nothing is stored that would not load. */
enum { LK_STORED_NAME_BYTES = 128, LK_STORED_ID_BYTES = 4096, LK_STORED_VALUE_BYTES = 64 << 20 };

static inline bool lk_collection_is_sound(const lk_stored_collection *collection) {
    return collection->key < LK_STORE_KEY_LIMIT && collection->name.size > 0 &&
           collection->name.size <= LK_STORED_NAME_BYTES;
}

static inline bool lk_reference_is_sound(const lk_stored_reference *reference) {
    return reference->id.size > 0 && reference->id.size <= LK_STORED_ID_BYTES &&
           reference->signature.size > 0 && reference->signature.size <= LK_STORED_VALUE_BYTES &&
           reference->payload.size <= LK_STORED_VALUE_BYTES &&
           (reference->digest.size == 0 || reference->digest.size == LK_DIGEST_BYTES);
}

#endif
