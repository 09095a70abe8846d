/* The SQLite backend, shared by the files that open, load and write it. */
#ifndef LOOKALIKE_STORE_DISK_H
#define LOOKALIKE_STORE_DISK_H

#include "store/backend.h"
#include "store/database.h"
#include "store/folder.h"
#include "store/log.h"
#include "store/readers.h"

typedef enum lk_write_statement {
    LK_WRITE_BEGIN,
    LK_WRITE_COMMIT,
    LK_WRITE_ROLLBACK,
    LK_WRITE_PUT_COLLECTION,
    LK_WRITE_FORGET_COLLECTION,
    LK_WRITE_INSERT,
    LK_WRITE_REMOVE_REFERENCES,
    LK_WRITE_END_LEASE,
    LK_WRITE_PUT_PAYLOAD,
    LK_WRITE_REMOVE_PAYLOADS,
    LK_WRITE_INSERT_SKETCH,
    LK_WRITE_FIND_SKETCH,
    LK_WRITE_REMOVE_SKETCHES,
    LK_WRITE_STATEMENT_COUNT,
} lk_write_statement;

typedef struct lk_disk {
    lk_folder folder;
    lk_path path;
    /* Loads and writes. */
    sqlite3 *connection;
    sqlite3_stmt *statements[LK_WRITE_STATEMENT_COUNT];
    lk_log log;
    lk_readers *readers;
    /* The file is known to be usable, so closing may fold the log into it. */
    bool trusted;
    /* What the open transaction has done to sketches. */
    bool inserted_sketch;
    bool removed_sketch;
    /* False only while the table of sketches is known to be empty, which spares a removal of bare
     * hashes the search. */
    bool may_have_sketches;
} lk_disk;

/* lk_fail_sqlite for the writing connection, which also notes damage. */
bool lk_disk_fail(lk_disk *disk, int result, const char *action, const char *path,
                  lk_status *status);

/* Returns SQLite's code. */
int lk_disk_prepare_writes(lk_disk *disk);

/* Entries of lk_disk_backend. */
bool lk_disk_load_collections(void *state, lk_collection_visitor *visit, void *context,
                              lk_status *status);
bool lk_disk_load_references(void *state, uint32_t key, lk_reference_visitor *visit, void *context,
                             lk_status *status);
bool lk_disk_begin(void *state, lk_status *status);
bool lk_disk_put_collection(void *state, const lk_stored_collection *collection, lk_status *status);
bool lk_disk_forget_collection(void *state, uint32_t key, lk_status *status);
bool lk_disk_insert(void *state, uint64_t number, const lk_stored_reference *reference,
                    lk_status *status);
bool lk_disk_remove(void *state, uint64_t first, uint64_t last, lk_status *status);
bool lk_disk_set_payload(void *state, uint64_t number, lk_bytes payload, lk_status *status);
bool lk_disk_commit(void *state, lk_status *status);
void lk_disk_rollback(void *state);

#endif
