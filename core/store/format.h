/* What a Lookalike database holds, and how one is told from anything else. */
#ifndef LOOKALIKE_STORE_FORMAT_H
#define LOOKALIKE_STORE_FORMAT_H

#include "store/database.h"
#include "store/folder.h"

/* "LKLK" */
#define LK_APPLICATION_ID 0x4c4b4c4b
#define LK_FORMAT_VERSION 2

#define LK_QUOTE(text) #text
#define LK_QUOTE_VALUE(macro) LK_QUOTE(macro)
#define LK_SET_FORMAT_VERSION "PRAGMA user_version = " LK_QUOTE_VALUE(LK_FORMAT_VERSION) ";"

/* Makes an empty store in a locked folder that has none. It appears whole or not at all. */
bool lk_format_create(const lk_folder *folder, lk_status *status);

/* Brings an older store up to date in one transaction, which touches no reference. Returns
 * SQLite's code. After a failure the connection must be closed. */
int lk_format_migrate(sqlite3 *connection);

bool lk_format_check_version(const char *path, uint32_t version, lk_status *status);

/* A reference's `extras` column. It is one number so that a bare hash, whose extras are 0, pays no
 * byte for them, and so that format 1's `payload_size` is a valid value as it stands. */
typedef struct lk_extras {
    uint32_t payload_size;
    uint32_t sketch_size;
    bool hashed_here;
    uint8_t quality;
} lk_extras;

/* The payload's size is in the lowest 32 bits. */
uint64_t lk_extras_pack(lk_extras extras);

/* Reads that column of the current row. False if no reference can have its value. */
bool lk_column_extras(sqlite3_stmt *row, int column, lk_extras *extras);

/* How many zeros go before a sketch's two parts in its row. */
size_t lk_sketch_padding(size_t coarse_size, size_t fine_size);

#endif
