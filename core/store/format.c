#include "store/format.h"

#include "store/backend.h"
#include "store/failure.h"

#include <inttypes.h>

/* `number` is key << 43 | position. Rows therefore arrive in order, and need no index. Times and
 * limits are unsigned, and kept as the signed integer with the same bits. */
static const char format_1[] =
    "PRAGMA page_size = 4096;"
    "BEGIN;"
    "CREATE TABLE collection (key INTEGER PRIMARY KEY, name BLOB, algorithm INTEGER,"
    " decoding INTEGER, algorithm_version INTEGER, threshold INTEGER, ttl_seconds INTEGER,"
    " max_references INTEGER);"
    "CREATE TABLE reference (number INTEGER PRIMARY KEY, id BLOB, signature BLOB,"
    " stored_at_ms INTEGER, lease_until_ms INTEGER, digest BLOB, payload_size INTEGER);"
    "CREATE TABLE payload (number INTEGER PRIMARY KEY, bytes BLOB);"
    "PRAGMA user_version = 1;"
    "PRAGMA application_id = " LK_QUOTE_VALUE(LK_APPLICATION_ID) "; COMMIT;";

/* A new store takes this step too, so that it cannot differ from a migrated one. */
static const char format_1_to_2[] =
    "BEGIN IMMEDIATE;"
    "ALTER TABLE collection ADD COLUMN accept INTEGER DEFAULT 0;"
    "ALTER TABLE collection ADD COLUMN no_sketches INTEGER DEFAULT 0;"
    "ALTER TABLE reference RENAME COLUMN payload_size TO extras;"
    "CREATE TABLE sketch (number INTEGER PRIMARY KEY, padding BLOB, coarse BLOB, fine BLOB);"
    "PRAGMA user_version = 2;"
    "COMMIT;";

int lk_format_migrate(sqlite3 *connection) {
    bool old = false;
    int result = lk_database_answers(connection, "PRAGMA user_version", "1", &old);
    return result == SQLITE_OK && old ? lk_database_execute(connection, format_1_to_2) : result;
}

static bool write_schema(const char *path, lk_status *status) {
    sqlite3 *connection = NULL;
    int result = lk_database_open_draft(path, &connection);
    if (result == SQLITE_OK) {
        result = lk_database_execute(connection, format_1);
    }
    if (result == SQLITE_OK) {
        result = lk_format_migrate(connection);
    }
    if (result == SQLITE_OK) {
        /* Switching to a log later would change the real file in place. */
        result = lk_database_execute(connection, "PRAGMA journal_mode = WAL");
    }
    bool written = result == SQLITE_OK || lk_fail_sqlite(status, result, "create", path);
    sqlite3_close(connection);
    return written;
}

bool lk_format_create(const lk_folder *folder, lk_status *status) {
    lk_path draft;
    bool created = lk_folder_start_draft(folder, LK_NEW_NAME, status) &&
                   write_schema(lk_folder_file(folder, LK_NEW_NAME, &draft), status) &&
                   lk_folder_publish_draft(folder, LK_NEW_NAME, status);
    lk_folder_discard_draft(folder, LK_NEW_NAME);
    return created;
}

bool lk_format_check_version(const char *path, uint32_t version, lk_status *status) {
    if (version == 0) {
        return lk_fail_damaged(status, path, "it has no format version");
    }
    return version <= LK_FORMAT_VERSION ||
           lk_fail(status, LK_FAILED_PRECONDITION, "store_too_new",
                   "%s has format %" PRIu32 "; this build reads up to %d. Use a newer Lookalike",
                   lk_path_excerpt(path), version, LK_FORMAT_VERSION);
}

/* The top byte is 0, or the quality plus 1 where the server hashed the picture. */
enum { SKETCH_SIZE_SHIFT = 32, SKETCH_SIZE_MASK = 0xffffff, QUALITY_SHIFT = 56 };

uint64_t lk_extras_pack(lk_extras extras) {
    uint64_t quality = extras.hashed_here ? extras.quality + 1U : 0;
    return extras.payload_size | (uint64_t)extras.sketch_size << SKETCH_SIZE_SHIFT |
           quality << QUALITY_SHIFT;
}

bool lk_column_extras(sqlite3_stmt *row, int column, lk_extras *extras) {
    uint64_t packed = 0;
    bool typed = lk_column_number(row, column, &packed);
    uint8_t quality = (uint8_t)(packed >> QUALITY_SHIFT);
    *extras = (lk_extras){.payload_size = (uint32_t)packed,
                          .sketch_size = (packed >> SKETCH_SIZE_SHIFT) & SKETCH_SIZE_MASK,
                          .hashed_here = quality > 0,
                          .quality = quality > 0 ? quality - 1 : 0};
    return typed && extras->payload_size <= LK_STORED_VALUE_BYTES &&
           extras->sketch_size <= LK_STORED_SKETCH_BYTES && extras->quality <= LK_BEST_QUALITY;
}

/* SQLite keeps the start of a long row in the table's own page, and the rest in overflow pages.
 * It zeroes those when the row is deleted, but when it rearranges the table's pages it can leave
 * stale copies of a row's start in them. So the start must be padding. By SQLite's file format, it
 * is the least, LOCAL_BYTES, when the rest leaves under 520 bytes of its last page unused. */
enum { LOCAL_BYTES = 489, OVERFLOW_BYTES = 4092, LEAST_UNUSED = 16, MOST_UNUSED = 500 };

size_t lk_sketch_padding(size_t coarse_size, size_t fine_size) {
    /* A thumbnail is a little over one page, and padding would double it. */
    if (fine_size == 0) {
        return 0;
    }
    /* LEAST_UNUSED leaves room for the row's header. */
    size_t size = coarse_size + fine_size + LEAST_UNUSED;
    size_t unused = (OVERFLOW_BYTES - size % OVERFLOW_BYTES) % OVERFLOW_BYTES;
    return LOCAL_BYTES + (unused > MOST_UNUSED ? unused - MOST_UNUSED : 0);
}
