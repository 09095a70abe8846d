/* Where to look for an id, or in a second table for a digest. A table holds only hashes, and serves
 * every view of a collection at once: what it offers must be checked against the view in hand.
 *
 * Any thread may use it. */
#ifndef LOOKALIKE_COLLECTION_IDS_H
#define LOOKALIKE_COLLECTION_IDS_H

#include <lookalike/bytes.h>

typedef struct lk_ids lk_ids;

typedef struct lk_id_hint {
    uint64_t hash;
    uint64_t position;
} lk_id_hint;

lk_ids *lk_ids_create(void);
void lk_ids_destroy(lk_ids *ids);

/* Keyed for each table, so that callers cannot choose ids that collide. */
uint64_t lk_ids_hash(const lk_ids *ids, lk_bytes id);

/* Makes room for about `count` in all. False when out of memory. */
bool lk_ids_reserve(lk_ids *ids, uint64_t count);

/* Adding several at once overlaps their cache misses. False when out of memory: the hint that
 * failed, and those after it, were not added. */
bool lk_ids_add(lk_ids *ids, const lk_id_hint *hints, size_t count);

/* Undoes one lk_ids_add of this hint. */
void lk_ids_remove(lk_ids *ids, lk_id_hint hint);

/* Offers each position that was added with this hash, and perhaps others, until one `fits`. */
bool lk_ids_find(lk_ids *ids, uint64_t hash, bool (*fits)(void *context, uint64_t position),
                 void *context);

/* ---- Digests, by their fingerprints ---- */

/* A table lists only so many references with one fingerprint, or each would slow the next. */
enum { LK_MOST_DIGEST_HINTS = 16 };

typedef struct lk_digest_hints {
    /* In rising order. */
    uint64_t positions[LK_MOST_DIGEST_HINTS];
    size_t count;
    /* There have been too many, so others may have the fingerprint too. */
    bool partial;
} lk_digest_hints;

/* One thread at a time adds. False when out of memory. */
bool lk_digests_add(lk_ids *digests, uint32_t fingerprint, uint64_t position);
void lk_digests_remove(lk_ids *digests, uint32_t fingerprint, uint64_t position);
void lk_digests_find(lk_ids *digests, uint32_t fingerprint, lk_digest_hints *hints);

#endif
