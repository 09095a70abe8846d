/* Exact search of a view. */
#ifndef LOOKALIKE_INDEX_SEARCH_H
#define LOOKALIKE_INDEX_SEARCH_H

#include "index/tables.h"

/* A distance and a position in one number, so that the nearer is less, and of two equally near,
 * the earlier. */
typedef uint64_t lk_neighbour;

enum { LK_POSITION_BITS = 48 };

static inline lk_neighbour lk_neighbour_of(uint32_t distance, uint64_t position) {
    return (uint64_t)distance << LK_POSITION_BITS | position;
}

static inline uint32_t lk_neighbour_distance(lk_neighbour neighbour) {
    return (uint32_t)(neighbour >> LK_POSITION_BITS);
}

static inline uint64_t lk_neighbour_position(lk_neighbour neighbour) {
    return neighbour & ((UINT64_C(1) << LK_POSITION_BITS) - 1);
}

/* lk_view_sift shows it each live reference that is ranked within the radius, whether or not that
 * is kept. */
typedef struct lk_observer {
    void (*see)(void *context, const lk_entry *entry);
    void *context;
} lk_observer;

/* Asks for the `limit` nearest references that are at most `radius` away. */
typedef struct lk_query {
    const uint64_t *codes;
    uint32_t radius;
    /* At least 1. */
    size_t limit;
    /* If not NULL, it is asked about each reference that would otherwise be kept. */
    bool (*accept)(void *context, const lk_entry *entry);
    void *context;
    /* `accept` refuses whatever was stored before this, so whole blocks need not be offered. */
    uint64_t stored_since;
    /* Room for `limit`, nearest first. Those that it holds on entry came from a search of earlier
     * positions, which this one carries on. */
    lk_neighbour *nearest;
    size_t count;
    lk_observer observer;
    /* Set by lk_view_search: about how long this query took. */
    uint64_t spent_ns;
} lk_query;

/* Searches the references from position `from` on, through the tables or in one pass for all the
 * queries. Any number of threads may search at once. Does not allocate. Returns what lk_view_tend
 * takes. */
lk_demand lk_view_search(const lk_view *view, uint64_t from, lk_query *const *queries,
                         size_t count);

/* About how long one query of a batch takes without tables. */
uint64_t lk_view_search_ns(const lk_view *view);

#endif
