/* Keeps the hashes of unchanged files in an SQLite file. Any thread may use it, and several
 * processes may share the file. After a failure it knows nothing and keeps nothing. */
#ifndef LOOKALIKE_DEDUPE_CACHE_H
#define LOOKALIKE_DEDUPE_CACHE_H

#include <lookalike/scan.h>

typedef struct lk_cache lk_cache;

typedef struct lk_cache_key {
    /* Of the plain file, or of the archive. */
    const char *location;
    lk_file_stamp stamp;
    /* A member's place in its archive, from 1, since names can repeat. 0 for a plain file. */
    uint64_t member;
} lk_cache_key;

typedef struct lk_cache_value {
    lk_hashed hashed;
    uint64_t size;
    uint8_t sha256[LK_SHA256_BYTES];
    bool has_sha256;
} lk_cache_value;

/* Creates the file if it is missing or empty, and refuses one that is not a cache. */
lk_cache *lk_cache_open(const char *path, const lk_hash_options *hashing, lk_status *status);

/* Whether a file is the cache or one of its journals. Nothing else in the process may open those:
 * closing one would drop SQLite's locks. */
bool lk_cache_owns(const lk_cache *cache, const char *location, const lk_file_stamp *stamp);

bool lk_cache_find(lk_cache *cache, const lk_cache_key *key, lk_cache_value *value);

/* `opened_ms` is lk_unix_ms from before the file was opened. */
void lk_cache_put(lk_cache *cache, const lk_cache_key *key, const lk_cache_value *value,
                  uint64_t opened_ms);

/* Writes what has waited half a second. Call it often. */
void lk_cache_tend(lk_cache *cache);

/* Writes all that waits. False if the cache has failed, now or before. */
bool lk_cache_save(lk_cache *cache, lk_status *status);

/* Saves too. Accepts NULL. */
void lk_cache_close(lk_cache *cache);

#endif
