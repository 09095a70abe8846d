#include "collection/lookup.h"

#include "index/sift.h"

#include <lookalike/engine.h>

#include <string.h>

enum { LEAST_CANDIDATES = 16, LONG_SCAN = 50000, FARTHEST = 64 * LK_MAX_CODE_WORDS };

/* Even, so that the differences fill whole words. */
static size_t candidates_for(size_t limit) {
    return 2 * limit > LEAST_CANDIDATES ? 2 * limit : LEAST_CANDIDATES;
}

size_t lk_lookup_bytes(const lk_algorithm *algorithm, bool approximate, size_t limit) {
    const lk_matcher *matcher = lk_matcher_of(algorithm, approximate);
    return matcher == NULL
               ? limit * sizeof(lk_neighbour)
               : matcher->prepared_bytes +
                     candidates_for(limit) * (2 * sizeof(lk_neighbour) + sizeof(uint32_t));
}

void lk_lookup_begin(lk_lookup *lookup, const lk_algorithm *algorithm, bool approximate,
                     const uint64_t *signature, size_t limit, void *space) {
    *lookup = (lk_lookup){.nearest = space,
                          .query = {.codes = signature, .limit = limit, .nearest = space},
                          .limit = limit,
                          .algorithm = algorithm,
                          .matcher = lk_matcher_of(algorithm, approximate)};
    if (lookup->matcher != NULL) {
        size_t candidates = candidates_for(limit);
        lookup->query.limit = lookup->matcher->probe != NULL ? limit : candidates;
        lookup->compared = lookup->query.nearest + candidates;
        lookup->nearest = lookup->compared;
        lookup->differences = (uint32_t *)(lookup->compared + candidates);
        lookup->prepared = lookup->differences + candidates;
        lookup->matcher->prepare(signature, lookup->prepared);
    }
}

void lk_lookup_set_radius(lk_lookup *lookup, uint32_t radius) {
    /* Only the same signature is at distance 0, and its rank is 0 too. */
    bool any_rank = lookup->matcher != NULL && radius > 0 && radius < FARTHEST;
    lookup->radius = radius;
    lookup->query.radius = any_rank ? LK_UNRANKED - 1 : radius;
}

static bool lists(const lk_neighbour *neighbours, size_t count, uint64_t position) {
    for (size_t i = 0; i < count; i++) {
        if (lk_neighbour_position(neighbours[i]) == position) {
            return true;
        }
    }
    return false;
}

static void forget_displaced(lk_lookup *lookup) {
    const lk_query *query = &lookup->query;
    size_t kept = 0;
    for (size_t i = 0; i < lookup->compared_count; i++) {
        lookup->compared[kept] = lookup->compared[i];
        lookup->differences[kept] = lookup->differences[i];
        kept += lists(query->nearest, query->count, lk_neighbour_position(lookup->compared[i]));
    }
    lookup->compared_count = kept;
}

static lk_likeness compare(const lk_lookup *lookup, const lk_view *view, lk_neighbour candidate) {
    if (lk_neighbour_distance(candidate) == LK_UNRANKED) {
        return (lk_likeness){FARTHEST, 0};
    }
    lk_entry entry;
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    lk_view_find(view, lk_neighbour_position(candidate), &entry);
    lk_entry_signature(lookup->algorithm, view, &entry, signature);
    return lookup->matcher->compare(lookup->prepared, signature);
}

static void insert(lk_lookup *lookup, uint64_t position, lk_likeness likeness) {
    lk_neighbour neighbour = lk_neighbour_of(likeness.distance, position);
    size_t at = lookup->compared_count++;
    for (; at > 0 && lookup->compared[at - 1] > neighbour; at--) {
        lookup->compared[at] = lookup->compared[at - 1];
        lookup->differences[at] = lookup->differences[at - 1];
    }
    lookup->compared[at] = neighbour;
    lookup->differences[at] = likeness.differences;
}

static void compare_candidates(lk_lookup *lookup, const lk_view *view) {
    const lk_query *query = &lookup->query;
    forget_displaced(lookup);
    for (size_t i = 0; i < query->count; i++) {
        uint64_t position = lk_neighbour_position(query->nearest[i]);
        if (!lists(lookup->compared, lookup->compared_count, position)) {
            insert(lookup, position, compare(lookup, view, query->nearest[i]));
        }
    }
    size_t count = lookup->compared_count < lookup->limit ? lookup->compared_count : lookup->limit;
    while (count > 0 && lk_neighbour_distance(lookup->compared[count - 1]) > lookup->radius) {
        count--;
    }
    lookup->count = count;
}

/* A shared sieve is slower to make, so only a long scan repays it. */
static void sift_and_compare(const lk_view *view, uint64_t from, lk_lookup *const *lookups,
                             size_t count) {
    size_t most = lk_view_end(view) > from + LONG_SCAN ? LK_SIFT_GROUP : 1;
    for (size_t done = 0, size = 0; done < count; done += size) {
        const void *prepared[LK_SIFT_GROUP];
        lk_query *queries[LK_SIFT_GROUP];
        for (size = 0; size < most && done + size < count; size++) {
            prepared[size] = lookups[done + size]->prepared;
            queries[size] = &lookups[done + size]->query;
        }
        lookups[done]->matcher->sift(prepared, view, from, queries, size);
    }
    for (size_t i = 0; i < count; i++) {
        compare_candidates(lookups[i], view);
    }
}

/* ---- With an approximate matcher, the query's list is the answer ---- */

typedef struct probed {
    const lk_view *view;
    lk_lookup *const *lookups;
} probed;

/* Whether a reference at this distance would be in the answer, and is not yet. */
static bool would_list(const lk_lookup *lookup, uint32_t distance, uint64_t position) {
    size_t count = lookup->compared_count;
    return distance <= lookup->radius && distance < FARTHEST &&
           (count < lookup->limit ||
            lk_neighbour_of(distance, position) < lookup->compared[count - 1]) &&
           !lists(lookup->compared, count, position);
}

static void take_candidate(void *context, size_t number, uint64_t position) {
    const probed *search = context;
    lk_lookup *lookup = search->lookups[number];
    const lk_query *query = &lookup->query;
    lk_entry entry;
    if (!would_list(lookup, 0, position) || !lk_view_find(search->view, position, &entry) ||
        (query->accept != NULL && !query->accept(query->context, &entry))) {
        return;
    }
    lk_likeness likeness = compare(lookup, search->view, lk_neighbour_of(0, position));
    if (would_list(lookup, likeness.distance, position)) {
        lookup->compared_count -= lookup->compared_count == lookup->limit;
        insert(lookup, position, likeness);
    }
}

static lk_demand probe_and_compare(const lk_view *view, uint64_t from, lk_lookup *const *lookups,
                                   size_t count) {
    void *prepared[LK_MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        forget_displaced(lookups[i]);
        prepared[i] = lookups[i]->prepared;
    }
    lk_demand demand = lookups[0]->matcher->probe(
        prepared, count, view, from, (lk_candidates){take_candidate, &(probed){view, lookups}});
    for (size_t i = 0; i < count; i++) {
        lk_lookup *lookup = lookups[i];
        lookup->count = lookup->query.count = lookup->compared_count;
        memcpy(lookup->query.nearest, lookup->compared, lookup->count * sizeof(lk_neighbour));
    }
    return demand;
}

/* ---- Choosing ---- */

static lk_demand search_by_matchers(const lk_view *view, uint64_t from, lk_lookup *const *lookups,
                                    size_t count) {
    lk_lookup *groups[2][LK_MAX_BATCH];
    size_t sizes[2] = {0};
    for (size_t i = 0; i < count; i++) {
        bool approximate = lookups[i]->matcher->probe != NULL;
        groups[approximate][sizes[approximate]++] = lookups[i];
    }
    if (sizes[0] > 0) {
        sift_and_compare(view, from, groups[0], sizes[0]);
    }
    return sizes[1] > 0 ? probe_and_compare(view, from, groups[1], sizes[1]) : (lk_demand){0};
}

lk_demand lk_lookups_search(const lk_view *view, uint64_t from, lk_lookup *const *lookups,
                            size_t count) {
    if (count == 0) {
        return (lk_demand){0};
    }
    if (lookups[0]->matcher != NULL) {
        return search_by_matchers(view, from, lookups, count);
    }
    lk_query *queries[LK_MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        queries[i] = &lookups[i]->query;
    }
    lk_demand demand = lk_view_search(view, from, queries, count);
    for (size_t i = 0; i < count; i++) {
        lookups[i]->count = queries[i]->count;
    }
    return demand;
}
