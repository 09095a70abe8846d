#include "dedupe/drops.h"

#include "dedupe/file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct lk_drop_entry {
    struct lk_drop_entry *next;
    const lk_kept *original;
    lk_file_stamp stamp;
    bool is_safe;
    char path[];
} lk_drop_entry;

/* The device and the inode. */
static lk_bytes identity_of(const lk_file_stamp *stamp) {
    return (lk_bytes){(const uint8_t *)stamp, offsetof(lk_file_stamp, size)};
}

bool lk_drops_guard(lk_drops *drops, const lk_file *file) {
    return lk_map_include(&drops->guarded, identity_of(&file->stamp));
}

bool lk_drops_note(lk_drops *drops, const lk_case *judged, bool has_against) {
    const lk_file *file = judged->file;
    if (judged->original == NULL || file->archive.size > 0) {
        return lk_drops_guard(drops, file);
    }
    /* Photos.zip comes before Photos/, which must not be emptied for that. */
    if (judged->original->archive_size > 0 && !has_against) {
        return true;
    }
    lk_drop_entry *drop = calloc(1, sizeof *drop + file->path.size + 1);
    if (drop == NULL) {
        return false;
    }
    drop->original = judged->original;
    drop->stamp = file->stamp;
    memcpy(drop->path, file->path.data, file->path.size);
    *(drops->last != NULL ? &drops->last->next : &drops->first) = drop;
    drops->last = drop;
    return true;
}

static bool is_unchanged(const char *path, const lk_file_stamp *stamp) {
    struct stat state;
    if (stat(path, &state) != 0) {
        return false;
    }
    lk_file_stamp now = lk_stamp_of(&state);
    return lk_stamp_equal(&now, stamp);
}

static bool is_safe(const lk_drops *drops, const lk_drop_entry *drop) {
    const lk_kept *original = drop->original;
    char on_disk[PATH_MAX];
    (void)snprintf(on_disk, sizeof on_disk, "%.*s",
                   original->archive_size > 0 ? (int)original->archive_size : PATH_MAX - 1,
                   original->path);
    return lk_map_find(&drops->guarded, identity_of(&drop->stamp)) == NULL &&
           is_unchanged(drop->path, &drop->stamp) && is_unchanged(on_disk, &original->stamp);
}

const char *lk_drops_next(lk_drops *drops) {
    /* All at once, because deleting one name of a file changes the stamp of its others. */
    if (!drops->is_checked) {
        for (lk_drop_entry *drop = drops->first; drop != NULL; drop = drop->next) {
            drop->is_safe = is_safe(drops, drop);
        }
        drops->is_checked = true;
        drops->next = drops->first;
    }
    while (drops->next != NULL) {
        const lk_drop_entry *drop = drops->next;
        drops->next = drop->next;
        if (drop->is_safe) {
            return drop->path;
        }
    }
    return NULL;
}

void lk_drops_release(lk_drops *drops) {
    lk_map_release(&drops->guarded);
    for (lk_drop_entry *next = NULL; drops->first != NULL; drops->first = next) {
        next = drops->first->next;
        free(drops->first);
    }
}
