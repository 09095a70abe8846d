/* The scans of one dedupe run, which share its cache and its spill. */
#ifndef LOOKALIKE_DEDUPE_SCAN_H
#define LOOKALIKE_DEDUPE_SCAN_H

#include "dedupe/cache.h"
#include "dedupe/spill.h"

/* What it points to must outlast the scan. */
typedef struct lk_scan_extras {
    /* In place of the options' own. */
    lk_cache *cache;
    /* If not NULL, it gets each picture that was read and cannot be read again where it lies. */
    lk_spill *spill;
    /* Whether files get their `facts`, and their `detail_hash`. */
    bool with_facts;
    bool with_detail_hashes;
} lk_scan_extras;

lk_scan *lk_scan_start_with(const lk_scan_options *options, const lk_scan_extras *extras,
                            lk_status *status);

#endif
