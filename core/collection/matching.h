/* Finding a picture's matches in an index: the search, the shortlist of candidates, and their
 * grading. None of it needs a store or a thread, so Python's index and dedupe use it too.
 *
 * A crowd is a set of candidates too large to verify one by one, such as forms from one template.
 * It is ranked by the sketches' coarse levels, and only the best are verified. */
#ifndef LOOKALIKE_COLLECTION_MATCHING_H
#define LOOKALIKE_COLLECTION_MATCHING_H

#include "hash/hash.h"
#include "index/groups.h"
#include "index/index.h"
#include "index/search.h"
#include "store/store.h"
#include "verify/verify.h"

#include <stdatomic.h>

/* ---- Times ---- */

/* How the times of references relate to the engine's time, and to dates.
 *
 * The engine's time runs with elapsed time, whatever the wall clock does. A reference's
 * `stored_at_ms` is either a date that its caller gave, or a stamp: the engine's time, plus
 * LK_STAMP. A lease ends at a time of the same kind, without LK_STAMP. Neither is ever rewritten:
 * when the wall clock is corrected, the calendar changes instead. */

/* Times have 45 bits, which last until the year 3084. */
#define LK_TIME_LIMIT_MS (UINT64_C(1) << 45)
#define LK_STAMP LK_TIME_LIMIT_MS

enum { LK_MAX_RUNS = 32 };

/* It never changes, and lasts as long as the engine. */
typedef struct lk_calendar {
    /* The date, less the engine's time. */
    int64_t skew_ms;
    /* Until this time, what has expired is hidden but not removed, as the date is in doubt. */
    uint64_t keep_until_ms;
    /* What to add to the stamps of earlier runs, newest first. It is empty, and the skew 0, unless
     * the wall clock has stepped in the life of the store. */
    size_t shift_count;
    struct {
        uint64_t before_ms;
        int64_t add_ms;
    } shifts[LK_MAX_RUNS];
    struct lk_calendar *older;
} lk_calendar;

/* What an engine's clock and its collections tell each other. */
typedef struct lk_timekeeping {
    /* A collection takes this up at its next edit. */
    _Atomic(lk_calendar *) calendar;
    /* Of the references that have been loaded or stored: the latest stamp, and whether any has a
     * date instead. */
    atomic_uint_least64_t latest_ms;
    atomic_bool has_dates;
} lk_timekeeping;

void lk_timekeeping_note(lk_timekeeping *timekeeping, uint64_t stored_at_ms);

/* When a reference stops matching, or LK_NEVER. The times are all of one kind. */
uint64_t lk_due(uint64_t stored_at_ms, uint64_t lease_until_ms, uint64_t ttl_seconds);

/* When a reference was stored and when it stops matching, in the engine's time. */
lk_lifetime lk_calendar_lifetime(const lk_calendar *calendar, uint64_t stored_at_ms,
                                 uint64_t lease_until_ms, uint64_t ttl_seconds);

/* The `lease_until_ms` of a reference whose lease is to end at this time of the engine's. */
uint64_t lk_calendar_lease(const lk_calendar *calendar, uint64_t stored_at_ms, uint64_t until_ms);

/* When a reference was stored, in milliseconds since the Unix epoch. */
uint64_t lk_calendar_date(const lk_calendar *calendar, uint64_t stored_at_ms);

/* Whether the two give every reference the same lifetime. */
bool lk_calendars_agree(const lk_calendar *first, const lk_calendar *second);

/* ---- Record metadata ---- */

/* What a collection keeps in memory about a reference. The index holds it as opaque bytes. */

enum { LK_MAX_METADATA_BYTES = 35 + LK_MAX_SIGNATURE_WORDS * 8 + LK_MAX_ID_BYTES };

typedef struct lk_metadata {
    uint64_t position;
    lk_bytes id;
    lk_group_key groups[LK_GROUPINGS];
    /* A date or a stamp: see lk_calendar. */
    uint64_t stored_at_ms;
    /* 0 if there was no lease, or it has been ended. If it has been renewed, the entry's note takes
     * its place. */
    uint64_t lease_until_ms;
    /* If the entry is marked, its note takes the place of this one. */
    uint32_t payload_size;
    uint32_t sketch_size;
    bool has_digest;
    /* The start of the digest: enough to rule out other bytes without reading the store. */
    uint32_t fingerprint;
    bool has_sketch;
    /* The store holds a payload, a digest, a lease or a sketch for it. */
    bool has_details;
    /* The stored form of the words that follow the signature's code. */
    lk_bytes signature_rest;
} lk_metadata;

uint32_t lk_fingerprint(const uint8_t *digest);

/* Of one that is being inserted, or loaded. */
static inline bool lk_has_sketch(const lk_stored_reference *reference) {
    return reference->coarse.size != 0 || reference->sketch_size != 0;
}

/* `groups` has a key for each grouping, or is NULL. `space` has room for LK_MAX_METADATA_BYTES. */
lk_bytes lk_metadata_pack(const lk_algorithm *algorithm, const lk_stored_reference *reference,
                          const lk_group_key *groups, uint8_t *space);

/* A marked entry is one whose payload has been set, which ends its lease. */
lk_metadata lk_metadata_unpack(const lk_algorithm *algorithm, const lk_index_entry *entry);

/* Joins the entry's code to the rest of its signature. */
void lk_entry_signature(const lk_algorithm *algorithm, const lk_view *view,
                        const lk_index_entry *entry, uint64_t *signature);

/* ---- Lookups ---- */

/* The nearest references to one signature. Where the algorithm has a matcher, the index only picks
 * candidates, and comparing the best of those gives the distances. Either way, the answer depends
 * on what a state holds, and not on how many searches it took to cover it. */

typedef struct lk_checked_pick {
    uint64_t position;
    lk_support support;
    /* It is among the first few that match a part of the query which no better pick does. So the
     * pictures of a template cannot crowd out the one that a screenshot shows. */
    bool is_leader;
} lk_checked_pick;

enum { LK_MOST_VOTED = 256, LK_MOST_LEADERS = 6 };

/* The picks of a matcher's voter. */
typedef struct lk_ballot {
    /* The references with the most votes. */
    lk_query voted;
    /* Those that have been checked, by their support, and how many of them have any. */
    lk_checked_pick *checked;
    size_t checked_count;
    size_t supported_count;
    /* How many of the best supported are compared, beside the leaders. */
    size_t limit;
} lk_ballot;

/* Marks a doubtful pick, above the bits of lk_difference. */
enum { LK_DOUBTFUL = 1 << 8 };

typedef struct lk_lookup {
    /* The answer, nearest first. Its first entry does not depend on `limit`. */
    const lk_neighbour *nearest;
    size_t count;
    /* Lets a greater limit find a nearer first entry, for a caller that wants every match. */
    bool exhaustive;

    /* The caller sets its filter, which may be shown a group's entries. With a matcher, its list
     * holds the picks of the best rank. */
    lk_query query;
    size_t limit;
    uint32_t radius;

    const lk_algorithm *algorithm;
    const lk_matcher *matcher;
    /* The caller may set it. */
    const struct lk_caller_index *index;
    void *prepared;
    /* The picks with the least estimates, which tell a crowd apart where ranks cannot. */
    lk_neighbour *estimated;
    size_t estimated_count;
    size_t estimated_limit;
    /* Prepared, from one of the picks, once there are too many to compare them all. */
    void *estimator;
    size_t estimates;
    bool has_learnt;
    lk_ballot ballot;
    /* The one that is being searched; and whether that is through a group, whose entries have no
     * metadata. */
    const lk_view *view;
    bool is_in_group;
    /* The picks of all lists by distance, and how each differs. */
    lk_neighbour *compared;
    uint32_t *differences;
    size_t compared_count;
} lk_lookup;

static inline bool lk_lookup_admits(const lk_lookup *lookup, const lk_index_entry *entry) {
    return lookup->query.accept == NULL || lookup->query.accept(lookup->query.context, entry);
}

static inline bool lk_neighbours_hold(const lk_neighbour *neighbours, size_t count,
                                      uint64_t position) {
    for (size_t i = 0; i < count; i++) {
        if (lk_neighbour_position(neighbours[i]) == position) {
            return true;
        }
    }
    return false;
}

/* In ballot.c. Adds the votes for the members from a position on, and their cost to `total`. */
void lk_lookup_vote(lk_lookup *lookup, const lk_view *members, uint64_t from, lk_demand *total);

/* Whether it is among the `most` best supported, or is a leader. */
bool lk_ballot_supports(const lk_ballot *ballot, size_t most, uint64_t position);

/* A multiple of 8. */
size_t lk_lookup_bytes(const lk_algorithm *algorithm, bool approximate, size_t limit);

/* `signature` and the lk_lookup_bytes of `space` must outlast it. It may not be moved. */
void lk_lookup_begin(lk_lookup *lookup, const lk_algorithm *algorithm, bool approximate,
                     const uint64_t *signature, size_t limit, void *space);

void lk_lookup_set_radius(lk_lookup *lookup, uint32_t radius);

/* Empties its lists, to search from the start again. It still knows the distances it has found. */
static inline void lk_lookup_restart(lk_lookup *lookup) {
    lookup->query.count = lookup->estimated_count = lookup->estimates = lookup->count = 0;
    lookup->has_learnt = false;
    lookup->ballot.voted.count = lookup->ballot.supported_count = 0;
}

/* Carries up to LK_MAX_BATCH lookups on, through the `members` from position `from`. Those are the
 * view, or one of its groups. Returns what lk_view_build_tables takes for them. */
lk_demand lk_lookups_search_in(const lk_view *view, const lk_view *members, uint64_t from,
                               lk_lookup *const *lookups, size_t count);

static inline lk_demand lk_lookups_search(const lk_view *view, uint64_t from,
                                          lk_lookup *const *lookups, size_t count) {
    return lk_lookups_search_in(view, view, from, lookups, count);
}

/* Carries a lookup of radius 0 on, through only these positions, which rise. */
void lk_lookup_search_among(lk_lookup *lookup, const lk_view *view, const uint64_t *positions,
                            size_t count);

typedef bool lk_position_test(const void *context, uint64_t position);

/* Drops what is no longer live. Returns false if a full list has lost some: others might now
 * belong in it, so the lookup must restart. */
bool lk_lookup_drop_dead(lk_lookup *lookup, lk_position_test *is_live, const void *context);

static inline uint32_t lk_lookup_differences(const lk_lookup *lookup, size_t index) {
    return lookup->matcher != NULL
               ? lookup->differences[(size_t)(lookup->nearest - lookup->compared) + index] %
                     LK_DOUBTFUL
               : 0;
}

/* How far the query is from any signature. It is quick, but may put a turned or cropped copy as far
 * as an unrelated picture. */
uint32_t lk_lookup_plain_distance(const lk_lookup *lookup, const uint64_t *signature);

/* ---- Beyond the limit ---- */

/* How many entries from `nearest` on have a known distance. It may be more than `count`. */
size_t lk_lookup_known(const lk_lookup *lookup);

/* The position of that entry, if it is known and within the radius. */
bool lk_lookup_position_within(const lk_lookup *lookup, size_t index, uint64_t *position);

/* Whether that entry would have been compared at any limit. */
bool lk_lookup_is_decisive(const lk_lookup *lookup, size_t index);

/* Whether that entry, or any, is beyond the threshold but worth verifying: see lk_likeness. */
bool lk_lookup_is_doubtful(const lk_lookup *lookup, uint32_t threshold, size_t index);
bool lk_lookup_has_doubtful(const lk_lookup *lookup, uint32_t threshold);

/* Whether that entry is a leader: see lk_checked_pick. */
bool lk_lookup_is_leader(const lk_lookup *lookup, size_t index);

/* Whether a greater limit might find more. */
static inline bool lk_lookup_is_full(const lk_lookup *lookup) {
    return lookup->count == lookup->limit ||
           (lookup->matcher != NULL && (lookup->estimated_count == lookup->estimated_limit ||
                                        lookup->ballot.supported_count > lookup->ballot.limit));
}

/* Whether references within `radius` are likely to have been left out for lack of room. */
bool lk_lookup_is_crowded(const lk_lookup *lookup, uint32_t radius);

/* Lists up to `room` references from position `from` on: the nearest within `radius`, or with a
 * matcher its picks, whose distances are then meaningless and which may be repeated. */
size_t lk_lookup_gather(const lk_lookup *lookup, const lk_view *view, uint64_t from,
                        uint32_t radius, lk_neighbour *found, size_t room);

/* ---- Choosing and grading candidates ---- */

/* Which of a picture's candidates are verified, which are accepted, and in what order they are
 * listed. It knows nothing of where pictures are kept, so every interface shares it.
 *
 * The outcome depends only on the candidates, never on what was already known of them or on time.
 * Whether one is accepted, and which comes first, does not depend on `top_k` either. */

/* ---- Accepting ---- */

typedef struct lk_acceptance {
    /* The loosest lk_grade, or 0 to accept nothing. */
    uint8_t loosest;
    bool unverified;
} lk_acceptance;

/* `accept` is the collection's setting, or 0. */
lk_acceptance lk_acceptance_of(const lk_score_request *request, uint32_t accept,
                               const lk_algorithm *algorithm);

static inline bool lk_accepts(lk_acceptance acceptance, uint32_t grade) {
    return grade == LK_GRADE_UNVERIFIED ? acceptance.unverified
                                        : grade != 0 && grade <= acceptance.loosest;
}

static inline bool lk_needs_verifying(lk_acceptance acceptance) {
    return acceptance.loosest == LK_GRADE_SAME || acceptance.loosest == LK_GRADE_EDITED;
}

/* ---- Candidates ---- */

enum { LK_UNMEASURED = UINT16_MAX };

typedef struct lk_candidate {
    /* Less for the older. */
    uint64_t position;
    /* Of the hashes, or LK_UNMEASURED. */
    uint16_t distance;
    /* Bits of lk_difference: the hash's, until it has been verified. */
    uint8_t differences;
    /* An lk_grade, or 0 until it is known. */
    uint8_t grade;
    /* Of the coarse levels, once it is `ranked`. */
    uint32_t rank;

    /* How the search found it. A `listable` one is within the threshold, and a `decisive` one is
     * also found at any `top_k`. One that is only `gathered` was picked from a crowd, and is
     * measured if it ranks well. A `doubtful` one is beyond the threshold, and is listed only if
     * it is verified and accepted, and comes sooner if it is a `leader`. */
    bool listable : 1;
    bool decisive : 1;
    bool gathered : 1;
    bool doubtful : 1;
    bool leader : 1;
    /* Both sides have a picture to verify. */
    bool verifiable : 1;
    bool identical : 1;

    /* Like the grade and the rank, these are learnt once and kept for the next grading. */
    bool ranked : 1;
    bool may_be_same : 1;
    bool is_tiny_graphic : 1;
    bool not_same : 1;

    /* The outcome. The grade is 0 unless it is listed. */
    bool accepted : 1;
    uint8_t listed_grade;

    /* Grading ignores these. The bytes may be equal, by this start of the reference's digest. */
    bool is_old : 1;
    bool unidentified : 1;
    uint32_t fingerprint;
} lk_candidate;

/* Each fills in the candidate, or returns false if it cannot now. */
typedef struct lk_examiner {
    /* Calls lk_candidate_rank. */
    bool (*rank)(void *context, lk_candidate *candidate);
    /* Sets the distance and the differences. NULL if every candidate comes measured. */
    bool (*measure)(void *context, lk_candidate *candidate);
    /* Calls lk_candidate_verify, or sets the grade itself. */
    bool (*verify)(void *context, lk_candidate *candidate, bool fully);
    void *context;
} lk_examiner;

void lk_candidate_rank(lk_candidate *candidate, const lk_subject *query,
                       const lk_subject *reference);

/* Unless `fully`, it may only find that the two are not the same. `keypoints` may be NULL. */
bool lk_candidate_verify(lk_candidate *candidate, lk_subject *query, lk_subject *reference,
                         const lk_keypoint_pair *keypoints, bool fully, lk_status *status);

/* ---- Grading ---- */

typedef struct lk_grading_terms {
    lk_acceptance acceptance;
    uint32_t threshold;
    size_t top_k;
    /* The query is a thumbnail, so verifying is cheap and more of it is allowed. */
    bool coarse_only;
} lk_grading_terms;

typedef struct lk_graded {
    /* So many of the candidates, from the first on, are the matches. */
    size_t count;
    /* The first is accepted. */
    bool duplicate;
    /* None is accepted, but some that rank about as well as the best were not verified. */
    bool cut_short;
    /* The examiner declined, and the rest is only the best that is known without it. */
    bool unfinished;
} lk_graded;

/* Reorders the candidates. */
lk_graded lk_grade_candidates(lk_candidate *candidates, size_t count, const lk_grading_terms *terms,
                              const lk_examiner *examiner);

/* Ranks a crowd, and keeps in order only those that grading could reach, also after any have been
 * added and up to LK_PRUNING_SLACK removed. Returns false if the examiner declined. */
enum { LK_PRUNING_SLACK = 32 };
bool lk_prune_candidates(lk_candidate *candidates, size_t *count, const lk_grading_terms *terms,
                         const lk_examiner *examiner);

/* ---- Shortlists ---- */

/* A picture's candidates within the threshold, and what has been learnt of each. It follows a
 * lookup from one state to the next, and reaches past the lookup's limit where there is a crowd. */

/* The most candidates that are examined for one picture. */
enum { LK_LARGEST_CROWD = 50000 };

/* It starts zeroed. Its owner releases `items`. */
typedef struct lk_shortlist {
    /* Of lk_candidate. */
    lk_buffer items;
    /* The crowd has been gathered up to this position. 0 if there is none. */
    uint64_t gathered_end;
    /* How many of the crowd have left since then. */
    size_t departures;
    /* The crowd was larger than LK_LARGEST_CROWD. */
    bool overflowed;
    /* As in the latest update. */
    bool verifies;
    /* Grading has left the items out of the order of position. */
    bool shuffled;
} lk_shortlist;

static inline lk_candidate *lk_shortlist_items(const lk_shortlist *list) {
    return (lk_candidate *)list->items.data;
}

static inline size_t lk_shortlist_count(const lk_shortlist *list) {
    return list->items.size / sizeof(lk_candidate);
}

static inline void lk_shortlist_clear(lk_shortlist *list) {
    *list = (lk_shortlist){.items = {list->items.data, 0, list->items.capacity}};
}

typedef struct lk_shortlisting {
    const lk_lookup *lookup;
    /* The one that the lookup has covered, and the members that it searched. */
    const lk_view *view;
    const lk_view *members;
    uint32_t threshold;
    /* The query has a picture, and matches are to be verified. */
    bool verifies;
    /* The query has bytes, which a reference's digest may name. */
    bool has_bytes;
    /* Whether to gather a crowd at all, and one of more than a few dozen. */
    bool gathers;
    bool patient;
    /* For the candidates of an earlier view. NULL if there was none. */
    lk_position_test *is_live;
    const void *context;
} lk_shortlisting;

/* Brings the list up to date. Returns false if it was not `patient` enough,
 * or with `status` set if out of memory. */
bool lk_shortlist_update(lk_shortlist *list, const lk_shortlisting *from, lk_status *status);

/* For an examiner, where the lookup has a matcher. */
void lk_candidate_measure(lk_candidate *candidate, const lk_lookup *lookup,
                          const uint64_t *signature);

/* Prunes and grades the candidates, once they have been identified. If the examiner declines to
 * rank a crowd, it is graded only `regardless`. */
lk_graded lk_shortlist_grade(lk_shortlist *list, const lk_grading_terms *terms,
                             const lk_examiner *examiner, bool regardless);

/* A match of the listing: one of the graded, or after those one that is beyond the threshold, with
 * no `listed_grade`. A doubtful one is given the threshold as its distance. Returns false after the
 * last. */
bool lk_shortlist_match(const lk_shortlist *list, const lk_graded *graded, const lk_lookup *lookup,
                        const lk_grading_terms *terms, size_t index, lk_candidate *match);

/* The same where there is nothing to examine, and all within the threshold have one grade. */
static inline bool lk_plain_match(const lk_lookup *lookup, const lk_grading_terms *terms,
                                  lk_grade grade, size_t index, lk_candidate *match) {
    if (index >= lookup->count || index >= terms->top_k) {
        return false;
    }
    uint32_t distance = lk_neighbour_distance(lookup->nearest[index]);
    match->position = lk_neighbour_position(lookup->nearest[index]);
    match->distance = (uint16_t)distance;
    match->differences = (uint8_t)lk_lookup_differences(lookup, index);
    match->listed_grade = distance <= terms->threshold ? (uint8_t)grade : 0;
    match->accepted = lk_accepts(terms->acceptance, match->listed_grade);
    return true;
}

#endif
