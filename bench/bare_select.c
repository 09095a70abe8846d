/* The least that loading a store can cost: reads every column that the server reads at start-up,
 * and keeps nothing. Prints the number of rows, and a sum of what they held. */
#include "support.h"

#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>

static const char query[] =
    "SELECT number, stored_at_ms, lease_until_ms, extras, id, signature, digest"
    " FROM reference ORDER BY number";
enum { INTEGER_COLUMNS = 4, COLUMNS = 7 };

static uint64_t sum_row(sqlite3_stmt *row) {
    uint64_t sum = 0;
    for (int column = 0; column < INTEGER_COLUMNS; column++) {
        sum += (uint64_t)sqlite3_column_int64(row, column);
    }
    for (int column = INTEGER_COLUMNS; column < COLUMNS; column++) {
        const uint8_t *bytes = sqlite3_column_blob(row, column);
        if (bytes) {
            sum += bytes[sqlite3_column_bytes(row, column) - 1];
        }
    }
    return sum;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        bench_die("usage: bare_select DATABASE_FILE");
    }
    sqlite3 *database = NULL;
    sqlite3_stmt *rows = NULL;
    int flags = SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX;
    if (sqlite3_open_v2(argv[1], &database, flags, NULL) != SQLITE_OK ||
        sqlite3_prepare_v2(database, query, -1, &rows, NULL) != SQLITE_OK) {
        bench_die("cannot open %s: %s", argv[1], sqlite3_errmsg(database));
    }
    uint64_t count = 0;
    uint64_t sum = 0;
    while (sqlite3_step(rows) == SQLITE_ROW) {
        sum += sum_row(rows);
        count++;
    }
    if (sqlite3_finalize(rows) != SQLITE_OK) {
        bench_die("cannot read %s: %s", argv[1], sqlite3_errmsg(database));
    }
    sqlite3_close(database);
    printf("%" PRIu64 " %" PRIu64 "\n", count, sum);
    return 0;
}
