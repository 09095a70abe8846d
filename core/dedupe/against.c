#include "dedupe/against.h"

#include "dedupe/file.h"

#include <stdlib.h>

typedef struct lk_open_list {
    const char *path;
    lk_hash_list *list;
} lk_open_list;

static bool blame(const char *path, lk_status *status) {
    return lk_fail(status, status->code, status->reason, "%.100s: %s", path, status->message);
}

static const char *name_of(uint32_t algorithm) {
    lk_algorithm_info info;
    lk_status ignored;
    return lk_algorithm_describe(algorithm, &info, &ignored) ? info.name : "other";
}

static bool agree(lk_settings *settings, lk_hash_list_info info, lk_status *status) {
    if (info.algorithm == 0) {
        return true;
    }
    if (settings->algorithm != 0 && settings->algorithm != info.algorithm) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "wrong_algorithm",
                       "its hashes are %s, which cannot be compared with %s",
                       name_of(info.algorithm), name_of(settings->algorithm));
    }
    if (settings->decoding != 0 && info.decoding != 0 && settings->decoding != info.decoding) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "wrong_decoding",
                       "its hashes were made %s compatible decoding, and the others are not",
                       info.decoding == LK_DECODING_COMPATIBLE ? "with" : "without");
    }
    settings->algorithm = info.algorithm;
    settings->decoding = settings->decoding != 0 ? settings->decoding : info.decoding;
    return true;
}

static bool open_list(lk_against *against, const char *path, lk_dedupe_options *options,
                      lk_status *status) {
    if (options->list_drops) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "needs_pictures",
                       "a hash list cannot show that a copy of a picture still exists, so no file "
                       "is safe to drop against one");
    }
    lk_hash_list_options reading = options->lists;
    reading.algorithm = options->settings.algorithm;
    lk_hash_list *list = lk_hash_list_open(path, &reading, status);
    if (list == NULL) {
        return false;
    }
    against->lists[against->list_count++] = (lk_open_list){path, list};
    return agree(&options->settings, lk_hash_list_describe(list), status);
}

static bool has_list_from_python(const lk_against *against) {
    for (size_t i = 0; i < against->list_count; i++) {
        if (lk_hash_list_describe(against->lists[i].list).from_python) {
            return true;
        }
    }
    return false;
}

bool lk_against_open(lk_against *against, lk_dedupe_options *options, lk_status *status) {
    against->paths = calloc(options->against_count + 1, sizeof *against->paths);
    against->lists = calloc(options->against_count + 1, sizeof *against->lists);
    if (against->paths == NULL || against->lists == NULL) {
        return lk_fail_memory(status);
    }
    for (size_t i = 0; i < options->against_count; i++) {
        const char *path = options->against[i];
        if (lk_is_hash_list(path)) {
            if (!open_list(against, path, options, status)) {
                return blame(path, status);
            }
        } else if (lk_require_any_path(&path, 1, status)) {
            against->paths[against->path_count++] = path;
        } else {
            return false;
        }
    }
    if (options->settings.decoding == 0 && has_list_from_python(against)) {
        options->settings.decoding = LK_DECODING_COMPATIBLE;
    }
    return true;
}

const lk_file *lk_against_next_row(lk_against *against, lk_status *status) {
    for (; against->lists_read < against->list_count; against->lists_read++) {
        const lk_open_list *open = &against->lists[against->lists_read];
        lk_status failure = {0};
        const lk_listed_hash *row = lk_hash_list_next(open->list, &failure);
        if (row != NULL && row->status.code != LK_OK) {
            against->row = (lk_file){.path = lk_bytes_of(open->path), .status = row->status};
            return &against->row;
        }
        if (row != NULL) {
            against->row = (lk_file){.path = row->reference.id,
                                     .hash = row->reference.picture.bytes,
                                     .quality = row->featureless ? 0 : LK_LEAST_QUALITY,
                                     .sha256 = row->reference.sha256,
                                     .sketch = row->reference.sketch};
            return &against->row;
        }
        if (failure.code != LK_OK) {
            *status = failure;
            blame(open->path, status);
            return NULL;
        }
    }
    return NULL;
}

void lk_against_release(lk_against *against) {
    for (size_t i = 0; i < against->list_count; i++) {
        lk_hash_list_destroy(against->lists[i].list);
    }
    free(against->lists);
    free(against->paths);
}
