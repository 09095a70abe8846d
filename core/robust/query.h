/* A signature as a query: guesses at where a reference's frame lies in its map, each with the code
 * that such a reference would have. */
#ifndef LOOKALIKE_ROBUST_QUERY_H
#define LOOKALIKE_ROBUST_QUERY_H

#include "hash/algorithm.h"
#include "kernels/kernels.h"
#include "robust/align.h"
#include "robust/code.h"
#include "robust/signature.h"

enum {
    LK_MOST_GUESSES = 117,
    LK_HEAD_BITS = 2 * LK_KEY_PAIRS,
    /* The first guess is that nothing was cut. */
    LK_UNCUT_ALLOWANCE = 20,
    LK_CUT_ALLOWANCE = 13,
    /* Plain codes this many bits apart are worth a comparison. */
    LK_PLAIN_RADIUS = 8,
    /* So are ranks up to this. */
    LK_WORST_RANK = 72,
};

typedef struct lk_guess {
    lk_weighted_code code;
    lk_window window;
    /* The rank is `base_rank`, and `rank_step` more for each unit of weight that differs. */
    float base_rank;
    float rank_step;
    /* More than this gives a rank that is past the worst. */
    uint32_t most_weight;
    /* The sieve tries a reference only if the costs of the bits that differ in its head add up to
     * at most `allowance`. The weakest wave costs 1, the next 2, and so on. */
    uint8_t costs[LK_HEAD_BITS];
    uint8_t allowance;
    uint32_t head;
    /* The bits that cost more than the allowance alone. */
    uint32_t firm;
} lk_guess;

typedef struct lk_robust_query {
    const uint64_t *signature;
    size_t guess_count;
    lk_guess guesses[LK_MOST_GUESSES];
} lk_robust_query;

/* At least 1, and less the likelier that `turned` is a copy's code. It is `code` in some symmetry.
 * Ranks past LK_WORST_RANK are not told apart. */
static inline uint32_t lk_guess_rank(const lk_kernels *kernels, const lk_guess *guess,
                                     const uint64_t *code, const uint64_t *turned) {
    /* A symmetric picture fits several ways, and is then taken to be as it was. */
    enum { TURN_PENALTY = 3 };
    uint32_t weight = kernels->weigh_differences(&guess->code, turned);
    if (weight > guess->most_weight) {
        return LK_WORST_RANK + 1;
    }
    return (uint32_t)(guess->base_rank + guess->rank_step * (float)weight) +
           (turned[0] != code[0] ? TURN_PENALTY : 0);
}

/* Where the reference's frame lies, if one of the two pictures has lost these shares of an axis. */
lk_span lk_span_between(float from_start, float from_end, bool query_is_cut);

/* A cut of `share` from the start, or, if negative, from the end. */
lk_span lk_span_beside(float share, bool query_is_cut);

/* The parts of the algorithm's lk_matcher. What is prepared is an lk_robust_query. */
void lk_robust_prepare(const uint64_t *signature, void *prepared);
void lk_robust_sift(const void *const *prepared, const lk_view *view, uint64_t from,
                    lk_query *const *queries, size_t count);
lk_likeness lk_robust_compare(const void *prepared, const uint64_t *reference);
extern const lk_estimator lk_robust_estimator;

/* Gives the reference's map, turned to fit, and the query's laid over it. False if they do not
 * align. */
bool lk_robust_overlay(const lk_robust_query *query, const uint64_t *reference, lk_map *turned,
                       lk_overlay *overlay);

/* Whether two maps are at all alike before they are aligned, with the turned reference's frame at
 * the query's `window` or, if that is NULL, with the untrimmed pictures edge to edge. */
bool lk_robust_glance(const uint64_t *query, const uint64_t *reference, const lk_window *window,
                      unsigned symmetry);

#endif
