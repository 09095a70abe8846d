/* A lookup's picks by local features: the references with the most votes, ordered by their support,
 * and the leaders among them. */
#include "collection/matching.h"
#include "index/search.h"
#include "kernels/kernels.h"

/* Lists are least first, so votes are taken from this. */
enum { TOP_VOTES = UINT16_MAX };

static const uint8_t *find_rest(const void *algorithm, const lk_view *view, uint64_t position) {
    lk_index_entry entry;
    lk_view_find(view, position, &entry);
    return lk_metadata_unpack(algorithm, &entry).signature_rest.data;
}

static void take_votes(void *context, uint64_t position, uint32_t votes) {
    lk_lookup *lookup = context;
    lk_query *voted = &lookup->ballot.voted;
    lk_neighbour pick = lk_neighbour_of(TOP_VOTES - votes, position);
    lk_index_entry entry;
    if ((voted->count < voted->limit || pick < voted->nearest[0]) &&
        lk_view_find(lookup->view, position, &entry) && lk_lookup_admits(lookup, &entry)) {
        lk_nearest_keep(voted, pick);
    }
}

static bool comes_before(const lk_checked_pick *pick, const lk_checked_pick *other) {
    return pick->support.strength != other->support.strength
               ? pick->support.strength > other->support.strength
               : pick->position < other->position;
}

/* Keeps the list in order of support, and then of age. */
static void check(lk_lookup *lookup, uint64_t position) {
    lk_checked_pick *list = lookup->ballot.checked;
    const uint8_t *rest = find_rest(lookup->algorithm, lookup->view, position);
    lk_checked_pick pick = {position, lookup->matcher->voter->support(lookup->prepared, rest),
                            false};
    size_t at = lookup->ballot.checked_count++;
    /* Most have no support, and their order does not matter. */
    for (; at > 0 && pick.support.strength > 0 && comes_before(&pick, &list[at - 1]); at--) {
        list[at] = list[at - 1];
    }
    list[at] = pick;
}

/* Brings the checked list up to date with the voted one. */
static void check_voted(lk_lookup *lookup) {
    lk_ballot *ballot = &lookup->ballot;
    const lk_query *voted = &ballot->voted;
    lk_neighbour known[LK_MOST_VOTED];
    size_t known_count = 0;
    for (size_t i = 0; i < ballot->checked_count; i++) {
        known[known_count] = ballot->checked[i].position;
        ballot->checked[known_count] = ballot->checked[i];
        known_count += lk_neighbours_hold(voted->nearest, voted->count, known[known_count]);
    }
    ballot->checked_count = known_count;
    for (size_t i = 0; i < voted->count; i++) {
        if (!lk_neighbours_hold(known, known_count, lk_neighbour_position(voted->nearest[i]))) {
            check(lookup, lk_neighbour_position(voted->nearest[i]));
        }
    }
}

/* A leader has mostly features that no better pick has claimed. */
static void choose_leaders(lk_ballot *ballot) {
    enum { WORDS = LK_MAX_DERIVED_KEYS / 64 };
    uint64_t claimed[WORDS] = {0};
    size_t leaders = 0;
    ballot->supported_count = 0;
    for (lk_checked_pick *pick = ballot->checked;
         pick < ballot->checked + ballot->checked_count && pick->support.strength > 0; pick++) {
        uint32_t own = 0;
        uint32_t shared = 0;
        for (size_t word = 0; word < WORDS; word++) {
            own += lk_count_ones(pick->support.features[word] & ~claimed[word]);
            shared += lk_count_ones(pick->support.features[word] & claimed[word]);
            claimed[word] |= pick->support.features[word];
        }
        pick->is_leader = own > shared && leaders++ < LK_MOST_LEADERS;
        ballot->supported_count++;
    }
}

void lk_lookup_vote(lk_lookup *lookup, const lk_view *members, uint64_t from, lk_demand *total) {
    lk_signature_source source = {find_rest, lookup->algorithm, lookup->view};
    lk_nearest_begin(&lookup->ballot.voted);
    lk_demand demand = lookup->matcher->voter->vote(lookup->prepared, members, source, from,
                                                    (lk_ballot_box){take_votes, lookup});
    lk_nearest_end(&lookup->ballot.voted);
    check_voted(lookup);
    choose_leaders(&lookup->ballot);
    *total = (lk_demand){total->spent_ns + demand.spent_ns, total->saving_ns + demand.saving_ns,
                         total->probed_runs + demand.probed_runs, source};
}

bool lk_ballot_supports(const lk_ballot *ballot, size_t most, uint64_t position) {
    for (size_t i = 0; i < ballot->supported_count; i++) {
        if (ballot->checked[i].position == position) {
            return i < most || ballot->checked[i].is_leader;
        }
    }
    return false;
}
