/* Opens and closes the SQLite backend. */
#include "store/disk.h"

#include "store/failure.h"
#include "store/format.h"
#include "store/inspect.h"

#include <stdlib.h>

/* Writes touch the two ends of a collection and loading reads each page once, so a larger cache
 * buys nothing. Zeroing freed pages, which some builds do, would copy every removed payload's
 * pages through the log, so only the removal of sketches turns it on. */
static const char settings[] = "PRAGMA synchronous = FULL;"
                               "PRAGMA fullfsync = ON;"
                               "PRAGMA cache_size = -512;"
                               "PRAGMA secure_delete = FAST;"
                               "PRAGMA temp_store = MEMORY;";

bool lk_disk_fail(lk_disk *disk, int result, const char *action, const char *path,
                  lk_status *status) {
    lk_fail_sqlite(status, result, action, path);
    disk->trusted = disk->trusted && status->code != LK_DATA_LOSS;
    return false;
}

static void disk_close(void *state) {
    lk_disk *disk = state;
    bool readers_met_damage = disk->readers != NULL && lk_readers_met_damage(disk->readers);
    /* Only the last connection to close folds the log in, and a reading one cannot. */
    lk_readers_destroy(disk->readers);
    for (size_t index = 0; index < LK_WRITE_STATEMENT_COUNT; index++) {
        sqlite3_finalize(disk->statements[index]);
    }
    if (disk->connection != NULL && (!disk->trusted || readers_met_damage)) {
        sqlite3_db_config(disk->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    }
    sqlite3_close(disk->connection);
    lk_folder_release(&disk->folder);
    free(disk);
}

static bool create_if_missing(const lk_folder *folder, lk_status *status) {
    bool exists = false;
    int64_t copy_size = 0;
    if (!lk_inspect(folder, &exists, status)) {
        return false;
    }
    if (exists) {
        return true;
    }
    if (!lk_folder_file_size(folder, LK_COPY_NAME, &copy_size, status)) {
        return false;
    }
    if (copy_size >= 0) {
        return lk_fail(status, LK_DATA_LOSS, "store_damaged",
                       "%s holds " LK_COPY_NAME ", a backup that was interrupted. Back up again, "
                       "or use another backup",
                       lk_path_excerpt(folder->path));
    }
    return lk_format_create(folder, status);
}

static bool connect_writer(lk_disk *disk, lk_status *status) {
    const char *path = lk_folder_file(&disk->folder, LK_DATABASE_NAME, &disk->path);
    const char *action = "open";
    bool logged = false;
    int result = lk_database_open(path, true, &disk->connection);
    if (result == SQLITE_OK) {
        result = lk_database_execute(disk->connection, settings);
    }
    if (result == SQLITE_OK) {
        result = lk_format_migrate(disk->connection);
        action = result == SQLITE_OK ? action : "migrate";
    }
    if (result == SQLITE_OK) {
        result = lk_disk_prepare_writes(disk);
    }
    if (result == SQLITE_OK) {
        result = lk_database_answers(disk->connection, "PRAGMA journal_mode = WAL", "wal", &logged);
    }
    if (result == SQLITE_OK) {
        result = lk_log_attach(&disk->log, disk->connection);
    }
    if (result != SQLITE_OK) {
        return lk_fail_sqlite(status, result, action, path);
    }
    return logged || lk_fail(status, LK_FAILED_PRECONDITION, "folder_unusable",
                             "cannot keep a write-ahead log for %s. Use a local file system",
                             lk_path_excerpt(path));
}

void *lk_disk_open(const char *folder, lk_status *status) {
    lk_disk *disk = calloc(1, sizeof *disk);
    if (disk == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    if (lk_folder_make(&disk->folder, folder, status) && lk_folder_lock(&disk->folder, status) &&
        create_if_missing(&disk->folder, status) && connect_writer(disk, status)) {
        disk->readers = lk_readers_create(disk->path.text, status);
    }
    if (disk->readers == NULL) {
        disk_close(disk);
        return NULL;
    }
    disk->trusted = true;
    return disk;
}

static bool disk_read(void *state, uint64_t number, lk_details *details, lk_buffer *payload,
                      lk_status *status) {
    lk_disk *disk = state;
    return lk_readers_read(disk->readers, number, details, payload, status);
}

static bool disk_read_sketches(void *state, const lk_sketch_query *query, lk_status *status) {
    lk_disk *disk = state;
    return lk_readers_read_sketches(disk->readers, query, status);
}

static bool disk_needs_erasing(const void *state) {
    const lk_disk *disk = state;
    return disk->log.holds_removed_sketch;
}

static void disk_erase(void *state) {
    lk_disk *disk = state;
    lk_log_erase(&disk->log);
}

const lk_backend lk_disk_backend = {
    .close = disk_close,
    .load_collections = lk_disk_load_collections,
    .load_references = lk_disk_load_references,
    .begin = lk_disk_begin,
    .put_collection = lk_disk_put_collection,
    .forget_collection = lk_disk_forget_collection,
    .insert = lk_disk_insert,
    .remove = lk_disk_remove,
    .set_payload = lk_disk_set_payload,
    .commit = lk_disk_commit,
    .rollback = lk_disk_rollback,
    .read = disk_read,
    .read_sketches = disk_read_sketches,
    .needs_erasing = disk_needs_erasing,
    .erase = disk_erase,
};
