/* Files on disk: stamps, canonical locations, whole reads and temporary files. */
#include "dedupe/file.h"
#include "image/image.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

lk_file *lk_file_copy(const lk_file *file) {
    lk_file moved = *file;
    lk_bytes *parts[] = {&moved.path,    &moved.archive,     &moved.member,      &moved.location,
                         &moved.hash,    &moved.sha256,      &moved.sketch,      &moved.content,
                         &moved.facts,   &moved.detail_hash, &moved.middle_hash, &moved.cache_id,
                         &moved.row_file};
    size_t count = sizeof parts / sizeof parts[0];
    size_t size = sizeof moved;
    for (size_t i = 0; i < count; i++) {
        size += parts[i]->size + 1;
    }
    lk_file *copy = malloc(size);
    if (copy == NULL) {
        return NULL;
    }
    uint8_t *next = (uint8_t *)(copy + 1);
    for (size_t i = 0; i < count; i++) {
        if (parts[i]->size > 0) {
            memcpy(next, parts[i]->data, parts[i]->size);
        }
        parts[i]->data = next;
        next += parts[i]->size;
        *next++ = '\0';
    }
    *copy = moved;
    return copy;
}

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

lk_file_stamp lk_stamp_of(const struct stat *state) {
    return (lk_file_stamp){.device = state->st_dev,
                           .inode = state->st_ino,
                           .size = (uint64_t)state->st_size,
                           .modified_ns = nanoseconds(state->st_mtim),
                           .changed_ns = nanoseconds(state->st_ctim)};
}

bool lk_stamp_equal(const lk_file_stamp *left, const lk_file_stamp *right) {
    return memcmp(left, right, sizeof *left) == 0;
}

size_t lk_reserve_file_memory(lk_budget *large_files, uint64_t size) {
    if (size <= LK_SMALL_FILE_BYTES) {
        return 0;
    }
    size_t share = size < lk_budget_size(large_files) ? size : lk_budget_size(large_files);
    lk_budget_take(large_files, share);
    return share;
}

int lk_read_at(int file, uint64_t offset, uint8_t *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file, bytes + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR)) {
            return count == 0 ? ENODATA : errno;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

char *lk_locate(const char *path) {
    struct stat state;
    if (stat(path, &state) == 0 && S_ISDIR(state.st_mode)) {
        return realpath(path, NULL);
    }
    const char *slash = strrchr(path, '/');
    const char *name = slash != NULL ? slash + 1 : path;
    char *given = slash != NULL ? strndup(path, (size_t)(name - path)) : strdup(".");
    char *folder = given != NULL ? realpath(given, NULL) : NULL;
    char *location = NULL;
    if (folder != NULL && asprintf(&location, "%s/%s", folder[1] != '\0' ? folder : "", name) < 0) {
        location = NULL;
    }
    int error = errno;
    free(given);
    free(folder);
    errno = error;
    return location;
}

bool lk_is_parquet(const char *path, bool is_given) {
    lk_bytes name = lk_bytes_of(path);
    if (lk_is_named_parquet(name) || !is_given || lk_name_kind_of(name) != LK_NAMED_OTHER) {
        return lk_is_named_parquet(name);
    }
    /* A pipe must be opened only once. */
    struct stat state;
    int file =
        stat(path, &state) == 0 && S_ISREG(state.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) {
        return false;
    }
    uint8_t magic[4];
    bool is_read = lk_read_at(file, 0, magic, sizeof magic) == 0;
    close(file);
    return is_read && memcmp(magic, "PAR1", sizeof magic) == 0;
}

/* /tmp is often held in memory. */
const char *lk_temporary_folder(void) {
    const char *chosen = secure_getenv("TMPDIR");
    if (chosen != NULL && chosen[0] != '\0') {
        return chosen;
    }
    return access("/var/tmp", W_OK | X_OK) == 0 ? "/var/tmp" : "/tmp";
}

int lk_open_temporary(const char *folder) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/lookalike-XXXXXX", folder);
    int file = mkostemp(path, O_CLOEXEC);
    if (file >= 0) {
        (void)unlink(path);
    }
    return file;
}

bool lk_fail_unreadable(lk_status *status, int error) {
    char words[128];
    return lk_fail(status, error == ENOENT ? LK_NOT_FOUND : LK_UNAVAILABLE, "unreadable",
                   "cannot be read: %s", strerror_r(error, words, sizeof words));
}

bool lk_require_any_path(const char *const *paths, size_t count, lk_status *status) {
    for (size_t i = count; i-- > 0;) {
        struct stat state;
        if (stat(paths[i], &state) == 0) {
            return true;
        }
        if (i == 0) {
            lk_fail_unreadable(status, errno);
            return lk_fail(status, status->code, status->reason, "%.240s: %s", paths[i],
                           status->message);
        }
    }
    return true;
}
