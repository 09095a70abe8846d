/* The SQLite backend's transactions. */
#include "store/disk.h"

#include "store/format.h"

static const char *const statement_text[LK_WRITE_STATEMENT_COUNT] = {
    [LK_WRITE_BEGIN] = "BEGIN IMMEDIATE",
    [LK_WRITE_COMMIT] = "COMMIT",
    [LK_WRITE_ROLLBACK] = "ROLLBACK",
    [LK_WRITE_PUT_COLLECTION] = ("REPLACE INTO collection (key, name, algorithm, decoding,"
                                 " algorithm_version, threshold, ttl_seconds, max_references,"
                                 " accept, no_sketches) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"),
    [LK_WRITE_FORGET_COLLECTION] = "DELETE FROM collection WHERE key = ?",
    [LK_WRITE_INSERT] = ("INSERT INTO reference (number, id, signature, stored_at_ms,"
                         " lease_until_ms, digest, extras) VALUES (?, ?, ?, ?, ?, ?, ?)"),
    [LK_WRITE_REMOVE_REFERENCES] = "DELETE FROM reference WHERE number BETWEEN ? AND ?",
    [LK_WRITE_END_LEASE] = ("UPDATE reference SET lease_until_ms = 0,"
                            " extras = extras >> 32 << 32 | ?2 WHERE number = ?1"),
    [LK_WRITE_PUT_PAYLOAD] = "REPLACE INTO payload (number, bytes) VALUES (?, ?)",
    [LK_WRITE_REMOVE_PAYLOADS] = "DELETE FROM payload WHERE number BETWEEN ? AND ?",
    [LK_WRITE_INSERT_SKETCH] =
        "INSERT INTO sketch (number, padding, coarse, fine) VALUES (?, zeroblob(?), ?, ?)",
    [LK_WRITE_FIND_SKETCH] = "SELECT 1 FROM sketch WHERE number BETWEEN ? AND ?",
    [LK_WRITE_REMOVE_SKETCHES] = "DELETE FROM sketch WHERE number BETWEEN ? AND ?",
};

int lk_disk_prepare_writes(lk_disk *disk) {
    int result = SQLITE_OK;
    for (size_t index = 0; index < LK_WRITE_STATEMENT_COUNT && result == SQLITE_OK; index++) {
        result =
            lk_database_prepare(disk->connection, statement_text[index], &disk->statements[index]);
    }
    if (result == SQLITE_OK) {
        result = lk_database_answers(disk->connection, "SELECT EXISTS (SELECT 1 FROM sketch)", "1",
                                     &disk->may_have_sketches);
    }
    return result;
}

static void bind_number(sqlite3_stmt *statement, int parameter, uint64_t number) {
    sqlite3_bind_int64(statement, parameter, (sqlite3_int64)number);
}

/* Borrows the bytes, so it allocates nothing. A NULL pointer would bind NULL, not an empty blob. */
static void bind_bytes(sqlite3_stmt *statement, int parameter, lk_bytes bytes) {
    const void *data = bytes.size > 0 ? (const void *)bytes.data : "";
    sqlite3_bind_blob64(statement, parameter, data, bytes.size, SQLITE_STATIC);
}

static bool fail_write(lk_disk *disk, int result, lk_status *status) {
    return lk_disk_fail(disk, result, "write to", NULL, status);
}

static bool run(lk_disk *disk, sqlite3_stmt *statement, lk_status *status) {
    int result = lk_database_step(statement);
    bool done = result == SQLITE_DONE || fail_write(disk, result, status);
    sqlite3_reset(statement);
    return done;
}

static bool run_on_range(lk_disk *disk, lk_write_statement which, uint64_t first, uint64_t last,
                         lk_status *status) {
    sqlite3_stmt *statement = disk->statements[which];
    bind_number(statement, 1, first);
    bind_number(statement, 2, last);
    return run(disk, statement, status);
}

static bool put_payload(lk_disk *disk, uint64_t number, lk_bytes payload, lk_status *status) {
    sqlite3_stmt *statement = disk->statements[LK_WRITE_PUT_PAYLOAD];
    bind_number(statement, 1, number);
    bind_bytes(statement, 2, payload);
    return run(disk, statement, status);
}

static bool insert_sketch(lk_disk *disk, uint64_t number, lk_bytes coarse, lk_bytes fine,
                          lk_status *status) {
    sqlite3_stmt *statement = disk->statements[LK_WRITE_INSERT_SKETCH];
    bind_number(statement, 1, number);
    bind_number(statement, 2, lk_sketch_padding(coarse.size, fine.size));
    bind_bytes(statement, 3, coarse);
    bind_bytes(statement, 4, fine);
    disk->inserted_sketch = disk->may_have_sketches = true;
    return run(disk, statement, status);
}

/* This pragma acts when it is compiled, so it cannot be kept prepared. */
static bool set_zeroing(lk_disk *disk, bool freed_pages, lk_status *status) {
    int result = lk_database_execute(disk->connection, freed_pages ? "PRAGMA secure_delete = ON"
                                                                   : "PRAGMA secure_delete = FAST");
    return result == SQLITE_OK || fail_write(disk, result, status);
}

static bool remove_sketches(lk_disk *disk, uint64_t first, uint64_t last, lk_status *status) {
    sqlite3_stmt *find = disk->statements[LK_WRITE_FIND_SKETCH];
    bind_number(find, 1, first);
    bind_number(find, 2, last);
    int result = lk_database_step(find);
    bool searched =
        result == SQLITE_ROW || result == SQLITE_DONE || fail_write(disk, result, status);
    sqlite3_reset(find);
    if (result != SQLITE_ROW) {
        return searched;
    }
    disk->removed_sketch = true;
    return set_zeroing(disk, true, status) &&
           run_on_range(disk, LK_WRITE_REMOVE_SKETCHES, first, last, status) &&
           set_zeroing(disk, false, status);
}

bool lk_disk_begin(void *state, lk_status *status) {
    lk_disk *disk = state;
    /* Here and not after the commit, whose answers need not wait for it. */
    lk_log_trim(&disk->log);
    return run(disk, disk->statements[LK_WRITE_BEGIN], status);
}

bool lk_disk_put_collection(void *state, const lk_stored_collection *collection,
                            lk_status *status) {
    lk_disk *disk = state;
    sqlite3_stmt *statement = disk->statements[LK_WRITE_PUT_COLLECTION];
    bind_number(statement, 1, collection->key);
    bind_bytes(statement, 2, collection->name);
    bind_number(statement, 3, collection->algorithm);
    bind_number(statement, 4, collection->decoding);
    bind_number(statement, 5, collection->algorithm_version);
    bind_number(statement, 6, collection->threshold);
    bind_number(statement, 7, collection->ttl_seconds);
    bind_number(statement, 8, collection->max_references);
    bind_number(statement, 9, collection->accept);
    bind_number(statement, 10, collection->no_sketches);
    return run(disk, statement, status);
}

bool lk_disk_forget_collection(void *state, uint32_t key, lk_status *status) {
    lk_disk *disk = state;
    sqlite3_stmt *statement = disk->statements[LK_WRITE_FORGET_COLLECTION];
    bind_number(statement, 1, key);
    return run(disk, statement, status);
}

bool lk_disk_insert(void *state, uint64_t number, const lk_stored_reference *reference,
                    lk_status *status) {
    lk_disk *disk = state;
    sqlite3_stmt *statement = disk->statements[LK_WRITE_INSERT];
    bind_number(statement, 1, number);
    bind_bytes(statement, 2, reference->id);
    bind_bytes(statement, 3, reference->signature);
    bind_number(statement, 4, reference->stored_at_ms);
    bind_number(statement, 5, reference->lease_until_ms);
    bind_bytes(statement, 6, reference->digest);
    lk_extras extras = {.payload_size = (uint32_t)reference->payload.size,
                        .sketch_size = (uint32_t)(reference->coarse.size + reference->fine.size),
                        .hashed_here = reference->hashed_here,
                        .quality = reference->quality};
    bind_number(statement, 7, lk_extras_pack(extras));
    return run(disk, statement, status) &&
           (extras.sketch_size == 0 ||
            insert_sketch(disk, number, reference->coarse, reference->fine, status)) &&
           (reference->payload.size == 0 || put_payload(disk, number, reference->payload, status));
}

bool lk_disk_remove(void *state, uint64_t first, uint64_t last, lk_status *status) {
    lk_disk *disk = state;
    return run_on_range(disk, LK_WRITE_REMOVE_REFERENCES, first, last, status) &&
           run_on_range(disk, LK_WRITE_REMOVE_PAYLOADS, first, last, status) &&
           (!disk->may_have_sketches || remove_sketches(disk, first, last, status));
}

bool lk_disk_set_payload(void *state, uint64_t number, lk_bytes payload, lk_status *status) {
    lk_disk *disk = state;
    sqlite3_stmt *statement = disk->statements[LK_WRITE_END_LEASE];
    bind_number(statement, 1, number);
    bind_number(statement, 2, payload.size);
    if (!run(disk, statement, status)) {
        return false;
    }
    /* A payload without a reference would never be removed. */
    if (payload.size == 0 || sqlite3_changes(disk->connection) == 0) {
        return run_on_range(disk, LK_WRITE_REMOVE_PAYLOADS, number, number, status);
    }
    return put_payload(disk, number, payload, status);
}

bool lk_disk_commit(void *state, lk_status *status) {
    lk_disk *disk = state;
    bool committed = run(disk, disk->statements[LK_WRITE_COMMIT], status);
    if (committed) {
        disk->log.holds_removed_sketch |= disk->removed_sketch;
        disk->inserted_sketch = disk->removed_sketch = false;
    } else {
        disk->log.holds_failed_commit = true;
    }
    return committed;
}

void lk_disk_rollback(void *state) {
    lk_disk *disk = state;
    /* A large transaction spills into the log before it commits. */
    disk->log.holds_removed_sketch |= disk->inserted_sketch;
    disk->inserted_sketch = disk->removed_sketch = false;
    /* After some failures SQLite has already rolled back. */
    if (!sqlite3_get_autocommit(disk->connection)) {
        sqlite3_step(disk->statements[LK_WRITE_ROLLBACK]);
        sqlite3_reset(disk->statements[LK_WRITE_ROLLBACK]);
    }
    if (sqlite3_get_autocommit(disk->connection)) {
        lk_log_erase_failed_commit(&disk->log);
    }
}
