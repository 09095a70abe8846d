#include "engine/remains.h"

#include <stdlib.h>

/* Part of the stored format. */
#define DELETED_NAME "/deleted"

/* A slice is 2,048 rows, or fewer with payloads and sketches: a few milliseconds. */
enum { SLICE_BYTES = 2 * 1024 * 1024, ROW_BYTES = 1024 };

struct lk_remains {
    lk_remains *next;
    uint32_t key;
    /* The position before which each slice ends, the last slice aside. */
    lk_buffer ends;
    size_t purged_slices;
    /* While the slices are being measured. */
    size_t slice_bytes;
    size_t payload_bytes;
    size_t sketch_bytes;
};

void lk_remains_destroy(lk_remains *remains) {
    while (remains != NULL) {
        lk_remains *next = remains->next;
        lk_buffer_release(&remains->ends);
        free(remains);
        remains = next;
    }
}

static bool add_row(lk_remains *remains, uint64_t position) {
    remains->slice_bytes += ROW_BYTES + remains->payload_bytes + remains->sketch_bytes;
    if (remains->slice_bytes <= SLICE_BYTES) {
        return true;
    }
    remains->slice_bytes = 0;
    return lk_buffer_append(&remains->ends, &position, sizeof position);
}

static bool add_entry(void *remains, const lk_entry *entry) {
    return add_row(remains, entry->position);
}

bool lk_remains_write(lk_collection *collection, lk_remains **remains, lk_status *status) {
    *remains = calloc(1, sizeof **remains);
    if (*remains == NULL) {
        return lk_fail_memory(status);
    }
    (*remains)->key = collection->key;
    (*remains)->payload_bytes = atomic_load(&collection->mean_payload);
    (*remains)->sketch_bytes = atomic_load(&collection->mean_sketch);
    lk_state state = lk_collection_pin(collection);
    bool measured = lk_view_visit(state.view, add_entry, *remains);
    lk_view_release(state.view);
    if (!measured) {
        return lk_fail_memory(status);
    }
    if ((*remains)->ends.size == 0) {
        lk_remains_destroy(*remains);
        *remains = NULL;
        return lk_store_drop_collection(collection->store, collection->key, status);
    }
    lk_stored_collection renamed = lk_collection_settings(collection, &state.rules);
    renamed.name = lk_bytes_of(DELETED_NAME);
    return lk_store_put_collection(collection->store, &renamed, status);
}

void lk_remains_keep(lk_engine *engine, lk_remains *remains) {
    lk_registry_set_key(&engine->registry, remains->key, true);
    remains->next = engine->remains;
    engine->remains = remains;
}

bool lk_remains_are(const lk_stored_collection *stored) {
    return lk_bytes_equal(stored->name, lk_bytes_of(DELETED_NAME));
}

static bool add_stored(void *context, const lk_stored_reference *reference, lk_status *status) {
    lk_remains *remains = context;
    remains->payload_bytes = reference->payload.size;
    remains->sketch_bytes = reference->sketch_size;
    return add_row(remains, reference->position) || lk_fail_memory(status);
}

bool lk_remains_load(lk_engine *engine, uint32_t key, lk_status *status) {
    lk_remains *remains = calloc(1, sizeof *remains);
    if (remains == NULL) {
        return lk_fail_memory(status);
    }
    remains->key = key;
    lk_remains_keep(engine, remains);
    return lk_store_load_references(engine->store, key, add_stored, remains, status);
}

bool lk_remains_purge(lk_engine *engine, lk_status *status) {
    lk_remains *remains = engine->remains;
    lk_store *store = engine->store;
    const uint64_t *ends = (const uint64_t *)remains->ends.data;
    size_t slice = remains->purged_slices;
    bool last = slice == remains->ends.size / sizeof *ends;
    uint64_t first = slice > 0 ? ends[slice - 1] : 0;
    if (!lk_store_begin(store, status) ||
        !(last ? lk_store_drop_collection(store, remains->key, status)
               : lk_store_remove(store, remains->key, first, ends[slice] - first, status)) ||
        !lk_store_commit(store, status)) {
        lk_store_rollback(store);
        return false;
    }
    remains->purged_slices++;
    if (last) {
        lk_registry_set_key(&engine->registry, remains->key, false);
        engine->remains = remains->next;
        remains->next = NULL;
        lk_remains_destroy(remains);
    }
    return true;
}
