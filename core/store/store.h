/* What outlives the process, and what is too large to keep beside the index.
 *
 * One thread at a time loads and writes. Any thread may call lk_store_read meanwhile. */
#ifndef LOOKALIKE_STORE_STORE_H
#define LOOKALIKE_STORE_STORE_H

#include "base/buffer.h"

#include <lookalike/status.h>

/* A reference is named by its collection's key and its position, which share one 63-bit number. */
#define LK_STORE_KEY_LIMIT (UINT32_C(1) << 20)
#define LK_STORE_POSITION_LIMIT (UINT64_C(1) << 43)

enum { LK_DIGEST_BYTES = 32 };

typedef struct lk_store lk_store;

typedef struct lk_stored_collection {
    uint32_t key;
    lk_bytes name;
    /* Numbers from the contract's enums, so they never change meaning. */
    uint32_t algorithm;
    uint32_t decoding;
    uint32_t algorithm_version;
    uint32_t threshold;
    uint64_t ttl_seconds;
    uint64_t max_references;
} lk_stored_collection;

typedef struct lk_stored_reference {
    uint64_t position;
    lk_bytes id;
    lk_bytes signature;
    uint64_t stored_at_ms;
    /* When its lease runs out; 0 if it has none. */
    uint64_t lease_until_ms;
    /* LK_DIGEST_BYTES long, or empty. */
    lk_bytes digest;
    /* Loading gives the size alone, with NULL data. */
    lk_bytes payload;
} lk_stored_reference;

typedef struct lk_details {
    bool found;
    bool leased;
    bool has_digest;
    uint8_t digest[LK_DIGEST_BYTES];
} lk_details;

/* Opens the store in `folder`, making both if they are missing, and keeps other processes and
 * other handles out of it. With a NULL folder the store is in memory: it loads nothing, and holds
 * only what lk_store_read gives back. */
lk_store *lk_store_open(const char *folder, lk_status *status);

void lk_store_close(lk_store *store);

/* A visitor's bytes last until it returns. One that fails fills the status and ends the load. */
typedef bool lk_collection_visitor(void *context, const lk_stored_collection *collection,
                                   lk_status *status);
typedef bool lk_reference_visitor(void *context, const lk_stored_reference *reference,
                                  lk_status *status);

/* The visitor may call lk_store_load_references. */
bool lk_store_load_collections(lk_store *store, lk_collection_visitor *visit, void *context,
                               lk_status *status);

/* Visits in rising order of position. */
bool lk_store_load_references(lk_store *store, uint32_t key, lk_reference_visitor *visit,
                              void *context, lk_status *status);

/* Writes go between begin and commit. When any of these fails, call lk_store_rollback: nothing
 * since begin has then happened, and the store can be written again. */
bool lk_store_begin(lk_store *store, lk_status *status);
/* Adds the collection, or replaces its settings. */
bool lk_store_put_collection(lk_store *store, const lk_stored_collection *collection,
                             lk_status *status);
/* Removes the collection and its references. The key can then be used again. */
bool lk_store_drop_collection(lk_store *store, uint32_t key, lk_status *status);
bool lk_store_insert(lk_store *store, uint32_t key, const lk_stored_reference *reference,
                     lk_status *status);
/* Removes `count` references with consecutive positions. */
bool lk_store_remove(lk_store *store, uint32_t key, uint64_t first, uint64_t count,
                     lk_status *status);
/* Replaces the payload, which may be empty, and ends the lease. */
bool lk_store_set_payload(lk_store *store, uint32_t key, uint64_t position, lk_bytes payload,
                          lk_status *status);
/* Returns once the writes are durable. Readers see none of them before that. */
bool lk_store_commit(lk_store *store, lk_status *status);
void lk_store_rollback(lk_store *store);

/* Reads what is committed, and never waits for a sync. Appends the payload to `payload` unless
 * that is NULL. A reference that was given a digest, a lease or a payload, or whose payload was
 * ever set, is `found` until it is removed; any other may not be. */
bool lk_store_read(lk_store *store, uint32_t key, uint64_t position, lk_details *details,
                   lk_buffer *payload, lk_status *status);

#endif
