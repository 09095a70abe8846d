/* Remembers what each file held before its unsynced changes. The caller does the locking. */
#ifndef LOOKALIKE_STORE_TESTS_UNSYNCED_H
#define LOOKALIKE_STORE_TESTS_UNSYNCED_H

#include <stddef.h>
#include <stdint.h>

/* Shared by every handle on one file, and follows it through a rename. */
typedef struct lk_unsynced lk_unsynced;

lk_unsynced *lk_unsynced_open(const char *path);
void lk_unsynced_close(lk_unsynced *file);

/* Call these two before making the change. */
void lk_unsynced_note_write(lk_unsynced *file, int64_t offset, const void *data, size_t size);
void lk_unsynced_note_truncate(lk_unsynced *file, int64_t size);

void lk_unsynced_note_sync(lk_unsynced *file);

/* See lk_faulty_disk_cut_power. */
void lk_unsynced_lose_all(uint64_t seed);

void lk_unsynced_forget_all(void);

#endif
