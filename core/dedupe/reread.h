/* Reads a picture a second time: from its file, its archive or the spill. Any thread may use it. */
#ifndef LOOKALIKE_DEDUPE_REREAD_H
#define LOOKALIKE_DEDUPE_REREAD_H

#include "dedupe/catalog.h"
#include "dedupe/map.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct lk_rereader {
    lk_spill *spill;
    lk_image_limits limits;
    size_t jobs;
    lk_budget *large_files;
    atomic_bool cancelled;
    /* Members that the cache knew were not spilled. When one is needed, its whole archive is, and
     * this gets their places. */
    pthread_mutex_t lock;
    lk_map spilled_late;
} lk_rereader;

/* It starts zeroed, and is released whether or not the reading succeeded. A thread must hold only
 * one at a time. */
typedef struct lk_content {
    lk_buffer bytes;
    /* The bytes are the picture's sketch. `digest` is then the file's, unless it is a list's row.
     */
    bool is_sketch;
    uint8_t digest[LK_SHA256_BYTES];
    size_t large_bytes;
} lk_content;

/* `reader` starts zeroed, and is released whether or not this succeeds. */
bool lk_rereader_open(lk_rereader *reader, const lk_image_limits *limits, size_t jobs,
                      lk_status *status);
void lk_rereader_release(lk_rereader *reader);

/* Fails if the file has changed since the scan. */
bool lk_reread(lk_rereader *reader, const lk_item *item, lk_content *content, lk_status *status);
void lk_content_release(lk_rereader *reader, lk_content *content);

/* Whether its file, or its archive, is as the scan found it. */
bool lk_item_is_unchanged(const lk_item *item);

#endif
