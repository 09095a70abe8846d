/* Chooses a backend, and checks arguments and the order of calls for both. */
#include "store/backend.h"

#include <inttypes.h>
#include <stdlib.h>

struct lk_store {
    const lk_backend *backend;
    void *state;
    /* True from begin until a commit, a rollback or any failure. SQLite abandons a transaction by
     * itself after some failures, and would commit each later write alone. */
    bool writing;
};

lk_store *lk_store_open(const char *folder, lk_status *status) {
    lk_store *store = calloc(1, sizeof *store);
    if (store == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    store->backend = folder ? &lk_disk_backend : &lk_memory_backend;
    store->state = folder ? lk_disk_open(folder, status) : lk_memory_open(status);
    if (store->state == NULL) {
        free(store);
        return NULL;
    }
    return store;
}

void lk_store_close(lk_store *store) {
    if (store != NULL) {
        store->backend->rollback(store->state);
        store->backend->close(store->state);
        free(store);
    }
}

static bool check_range(uint32_t key, uint64_t first, uint64_t count, lk_status *status) {
    if (key < LK_STORE_KEY_LIMIT && first <= LK_STORE_POSITION_LIMIT &&
        count <= LK_STORE_POSITION_LIMIT - first) {
        return true;
    }
    return lk_fail(status, LK_INVALID_ARGUMENT, "store_limit",
                   "key %" PRIu32 " with %" PRIu64 " positions from %" PRIu64
                   " is out of range; keys are below 2^20 and positions below 2^43",
                   key, count, first);
}

static bool check_collection(const lk_stored_collection *collection, lk_status *status) {
    return lk_collection_is_sound(collection) ||
           lk_fail(status, LK_INVALID_ARGUMENT, "store_limit",
                   "collection has key %" PRIu32 " and a name of %zu bytes; keys are below 2^20 "
                   "and names are 1 to %d bytes",
                   collection->key, collection->name.size, LK_STORED_NAME_BYTES);
}

static bool check_payload(lk_bytes payload, lk_status *status) {
    return payload.size <= LK_STORED_VALUE_BYTES ||
           lk_fail(status, LK_INVALID_ARGUMENT, "store_limit",
                   "payload is %zu bytes; the store takes at most %d", payload.size,
                   LK_STORED_VALUE_BYTES);
}

static bool check_sketch(lk_bytes coarse, lk_bytes fine, lk_status *status) {
    return (coarse.size + fine.size <= LK_STORED_SKETCH_BYTES &&
            (coarse.size > 0 || fine.size == 0)) ||
           lk_fail(status, LK_INVALID_ARGUMENT, "store_limit",
                   "sketch has a coarse part of %zu bytes and a fine one of %zu; it needs a coarse "
                   "part, and the store takes at most %d bytes",
                   coarse.size, fine.size, LK_STORED_SKETCH_BYTES);
}

static bool check_quality(const lk_stored_reference *reference, lk_status *status) {
    return !reference->hashed_here || reference->quality <= LK_BEST_QUALITY ||
           lk_fail(status, LK_INVALID_ARGUMENT, "store_limit", "quality is %d; it must be 0 to %d",
                   reference->quality, LK_BEST_QUALITY);
}

static bool check_reference(const lk_stored_reference *reference, lk_status *status) {
    return check_payload(reference->payload, status) && check_quality(reference, status) &&
           check_sketch(reference->coarse, reference->fine, status) &&
           (lk_reference_is_sound(reference) ||
            lk_fail(status, LK_INVALID_ARGUMENT, "store_limit",
                    "id, signature and digest are %zu, %zu and %zu bytes; they must be 1 to %d, "
                    "1 to %d, and 0 or %d",
                    reference->id.size, reference->signature.size, reference->digest.size,
                    LK_STORED_ID_BYTES, LK_STORED_VALUE_BYTES, LK_DIGEST_BYTES));
}

static bool check_writing(const lk_store *store, lk_status *status) {
    return store->writing || lk_fail(status, LK_FAILED_PRECONDITION, "no_transaction",
                                     "the store has no transaction open, or part of it has failed");
}

bool lk_store_load_collections(lk_store *store, lk_collection_visitor *visit, void *context,
                               lk_status *status) {
    return store->backend->load_collections == NULL ||
           store->backend->load_collections(store->state, visit, context, status);
}

bool lk_store_load_references(lk_store *store, uint32_t key, lk_reference_visitor *visit,
                              void *context, lk_status *status) {
    return check_range(key, 0, 0, status) &&
           (store->backend->load_references == NULL ||
            store->backend->load_references(store->state, key, visit, context, status));
}

bool lk_store_begin(lk_store *store, lk_status *status) {
    store->backend->rollback(store->state);
    store->writing = store->backend->begin == NULL || store->backend->begin(store->state, status);
    return store->writing;
}

bool lk_store_put_collection(lk_store *store, const lk_stored_collection *collection,
                             lk_status *status) {
    store->writing = check_writing(store, status) && check_collection(collection, status) &&
                     (store->backend->put_collection == NULL ||
                      store->backend->put_collection(store->state, collection, status));
    return store->writing;
}

bool lk_store_drop_collection(lk_store *store, uint32_t key, lk_status *status) {
    store->writing = lk_store_remove(store, key, 0, LK_STORE_POSITION_LIMIT, status) &&
                     (store->backend->forget_collection == NULL ||
                      store->backend->forget_collection(store->state, key, status));
    return store->writing;
}

bool lk_store_insert(lk_store *store, uint32_t key, const lk_stored_reference *reference,
                     lk_status *status) {
    uint64_t number = lk_reference_number(key, reference->position);
    store->writing = check_writing(store, status) &&
                     check_range(key, reference->position, 1, status) &&
                     check_reference(reference, status) &&
                     store->backend->insert(store->state, number, reference, status);
    return store->writing;
}

bool lk_store_remove(lk_store *store, uint32_t key, uint64_t first, uint64_t count,
                     lk_status *status) {
    uint64_t number = lk_reference_number(key, first);
    store->writing =
        check_writing(store, status) && check_range(key, first, count, status) &&
        (count == 0 || store->backend->remove(store->state, number, number + count - 1, status));
    return store->writing;
}

bool lk_store_set_payload(lk_store *store, uint32_t key, uint64_t position, lk_bytes payload,
                          lk_status *status) {
    uint64_t number = lk_reference_number(key, position);
    store->writing = check_writing(store, status) && check_range(key, position, 1, status) &&
                     check_payload(payload, status) &&
                     store->backend->set_payload(store->state, number, payload, status);
    return store->writing;
}

bool lk_store_commit(lk_store *store, lk_status *status) {
    bool committed = check_writing(store, status) && store->backend->commit(store->state, status);
    store->writing = false;
    return committed;
}

void lk_store_rollback(lk_store *store) {
    store->writing = false;
    store->backend->rollback(store->state);
}

bool lk_store_needs_erasing(const lk_store *store) {
    return store->backend->needs_erasing != NULL && store->backend->needs_erasing(store->state);
}

void lk_store_erase(lk_store *store) {
    if (!store->writing && lk_store_needs_erasing(store)) {
        store->backend->erase(store->state);
    }
}

bool lk_store_read(lk_store *store, uint32_t key, uint64_t position, lk_details *details,
                   lk_buffer *payload, lk_status *status) {
    *details = (lk_details){0};
    return check_range(key, position, 1, status) &&
           store->backend->read(store->state, lk_reference_number(key, position), details, payload,
                                status);
}

static bool read_sketches(lk_store *store, uint32_t key, lk_sketch_query query, lk_status *status) {
    for (size_t index = 0; index < query.count; index++) {
        if (!check_range(key, query.positions[index], 1, status)) {
            return false;
        }
    }
    query.base = lk_reference_number(key, 0);
    return query.count == 0 || store->backend->read_sketches(store->state, &query, status);
}

typedef struct sketch_copy {
    lk_buffer *bytes;
    bool found;
} sketch_copy;

static bool copy_sketch(void *context, size_t index, lk_bytes coarse, lk_bytes fine) {
    (void)index;
    sketch_copy *copy = context;
    copy->found = true;
    return lk_buffer_append(copy->bytes, coarse.data, coarse.size) &&
           lk_buffer_append(copy->bytes, fine.data, fine.size);
}

bool lk_store_read_sketch(lk_store *store, uint32_t key, uint64_t position, lk_sketch_part part,
                          lk_buffer *bytes, bool *found, lk_status *status) {
    size_t size = bytes->size;
    sketch_copy copy = {.bytes = bytes};
    lk_sketch_query query = {
        .positions = &position, .count = 1, .part = part, .visit = copy_sketch, .context = &copy};
    bool read = read_sketches(store, key, query, status);
    bytes->size = read ? bytes->size : size;
    *found = read && copy.found;
    return read;
}

typedef struct coarse_visit {
    lk_coarse_visitor *visit;
    void *context;
} coarse_visit;

static bool visit_coarse(void *context, size_t index, lk_bytes coarse, lk_bytes fine) {
    (void)fine;
    const coarse_visit *caller = context;
    caller->visit(caller->context, index, coarse);
    return true;
}

bool lk_store_read_coarse(lk_store *store, uint32_t key, const uint64_t *positions, size_t count,
                          lk_coarse_visitor *visit, void *context, lk_status *status) {
    coarse_visit caller = {visit, context};
    lk_sketch_query query = {.positions = positions,
                             .count = count,
                             .part = LK_COARSE_PART,
                             .visit = visit_coarse,
                             .context = &caller};
    return read_sketches(store, key, query, status);
}
