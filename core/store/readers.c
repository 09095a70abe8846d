#include "store/readers.h"

#include "store/database.h"
#include "store/failure.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { READER_COUNT = 8 };

typedef struct pooled_reader {
    pthread_mutex_t mutex;
    /* NULL until first used. */
    sqlite3 *connection;
    sqlite3_stmt *details_only;
    sqlite3_stmt *with_payload;
} pooled_reader;

struct lk_readers {
    const char *path;
    /* Spreads those who must wait over the connections. */
    atomic_uint next_wait;
    atomic_bool met_damage;
    pooled_reader pool[READER_COUNT];
};

static void disconnect_reader(pooled_reader *reader) {
    sqlite3_finalize(reader->details_only);
    sqlite3_finalize(reader->with_payload);
    sqlite3_close(reader->connection);
    reader->details_only = reader->with_payload = NULL;
    reader->connection = NULL;
}

static bool connect_reader(pooled_reader *reader, const char *path, lk_status *status) {
    int result = lk_database_open(path, false, &reader->connection);
    if (result == SQLITE_OK) {
        /* Every commit empties this cache, so it need only hold the tops of the two trees. */
        result = lk_database_execute(reader->connection, "PRAGMA cache_size = -64");
    }
    if (result == SQLITE_OK) {
        result = lk_database_prepare(
            reader->connection, "SELECT lease_until_ms, digest FROM reference WHERE number = ?",
            &reader->details_only);
    }
    if (result == SQLITE_OK) {
        result = lk_database_prepare(reader->connection,
                                     "SELECT lease_until_ms, digest, payload_size,"
                                     " CASE payload_size WHEN 0 THEN x''"
                                     " ELSE (SELECT bytes FROM payload WHERE number = ?1) END"
                                     " FROM reference WHERE number = ?1",
                                     &reader->with_payload);
    }
    if (result != SQLITE_OK) {
        lk_fail_sqlite(status, result, "read from", NULL);
        disconnect_reader(reader);
    }
    return result == SQLITE_OK;
}

static bool take_details(sqlite3_stmt *row, lk_details *details, lk_status *status) {
    uint64_t lease_until_ms = 0;
    lk_bytes digest = {0};
    if (!lk_column_number(row, 0, &lease_until_ms) || !lk_column_bytes(row, 1, &digest) ||
        (digest.size != 0 && digest.size != LK_DIGEST_BYTES)) {
        return lk_fail_damaged(status, NULL, "a reference is malformed");
    }
    details->found = true;
    details->leased = lease_until_ms != 0;
    details->has_digest = digest.size != 0;
    if (details->has_digest) {
        memcpy(details->digest, digest.data, LK_DIGEST_BYTES);
    }
    return true;
}

static bool take_payload(sqlite3_stmt *row, lk_buffer *payload, lk_status *status) {
    uint64_t size = 0;
    lk_bytes bytes = {0};
    if (!lk_column_number(row, 2, &size) || !lk_column_bytes(row, 3, &bytes) ||
        bytes.size != size) {
        return lk_fail_damaged(status, NULL, "a payload is missing or malformed");
    }
    return lk_buffer_append(payload, bytes.data, bytes.size) || lk_fail_memory(status);
}

static bool query(pooled_reader *reader, uint64_t number, lk_details *details, lk_buffer *payload,
                  lk_status *status) {
    sqlite3_stmt *row = payload ? reader->with_payload : reader->details_only;
    sqlite3_bind_int64(row, 1, (sqlite3_int64)number);
    int result = lk_database_step(row);
    bool answered = false;
    if (result == SQLITE_ROW) {
        answered = take_details(row, details, status) &&
                   (payload == NULL || take_payload(row, payload, status));
    } else {
        answered = result == SQLITE_DONE || lk_fail_sqlite(status, result, "read from", NULL);
    }
    /* Ends the read transaction, which would hold checkpoints back. */
    sqlite3_reset(row);
    return answered;
}

/* Takes the first that is free, so that no more are ever opened than were in use at once. */
static pooled_reader *lock_reader(lk_readers *readers) {
    for (size_t index = 0; index < READER_COUNT; index++) {
        if (pthread_mutex_trylock(&readers->pool[index].mutex) == 0) {
            return &readers->pool[index];
        }
    }
    pooled_reader *reader = &readers->pool[atomic_fetch_add(&readers->next_wait, 1) % READER_COUNT];
    pthread_mutex_lock(&reader->mutex);
    return reader;
}

lk_readers *lk_readers_create(const char *path, lk_status *status) {
    lk_readers *readers = calloc(1, sizeof *readers);
    if (readers == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    readers->path = path;
    for (size_t index = 0; index < READER_COUNT; index++) {
        pthread_mutex_init(&readers->pool[index].mutex, NULL);
    }
    return readers;
}

void lk_readers_destroy(lk_readers *readers) {
    if (readers == NULL) {
        return;
    }
    for (size_t index = 0; index < READER_COUNT; index++) {
        disconnect_reader(&readers->pool[index]);
        pthread_mutex_destroy(&readers->pool[index].mutex);
    }
    free(readers);
}

bool lk_readers_read(lk_readers *readers, uint64_t number, lk_details *details, lk_buffer *payload,
                     lk_status *status) {
    pooled_reader *reader = lock_reader(readers);
    bool answered = (reader->connection != NULL || connect_reader(reader, readers->path, status)) &&
                    query(reader, number, details, payload, status);
    pthread_mutex_unlock(&reader->mutex);
    if (!answered && status->code == LK_DATA_LOSS) {
        atomic_store(&readers->met_damage, true);
    }
    return answered;
}

bool lk_readers_met_damage(lk_readers *readers) {
    return atomic_load(&readers->met_damage);
}
