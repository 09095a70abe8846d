/* The policy of grading: which candidates are verified and accepted, and their order. */
#include "collection/matching.h"
#include "index/search.h"

#include <stdlib.h>

enum {
    /* Up to so many candidates are no crowd, and any of them may be verified. */
    FEW = 8,
    FEW_THUMBNAILS = 64,
    /* In a crowd, the same picture is sought among the nearest that may be it, and among the best
     * by rank. Those that rank about as well as the best are then tried too, up to the most. */
    NEAREST_FOR_SAME = 2,
    BEST_FOR_SAME = 3,
    RIVALS = 3,
    MOST = 64,
    MOST_THUMBNAILS = 1024,
    /* An edited copy is sought among the nearest and the best by rank. */
    NEAREST_FOR_EDITED = 4,
    BEST_FOR_EDITED = 2,
    /* Of any one order, pruning keeps no more. */
    MOST_KEPT = MOST_THUMBNAILS + FEW_THUMBNAILS + LK_PRUNING_SLACK + 1,
};

_Static_assert((int)LK_MAX_TOP_K <= (int)MOST_THUMBNAILS, "pruning must keep a whole listing");

lk_acceptance lk_acceptance_of(const lk_score_request *request, uint32_t accept,
                               const lk_algorithm *algorithm) {
    bool leased = request->lease_ms != 0;
    uint32_t set = request->accept != 0 ? request->accept : accept;
    uint32_t usual = algorithm->default_accept;
    uint32_t loosest = request->accept == 0 && leased ? LK_GRADE_SAME : set != 0 ? set : usual;
    bool strict = set == LK_GRADE_SAME || set == LK_GRADE_EDITED ||
                  (leased && !lk_picture_is_hash(request->picture));
    return (lk_acceptance){(uint8_t)loosest, loosest == LK_GRADE_SIMILAR || !strict};
}

void lk_candidate_rank(lk_candidate *candidate, const lk_subject *query,
                       const lk_subject *reference) {
    lk_coarse_match match = lk_compare_coarse(query, reference);
    candidate->ranked = true;
    candidate->rank = match.distance;
    candidate->may_be_same = match.may_be_same;
    candidate->is_tiny_graphic = match.are_tiny_graphics;
}

bool lk_candidate_verify(lk_candidate *candidate, lk_subject *query, lk_subject *reference,
                         const lk_keypoint_pair *keypoints, bool fully, lk_status *status) {
    lk_comparison comparison = {.grade = LK_GRADE_SAME};
    bool settled = true;
    if (!fully && lk_are_thumbnails(query, reference)) {
        settled = lk_verify_thumbnails(query, reference, &comparison);
    } else if (fully ? !lk_verify_with_keypoints(query, reference, keypoints, &comparison, status)
                     : !lk_verify_same(query, reference, &settled, status)) {
        return false;
    }
    candidate->not_same = !settled;
    if (settled) {
        candidate->grade = (uint8_t)comparison.grade;
        candidate->differences = (uint8_t)comparison.differences;
    }
    return true;
}

/* ---- Orders ---- */

static int compare_keys(uint64_t left, uint64_t right) {
    return (left > right) - (left < right);
}

/* A doubtful one that is no leader resembles the query in the same parts as a better one, so it is
 * seldom the copy if that is not. It comes after every leader. */
static lk_neighbour nearness(const lk_candidate *candidate) {
    enum { BEHIND_LEADERS = 256 };
    bool follows = candidate->doubtful && !candidate->leader;
    return lk_neighbour_of(candidate->distance + (follows ? BEHIND_LEADERS : 0U),
                           candidate->position);
}

/* Of an accepted one: by grade, distance and age. A measured distance leaves room for the grade. */
static uint64_t precedence(const lk_candidate *candidate, uint32_t grade) {
    return (uint64_t)grade << 60 | nearness(candidate);
}

static int by_nearness(const void *left, const void *right) {
    return compare_keys(nearness(left), nearness(right));
}

static int by_rank(const void *left, const void *right) {
    const lk_candidate *first = left;
    const lk_candidate *second = right;
    return first->rank != second->rank ? compare_keys(first->rank, second->rank)
                                       : compare_keys(first->position, second->position);
}

static uint64_t place_in_listing(const lk_candidate *candidate) {
    return candidate->listed_grade == 0
               ? UINT64_MAX
               : precedence(candidate, candidate->accepted ? candidate->listed_grade
                                                           : LK_GRADE_UNVERIFIED + 1);
}

static int as_listed(const void *left, const void *right) {
    return compare_keys(place_in_listing(left), place_in_listing(right));
}

/* ---- Examining ---- */

typedef struct grading {
    lk_candidate *first;
    lk_candidate *end;
    const lk_grading_terms *terms;
    const lk_examiner *examiner;
    /* Of those that could be verified, and are the same at any `top_k`. */
    size_t contenders;
    bool crowded;
    /* Some of them were only gathered, so their order by nearness is not known. */
    bool unordered;
    /* The precedence of the best that is accepted. */
    uint64_t best;
    lk_graded outcome;
} grading;

static void sort(grading *work, int (*order)(const void *, const void *)) {
    if (work->end - work->first > 1) {
        qsort(work->first, (size_t)(work->end - work->first), sizeof *work->first, order);
    }
}

static size_t few(const lk_grading_terms *terms) {
    return terms->coarse_only ? FEW_THUMBNAILS : FEW;
}

static size_t most(const lk_grading_terms *terms) {
    return terms->coarse_only ? MOST_THUMBNAILS : MOST;
}

static bool needs_verifying(const lk_candidate *candidate) {
    return candidate->verifiable && !candidate->identical;
}

static bool contends(const lk_candidate *candidate) {
    return needs_verifying(candidate) && (candidate->decisive || candidate->gathered);
}

static bool is_refuted(const lk_candidate *candidate) {
    return candidate->ranked && !candidate->may_be_same;
}

static bool has_found(const grading *work, lk_grade grade) {
    return work->best >> 60 <= grade;
}

static bool went_on(grading *work, bool examined) {
    work->outcome.unfinished = !examined;
    return examined;
}

static bool rank(grading *work, lk_candidate *candidate) {
    const lk_examiner *examiner = work->examiner;
    return candidate->ranked || (!work->outcome.unfinished &&
                                 went_on(work, examiner->rank(examiner->context, candidate)));
}

static bool is_within(grading *work, lk_candidate *candidate) {
    const lk_examiner *examiner = work->examiner;
    return (candidate->distance != LK_UNMEASURED ||
            (!work->outcome.unfinished &&
             went_on(work, examiner->measure(examiner->context, candidate)))) &&
           candidate->distance <= work->terms->threshold;
}

/* The grade, or 0 if that is not known. */
static uint32_t verify(grading *work, lk_candidate *candidate, bool fully) {
    const lk_examiner *examiner = work->examiner;
    bool known = candidate->grade != 0 || (candidate->not_same && !fully);
    if (!known && !work->outcome.unfinished) {
        (void)went_on(work, examiner->verify(examiner->context, candidate, fully));
    }
    return candidate->grade;
}

static void list(const grading *work, lk_candidate *candidate, uint32_t grade) {
    candidate->listed_grade = (uint8_t)grade;
    candidate->accepted = lk_accepts(work->terms->acceptance, grade);
}

/* Lets the candidate decide the verdict, if its grade is accepted. */
static void nominate(grading *work, lk_candidate *candidate, uint32_t grade) {
    if (lk_accepts(work->terms->acceptance, grade)) {
        list(work, candidate, grade);
        uint64_t place = precedence(candidate, grade);
        work->best = place < work->best ? place : work->best;
    }
}

/* Where the whole grade is likely to be wanted, one verification is cheaper than two. */
static void try_as_same(grading *work, lk_candidate *candidate, bool wants_grade) {
    uint32_t grade = verify(work, candidate, wants_grade && !work->terms->coarse_only);
    if (grade == LK_GRADE_SAME || grade == LK_GRADE_UNVERIFIED) {
        nominate(work, candidate, grade);
    }
}

static bool wants_edited(const grading *work) {
    return work->terms->acceptance.loosest == LK_GRADE_EDITED && !has_found(work, LK_GRADE_SAME);
}

/* ---- The verdict ---- */

static void take_known(grading *work) {
    for (lk_candidate *each = work->first; each < work->end; each++) {
        each->listed_grade = 0;
        each->accepted = false;
        work->contenders += contends(each);
        work->unordered |= contends(each) && !each->decisive;
        if (each->identical || (each->decisive && !each->verifiable)) {
            nominate(work, each, each->identical ? LK_GRADE_SAME : LK_GRADE_UNVERIFIED);
        }
    }
    work->crowded = work->contenders > few(work->terms);
}

/* Returns whether it has tried all that could come first. */
static bool seek_same_by_nearness(grading *work) {
    size_t misses = 0;
    for (lk_candidate *each = work->first; each < work->end; each++) {
        if (!contends(each) || !each->decisive) {
            continue;
        }
        if (precedence(each, LK_GRADE_SAME) > work->best) {
            break;
        }
        if ((work->contenders > 1 && !rank(work, each)) || is_refuted(each)) {
            continue;
        }
        if (work->crowded && misses++ == NEAREST_FOR_SAME) {
            return false;
        }
        try_as_same(work, each,
                    wants_edited(work) || (size_t)(each - work->first) < work->terms->top_k);
    }
    return !work->unordered;
}

/* Noise moves the ranks of a crowd together. Among 10,000 forms that differ in a few digits, no
 * copy was more than 1.5% behind the best. */
static bool ranks_about_as_well(uint64_t rank, uint64_t best) {
    return rank <= best + best / 50;
}

static void seek_same_by_rank(grading *work) {
    size_t depth = 0;
    size_t rivals = 0;
    uint32_t best_rank = 0;
    for (lk_candidate *each = work->first; each < work->end; each++) {
        if (!contends(each) || !each->ranked || is_refuted(each)) {
            continue;
        }
        best_rank = depth == 0 ? each->rank : best_rank;
        bool tied = ranks_about_as_well(each->rank, best_rank);
        if (work->crowded && !tied && (depth >= BEST_FOR_SAME || has_found(work, LK_GRADE_SAME))) {
            return;
        }
        if (depth++ == most(work->terms)) {
            work->outcome.cut_short = true;
            return;
        }
        /* Once there is a copy, a few more are tried, in case another comes ahead of it. */
        if (work->crowded && has_found(work, LK_GRADE_SAME) && rivals++ == RIVALS) {
            return;
        }
        if (is_within(work, each) && precedence(each, LK_GRADE_SAME) < work->best) {
            try_as_same(work, each, wants_edited(work) && depth <= BEST_FOR_EDITED);
        }
    }
}

/* Tries the first `tries` in the present order. */
static void seek_edited(grading *work, size_t tries, bool only_decisive) {
    for (lk_candidate *each = work->first; each < work->end && tries > 0; each++) {
        if (!contends(each) || (only_decisive && !each->decisive)) {
            continue;
        }
        tries--;
        if (is_within(work, each) && precedence(each, LK_GRADE_EDITED) < work->best) {
            nominate(work, each, verify(work, each, true));
        }
    }
}

/* Tiny graphics show too little for verification to overrule the hash, unless a crop alone explains
 * why their hashes differ. */
static bool is_conclusive(grading *work, lk_candidate *candidate) {
    return (candidate->differences & (LK_CROPPED | LK_ALTERED)) == LK_CROPPED ||
           (rank(work, candidate) && !candidate->is_tiny_graphic);
}

/* Lists a doubtful candidate only if verification accepts it, and returns whether it did. */
static bool confirm(grading *work, lk_candidate *candidate) {
    if (candidate->verifiable && work->terms->acceptance.loosest == LK_GRADE_EDITED) {
        uint32_t grade = verify(work, candidate, true);
        bool is_copy = grade != 0 && grade <= LK_GRADE_EDITED && is_conclusive(work, candidate);
        list(work, candidate, is_copy ? grade : 0);
    }
    return candidate->accepted;
}

static void seek_doubtful(grading *work) {
    for (lk_candidate *each = work->first; each < work->end && !has_found(work, LK_GRADE_EDITED);
         each++) {
        if (each->doubtful && confirm(work, each)) {
            nominate(work, each, each->grade);
        }
    }
}

static void decide(grading *work) {
    if (!seek_same_by_nearness(work) || (wants_edited(work) && work->contenders > FEW)) {
        for (lk_candidate *each = work->first; each < work->end; each++) {
            (void)(contends(each) && rank(work, each));
        }
        sort(work, by_rank);
        seek_same_by_rank(work);
        if (wants_edited(work)) {
            seek_edited(work, work->contenders > FEW ? BEST_FOR_EDITED : FEW, false);
        }
        sort(work, by_nearness);
    }
    if (wants_edited(work)) {
        seek_edited(work, work->contenders > FEW ? NEAREST_FOR_EDITED : FEW, true);
    }
    seek_doubtful(work);
}

/* ---- The other matches ---- */

/* One that the limit on work leaves unverified is never accepted. */
static void list_verified(grading *work, lk_candidate *candidate, size_t *verified) {
    uint32_t grade = 0;
    if ((*verified)++ < most(work->terms)) {
        if (work->terms->coarse_only) {
            (void)verify(work, candidate, false);
        }
        grade = verify(work, candidate, true);
    }
    list(work, candidate, grade != 0 ? grade : LK_GRADE_UNVERIFIED);
    candidate->accepted &= grade != 0;
}

static bool could_be_accepted(grading *work, lk_candidate *candidate) {
    return work->terms->acceptance.loosest == LK_GRADE_EDITED
               ? work->contenders <= FEW
               : !work->crowded && rank(work, candidate) && !is_refuted(candidate);
}

/* Grades the nearest until the listing is full. Where they are few, it also grades the others that
 * could be accepted, and so come ahead of those. */
static void list_others(grading *work) {
    bool duplicate = work->best != UINT64_MAX;
    size_t room = work->terms->top_k - duplicate;
    size_t verified = 0;
    size_t listed = 0;
    for (lk_candidate *each = work->first; each < work->end && room > 0; each++) {
        if (each->listed_grade != 0) {
            listed += precedence(each, each->listed_grade) != work->best;
            continue;
        }
        if (each->doubtful && duplicate && listed < room) {
            (void)confirm(work, each);
        } else if (!each->listable) {
            continue;
        } else if (!needs_verifying(each)) {
            list(work, each, each->identical ? LK_GRADE_SAME : LK_GRADE_UNVERIFIED);
        } else if (listed < room || (duplicate && could_be_accepted(work, each))) {
            list_verified(work, each, &verified);
        }
        /* What only a greater top_k has found may not change the verdict or the first match. */
        if (each->accepted && precedence(each, each->listed_grade) < work->best) {
            list(work, each, 0);
        }
        listed += each->listed_grade != 0;
    }
}

lk_graded lk_grade_candidates(lk_candidate *candidates, size_t count, const lk_grading_terms *terms,
                              const lk_examiner *examiner) {
    if (count == 0) {
        return (lk_graded){0};
    }
    grading work = {candidates, candidates + count, terms, examiner, .best = UINT64_MAX};
    sort(&work, by_nearness);
    take_known(&work);
    decide(&work);
    work.outcome.cut_short |= work.outcome.unfinished;
    list_others(&work);
    sort(&work, as_listed);
    lk_graded *outcome = &work.outcome;
    while (outcome->count < count && outcome->count < terms->top_k &&
           candidates[outcome->count].listed_grade != 0) {
        outcome->count++;
    }
    outcome->duplicate = work.best != UINT64_MAX;
    outcome->cut_short = outcome->cut_short && !outcome->duplicate;
    return *outcome;
}

/* ---- Pruning ---- */

/* Grading reads each of these kinds only from its nearest, or from its best by rank. */
typedef enum kind { IDENTICAL, UNVERIFIABLE, HOPEFUL, REFUTED, KIND_COUNT } kind;

static kind kind_of(const lk_candidate *candidate) {
    return candidate->identical     ? IDENTICAL
           : !candidate->verifiable ? UNVERIFIABLE
           : candidate->may_be_same ? HOPEFUL
                                    : REFUTED;
}

/* Marks the first `limit` of a kind, with `accepted`. Ties go by their order in the array. */
static void mark_first(lk_candidate *candidates, size_t count, kind wanted, bool use_rank,
                       size_t limit) {
    lk_neighbour heap[MOST_KEPT];
    lk_query least = {.nearest = heap, .limit = limit};
    for (size_t i = 0; i < count; i++) {
        const lk_candidate *each = &candidates[i];
        if (kind_of(each) != wanted ||
            !(use_rank ? contends(each) : each->listable || each->identical)) {
            continue;
        }
        uint64_t key = (uint64_t)(use_rank ? each->rank : each->distance) << 32 | i;
        if (least.count < limit || key < heap[0]) {
            lk_nearest_keep(&least, key);
        }
    }
    for (size_t i = 0; i < least.count; i++) {
        candidates[(uint32_t)heap[i]].accepted = true;
    }
}

bool lk_prune_candidates(lk_candidate *candidates, size_t *count, const lk_grading_terms *terms,
                         const lk_examiner *examiner) {
    size_t top_k = terms->top_k < LK_MAX_TOP_K ? terms->top_k : LK_MAX_TOP_K;
    size_t nearest = top_k + few(terms) + LK_PRUNING_SLACK + 1;
    if (*count <= nearest || terms->top_k > top_k) {
        return true;
    }
    for (lk_candidate *each = candidates; each < candidates + *count; each++) {
        each->accepted = each->doubtful;
        if (needs_verifying(each) && !each->ranked && !examiner->rank(examiner->context, each)) {
            return false;
        }
    }
    for (kind each = IDENTICAL; each < KIND_COUNT; each++) {
        mark_first(candidates, *count, each, false, nearest);
    }
    mark_first(candidates, *count, HOPEFUL, true, most(terms) + LK_PRUNING_SLACK + 1);
    mark_first(candidates, *count, REFUTED, true, few(terms) + LK_PRUNING_SLACK + 1);
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        candidates[kept] = candidates[i];
        kept += candidates[i].accepted;
    }
    *count = kept;
    return true;
}
