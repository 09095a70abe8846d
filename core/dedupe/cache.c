/* The --cache file: hashes and verification results of unchanged files, in SQLite. */
#include "dedupe/internal.h"
#include "image/image.h"
#include "verify/verify.h"

#include <lookalike/clock.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

/* The application id is "LkHc". Both numbers are in the file's header, at these offsets. */
#define APPLICATION_ID "1282099299"
#define FORMAT "2"
enum { FORMAT_OFFSET = 60, APPLICATION_OFFSET = 68, HEADER_BYTES = 100 };

/* Flags in the column of the quality. */
enum { QUALITY_MASK = 255, FITTED_SCALE = 1 << 8, DAMAGED = 1 << 9 };

enum { WAIT_NS = 500000000, BUSY_MS = 10000, BUSY_STEP_MS = 10 };

/* Format 1 lacked only the notes and the indexes, so this migrates it too. */
static const char CREATE[] =
    "BEGIN IMMEDIATE;"
    "PRAGMA application_id = " APPLICATION_ID ";"
    "PRAGMA user_version = " FORMAT ";"
    "CREATE TABLE IF NOT EXISTS hashes ("
    "  location BLOB NOT NULL, member INTEGER NOT NULL,"
    "  algorithm INTEGER NOT NULL, version INTEGER NOT NULL, decoding INTEGER NOT NULL,"
    "  inode INTEGER, file_size INTEGER, modified_ns INTEGER, changed_ns INTEGER,"
    "  hash TEXT, quality INTEGER, width INTEGER, height INTEGER, size INTEGER, sha256 BLOB,"
    "  UNIQUE (location, member, algorithm, version, decoding));"
    /* With the algorithm, or each of many equal files would pass over all of another's rows. */
    "CREATE INDEX IF NOT EXISTS by_inode"
    "  ON hashes (inode, member, changed_ns, algorithm, version, decoding);"
    "CREATE INDEX IF NOT EXISTS by_digest ON hashes (sha256, algorithm, version, decoding);"
    "CREATE TABLE IF NOT EXISTS notes ("
    "  topic INTEGER NOT NULL, version INTEGER NOT NULL, ids BLOB NOT NULL, note BLOB NOT NULL,"
    "  crc32 INTEGER NOT NULL, UNIQUE (ids, topic, version));"
    "COMMIT;"
    /* Last, so that the header is never only in the write-ahead log. */
    "PRAGMA journal_mode = WAL;"
    "PRAGMA synchronous = NORMAL";

/* All three take a key's parameters. */
#define SELECT_HASH                                                                                \
    "SELECT hash, quality, width, height, size, sha256,"                                           \
    " rowid, location, inode, file_size, modified_ns, changed_ns FROM hashes"                      \
    " WHERE algorithm = ?3 AND version = ?4 AND decoding = ?5 AND "
#define SAME_STAMP                                                                                 \
    "member = ?2 AND inode = ?6 AND file_size = ?7 AND modified_ns = ?8 AND changed_ns = ?9"

static const char FIND[] = SELECT_HASH "location = ?1 AND " SAME_STAMP;
static const char FIND_BY_STAMP[] = SELECT_HASH SAME_STAMP " LIMIT 8";
static const char FIND_BY_DIGEST[] = SELECT_HASH "sha256 = ?10 LIMIT 8";

enum { ROWID_COLUMN = 6, LOCATION_COLUMN, STAMP_COLUMN, DIGEST_PARAMETER = 10 };

static const char FORGET[] = "DELETE FROM hashes WHERE rowid = ?";

static const char PUT[] =
    "INSERT OR REPLACE INTO hashes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

static const char FIND_NOTE[] =
    "SELECT note, crc32 FROM notes WHERE topic = ? AND version = ? AND ids = ?";

static const char PUT_NOTE[] = "INSERT OR REPLACE INTO notes VALUES (?, ?, ?, ?, ?)";

typedef struct row {
    struct row *next;
    /* 0 for a hash. */
    lk_note_topic topic;
    union {
        struct {
            lk_file_cache_key key;
            lk_bytes hex;
            /* The quality, the width, the height and the file's size. */
            uint64_t numbers[4];
            uint8_t sha256[LK_SHA256_BYTES];
            bool has_sha256;
            int64_t former_row;
        };
        struct {
            lk_bytes ids;
            lk_bytes note;
        };
    };
    char bytes[];
} row;

struct lk_file_cache {
    char *location;
    lk_file_stamp stamp;
    const lk_algorithm *algorithm;
    lk_decoding decoding;

    pthread_mutex_t lock;
    sqlite3 *database;
    sqlite3_stmt *find;
    sqlite3_stmt *find_by_stamp;
    sqlite3_stmt *find_by_digest;
    sqlite3_stmt *put;
    sqlite3_stmt *forget;
    sqlite3_stmt *find_note;
    sqlite3_stmt *put_note;
    /* Rows wait here, not in an open transaction, which would lock other processes out. */
    row *first;
    row **end;
    uint64_t due_ns;
    lk_status failure;
};

static bool fail(lk_file_cache *cache) {
    int code = sqlite3_errcode(cache->database);
    bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
    return lk_fail(&cache->failure, damaged ? LK_DATA_LOSS : LK_UNAVAILABLE, "cache_failed",
                   "cannot use the cache (%s%s): %s", sqlite3_errmsg(cache->database),
                   damaged ? "; delete it" : "", cache->location);
}

/* Reads the header itself, because SQLite may write to a database merely by opening it. A new file
 * is private, since coarse levels are small pictures. */
static bool check_file(const char *path, lk_status *status) {
    int file = open(path, O_RDWR | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    if (file < 0) {
        return lk_fail(status, LK_UNAVAILABLE, "cache_failed", "cannot open the cache (%s): %s",
                       strerror(errno), path);
    }
    struct stat state;
    uint8_t header[HEADER_BYTES] = {0};
    bool is_plain = fstat(file, &state) == 0 && S_ISREG(state.st_mode);
    ssize_t size = is_plain ? pread(file, header, sizeof header, 0) : -1;
    close(file);
    if (size == 0) {
        return true;
    }
    if (memcmp(header, "SQLite format 3", 16) != 0 ||
        lk_big_32(header + APPLICATION_OFFSET) != strtoul(APPLICATION_ID, NULL, 10)) {
        return lk_fail(status, LK_FAILED_PRECONDITION, "not_a_cache",
                       "the cache must be a new file or an earlier cache, and this is neither: %s",
                       path);
    }
    return lk_big_32(header + FORMAT_OFFSET) <= strtoul(FORMAT, NULL, 10) ||
           lk_fail(status, LK_FAILED_PRECONDITION, "cache_too_new",
                   "the cache has format %u, and this version reads up to " FORMAT ": %s",
                   lk_big_32(header + FORMAT_OFFSET), path);
}

/* A change of journal mode ignores the busy timeout, so it is retried here. */
static bool create_tables(lk_file_cache *cache) {
    int code = SQLITE_BUSY;
    uint64_t deadline = lk_monotonic_ns() + BUSY_MS * UINT64_C(1000000);
    while ((code = sqlite3_exec(cache->database, CREATE, NULL, NULL, NULL)) == SQLITE_BUSY &&
           sqlite3_get_autocommit(cache->database) && lk_monotonic_ns() < deadline) {
        sqlite3_sleep(BUSY_STEP_MS);
    }
    return code == SQLITE_OK;
}

static bool prepare(lk_file_cache *cache, const char *text, sqlite3_stmt **statement) {
    return sqlite3_prepare_v2(cache->database, text, -1, statement, NULL) == SQLITE_OK;
}

static bool connect_to(lk_file_cache *cache, const char *path) {
    struct stat state;
    cache->location = realpath(path, NULL);
    if (cache->location == NULL || stat(cache->location, &state) != 0) {
        return lk_fail(&cache->failure, LK_UNAVAILABLE, "cache_failed",
                       "cannot open the cache (%s): %s", strerror(errno), path);
    }
    cache->stamp = lk_stamp_of(&state);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    return (sqlite3_open_v2(cache->location, &cache->database, flags, NULL) == SQLITE_OK &&
            sqlite3_busy_timeout(cache->database, BUSY_MS) == SQLITE_OK && create_tables(cache) &&
            prepare(cache, FIND, &cache->find) && prepare(cache, PUT, &cache->put) &&
            prepare(cache, FIND_BY_STAMP, &cache->find_by_stamp) &&
            prepare(cache, FIND_BY_DIGEST, &cache->find_by_digest) &&
            prepare(cache, FORGET, &cache->forget) &&
            prepare(cache, FIND_NOTE, &cache->find_note) &&
            prepare(cache, PUT_NOTE, &cache->put_note)) ||
           fail(cache);
}

lk_file_cache *lk_file_cache_open(const char *path, const lk_hash_options *hashing,
                                  lk_status *status) {
    const lk_algorithm *algorithm = lk_algorithm_find(hashing->algorithm, status);
    if (algorithm == NULL || !check_file(path, status)) {
        return NULL;
    }
    lk_file_cache *cache = malloc(sizeof *cache);
    if (cache == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    *cache = (lk_file_cache){
        .algorithm = algorithm,
        .decoding = hashing->decoding != 0 ? hashing->decoding : LK_DECODING_DISPLAYED,
        .end = &cache->first,
    };
    pthread_mutex_init(&cache->lock, NULL);
    if (!connect_to(cache, path)) {
        *status = cache->failure;
        lk_file_cache_close(cache);
        return NULL;
    }
    return cache;
}

bool lk_file_cache_owns(const lk_file_cache *cache, const char *location,
                        const lk_file_stamp *stamp) {
    if (stamp->device == cache->stamp.device && stamp->inode == cache->stamp.inode) {
        return true;
    }
    size_t length = strlen(cache->location);
    if (strncmp(location, cache->location, length) != 0) {
        return false;
    }
    const char *ending = location + length;
    return strcmp(ending, "-wal") == 0 || strcmp(ending, "-shm") == 0 ||
           strcmp(ending, "-journal") == 0;
}

/* Binds from parameter `at` on, and returns the next one. */
static int bind_numbers(sqlite3_stmt *statement, int at, const uint64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sqlite3_bind_int64(statement, at++, (sqlite3_int64)numbers[i]);
    }
    return at;
}

/* The device is left out, as its number can change from one mount to the next. */
static int bind_key(const lk_file_cache *cache, sqlite3_stmt *statement,
                    const lk_file_cache_key *key) {
    sqlite3_bind_blob64(statement, 1, key->location, strlen(key->location), SQLITE_STATIC);
    const uint64_t numbers[] = {
        key->member,      cache->algorithm->id, cache->algorithm->version, cache->decoding,
        key->stamp.inode, key->stamp.size,      key->stamp.modified_ns,    key->stamp.changed_ns};
    return bind_numbers(statement, 2, numbers, sizeof numbers / sizeof numbers[0]);
}

/* The cache's format has hashes as hex. `hash` may be `hex.data`. */
static bool decode_hash(const lk_file_cache *cache, lk_bytes hex, uint8_t *hash) {
    return hex.size == 2 * lk_signature_bytes(cache->algorithm) &&
           lk_hex_decode(hex, hash) == hex.size;
}

static bool read_value(const lk_file_cache *cache, sqlite3_stmt *found,
                       lk_file_cache_value *value) {
    lk_bytes hex = {.data = sqlite3_column_text(found, 0)};
    hex.size = (size_t)sqlite3_column_bytes(found, 0);
    if (hex.data == NULL || !decode_hash(cache, hex, value->hashed.bytes)) {
        return false;
    }
    value->hashed.size = hex.size / 2;
    uint32_t quality = (uint32_t)sqlite3_column_int64(found, 1);
    value->hashed.quality = quality & QUALITY_MASK;
    value->has_fixed_scale = cache->decoding == LK_DECODING_DISPLAYED && !(quality & FITTED_SCALE);
    value->hashed.image = (lk_image_info){.width = (uint32_t)sqlite3_column_int64(found, 2),
                                          .height = (uint32_t)sqlite3_column_int64(found, 3),
                                          .is_damaged = (quality & DAMAGED) != 0};
    value->size = (uint64_t)sqlite3_column_int64(found, 4);
    const void *digest = sqlite3_column_blob(found, 5);
    value->has_sha256 = digest != NULL && sqlite3_column_bytes(found, 5) == LK_SHA256_BYTES;
    if (value->has_sha256) {
        memcpy(value->sha256, digest, LK_SHA256_BYTES);
    }
    return true;
}

/* Whether the row's file is no longer where it was, or no longer as it was. The row of a mere copy
 * is not taken over. */
static bool is_orphan(sqlite3_stmt *found) {
    const char *location = (const char *)sqlite3_column_text(found, LOCATION_COLUMN);
    struct stat state;
    if (location == NULL || stat(location, &state) != 0) {
        return location != NULL;
    }
    lk_file_stamp now = lk_stamp_of(&state);
    const uint64_t numbers[] = {now.inode, now.size, now.modified_ns, now.changed_ns};
    bool differs = false;
    for (int i = 0; i < 4; i++) {
        differs |= (uint64_t)sqlite3_column_int64(found, STAMP_COLUMN + i) != numbers[i];
    }
    return differs;
}

/* Another file system may use the same inode number, so the name must agree too. */
static bool has_name_of(sqlite3_stmt *found, const lk_file_cache_key *key) {
    const char *location = (const char *)sqlite3_column_text(found, LOCATION_COLUMN);
    return location != NULL && strcmp(basename(location), basename(key->location)) == 0;
}

/* The caller holds the lock. */
static bool find_row(lk_file_cache *cache, sqlite3_stmt *query, const lk_file_cache_key *key,
                     lk_file_cache_value *value) {
    if (cache->failure.code != LK_OK) {
        return false;
    }
    bind_key(cache, query, key);
    bool has_moved = query != cache->find;
    int code = sqlite3_step(query);
    while (code == SQLITE_ROW && has_moved &&
           !((query == cache->find_by_digest || has_name_of(query, key)) && is_orphan(query))) {
        code = sqlite3_step(query);
    }
    bool found =
        code == SQLITE_ROW ? read_value(cache, query, value) : code != SQLITE_DONE && fail(cache);
    value->former_row = found && has_moved ? sqlite3_column_int64(query, ROWID_COLUMN) : 0;
    sqlite3_reset(query);
    return found;
}

/* A time with no milliseconds hints at FAT, or at an image whose times were all set alike. */
static bool has_slow_clock(const lk_file_stamp *stamp) {
    return stamp->changed_ns % 1000000 == 0;
}

bool lk_file_cache_find_hash(lk_file_cache *cache, const lk_file_cache_key *key,
                             lk_file_cache_value *value) {
    pthread_mutex_lock(&cache->lock);
    bool found =
        find_row(cache, cache->find, key, value) ||
        (!has_slow_clock(&key->stamp) && find_row(cache, cache->find_by_stamp, key, value));
    pthread_mutex_unlock(&cache->lock);
    return found;
}

bool lk_file_cache_find_digest(lk_file_cache *cache, const lk_file_cache_key *key,
                               const uint8_t *digest, lk_file_cache_value *value) {
    pthread_mutex_lock(&cache->lock);
    sqlite3_bind_blob(cache->find_by_digest, DIGEST_PARAMETER, digest, LK_SHA256_BYTES,
                      SQLITE_STATIC);
    bool found = find_row(cache, cache->find_by_digest, key, value);
    pthread_mutex_unlock(&cache->lock);
    return found;
}

/* A file can change twice within one tick of its file system's clock, and keep its stamp. */
bool lk_stamp_is_reliable(const lk_file_stamp *stamp, uint64_t opened_ms) {
    uint64_t tick_ms = has_slow_clock(stamp) ? 2000 : 12;
    uint64_t changed_ms = stamp->changed_ns / 1000000;
    return changed_ms + tick_ms < opened_ms || changed_ms > lk_unix_ms() + tick_ms;
}

void lk_file_cache_id(const lk_file_cache_key *key, const lk_file_cache_value *value, uint8_t *id) {
    if (value->has_sha256) {
        memcpy(id, value->sha256, LK_CACHE_ID_BYTES);
        return;
    }
    struct {
        uint8_t location[LK_SHA256_BYTES];
        uint64_t numbers[5];
    } named = {.numbers = {key->member, key->stamp.inode, key->stamp.size, key->stamp.modified_ns,
                           key->stamp.changed_ns}};
    lk_digest(lk_bytes_of(key->location), named.location);
    uint8_t digest[LK_SHA256_BYTES];
    lk_digest((lk_bytes){(const uint8_t *)&named, sizeof named}, digest);
    memcpy(id, digest, LK_CACHE_ID_BYTES);
}

/* The version of the code that makes notes of this topic. */
static uint64_t version_of(const lk_file_cache *cache, lk_note_topic topic) {
    switch (topic) {
    case LK_NOTE_FACTS:
        return LK_FACTS_VERSION;
    case LK_NOTE_DETAIL_HASH:
    case LK_NOTE_MIDDLE_HASH:
        return (uint64_t)cache->algorithm->id << 40 | (uint64_t)cache->decoding << 32 |
               cache->algorithm->version;
    case LK_NOTE_COMPARISON:
        /* Keypoints align more pairs, and which are used depends on the decoding. */
        return (cache->algorithm == &lk_keypoints_algorithm ? (uint64_t)cache->decoding << 32 : 0) |
               LK_VERIFIER_VERSION;
    case LK_NOTE_DETAIL:
        return (uint64_t)LK_VERIFIER_VERSION << 32 | LK_DETAIL_VERSION;
    default:
        return LK_VERIFIER_VERSION;
    }
}

static void bind_topic(const lk_file_cache *cache, sqlite3_stmt *statement, lk_note_topic topic,
                       lk_bytes ids) {
    int at = bind_numbers(statement, 1, (const uint64_t[]){topic, version_of(cache, topic)}, 2);
    sqlite3_bind_blob64(statement, at, ids.data, ids.size, SQLITE_STATIC);
}

/* SQLite does not detect corruption within a value, and notes decide which files are deleted. */
static sqlite3_int64 checksum_of(lk_bytes ids, lk_bytes note) {
    uLong sum = crc32_z(0, ids.data, ids.size);
    return (sqlite3_int64)(note.size > 0 ? crc32_z(sum, note.data, note.size) : sum);
}

static bool read_note(sqlite3_stmt *found, lk_bytes ids, lk_buffer *note) {
    lk_bytes stored = {.data = sqlite3_column_blob(found, 0)};
    stored.size = stored.data != NULL ? (size_t)sqlite3_column_bytes(found, 0) : 0;
    note->size = 0;
    return checksum_of(ids, stored) == sqlite3_column_int64(found, 1) &&
           lk_buffer_append(note, stored.data, stored.size);
}

bool lk_file_cache_find_note(lk_file_cache *cache, lk_note_topic topic, lk_bytes ids,
                             lk_buffer *note) {
    bool found = false;
    pthread_mutex_lock(&cache->lock);
    if (cache->failure.code == LK_OK) {
        bind_topic(cache, cache->find_note, topic, ids);
        int code = sqlite3_step(cache->find_note);
        found = code == SQLITE_ROW ? read_note(cache->find_note, ids, note)
                                   : code != SQLITE_DONE && fail(cache);
        sqlite3_reset(cache->find_note);
    }
    pthread_mutex_unlock(&cache->lock);
    return found;
}

static void add_row(lk_file_cache *cache, row *added) {
    pthread_mutex_lock(&cache->lock);
    if (cache->first == NULL) {
        cache->due_ns = lk_monotonic_ns() + WAIT_NS;
    }
    *cache->end = added;
    cache->end = &added->next;
    pthread_mutex_unlock(&cache->lock);
}

void lk_file_cache_put_hash(lk_file_cache *cache, const lk_file_cache_key *key,
                            const lk_file_cache_value *value) {
    const lk_binary_hash *hashed = &value->hashed;
    size_t size = strlen(key->location) + 1;
    row *added = malloc(sizeof *added + size + 2 * hashed->size);
    if (added != NULL) {
        uint8_t *hex = (uint8_t *)added->bytes + size;
        *added = (row){
            .key = *key,
            .hex = {hex, 2 * hashed->size},
            .numbers = {hashed->quality | FITTED_SCALE | (hashed->image.is_damaged ? DAMAGED : 0U),
                        hashed->image.width, hashed->image.height, value->size},
            .has_sha256 = value->has_sha256,
            .former_row = value->former_row};
        memcpy(added->sha256, value->sha256, LK_SHA256_BYTES);
        added->key.location = memcpy(added->bytes, key->location, size);
        lk_hex_encode((lk_bytes){hashed->bytes, hashed->size}, hex);
        add_row(cache, added);
    }
}

void lk_file_cache_put_note(lk_file_cache *cache, lk_note_topic topic, lk_bytes ids,
                            lk_bytes note) {
    row *added = malloc(sizeof *added + ids.size + note.size);
    if (added != NULL) {
        *added = (row){.topic = topic};
        added->ids = (lk_bytes){memcpy(added->bytes, ids.data, ids.size), ids.size};
        added->note = (lk_bytes){memcpy(added->bytes + ids.size, note.data, note.size), note.size};
        add_row(cache, added);
    }
}

static sqlite3_stmt *bind_row(lk_file_cache *cache, const row *written) {
    if (written->topic != 0) {
        bind_topic(cache, cache->put_note, written->topic, written->ids);
        sqlite3_bind_blob64(cache->put_note, 4, written->note.data, written->note.size,
                            SQLITE_STATIC);
        sqlite3_bind_int64(cache->put_note, 5, checksum_of(written->ids, written->note));
        return cache->put_note;
    }
    int at = bind_key(cache, cache->put, &written->key);
    sqlite3_bind_text(cache->put, at, (const char *)written->hex.data, (int)written->hex.size,
                      SQLITE_STATIC);
    at = bind_numbers(cache->put, at + 1, written->numbers,
                      sizeof written->numbers / sizeof written->numbers[0]);
    sqlite3_bind_blob(cache->put, at, written->has_sha256 ? written->sha256 : NULL, LK_SHA256_BYTES,
                      SQLITE_STATIC);
    return cache->put;
}

static bool execute(lk_file_cache *cache, sqlite3_stmt *statement) {
    bool done = sqlite3_step(statement) == SQLITE_DONE || fail(cache);
    sqlite3_reset(statement);
    return done;
}

static bool write_row(lk_file_cache *cache, const row *written) {
    if (written->topic == 0 && written->former_row != 0) {
        sqlite3_bind_int64(cache->forget, 1, written->former_row);
        if (!execute(cache, cache->forget)) {
            return false;
        }
    }
    return execute(cache, bind_row(cache, written));
}

static bool run(lk_file_cache *cache, const char *statement) {
    return sqlite3_exec(cache->database, statement, NULL, NULL, NULL) == SQLITE_OK || fail(cache);
}

static void write_rows(lk_file_cache *cache) {
    if (cache->first == NULL) {
        return;
    }
    bool began = cache->failure.code == LK_OK && run(cache, "BEGIN IMMEDIATE");
    bool written = began;
    while (cache->first != NULL) {
        row *next = cache->first->next;
        written = written && write_row(cache, cache->first);
        free(cache->first);
        cache->first = next;
    }
    cache->end = &cache->first;
    if (began && !(written && run(cache, "COMMIT"))) {
        sqlite3_exec(cache->database, "ROLLBACK", NULL, NULL, NULL);
    }
}

void lk_file_cache_flush_if_due(lk_file_cache *cache) {
    if (pthread_mutex_trylock(&cache->lock) == 0) {
        if (lk_monotonic_ns() >= cache->due_ns) {
            write_rows(cache);
        }
        pthread_mutex_unlock(&cache->lock);
    }
}

bool lk_file_cache_flush(lk_file_cache *cache, lk_status *status) {
    pthread_mutex_lock(&cache->lock);
    write_rows(cache);
    bool sound = cache->failure.code == LK_OK;
    if (!sound) {
        *status = cache->failure;
    }
    pthread_mutex_unlock(&cache->lock);
    return sound;
}

void lk_file_cache_close(lk_file_cache *cache) {
    if (cache != NULL) {
        write_rows(cache);
        sqlite3_finalize(cache->find);
        sqlite3_finalize(cache->find_by_stamp);
        sqlite3_finalize(cache->find_by_digest);
        sqlite3_finalize(cache->put);
        sqlite3_finalize(cache->forget);
        sqlite3_finalize(cache->find_note);
        sqlite3_finalize(cache->put_note);
        sqlite3_close(cache->database);
        pthread_mutex_destroy(&cache->lock);
        free(cache->location);
        free(cache);
    }
}

bool lk_file_cache_find_noted_hash(lk_file_cache *cache, lk_note_topic topic, lk_bytes id,
                                   lk_buffer *hash) {
    if (!lk_file_cache_find_note(cache, topic, id, hash)) {
        return false;
    }
    lk_bytes hex = {hash->data, hash->size};
    hash->size /= 2;
    return hex.size == 0 || decode_hash(cache, hex, hash->data);
}

void lk_file_cache_put_noted_hash(lk_file_cache *cache, lk_note_topic topic, lk_bytes id,
                                  lk_bytes hash) {
    uint8_t hex[2 * LK_MAX_HASH_BYTES];
    lk_hex_encode(hash, hex);
    lk_file_cache_put_note(cache, topic, id, (lk_bytes){hex, 2 * hash.size});
}
