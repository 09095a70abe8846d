/* The nearest references to one signature. Where the algorithm has a matcher, the index only finds
 * the best-ranked candidates, and comparing those gives the distances. Either way, the answer
 * depends on what a state holds, and not on how many searches it took to cover it. */
#ifndef LOOKALIKE_COLLECTION_LOOKUP_H
#define LOOKALIKE_COLLECTION_LOOKUP_H

#include "collection/label.h"
#include "index/search.h"

typedef struct lk_lookup {
    /* The answer, nearest first. */
    const lk_neighbour *nearest;
    size_t count;

    /* The caller sets its filter, and may shorten its list to make it search again. */
    lk_query query;
    size_t limit;
    uint32_t radius;

    const lk_algorithm *algorithm;
    const lk_matcher *matcher;
    void *prepared;
    /* The query's candidates by distance, and how each differs. */
    lk_neighbour *compared;
    uint32_t *differences;
    size_t compared_count;
} lk_lookup;

/* A multiple of 8. */
size_t lk_lookup_bytes(const lk_algorithm *algorithm, bool approximate, size_t limit);

/* `signature` and the lk_lookup_bytes of `space` must outlast it. */
void lk_lookup_begin(lk_lookup *lookup, const lk_algorithm *algorithm, bool approximate,
                     const uint64_t *signature, size_t limit, void *space);

void lk_lookup_set_radius(lk_lookup *lookup, uint32_t radius);

/* Carries up to LK_MAX_BATCH lookups on, through the view's references from position `from`.
 * Returns what lk_view_tend takes. */
lk_demand lk_lookups_search(const lk_view *view, uint64_t from, lk_lookup *const *lookups,
                            size_t count);

static inline uint32_t lk_lookup_differences(const lk_lookup *lookup, size_t index) {
    return lookup->matcher != NULL ? lookup->differences[index] : 0;
}

#endif
