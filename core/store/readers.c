#include "store/readers.h"

#include "store/database.h"
#include "store/failure.h"
#include "store/format.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { READER_COUNT = 8 };

/* A read transaction costs two system calls, and holds checkpoints back for as long as it lasts. */
enum { SKETCHES_PER_TRANSACTION = 256 };

typedef enum read_statement {
    READ_DETAILS,
    READ_PAYLOAD,
    READ_COARSE,
    READ_FINE,
    READ_SKETCH,
    READ_BEGIN,
    READ_END,
    READ_STATEMENT_COUNT,
} read_statement;

/* Where a reference should have a sketch and has none, it gives NULLs, which are malformed. */
#define OF_SKETCH                                                                                  \
    " FROM sketch WHERE number = ?1 UNION ALL"                                                     \
    " SELECT NULL, NULL FROM reference WHERE number = ?1 AND extras >> 32 & 0xffffff"

static const char *const statement_text[READ_STATEMENT_COUNT] = {
    [READ_DETAILS] = "SELECT lease_until_ms, digest, extras FROM reference WHERE number = ?",
    [READ_PAYLOAD] = ("SELECT lease_until_ms, digest, extras, CASE extras << 32 WHEN 0 THEN x''"
                      " ELSE (SELECT bytes FROM payload WHERE number = ?1) END"
                      " FROM reference WHERE number = ?1"),
    [READ_COARSE] = ("SELECT coarse, x''" OF_SKETCH),
    [READ_FINE] = ("SELECT x'', fine" OF_SKETCH),
    [READ_SKETCH] = ("SELECT coarse, fine" OF_SKETCH),
    [READ_BEGIN] = "BEGIN",
    [READ_END] = "COMMIT",
};

typedef struct pooled_reader {
    pthread_mutex_t mutex;
    /* NULL until first used. */
    sqlite3 *connection;
    sqlite3_stmt *statements[READ_STATEMENT_COUNT];
} pooled_reader;

struct lk_readers {
    const char *path;
    /* Spreads those who must wait over the connections. */
    atomic_uint next_wait;
    atomic_bool met_damage;
    pooled_reader pool[READER_COUNT];
};

static void disconnect_reader(pooled_reader *reader) {
    for (size_t index = 0; index < READ_STATEMENT_COUNT; index++) {
        sqlite3_finalize(reader->statements[index]);
        reader->statements[index] = NULL;
    }
    sqlite3_close(reader->connection);
    reader->connection = NULL;
}

static bool connect_reader(pooled_reader *reader, const char *path, lk_status *status) {
    int result = lk_database_open(path, false, &reader->connection);
    if (result == SQLITE_OK) {
        /* Every commit empties this cache, so it need only hold the tops of the trees. */
        result = lk_database_execute(reader->connection, "PRAGMA cache_size = -64");
    }
    for (size_t index = 0; index < READ_STATEMENT_COUNT && result == SQLITE_OK; index++) {
        result = lk_database_prepare(reader->connection, statement_text[index],
                                     &reader->statements[index]);
    }
    if (result != SQLITE_OK) {
        lk_fail_sqlite(status, result, "read from", NULL);
        disconnect_reader(reader);
    }
    return result == SQLITE_OK;
}

static bool take_details(sqlite3_stmt *row, lk_details *details, lk_extras *extras,
                         lk_status *status) {
    uint64_t lease_until_ms = 0;
    lk_bytes digest = {0};
    if (!lk_column_number(row, 0, &lease_until_ms) || !lk_column_bytes(row, 1, &digest) ||
        (digest.size != 0 && digest.size != LK_DIGEST_BYTES) || !lk_column_extras(row, 2, extras)) {
        return lk_fail_damaged(status, NULL, "a reference is malformed");
    }
    details->found = true;
    details->hashed_here = extras->hashed_here;
    details->quality = extras->quality;
    details->sketch_size = extras->sketch_size;
    details->leased = lease_until_ms != 0;
    details->has_digest = digest.size != 0;
    if (details->has_digest) {
        memcpy(details->digest, digest.data, LK_DIGEST_BYTES);
    }
    return true;
}

static bool take_payload(sqlite3_stmt *row, size_t size, lk_buffer *payload, lk_status *status) {
    lk_bytes bytes = {0};
    if (!lk_column_bytes(row, 3, &bytes) || bytes.size != size) {
        return lk_fail_damaged(status, NULL, "a payload is missing or malformed");
    }
    return lk_buffer_append(payload, bytes.data, bytes.size) || lk_fail_memory(status);
}

static bool query_details(pooled_reader *reader, uint64_t number, lk_details *details,
                          lk_buffer *payload, lk_status *status) {
    sqlite3_stmt *row = reader->statements[payload ? READ_PAYLOAD : READ_DETAILS];
    sqlite3_bind_int64(row, 1, (sqlite3_int64)number);
    int result = lk_database_step(row);
    bool answered = false;
    if (result == SQLITE_ROW) {
        lk_extras extras = {0};
        answered = take_details(row, details, &extras, status) &&
                   (payload == NULL || take_payload(row, extras.payload_size, payload, status));
    } else {
        answered = result == SQLITE_DONE || lk_fail_sqlite(status, result, "read from", NULL);
    }
    /* Ends the read transaction, which would hold checkpoints back. */
    sqlite3_reset(row);
    return answered;
}

static bool take_sketch(sqlite3_stmt *row, const lk_sketch_query *query, size_t index,
                        lk_status *status) {
    lk_bytes coarse = {0};
    lk_bytes fine = {0};
    if (!lk_column_bytes(row, 0, &coarse) || !lk_column_bytes(row, 1, &fine) ||
        (coarse.size == 0 && query->part != LK_FINE_PART) ||
        coarse.size + fine.size > LK_STORED_SKETCH_BYTES) {
        return lk_fail_damaged(status, NULL, "a sketch is missing or malformed");
    }
    return query->visit(query->context, index, coarse, fine) || lk_fail_memory(status);
}

static bool query_sketch(pooled_reader *reader, const lk_sketch_query *query, size_t index,
                         lk_status *status) {
    static const read_statement of_part[] = {[LK_COARSE_PART] = READ_COARSE,
                                             [LK_FINE_PART] = READ_FINE,
                                             [LK_WHOLE_SKETCH] = READ_SKETCH};
    sqlite3_stmt *row = reader->statements[of_part[query->part]];
    uint64_t number = query->base + query->positions[index];
    sqlite3_bind_int64(row, 1, (sqlite3_int64)number);
    int result = lk_database_step(row);
    bool answered = result == SQLITE_ROW ? take_sketch(row, query, index, status)
                                         : result == SQLITE_DONE ||
                                               lk_fail_sqlite(status, result, "read from", NULL);
    sqlite3_reset(row);
    return answered;
}

static bool run(pooled_reader *reader, read_statement which, lk_status *status) {
    int result = lk_database_step(reader->statements[which]);
    bool done = result == SQLITE_DONE || lk_fail_sqlite(status, result, "read from", NULL);
    sqlite3_reset(reader->statements[which]);
    return done;
}

/* Reads one transaction's worth, from `first` on. */
static bool query_sketches(pooled_reader *reader, const lk_sketch_query *query, size_t first,
                           lk_status *status) {
    size_t left = query->count - first;
    size_t count = left < SKETCHES_PER_TRANSACTION ? left : SKETCHES_PER_TRANSACTION;
    if (count == 1) {
        return query_sketch(reader, query, first, status);
    }
    bool answered = run(reader, READ_BEGIN, status);
    for (size_t index = first; answered && index < first + count; index++) {
        answered = query_sketch(reader, query, index, status);
    }
    if (answered && run(reader, READ_END, status)) {
        return true;
    }
    /* Closing is the one sure way to end the transaction. */
    disconnect_reader(reader);
    return false;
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

static bool unlock_reader(lk_readers *readers, pooled_reader *reader, bool answered,
                          const lk_status *status) {
    pthread_mutex_unlock(&reader->mutex);
    if (!answered && status->code == LK_DATA_LOSS) {
        atomic_store(&readers->met_damage, true);
    }
    return answered;
}

bool lk_readers_read(lk_readers *readers, uint64_t number, lk_details *details, lk_buffer *payload,
                     lk_status *status) {
    pooled_reader *reader = lock_reader(readers);
    bool answered = (reader->connection != NULL || connect_reader(reader, readers->path, status)) &&
                    query_details(reader, number, details, payload, status);
    return unlock_reader(readers, reader, answered, status);
}

bool lk_readers_read_sketches(lk_readers *readers, const lk_sketch_query *query,
                              lk_status *status) {
    bool answered = true;
    for (size_t first = 0; answered && first < query->count; first += SKETCHES_PER_TRANSACTION) {
        pooled_reader *reader = lock_reader(readers);
        answered = (reader->connection != NULL || connect_reader(reader, readers->path, status)) &&
                   query_sketches(reader, query, first, status);
        unlock_reader(readers, reader, answered, status);
    }
    return answered;
}

bool lk_readers_met_damage(lk_readers *readers) {
    return atomic_load(&readers->met_damage);
}
