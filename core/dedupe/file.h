#ifndef LOOKALIKE_DEDUPE_FILE_H
#define LOOKALIKE_DEDUPE_FILE_H

#include <lookalike/scan.h>

#include <sys/stat.h>

/* Copies the file and all that it points to into one block, which the caller frees. NULL when out
 * of memory. */
lk_file *lk_file_copy(const lk_file *file);

lk_file_stamp lk_stamp_of(const struct stat *state);
bool lk_stamp_equal(const lk_file_stamp *left, const lk_file_stamp *right);

/* Each thread may hold a small file in memory. Larger ones share a budget. */
enum { LK_SMALL_FILE_BYTES = 16 << 20, LK_LARGE_FILES_BYTES = 512 << 20 };

/* Waits until a file of this size may be held, and returns the share to give back. A file that is
 * larger than the budget has it to itself. The caller must hold no share. */
size_t lk_wait_for_room(lk_budget *large_files, uint64_t size);

/* Reads exactly `size` bytes. Returns an errno value. */
int lk_read_at(int file, uint64_t offset, uint8_t *bytes, size_t size);

/* The `location` of a path, which the caller frees. The last name need not exist, and is followed
 * only if it leads to a folder. NULL, with errno set, on failure. */
char *lk_locate(const char *path);

/* Fails if there are paths, and none of them exists. */
bool lk_require_any_path(const char *const *paths, size_t count, lk_status *status);

/* Fails with the system's words for an errno value. */
bool lk_fail_unreadable(lk_status *status, int error);

#endif
