#include "store/format.h"

#include "store/database.h"
#include "store/failure.h"

#include <inttypes.h>

/* `number` is key << 43 | position. Rows therefore arrive in order, and need no index. Times and
 * limits are unsigned, and kept as the signed integer with the same bits. */
static const char schema[] =
    "PRAGMA page_size = 4096;"
    "BEGIN;"
    "CREATE TABLE collection (key INTEGER PRIMARY KEY, name BLOB, algorithm INTEGER,"
    " decoding INTEGER, algorithm_version INTEGER, threshold INTEGER, ttl_seconds INTEGER,"
    " max_references INTEGER);"
    "CREATE TABLE reference (number INTEGER PRIMARY KEY, id BLOB, signature BLOB,"
    " stored_at_ms INTEGER, lease_until_ms INTEGER, digest BLOB, payload_size INTEGER);"
    "CREATE TABLE payload (number INTEGER PRIMARY KEY, bytes BLOB);"
    "PRAGMA application_id = " LK_QUOTE_VALUE(
        LK_APPLICATION_ID) ";" LK_SET_FORMAT_VERSION "COMMIT;"
                           /* Switching to a log later would change the real file in place. */
                           "PRAGMA journal_mode = WAL;";

static bool write_schema(const char *path, lk_status *status) {
    sqlite3 *connection = NULL;
    int result = lk_database_open_draft(path, &connection);
    if (result == SQLITE_OK) {
        result = lk_database_execute(connection, schema);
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
