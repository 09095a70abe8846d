/* Reads the SQLite backend at start-up, trusting no row. */
#include "store/disk.h"

#include "store/failure.h"
#include "store/format.h"

#include <inttypes.h>
#include <stdio.h>

static bool fail_load(lk_disk *disk, int result, lk_status *status) {
    return lk_disk_fail(disk, result, "load", disk->path.text, status);
}

static bool fail_row(const lk_disk *disk, const char *table, sqlite3_stmt *row, lk_status *status) {
    char symptom[80];
    (void)snprintf(symptom, sizeof symptom, "%s %" PRId64 " is malformed", table,
                   (int64_t)sqlite3_column_int64(row, 0));
    return lk_fail_damaged(status, disk->path.text, symptom);
}

/* What a visitor finds damaged or too new is left as it is, too. */
static bool end_load(lk_disk *disk, sqlite3_stmt *rows, bool loaded, const lk_status *status) {
    sqlite3_finalize(rows);
    if (!loaded && (status->code == LK_DATA_LOSS || status->code == LK_FAILED_PRECONDITION)) {
        disk->trusted = false;
    }
    return loaded;
}

static bool column_small_number(sqlite3_stmt *row, int column, uint32_t *number) {
    uint64_t wide = 0;
    bool fits = lk_column_number(row, column, &wide) && wide <= UINT32_MAX;
    *number = (uint32_t)wide;
    return fits;
}

static bool parse_collection(sqlite3_stmt *row, lk_stored_collection *collection) {
    uint32_t no_sketches = 0;
    bool flagged = column_small_number(row, 9, &no_sketches) && no_sketches <= 1;
    collection->no_sketches = no_sketches;
    return flagged && column_small_number(row, 0, &collection->key) &&
           lk_column_bytes(row, 1, &collection->name) &&
           column_small_number(row, 2, &collection->algorithm) &&
           column_small_number(row, 3, &collection->decoding) &&
           column_small_number(row, 4, &collection->algorithm_version) &&
           column_small_number(row, 5, &collection->threshold) &&
           lk_column_number(row, 6, &collection->ttl_seconds) &&
           lk_column_number(row, 7, &collection->max_references) &&
           column_small_number(row, 8, &collection->accept) && lk_collection_is_sound(collection);
}

bool lk_disk_load_collections(void *state, lk_collection_visitor *visit, void *context,
                              lk_status *status) {
    lk_disk *disk = state;
    sqlite3_stmt *rows = NULL;
    int result = lk_database_prepare(disk->connection,
                                     "SELECT key, name, algorithm, decoding, algorithm_version,"
                                     " threshold, ttl_seconds, max_references, accept, no_sketches"
                                     " FROM collection ORDER BY key",
                                     &rows);
    bool going = result == SQLITE_OK || fail_load(disk, result, status);
    while (going && (result = lk_database_step(rows)) == SQLITE_ROW) {
        lk_stored_collection collection = {0};
        going = parse_collection(rows, &collection) ? visit(context, &collection, status)
                                                    : fail_row(disk, "collection", rows, status);
    }
    going = going && (result == SQLITE_DONE || fail_load(disk, result, status));
    return end_load(disk, rows, going, status);
}

/* `base` is the number of position 0, and `least` the lowest position that may come next. */
static bool parse_reference(sqlite3_stmt *row, uint64_t base, uint64_t least,
                            lk_stored_reference *reference) {
    lk_extras extras = {0};
    reference->position = (uint64_t)sqlite3_column_int64(row, 0) - base;
    bool typed = lk_column_bytes(row, 1, &reference->id) &&
                 lk_column_bytes(row, 2, &reference->signature) &&
                 lk_column_number(row, 3, &reference->stored_at_ms) &&
                 lk_column_number(row, 4, &reference->lease_until_ms) &&
                 lk_column_bytes(row, 5, &reference->digest) && lk_column_extras(row, 6, &extras);
    reference->payload.size = extras.payload_size;
    reference->sketch_size = extras.sketch_size;
    reference->hashed_here = extras.hashed_here;
    reference->quality = extras.quality;
    return typed && reference->position >= least && reference->position < LK_STORE_POSITION_LIMIT &&
           lk_reference_is_sound(reference);
}

bool lk_disk_load_references(void *state, uint32_t key, lk_reference_visitor *visit, void *context,
                             lk_status *status) {
    lk_disk *disk = state;
    sqlite3_stmt *rows = NULL;
    int result = lk_database_prepare(disk->connection,
                                     "SELECT number, id, signature, stored_at_ms, lease_until_ms,"
                                     " digest, extras FROM reference"
                                     " WHERE number BETWEEN ? AND ? ORDER BY number",
                                     &rows);
    if (result != SQLITE_OK) {
        return fail_load(disk, result, status);
    }
    uint64_t base = lk_reference_number(key, 0);
    sqlite3_bind_int64(rows, 1, (sqlite3_int64)base);
    sqlite3_bind_int64(rows, 2, (sqlite3_int64)(base + LK_STORE_POSITION_LIMIT - 1));
    lk_stored_reference reference = {0};
    bool going = true;
    for (uint64_t least = 0; going && (result = lk_database_step(rows)) == SQLITE_ROW;
         least = reference.position + 1) {
        going = parse_reference(rows, base, least, &reference)
                    ? visit(context, &reference, status)
                    : fail_row(disk, "reference", rows, status);
    }
    going = going && (result == SQLITE_DONE || fail_load(disk, result, status));
    return end_load(disk, rows, going, status);
}
