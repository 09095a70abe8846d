/* Keeps the hashes of unchanged files, and what else is costly to learn of them, in an SQLite file.
 * Any thread may use it, and several processes may share the file. After a failure it knows nothing
 * and keeps nothing. */
#ifndef LOOKALIKE_DEDUPE_CACHE_H
#define LOOKALIKE_DEDUPE_CACHE_H

#include "base/buffer.h"

#include <lookalike/scan.h>

typedef struct lk_cache lk_cache;

typedef struct lk_cache_key {
    /* Of the plain file, or of the archive. */
    const char *location;
    lk_file_stamp stamp;
    /* As in lk_place. */
    uint64_t member;
} lk_cache_key;

typedef struct lk_cache_value {
    lk_hashed hashed;
    uint64_t size;
    uint8_t sha256[LK_SHA256_BYTES];
    bool has_sha256;
} lk_cache_value;

/* What a note is about. The numbers are stored. */
typedef enum lk_topic {
    LK_NOTE_FACTS = 1,
    LK_NOTE_DETAIL_HASH = 2,
    LK_NOTE_COARSE_LEVEL = 3,
    /* Of two files. */
    LK_NOTE_COMPARISON = 4,
    LK_NOTE_DETAIL = 5,
} lk_topic;

enum { LK_CACHE_ID_BYTES = 16 };

/* Creates the file if it is missing or empty, migrates one of an earlier format, and refuses one
 * that is not a cache. A process must not have one file open twice. */
lk_cache *lk_cache_open(const char *path, const lk_hash_options *hashing, lk_status *status);

/* Whether a file is the cache or one of its journals. Nothing else in the process may open those:
 * closing one would drop SQLite's locks. */
bool lk_cache_owns(const lk_cache *cache, const char *location, const lk_file_stamp *stamp);

bool lk_cache_find_hash(lk_cache *cache, const lk_cache_key *key, lk_cache_value *value);

void lk_cache_put_hash(lk_cache *cache, const lk_cache_key *key, const lk_cache_value *value);

/* Whether what was read from a file may be cached: any later change will show in its stamp.
 * `opened_ms` is lk_unix_ms from before the file was opened. */
bool lk_has_settled(const lk_file_stamp *stamp, uint64_t opened_ms);

/* Writes the LK_CACHE_ID_BYTES that stand for the key in notes. */
void lk_cache_identify(const lk_cache_key *key, uint8_t *id);

/* `ids` is one id, or two back to back. What is found replaces what `note` holds. */
bool lk_cache_find_note(lk_cache *cache, lk_topic topic, lk_bytes ids, lk_buffer *note);
void lk_cache_put_note(lk_cache *cache, lk_topic topic, lk_bytes ids, lk_bytes note);

/* Writes what has waited half a second. Call it often. */
void lk_cache_tend(lk_cache *cache);

/* Writes all that waits. False if the cache has failed, now or before. */
bool lk_cache_save(lk_cache *cache, lk_status *status);

/* Saves too. Accepts NULL. */
void lk_cache_close(lk_cache *cache);

#endif
