#include "dedupe/reread.h"

#include "dedupe/file.h"
#include "dedupe/unpack.h"
#include "image/budget.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Member 0 stands for the archive itself. */
typedef struct member_key {
    lk_file_stamp archive;
    uint64_t member;
} member_key;

typedef struct spilled_member {
    lk_place place;
    uint8_t digest[LK_SHA256_BYTES];
} spilled_member;

bool lk_rereader_open(lk_rereader *reader, const lk_image_limits *limits, size_t jobs,
                      lk_status *status) {
    pthread_mutex_init(&reader->lock, NULL);
    reader->limits = *limits;
    reader->jobs = jobs;
    reader->spill = lk_spill_create(status);
    reader->large_files = lk_budget_create(LK_LARGE_FILES_BYTES, status);
    return reader->spill != NULL && reader->large_files != NULL;
}

void lk_rereader_release(lk_rereader *reader) {
    lk_map_release(&reader->spilled_late);
    lk_budget_destroy(reader->large_files);
    lk_spill_destroy(reader->spill);
    pthread_mutex_destroy(&reader->lock);
}

/* `path` has room for PATH_MAX bytes. */
static const char *path_on_disk(const lk_item *item, char *path) {
    (void)snprintf(path, PATH_MAX, "%.*s",
                   item->archive_size > 0 ? (int)item->archive_size : PATH_MAX - 1, item->path);
    return path;
}

static bool has_stamp(const struct stat *state, const lk_item *item) {
    lk_file_stamp now = lk_stamp_of(state);
    return lk_stamp_equal(&now, &item->stamp);
}

bool lk_item_is_unchanged(const lk_item *item) {
    char path[PATH_MAX];
    struct stat state;
    return stat(path_on_disk(item, path), &state) == 0 && has_stamp(&state, item);
}

static bool fail_changed(lk_status *status) {
    return lk_fail(status, LK_UNAVAILABLE, "file_changed", "it has changed since it was read");
}

static bool check_unchanged(int file, const lk_item *item, lk_status *status) {
    struct stat state;
    return (fstat(file, &state) == 0 && has_stamp(&state, item)) || fail_changed(status);
}

static bool read_in_place(const lk_item *item, lk_buffer *bytes, lk_status *status) {
    uint8_t *space = lk_buffer_extend(bytes, item->place.size);
    if (space == NULL) {
        return lk_fail_memory(status);
    }
    char path[PATH_MAX];
    int file = open(path_on_disk(item, path), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0) {
        return lk_fail_unreadable(status, errno);
    }
    bool is_read = check_unchanged(file, item, status) &&
                   lk_unpack_at(file, &item->place, space, status) &&
                   check_unchanged(file, item, status);
    close(file);
    return is_read;
}

static lk_bytes bytes_of_key(const member_key *key) {
    return (lk_bytes){(const uint8_t *)key, sizeof *key};
}

static bool note_spilled(lk_rereader *reader, const lk_file *file, lk_status *status) {
    member_key key = {file->stamp, file->place.member};
    if (file->status.code != LK_OK || file->place.storage < LK_SPILLED_FILE ||
        lk_map_find(&reader->spilled_late, bytes_of_key(&key)) != NULL) {
        return true;
    }
    spilled_member *added = lk_map_add(&reader->spilled_late, bytes_of_key(&key), sizeof *added);
    if (added == NULL) {
        return lk_fail_memory(status);
    }
    added->place = file->place;
    memcpy(added->digest, file->sha256.data, file->sha256.size);
    return true;
}

static bool spill_archive(lk_rereader *reader, const lk_item *item, lk_status *status) {
    char path[PATH_MAX];
    lk_scan_options options = {.paths = (const char *const[]){path_on_disk(item, path)},
                               .path_count = 1,
                               .work = LK_SCAN_READ,
                               .hashing.limits = reader->limits,
                               .jobs = reader->jobs};
    lk_status failure = {0};
    lk_scan *scan =
        lk_scan_start_with(&options, &(lk_scan_extras){.spill = reader->spill}, &failure);
    for (const lk_file *file; scan != NULL && (file = lk_scan_next(scan, &failure)) != NULL &&
                              note_spilled(reader, file, &failure);) {
        if (atomic_load(&reader->cancelled)) {
            lk_scan_cancel(scan);
        }
    }
    lk_scan_destroy(scan);
    if (failure.code != LK_OK) {
        *status = failure;
    }
    return failure.code == LK_OK;
}

static const spilled_member *spill_late(lk_rereader *reader, const lk_item *item,
                                        lk_status *status) {
    member_key archive = {item->stamp, 0};
    member_key member = {item->stamp, item->place.member};
    pthread_mutex_lock(&reader->lock);
    bool is_spilled = lk_map_find(&reader->spilled_late, bytes_of_key(&archive)) != NULL ||
                      ((lk_map_include(&reader->spilled_late, bytes_of_key(&archive)) ||
                        lk_fail_memory(status)) &&
                       spill_archive(reader, item, status));
    const spilled_member *found =
        is_spilled ? lk_map_find(&reader->spilled_late, bytes_of_key(&member)) : NULL;
    pthread_mutex_unlock(&reader->lock);
    if (is_spilled && found == NULL) {
        fail_changed(status);
    }
    return found;
}

bool lk_reread(lk_rereader *reader, const lk_item *item, lk_content *content, lk_status *status) {
    const lk_place *place = &item->place;
    switch (place->storage) {
    case LK_STORED_NOWHERE:
        return lk_fail(status, LK_NOT_FOUND, "only_a_hash", "it is only a hash");
    case LK_STORED_PLAINLY:
    case LK_STORED_DEFLATED:
        content->large_bytes = lk_wait_for_room(reader->large_files, place->size);
        return read_in_place(item, &content->bytes, status);
    case LK_STORED_IN_STREAM: {
        const spilled_member *spilled = spill_late(reader, item, status);
        if (spilled == NULL) {
            return false;
        }
        place = &spilled->place;
        memcpy(content->digest, spilled->digest, sizeof content->digest);
        break;
    }
    case LK_SPILLED_SKETCH:
        memcpy(content->digest, item->digest, sizeof content->digest);
        break;
    case LK_SPILLED_FILE:
        break;
    }
    content->is_sketch = place->storage == LK_SPILLED_SKETCH;
    return lk_spill_read(reader->spill, place, &content->bytes, status);
}

void lk_content_release(lk_rereader *reader, lk_content *content) {
    lk_buffer_release(&content->bytes);
    if (content->large_bytes > 0) {
        lk_budget_give_back(reader->large_files, content->large_bytes);
    }
}
