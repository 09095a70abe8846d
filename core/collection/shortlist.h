/* A picture's candidates within the threshold, and what has been learnt of each. It follows a
 * lookup from one state to the next, and reaches past the lookup's limit where there is a crowd. */
#ifndef LOOKALIKE_COLLECTION_SHORTLIST_H
#define LOOKALIKE_COLLECTION_SHORTLIST_H

#include "collection/grading.h"
#include "collection/lookup.h"

/* The most candidates of one picture. */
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
    /* The one that the lookup has covered. */
    const lk_view *view;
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
 * no `listed_grade`. Returns false after the last. */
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
