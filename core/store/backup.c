#include <lookalike/backup.h>

#include "store/database.h"
#include "store/failure.h"
#include "store/format.h"
#include "store/inspect.h"

static bool find_source(lk_folder *source, const char *path, lk_status *status) {
    bool exists = false;
    return lk_folder_find(source, path, status) && lk_inspect(source, &exists, status) &&
           (exists || lk_fail(status, LK_NOT_FOUND, "no_store",
                              "there is nothing to back up: %s has no " LK_DATABASE_NAME,
                              lk_path_excerpt(source->path)));
}

static bool check_vacant(const lk_folder *target, lk_status *status) {
    int64_t size = 0;
    int64_t log_size = 0;
    return lk_folder_file_size(target, LK_DATABASE_NAME, &size, status) &&
           lk_folder_file_size(target, LK_LOG_NAME, &log_size, status) &&
           ((size < 0 && log_size < 0) ||
            lk_fail(status, LK_ALREADY_EXISTS, "store_exists",
                    "%s already holds a store, and a backup never overwrites. Choose a new folder",
                    lk_path_excerpt(target->path)));
}

/* Leaves a read transaction open, which fixes the moment that is copied. */
static bool open_snapshot(const char *path, sqlite3 **connection, lk_status *status) {
    sqlite3_stmt *version = NULL;
    int result = lk_database_open(path, false, connection);
    if (result == SQLITE_OK) {
        result = lk_database_execute(*connection, "BEGIN");
    }
    if (result == SQLITE_OK) {
        result = lk_database_prepare(*connection, "PRAGMA user_version", &version);
    }
    if (result == SQLITE_OK) {
        result = lk_database_step(version);
    }
    bool opened =
        result == SQLITE_ROW
            ? lk_format_check_version(path, (uint32_t)sqlite3_column_int(version, 0), status)
            : lk_fail_sqlite(status, result, "read", path);
    sqlite3_finalize(version);
    return opened;
}

/* In one step: a copy made in several starts again whenever the source changes. */
static int copy_pages(sqlite3 *from, sqlite3 *to) {
    sqlite3_backup *backup = sqlite3_backup_init(to, "main", from, "main");
    if (backup == NULL) {
        return sqlite3_extended_errcode(to);
    }
    errno = 0;
    int result = sqlite3_backup_step(backup, -1);
    int finished = sqlite3_backup_finish(backup);
    return result == SQLITE_DONE ? finished : result;
}

static bool fail_copy(lk_status *status, int result, const char *original, const char *draft) {
    int primary = result & 0xff;
    bool in_original =
        primary == SQLITE_CORRUPT || primary == SQLITE_NOTADB || primary == SQLITE_ERROR;
    return lk_fail_sqlite(status, result, "back up to", in_original ? original : draft);
}

static bool copy(sqlite3 *snapshot, const char *original, const char *draft, lk_status *status) {
    sqlite3 *connection = NULL;
    int result = lk_database_open_draft(draft, &connection);
    if (result == SQLITE_OK) {
        result = copy_pages(snapshot, connection);
    }
    bool copied = result == SQLITE_OK || fail_copy(status, result, original, draft);
    sqlite3_close(connection);
    return copied;
}

/* Pages are copied unread, and a backup is the worst place to find damage later. */
static bool verify(const char *original, const char *draft, lk_status *status) {
    sqlite3 *connection = NULL;
    bool sound = false;
    int result = lk_database_open(draft, true, &connection);
    if (result == SQLITE_OK) {
        result = lk_database_execute(connection, "PRAGMA locking_mode = EXCLUSIVE");
    }
    if (result == SQLITE_OK) {
        result = lk_database_answers(connection, "PRAGMA quick_check(1)", "ok", &sound);
    }
    if (result == SQLITE_OK && !sound) {
        /* The check lists a page that it could not fetch as if it were corrupt. */
        result = errno == EIO || errno == ENOMEM ? SQLITE_IOERR : SQLITE_CORRUPT;
    }
    bool verified = result == SQLITE_OK || fail_copy(status, result, original, draft);
    sqlite3_close(connection);
    return verified;
}

static bool write_backup(const lk_folder *source, const lk_folder *target, lk_status *status) {
    lk_path original;
    lk_path draft;
    lk_folder_file(source, LK_DATABASE_NAME, &original);
    lk_folder_file(target, LK_COPY_NAME, &draft);
    sqlite3 *snapshot = NULL;
    bool copied = lk_folder_start_draft(target, LK_COPY_NAME, status) &&
                  open_snapshot(original.text, &snapshot, status) &&
                  copy(snapshot, original.text, draft.text, status);
    /* The server's log grows for as long as the snapshot is held. */
    sqlite3_close(snapshot);
    bool written = copied && verify(original.text, draft.text, status) &&
                   lk_folder_publish_draft(target, LK_COPY_NAME, status);
    lk_folder_discard_draft(target, LK_COPY_NAME);
    return written;
}

bool lk_backup(const char *folder, const char *destination, lk_status *status) {
    lk_folder source = {0};
    lk_folder target = {0};
    /* Vacancy is checked before the lock to leave a store's folder alone, and after to be sure. */
    bool done = find_source(&source, folder, status) &&
                lk_folder_make(&target, destination, status) && check_vacant(&target, status) &&
                lk_folder_lock(&target, status) && check_vacant(&target, status) &&
                write_backup(&source, &target, status);
    if (!done) {
        lk_folder_unmake(&target);
    }
    lk_folder_release(&source);
    lk_folder_release(&target);
    return done;
}
