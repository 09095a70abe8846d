/* Search by Hamming distance that looks at every code in a range of positions. */
#ifndef LOOKALIKE_INDEX_SCAN_H
#define LOOKALIKE_INDEX_SCAN_H

#include "index/offer.h"

typedef struct lk_code_scan {
    lk_pass pass;
    lk_probe probe;
} lk_code_scan;

/* Offers each scan the references from position `from` up to `end`, in one pass. There are at
 * most LK_MOST_SCREENS. */
void lk_view_scan(const lk_view *view, uint64_t from, uint64_t end, lk_code_scan *const *scans,
                  size_t count);

/* About how long one scan of a batch takes. */
static inline uint64_t lk_scan_ns(const lk_shape *shape, uint64_t references) {
    enum { WORDS_PER_NS = 12 };
    return references * shape->code_words / WORDS_PER_NS;
}

/* At most how many live references lie from `from` up to `end`. */
static inline uint64_t lk_view_most_between(const lk_view *view, uint64_t from, uint64_t end) {
    uint64_t span = from < end ? end - from : 0;
    return span < view->live_count ? span : view->live_count;
}

#endif
