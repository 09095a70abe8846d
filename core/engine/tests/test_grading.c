/* The grading of random crowds, whose ranks and grades are drawn in advance. */
#include "collection/matching.h"
#include "engine/tests/harness.h"
#include "store/tests/random.h"

#include <string.h>

enum { MOST = 1500, THRESHOLD = 10, TRIALS = 400 };

typedef struct truth {
    uint16_t distance;
    bool may_be_same;
    uint32_t rank;
    lk_grade grade;
} truth;

static truth truths[MOST];
static lk_candidate found[MOST];
static size_t verifications;

static bool rank(void *context, lk_candidate *candidate) {
    (void)context;
    candidate->ranked = true;
    candidate->rank = truths[candidate->position].rank;
    candidate->may_be_same = truths[candidate->position].may_be_same;
    return true;
}

static bool measure(void *context, lk_candidate *candidate) {
    (void)context;
    candidate->distance = truths[candidate->position].distance;
    return true;
}

static bool verify(void *context, lk_candidate *candidate, bool fully) {
    (void)context;
    lk_grade grade = truths[candidate->position].grade;
    verifications++;
    candidate->not_same = grade != LK_GRADE_SAME;
    candidate->grade = fully || grade == LK_GRADE_SAME ? (uint8_t)grade : 0;
    return true;
}

static const lk_examiner EXAMINER = {rank, measure, verify, NULL};

/* Half are a matcher's crowds, where most were only gathered. */
static size_t draw(uint64_t *random, lk_grading_terms *terms) {
    uint32_t count = 1 + lk_random_below(random, lk_random_below(random, 2) ? MOST : 12);
    uint32_t spread = 1U << lk_random_below(random, 12);
    bool aligns = lk_random_below(random, 2);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t luck = lk_random_below(random, 2 * count + 2);
        lk_grade grade = luck == 0 ? LK_GRADE_SAME : luck < 4 ? LK_GRADE_EDITED : LK_GRADE_SIMILAR;
        bool near = !aligns || lk_random_below(random, count) < 16;
        truths[i] = (truth){(uint16_t)lk_random_below(random, near ? THRESHOLD + 1 : 2 * THRESHOLD),
                            grade == LK_GRADE_SAME || lk_random_below(random, 2),
                            100 + lk_random_below(random, spread), grade};
        found[i] = (lk_candidate){.position = i,
                                  .distance = near ? truths[i].distance : LK_UNMEASURED,
                                  .listable = near,
                                  .decisive = near,
                                  .gathered = true,
                                  .verifiable = luck != 4};
    }
    *terms = (lk_grading_terms){
        .acceptance = {(uint8_t)(1 + lk_random_below(random, 2)), lk_random_below(random, 2)},
        .threshold = THRESHOLD,
        .top_k = 1 + lk_random_below(random, 8),
        .coarse_only = lk_random_below(random, 4) == 0};
    return count;
}

static lk_graded grade_afresh(lk_candidate *copy, size_t count, const lk_grading_terms *terms) {
    memcpy(copy, found, count * sizeof *copy);
    return lk_grade_candidates(copy, count, terms, &EXAMINER);
}

static void the_verdict_and_the_first_match_do_not_depend_on_top_k(void **state) {
    (void)state;
    static lk_candidate one[MOST];
    static lk_candidate many[MOST];
    size_t duplicates = 0;
    size_t cut_short = 0;
    for (uint64_t trial = 0, random = 1; trial < TRIALS; trial++) {
        lk_grading_terms terms;
        size_t count = draw(&random, &terms);
        terms.top_k = 1;
        verifications = 0;
        lk_graded first = grade_afresh(one, count, &terms);
        assert_true(terms.coarse_only || verifications <= 64 + 10);
        terms.top_k = 1 + lk_random_below(&random, LK_MAX_TOP_K);
        lk_graded second = grade_afresh(many, count, &terms);
        assert_int_equal(first.duplicate, second.duplicate);
        assert_int_equal(first.cut_short, second.cut_short);
        assert_true(!first.duplicate || one[0].position == many[0].position);
        for (size_t i = 0; i < second.count; i++) {
            assert_true(!many[i].accepted || second.duplicate);
            assert_true(!many[i].accepted || !many[i].verifiable ||
                        many[i].listed_grade == truths[many[i].position].grade);
        }
        duplicates += first.duplicate;
        cut_short += first.cut_short;
    }
    assert_true(duplicates > TRIALS / 8 && cut_short > TRIALS / 40);
}

/* Three screenshots of one site are nearer to the query than the picture that it shows. `copies`
 * has a bit for each of the four that verification accepts. */
static lk_graded grade_screenshots(unsigned copies, size_t top_k) {
    enum { COUNT = 4 };
    for (uint32_t i = 0; i < COUNT; i++) {
        truths[i] = (truth){.grade = copies >> i & 1 ? LK_GRADE_EDITED : LK_GRADE_SIMILAR};
        found[i] = (lk_candidate){.position = i,
                                  .distance = (uint16_t)(THRESHOLD + 1 + i),
                                  .doubtful = true,
                                  .leader = i == 0 || i == COUNT - 1,
                                  .verifiable = true};
    }
    verifications = 0;
    lk_grading_terms terms = {
        .acceptance = {.loosest = LK_GRADE_EDITED}, .threshold = THRESHOLD, .top_k = top_k};
    return lk_grade_candidates(found, COUNT, &terms, &EXAMINER);
}

static void a_doubtful_leader_is_verified_before_nearer_lookalikes(void **state) {
    (void)state;
    static const size_t VERIFIED_TO_FIND[] = {1, 3, 4, 2};
    for (unsigned copy = 0; copy < 4; copy++) {
        assert_true(grade_screenshots(1U << copy, 1).duplicate);
        assert_int_equal(found[0].position, copy);
        assert_int_equal(verifications, VERIFIED_TO_FIND[copy]);
    }
}

static void a_nearer_copy_is_listed_after_the_leader(void **state) {
    (void)state;
    assert_int_equal(grade_screenshots(1U << 1 | 1U << 3, 3).count, 2);
    assert_true(found[0].position == 3 && found[0].accepted);
    assert_true(found[1].position == 1 && found[1].accepted);
}

static int by_position(const void *left, const void *right) {
    return (int)((const lk_candidate *)left)->position -
           (int)((const lk_candidate *)right)->position;
}

static void a_crowd_that_comes_in_parts_is_graded_as_a_whole_one(void **state) {
    (void)state;
    static lk_candidate whole[MOST];
    static lk_candidate kept[MOST];
    size_t pruned = 0;
    for (uint64_t trial = 0, random = 2; trial < TRIALS; trial++) {
        lk_grading_terms terms;
        size_t count = draw(&random, &terms);
        lk_graded expected = grade_afresh(whole, count, &terms);
        lk_graded actual = {0};
        size_t kept_count = 0;
        for (size_t added = 0, part = 0; added < count; added += part) {
            part = 1 + lk_random_below(&random, (uint32_t)(count - added));
            qsort(kept, kept_count, sizeof *kept, by_position);
            memcpy(kept + kept_count, found + added, part * sizeof *kept);
            kept_count += part;
            assert_true(lk_prune_candidates(kept, &kept_count, &terms, &EXAMINER));
            actual = lk_grade_candidates(kept, kept_count, &terms, &EXAMINER);
        }
        pruned += kept_count < count;
        assert_int_equal(actual.duplicate, expected.duplicate);
        assert_int_equal(actual.cut_short, expected.cut_short);
        assert_int_equal(actual.count, expected.count);
        for (size_t i = 0; i < expected.count; i++) {
            assert_int_equal(kept[i].position, whole[i].position);
            assert_int_equal(kept[i].listed_grade, whole[i].listed_grade);
        }
    }
    assert_true(pruned > TRIALS / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_verdict_and_the_first_match_do_not_depend_on_top_k),
        cmocka_unit_test(a_doubtful_leader_is_verified_before_nearer_lookalikes),
        cmocka_unit_test(a_nearer_copy_is_listed_after_the_leader),
        cmocka_unit_test(a_crowd_that_comes_in_parts_is_graded_as_a_whole_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
