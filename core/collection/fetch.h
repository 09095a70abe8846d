/* Reads what verifying needs of a reference, from wherever it is: the cache, the changes that wait
 * to be committed, or the store. It needs no view, so any thread may read a candidate that the
 * working state gave. */
#ifndef LOOKALIKE_COLLECTION_FETCH_H
#define LOOKALIKE_COLLECTION_FETCH_H

#include "collection/changes.h"
#include "collection/reader.h"

typedef struct lk_fetcher {
    lk_collection *collection;
    /* Positions are those of the working state in this epoch, and not of a published one. */
    bool uncommitted;
    uint64_t epoch;
    /* The round that is being decided on this thread, or NULL. */
    const lk_changes *newest;
    bool avoids_store;
    size_t store_reads;
    /* Why a fetch failed, if it was not for `avoids_store`: the reference has left since, or
     * `status` says. */
    bool gone;
    lk_status *status;
} lk_fetcher;

lk_fetcher lk_fetcher_of(const lk_reader *reader, lk_status *status);

/* Each takes the position of a reference that has what is asked for. */
bool lk_fetch_digest(lk_fetcher *fetcher, uint64_t position, uint8_t *digest);
bool lk_fetch_signature(lk_fetcher *fetcher, uint64_t position, uint64_t *signature);

/* `space` has room for LK_MAX_COARSE_BYTES. */
bool lk_fetch_coarse(lk_fetcher *fetcher, uint64_t position, uint8_t *space, lk_bytes *coarse);

/* Appends the whole, or the fine levels to `bytes` that hold only their coarse level. */
bool lk_fetch_sketch(lk_fetcher *fetcher, uint64_t position, lk_sketch_part part, lk_buffer *bytes);

#endif
