/* The nearest references to one signature. */
#include "collection/matching.h"
#include "index/prefilter.h"
#include "kernels/kernels.h"

#include <lookalike/engine.h>

#include <string.h>

enum {
    /* The picks that are compared at any limit: a scan's by rank and by estimate, and an
     * approximate search's, which have no ranks. */
    LEAST_RANKED = 16,
    LEAST_ESTIMATED = 8,
    LEAST_PROBED = 256,
    /* Of a voter's picks, by support. */
    LEAST_SUPPORTED = 4,
    LONG_SCAN = 50000,
    FARTHEST = 64 * LK_MAX_CODE_WORDS,
};

static size_t greater(size_t left, size_t right) {
    return left > right ? left : right;
}

static size_t lesser(size_t left, size_t right) {
    return left < right ? left : right;
}

/* Both limits are even, so that the differences fill whole words. */
static size_t ranked_limit(const lk_matcher *matcher, size_t limit) {
    return greater(matcher->probe != NULL ? 0 : 2 * limit, LEAST_RANKED);
}

static size_t estimated_limit(const lk_matcher *matcher, size_t limit) {
    return matcher->probe != NULL ? greater(2 * limit, LEAST_PROBED)
                                  : greater(limit + limit % 2, LEAST_ESTIMATED);
}

static size_t supported_limit(const lk_matcher *matcher, size_t limit) {
    return matcher->voter != NULL ? greater(limit + limit % 2, LEAST_SUPPORTED) : 0;
}

static size_t voter_picks(const lk_matcher *matcher, size_t limit) {
    return matcher->voter != NULL ? supported_limit(matcher, limit) + LK_MOST_LEADERS : 0;
}

static size_t voted_limit(const lk_matcher *matcher) {
    return matcher->voter != NULL ? LK_MOST_VOTED : 0;
}

size_t lk_lookup_bytes(const lk_algorithm *algorithm, bool approximate, size_t limit) {
    const lk_matcher *matcher = lk_matcher_of(algorithm, approximate);
    if (matcher == NULL) {
        return limit * sizeof(lk_neighbour);
    }
    size_t listed = ranked_limit(matcher, limit) + estimated_limit(matcher, limit);
    size_t picks = listed + voter_picks(matcher, limit);
    return matcher->prepared_bytes + matcher->estimator->bytes +
           (listed + voted_limit(matcher) + picks) * sizeof(lk_neighbour) +
           voted_limit(matcher) * sizeof(lk_checked_pick) + picks * sizeof(uint32_t);
}

/* The estimator learns from one pick. It is not needed while the picks are few, and a pick may be
 * an unrelated picture, so later ones are tried at growing intervals. A scan meets them oldest
 * first, so it always learns from the same one. */
static bool may_teach(size_t number) {
    return number >= LEAST_ESTIMATED && (number < LEAST_RANKED || (number & (number - 1)) == 0);
}

/* While the picks are few, all are compared whatever their estimates, which are left at 0. */
static void keep_if_near(lk_lookup *lookup, const lk_index_entry *entry) {
    lk_neighbour *list = lookup->estimated;
    bool full = lookup->estimated_count == lookup->estimated_limit;
    lk_neighbour worst = full ? list[lookup->estimated_count - 1] : UINT64_MAX;
    uint32_t guess = 0;
    if (lookup->estimates >= LEAST_ESTIMATED) {
        lk_bytes rest = lk_metadata_unpack(lookup->algorithm, entry).signature_rest;
        guess = lookup->matcher->estimator->estimate(lookup->estimator, rest.data,
                                                     lk_neighbour_distance(worst));
    }
    lk_neighbour pick = lk_neighbour_of(guess, entry->position);
    if (pick >= worst || lk_neighbours_hold(list, lookup->estimated_count, entry->position) ||
        !lk_lookup_admits(lookup, entry)) {
        return;
    }
    lookup->estimated_count += !full;
    size_t at = lookup->estimated_count - 1;
    for (; at > 0 && list[at - 1] > pick; at--) {
        list[at] = list[at - 1];
    }
    list[at] = pick;
}

static void estimate_first_picks(lk_lookup *lookup) {
    lk_neighbour first[LEAST_ESTIMATED];
    size_t count = lookup->estimated_count;
    memcpy(first, lookup->estimated, count * sizeof *first);
    lookup->estimated_count = 0;
    for (size_t i = 0; i < count; i++) {
        lk_index_entry entry;
        lk_view_find(lookup->view, lk_neighbour_position(first[i]), &entry);
        keep_if_near(lookup, &entry);
    }
}

static void estimate(lk_lookup *lookup, const lk_index_entry *entry) {
    const lk_estimator *estimator = lookup->matcher->estimator;
    if (++lookup->estimates == LEAST_ESTIMATED) {
        estimator->prepare(lookup->query.codes, lookup->estimator);
    }
    if (lookup->matcher->prefilter != NULL && !lookup->has_learnt && may_teach(lookup->estimates)) {
        uint64_t member[LK_MAX_SIGNATURE_WORDS];
        lk_entry_signature(lookup->algorithm, lookup->view, entry, member);
        lookup->has_learnt = estimator->learn(lookup->estimator, lookup->prepared, member);
    }
    if (lookup->estimates == LEAST_ESTIMATED) {
        estimate_first_picks(lookup);
    }
    keep_if_near(lookup, entry);
}

static void estimate_at(lk_lookup *lookup, uint64_t position) {
    lk_index_entry entry;
    if (lk_view_find(lookup->view, position, &entry)) {
        estimate(lookup, &entry);
    }
}

static void estimate_ranked(void *context, const lk_index_entry *entry) {
    lk_lookup *lookup = context;
    if (lookup->is_in_group) {
        estimate_at(lookup, entry->position);
    } else {
        estimate(lookup, entry);
    }
}

void lk_lookup_begin(lk_lookup *lookup, const lk_algorithm *algorithm, bool approximate,
                     const uint64_t *signature, size_t limit, void *space) {
    const lk_matcher *matcher = lk_matcher_of(algorithm, approximate);
    *lookup = (lk_lookup){.nearest = space,
                          .query = {.codes = signature, .limit = limit, .nearest = space},
                          .limit = limit,
                          .algorithm = algorithm,
                          .matcher = matcher};
    if (matcher == NULL) {
        return;
    }
    lookup->query.limit = ranked_limit(matcher, limit);
    lookup->query.observer = (lk_observer){estimate_ranked, lookup};
    lookup->estimated_limit = estimated_limit(matcher, limit);
    lookup->estimated = lookup->query.nearest + lookup->query.limit;
    lk_ballot *ballot = &lookup->ballot;
    ballot->voted.limit = voted_limit(matcher);
    ballot->voted.nearest = lookup->estimated + lookup->estimated_limit;
    ballot->checked = (lk_checked_pick *)(ballot->voted.nearest + ballot->voted.limit);
    ballot->limit = supported_limit(matcher, limit);
    size_t picks = lookup->query.limit + lookup->estimated_limit + voter_picks(matcher, limit);
    lookup->compared = (lk_neighbour *)(ballot->checked + ballot->voted.limit);
    lookup->nearest = lookup->compared;
    lookup->differences = (uint32_t *)(lookup->compared + picks);
    lookup->estimator = lookup->differences + picks;
    lookup->prepared = (uint8_t *)lookup->estimator + matcher->estimator->bytes;
    matcher->prepare(signature, lookup->prepared);
}

/* Only the same signature is at distance 0, and its rank is 0 too. */
static uint32_t worst_rank_within(uint32_t radius) {
    return radius > 0 ? LK_UNRANKED - 1 : 0;
}

void lk_lookup_set_radius(lk_lookup *lookup, uint32_t radius) {
    lookup->radius = radius;
    lookup->query.radius =
        lookup->matcher != NULL && radius < FARTHEST ? worst_rank_within(radius) : radius;
}

static bool drop_from(lk_neighbour *list, size_t *count, size_t limit, lk_position_test *is_live,
                      const void *context) {
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        list[kept] = list[i];
        kept += is_live(context, lk_neighbour_position(list[i]));
    }
    bool whole = kept == *count || *count < limit;
    *count = kept;
    return whole;
}

bool lk_lookup_drop_dead(lk_lookup *lookup, lk_position_test *is_live, const void *context) {
    lk_query *query = &lookup->query;
    lk_query *voted = &lookup->ballot.voted;
    return drop_from(query->nearest, &query->count, query->limit, is_live, context) &&
           drop_from(voted->nearest, &voted->count, voted->limit, is_live, context) &&
           drop_from(lookup->estimated, &lookup->estimated_count, lookup->estimated_limit, is_live,
                     context);
}

/* ---- Comparing a matcher's picks ---- */

static void forget_displaced(lk_lookup *lookup) {
    const lk_query *query = &lookup->query;
    size_t kept = 0;
    for (size_t i = 0; i < lookup->compared_count; i++) {
        uint64_t position = lk_neighbour_position(lookup->compared[i]);
        lookup->compared[kept] = lookup->compared[i];
        lookup->differences[kept] = lookup->differences[i];
        kept += lk_neighbours_hold(query->nearest, query->count, position) ||
                lk_neighbours_hold(lookup->estimated, lookup->estimated_count, position) ||
                lk_ballot_supports(&lookup->ballot, lookup->ballot.limit, position);
    }
    lookup->compared_count = kept;
}

/* A matcher's codes differ in about half their bits for unrelated pictures, and in few for plain
 * copies. */
uint32_t lk_lookup_plain_distance(const lk_lookup *lookup, const uint64_t *signature) {
    size_t words = lookup->algorithm->shape.code_words;
    uint32_t bits = 0;
    for (size_t i = 0; i < words; i++) {
        bits += lk_count_ones(lookup->query.codes[i] ^ signature[i]);
    }
    if (lookup->matcher == NULL) {
        return bits;
    }
    return bits <= words * 64 / 4 ? lookup->matcher->compare(lookup->prepared, signature).distance
                                  : FARTHEST;
}

static lk_likeness compare(const lk_lookup *lookup, const lk_view *view, uint64_t position) {
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    lk_index_entry entry;
    lk_view_find(view, position, &entry);
    lk_entry_signature(lookup->algorithm, view, &entry, signature);
    return lookup->matcher->compare(lookup->prepared, signature);
}

static void compare_once(lk_lookup *lookup, const lk_view *view, uint64_t position, bool ranked) {
    if (lk_neighbours_hold(lookup->compared, lookup->compared_count, position)) {
        return;
    }
    lk_likeness likeness =
        ranked ? compare(lookup, view, position) : (lk_likeness){.distance = FARTHEST};
    lk_neighbour neighbour = lk_neighbour_of(likeness.distance, position);
    size_t at = lookup->compared_count++;
    for (; at > 0 && lookup->compared[at - 1] > neighbour; at--) {
        lookup->compared[at] = lookup->compared[at - 1];
        lookup->differences[at] = lookup->differences[at - 1];
    }
    lookup->compared[at] = neighbour;
    lookup->differences[at] = likeness.differences | (likeness.is_doubtful ? LK_DOUBTFUL : 0U);
}

bool lk_lookup_is_decisive(const lk_lookup *lookup, size_t index) {
    if (lookup->matcher == NULL || lookup->exhaustive) {
        return true;
    }
    uint64_t position = lk_neighbour_position(lookup->nearest[index]);
    return lk_neighbours_hold(lookup->query.nearest, lesser(lookup->query.count, LEAST_RANKED),
                              position) ||
           lk_neighbours_hold(lookup->estimated,
                              lesser(lookup->estimated_count, estimated_limit(lookup->matcher, 1)),
                              position) ||
           lk_ballot_supports(&lookup->ballot, LEAST_SUPPORTED, position);
}

size_t lk_lookup_known(const lk_lookup *lookup) {
    return lookup->matcher != NULL
               ? lookup->compared_count - (size_t)(lookup->nearest - lookup->compared)
               : lookup->count;
}

bool lk_lookup_is_doubtful(const lk_lookup *lookup, uint32_t threshold, size_t index) {
    /* A tighter threshold asks for closer copies than these. */
    return lookup->matcher != NULL && threshold >= lookup->algorithm->default_threshold &&
           lookup->differences[(size_t)(lookup->nearest - lookup->compared) + index] &
               LK_DOUBTFUL &&
           lk_neighbour_distance(lookup->nearest[index]) > threshold &&
           lk_lookup_is_decisive(lookup, index);
}

bool lk_lookup_is_leader(const lk_lookup *lookup, size_t index) {
    return lk_ballot_supports(&lookup->ballot, 0, lk_neighbour_position(lookup->nearest[index]));
}

bool lk_lookup_has_doubtful(const lk_lookup *lookup, uint32_t threshold) {
    for (size_t i = 0; lookup->matcher != NULL && i < lk_lookup_known(lookup); i++) {
        if (lk_lookup_is_doubtful(lookup, threshold, i)) {
            return true;
        }
    }
    return false;
}

/* An approximate search lists no unrelated pictures. */
static bool is_within(const lk_lookup *lookup, size_t index) {
    bool probes = lookup->matcher != NULL && lookup->matcher->probe != NULL;
    uint32_t distance = lk_neighbour_distance(lookup->nearest[index]);
    return distance <= lookup->radius && (!probes || distance < FARTHEST);
}

bool lk_lookup_position_within(const lk_lookup *lookup, size_t index, uint64_t *position) {
    if (index >= lk_lookup_known(lookup) || !is_within(lookup, index)) {
        return false;
    }
    *position = lk_neighbour_position(lookup->nearest[index]);
    return true;
}

static void compare_picks(lk_lookup *lookup, const lk_view *view) {
    const lk_query *query = &lookup->query;
    forget_displaced(lookup);
    for (size_t i = 0; i < lookup->ballot.supported_count; i++) {
        if (i < lookup->ballot.limit || lookup->ballot.checked[i].is_leader) {
            compare_once(lookup, view, lookup->ballot.checked[i].position, true);
        }
    }
    for (size_t i = 0; i < query->count; i++) {
        /* One that the prefilter rejected may later be a voter's pick, and keeps its distance. */
        compare_once(lookup, view, lk_neighbour_position(query->nearest[i]),
                     lk_neighbour_distance(query->nearest[i]) != LK_UNRANKED ||
                         lookup->matcher->voter != NULL);
    }
    for (size_t i = 0; i < lookup->estimated_count; i++) {
        compare_once(lookup, view, lk_neighbour_position(lookup->estimated[i]), true);
    }
    /* What only a greater limit has found may not come first. */
    lookup->nearest = lookup->compared;
    while (lk_lookup_known(lookup) > 0 && !lk_lookup_is_decisive(lookup, 0)) {
        lookup->nearest++;
    }
    size_t count = lesser(lk_lookup_known(lookup), lookup->limit);
    while (count > 0 && !is_within(lookup, count - 1)) {
        count--;
    }
    lookup->count = count;
}

/* ---- Searching ---- */

static void prefilter_one(const lk_lookup *lookup, const lk_view *view, uint64_t from,
                          lk_query *query) {
    if (lookup->index != NULL) {
        lookup->index->prefilter(lookup->index, lookup->prepared, view, from, query);
    } else {
        lookup->matcher->prefilter((const void *const *)&lookup->prepared, view, from, &query, 1);
    }
}

/* A shared prefilter is slower to make, so only a long scan repays it. */
static void prefilter_lookups(const lk_view *view, uint64_t from, lk_lookup *const *lookups,
                              size_t count) {
    bool is_long = lk_view_end(view) > from + LONG_SCAN && lk_view_count(view) > LONG_SCAN;
    size_t most = is_long ? LK_PREFILTER_GROUP : 1;
    for (size_t done = 0, size = 0; done < count; done += size) {
        const void *prepared[LK_PREFILTER_GROUP];
        lk_query *queries[LK_PREFILTER_GROUP];
        for (size = 0; size < most && done + size < count; size++) {
            prepared[size] = lookups[done + size]->prepared;
            queries[size] = &lookups[done + size]->query;
        }
        lookups[done]->matcher->prefilter(prepared, view, from, queries, size);
    }
}

static void estimate_probed(void *lookups, size_t number, uint64_t position) {
    estimate_at(((lk_lookup *const *)lookups)[number], position);
}

static lk_demand probe(const lk_view *view, uint64_t from, lk_lookup **lookups, size_t count) {
    void *prepared[LK_MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        prepared[i] = lookups[i]->prepared;
    }
    return lookups[0]->matcher->probe(prepared, count, view, from,
                                      (lk_candidates){estimate_probed, lookups});
}

/* More references resemble the whole query than a ballot holds. They would fill it, and counting
 * their votes would take several times as long as the rest of the search. */
static bool is_in_template(const lk_lookup *lookup) {
    /* Chance gives few such ranks, even among a million. */
    enum { TEMPLATE_RANK = 58 };
    return lookup->estimates >= LK_MOST_VOTED && lookup->query.count >= LEAST_RANKED &&
           lk_neighbour_distance(lookup->query.nearest[LEAST_RANKED - 1]) <= TEMPLATE_RANK;
}

static lk_demand search_by_matchers(const lk_view *view, const lk_view *members, uint64_t from,
                                    lk_lookup *const *lookups, size_t count) {
    lk_lookup *groups[2][LK_MAX_BATCH];
    size_t sizes[2] = {0};
    for (size_t i = 0; i < count; i++) {
        bool approximate = lookups[i]->matcher->probe != NULL;
        lookups[i]->view = view;
        lookups[i]->is_in_group = members != view;
        if (!approximate && lookups[i]->index != NULL) {
            prefilter_one(lookups[i], members, from, &lookups[i]->query);
        } else {
            groups[approximate][sizes[approximate]++] = lookups[i];
        }
    }
    prefilter_lookups(members, from, groups[0], sizes[0]);
    lk_demand demand = sizes[1] > 0 ? probe(members, from, groups[1], sizes[1]) : (lk_demand){0};
    for (size_t i = 0; i < count; i++) {
        lk_ballot *ballot = &lookups[i]->ballot;
        if (is_in_template(lookups[i])) {
            /* So that the picks do not depend on the steps in which the view was searched. */
            ballot->voted.count = ballot->checked_count = ballot->supported_count = 0;
        } else if (lookups[i]->matcher->voter != NULL && lookups[i]->radius > 0) {
            /* Within 0, the prefilter alone finds the same signature. */
            lk_lookup_vote(lookups[i], members, from, &demand);
        }
        compare_picks(lookups[i], view);
    }
    return demand;
}

lk_demand lk_lookups_search_in(const lk_view *view, const lk_view *members, uint64_t from,
                               lk_lookup *const *lookups, size_t count) {
    if (count == 0) {
        return (lk_demand){0};
    }
    if (lookups[0]->matcher != NULL) {
        return search_by_matchers(view, members, from, lookups, count);
    }
    lk_query *queries[LK_MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        queries[i] = &lookups[i]->query;
    }
    lk_demand demand = lk_view_search(members, from, queries, count);
    for (size_t i = 0; i < count; i++) {
        lookups[i]->count = queries[i]->count;
    }
    return demand;
}

void lk_lookup_search_among(lk_lookup *lookup, const lk_view *view, const uint64_t *positions,
                            size_t count) {
    lk_query *query = &lookup->query;
    for (size_t i = 0; i < count && query->count < query->limit; i++) {
        lk_index_entry entry;
        uint64_t code[LK_MAX_CODE_WORDS];
        if (!lk_view_find(view, positions[i], &entry)) {
            continue;
        }
        lk_view_codes(view, positions[i], code);
        if (memcmp(code, query->codes, lookup->algorithm->shape.code_words * sizeof *code) == 0 &&
            lk_lookup_admits(lookup, &entry)) {
            query->nearest[query->count++] = lk_neighbour_of(0, positions[i]);
        }
    }
    lookup->count = query->count;
    if (lookup->matcher != NULL) {
        compare_picks(lookup, view);
    }
}

/* ---- Crowds ---- */

/* A large collection fills the lists with chance picks, which are no sign of a crowd. */
static bool has_many_alike(const lk_lookup *lookup) {
    enum { MANY = LEAST_ESTIMATED / 2 };
    uint32_t threshold = lookup->algorithm->default_threshold;
    size_t alike = 0;
    for (size_t i = 0; i < lk_lookup_known(lookup) && alike < MANY; i++) {
        alike += lk_lookup_is_doubtful(lookup, threshold, i) ||
                 (lk_neighbour_distance(lookup->nearest[i]) <= threshold &&
                  lk_lookup_is_decisive(lookup, i));
    }
    return alike == MANY;
}

bool lk_lookup_is_crowded(const lk_lookup *lookup, uint32_t radius) {
    if (lookup->matcher == NULL) {
        return lookup->count == lookup->limit &&
               lk_neighbour_distance(lookup->nearest[lookup->count - 1]) <= radius;
    }
    return lookup->estimated_count >= estimated_limit(lookup->matcher, 1) && lookup->count > 0 &&
           lk_neighbour_distance(lookup->nearest[0]) <= radius && has_many_alike(lookup);
}

typedef struct gathering {
    const lk_lookup *lookup;
    const lk_view *view;
    lk_query *query;
} gathering;

static void gather_probed(void *context, size_t number, uint64_t position) {
    const gathering *search = context;
    lk_query *query = search->query;
    lk_index_entry entry;
    (void)number;
    if (query->count < query->limit && lk_view_find(search->view, position, &entry) &&
        lk_lookup_admits(search->lookup, &entry)) {
        query->nearest[query->count++] = lk_neighbour_of(0, position);
    }
}

size_t lk_lookup_gather(const lk_lookup *lookup, const lk_view *view, uint64_t from,
                        uint32_t radius, lk_neighbour *found, size_t room) {
    const lk_matcher *matcher = lookup->matcher;
    lk_query wider = lookup->query;
    wider.radius = matcher != NULL ? worst_rank_within(radius) : radius;
    wider.observer = (lk_observer){0};
    wider.nearest = found;
    wider.limit = room;
    wider.count = 0;
    lk_query *query = &wider;
    if (matcher == NULL) {
        (void)lk_view_search(view, from, &query, 1);
    } else if (matcher->probe == NULL) {
        prefilter_one(lookup, view, from, query);
    } else {
        (void)matcher->probe(&lookup->prepared, 1, view, from,
                             (lk_candidates){gather_probed, &(gathering){lookup, view, query}});
    }
    return wider.count;
}
