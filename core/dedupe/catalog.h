/* The pictures that a run may have to verify: where each can be read again, and what has been
 * learned of it. Only candidates are ever read again. */
#ifndef LOOKALIKE_DEDUPE_CATALOG_H
#define LOOKALIKE_DEDUPE_CATALOG_H

#include "dedupe/detail.h"
#include "dedupe/scan.h"
#include "image/facts.h"

#include <lookalike/source.h>

typedef struct lk_catalog lk_catalog;

typedef struct lk_item {
    lk_catalog *catalog;
    /* From 1, and never used twice. */
    uint64_t number;
    /* As in lk_file. */
    lk_file_stamp stamp;
    lk_place place;
    uint64_t size;
    uint32_t width;
    uint32_t height;
    lk_bytes facts;
    /* How much of the path is the archive's; 0 for a plain file. */
    uint32_t archive_size;
    bool is_link;
    bool is_trash;
    /* A hash list's row, whose path is its id. */
    bool is_listed;

    /* The catalog's own. What changes does so under its lock. */
    bool is_retained;
    bool was_opened;
    bool has_cache_id;
    bool has_digest;
    uint8_t cache_id[LK_CACHE_ID_BYTES];
    uint8_t digest[LK_SHA256_BYTES];
    /* Set once, and then read without the lock: a crowd asks for it for every pair. */
    _Atomic(lk_bytes *) coarse;
    struct lk_memo *memos;
    char *fault;
    struct lk_item *next_retained;

    char path[];
} lk_item;

/* What verifying a pair gave. The cache stores it as it is. */
typedef struct lk_pairing {
    lk_comparison comparison;
    /* Whether the first picture, and the second, shows any colour. */
    uint8_t has_colour[2];
    /* Their bytes are equal. */
    uint8_t is_identical;
} lk_pairing;

/* What an engine calls an item. An address alone might be used again. */
typedef struct lk_item_key {
    lk_item *item;
    uint64_t number;
} lk_item_key;

/* ---- One thread at a time calls these, and no comparison may be running. ---- */

/* `cache` may be NULL. It and the budget must outlast the catalog. */
lk_catalog *lk_catalog_create(lk_cache *cache, const lk_image_limits *limits, size_t jobs,
                              lk_status *status);

/* Frees the items that were retained. Accepts NULL. */
void lk_catalog_destroy(lk_catalog *catalog);

/* These two last as long as the catalog. */
lk_spill *lk_catalog_spill(const lk_catalog *catalog);
const lk_picture_source *lk_catalog_source(const lk_catalog *catalog);

/* The caller releases the item. A hash list's row has no place, and may have a sketch. */
lk_item *lk_catalog_add(lk_catalog *catalog, const lk_file *file, lk_status *status);

/* Makes it outlast its release. */
void lk_item_retain(lk_item *item);

/* Accepts NULL. */
void lk_item_release(lk_item *item);

/* What the engine has found of the two since `first` was added, until that is released; or NULL. */
const lk_pairing *lk_item_pairing(const lk_item *first, const lk_item *second);

/* Why the engine could not verify one of its candidates, or NULL. */
const char *lk_item_fault(const lk_item *item);

/* ---- Any thread may call these. ---- */

/* Calls `work` once for each index below `count`, on all of the run's threads. Fails, perhaps
 * early, if the run cannot go on: it was cancelled, or memory or the spill has failed, now or
 * before. */
bool lk_catalog_for_each(lk_catalog *catalog, size_t count,
                         void (*work)(void *context, size_t index), void *context,
                         lk_status *status);
bool lk_catalog_check(lk_catalog *catalog, lk_status *status);
void lk_catalog_cancel(lk_catalog *catalog);

/* The rest fail if a picture has changed, or cannot be read or decoded. */

bool lk_items_are_identical(lk_item *first, lk_item *second, bool *identical, lk_status *status);

bool lk_items_compare(lk_item *first, lk_item *second, lk_pairing *pairing, lk_status *status);

/* Measures each against the other. It also fails if one is kept only as a sketch. `is_turned` must
 * depend on the pair alone. */
bool lk_items_measure(lk_item *first, lk_item *second, bool is_turned, lk_detail details[2],
                      lk_status *status);

/* Its coarse level, which lasts as long as it does. NULL if that cannot be made. */
const lk_bytes *lk_item_coarse(lk_item *item);

/* Appends its sketch. */
bool lk_item_sketch(lk_item *item, lk_buffer *sketch, lk_status *status);

#endif
