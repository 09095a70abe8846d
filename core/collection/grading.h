/* Which of a picture's candidates are verified, which are accepted, and in what order they are
 * listed. It knows nothing of where pictures are kept, so every interface shares it.
 *
 * The outcome depends only on the candidates, never on what was already known of them or on time.
 * Whether one is accepted, and which comes first, does not depend on `top_k` either. */
#ifndef LOOKALIKE_COLLECTION_GRADING_H
#define LOOKALIKE_COLLECTION_GRADING_H

#include "verify/verify.h"

/* ---- Accepting ---- */

typedef struct lk_acceptance {
    /* The loosest lk_grade, or 0 to accept nothing. */
    uint8_t loosest;
    bool unverified;
} lk_acceptance;

/* `accept` is the collection's setting, or 0. */
lk_acceptance lk_acceptance_of(const lk_score_request *request, uint32_t accept,
                               lk_algorithm_id algorithm);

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
     * measured if it ranks well. */
    bool listable : 1;
    bool decisive : 1;
    bool gathered : 1;
    /* Both sides have a picture to verify. */
    bool verifiable : 1;
    bool identical : 1;

    /* Like the grade and the rank, these are learnt once and kept for the next grading. */
    bool ranked : 1;
    bool may_be_same : 1;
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

/* Unless `fully`, it may only find that the two are not the same. */
bool lk_candidate_verify(lk_candidate *candidate, lk_subject *query, lk_subject *reference,
                         bool fully, lk_status *status);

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

#endif
