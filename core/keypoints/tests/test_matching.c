/* What the geometric check finds and refuses, and lookups through it. */
#include "collection/matching.h"
#include "keypoints/tests/shots.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { SIDE = 256, SCENES = 8, BACKGROUND = 100, LOGO = 101 };

static lk_keypoint_signature originals[SCENES];
static lk_feature_query query;

static lk_shot whole(uint32_t seed, int side) {
    return (lk_shot){.seed = seed, .width = side, .height = side};
}

static int make_originals(void **state) {
    (void)state;
    for (uint32_t seed = 0; seed < SCENES; seed++) {
        lk_shot shot = whole(seed, SIDE);
        lk_sign_shot(&shot, NULL, 0, 0, originals[seed]);
    }
    return 0;
}

static lk_likeness compare(const uint64_t *first, const uint64_t *second) {
    lk_feature_query_prepare(first, &query);
    return lk_features_compare(&query, second);
}

static bool is_candidate(lk_likeness likeness) {
    return likeness.distance <= LK_ROBUST_THRESHOLD || likeness.is_doubtful;
}

static void assert_takes(const uint64_t *first, const uint64_t *second, lk_point from,
                         lk_point to) {
    lk_keypoint_placement placement;
    assert_true(lk_keypoints_place(first, second, &placement));
    const float *terms = placement.homography;
    float depth = terms[6] * from.x + terms[7] * from.y + terms[8];
    assert_float_equal((terms[0] * from.x + terms[1] * from.y + terms[2]) / depth, to.x, 0.01);
    assert_float_equal((terms[3] * from.x + terms[4] * from.y + terms[5]) / depth, to.y, 0.01);
}

static void test_a_deep_crop_is_placed_at_any_angle(void **state) {
    (void)state;
    for (uint32_t seed = 0; seed < SCENES; seed++) {
        lk_shot shot = {.seed = seed,
                        .width = 200,
                        .height = 200,
                        .crops = {250, 250, 250, 250},
                        .tilt = 100 + 110 * (int)seed,
                        .symmetry = seed % 2 * LK_MIRROR_ACROSS};
        lk_keypoint_signature crop;
        lk_sign_shot(&shot, NULL, 0, 0, crop);
        float step = seed % 2 ? -0.15F : 0.15F;
        assert_takes(crop, originals[seed], (lk_point){0.8F, 0.5F},
                     (lk_point){0.5F + step, 0.5F + step * (float)shot.tilt / 1000});
        for (uint32_t other = 0; other < SCENES; other++) {
            assert_int_equal(is_candidate(compare(crop, originals[other])), other == seed);
            assert_int_equal(is_candidate(compare(originals[other], crop)), other == seed);
        }
        assert_int_equal(compare(crop, originals[seed]).differences,
                         LK_CROPPED | LK_TURNED | seed % 2 * LK_MIRRORED);
    }
}

static void test_a_strong_perspective_is_fitted(void **state) {
    (void)state;
    const lk_homography truth = {{0.9F, 0.3F, 20, -0.2F, 1.1F, 5, 0.0008F, -0.0005F, 1}};
    lk_correspondence pairs[16];
    for (size_t i = 0; i < 16; i++) {
        lk_pose from = {(float)(lk_mix((uint32_t)i) % 400), 25.0F * (float)i, 1, 1, 0};
        lk_pose to;
        assert_true(lk_homography_map(&truth, &from, &to));
        pairs[i] = (lk_correspondence){{from.x, from.y}, {to.x, to.y}, 1};
    }
    lk_homography fitted;
    lk_pose corner;
    assert_true(lk_homography_fit(pairs, 16, &fitted));
    assert_true(lk_homography_map(&fitted, &(lk_pose){0, 0, 1, 1, 0}, &corner));
    assert_true(hypotf(corner.x - 20, corner.y - 5) < 0.5F);

    pairs[1] = pairs[2] = pairs[0];
    assert_false(lk_homography_fit(pairs, 3, &fitted));
}

static void sign_with_inset(uint32_t outer, uint32_t inner, int side, uint64_t *signature) {
    lk_shot background = whole(outer, 300);
    lk_shot inset = whole(inner, side);
    lk_sign_shot(&background, &inset, 30, 60, signature);
}

/* It might be a logo or a frame's content, so only verification can accept it. */
static void test_a_picture_on_another_is_doubtful(void **state) {
    (void)state;
    for (uint32_t seed = 0; seed < SCENES; seed++) {
        lk_keypoint_signature outer;
        sign_with_inset(BACKGROUND, seed, 120, outer);
        assert_takes(originals[seed], outer, (lk_point){0.5F, 0.5F}, (lk_point){0.3F, 0.4F});
        lk_likeness likeness = compare(outer, originals[seed]);
        assert_true(likeness.is_doubtful && likeness.distance > LK_ROBUST_THRESHOLD);
        assert_true(compare(originals[seed], outer).is_doubtful);
    }
}

static void test_a_shared_logo_or_background_is_not_near(void **state) {
    (void)state;
    lk_keypoint_signature pair[2];
    for (uint32_t i = 0; i < 2; i++) {
        sign_with_inset(i, LOGO, 60, pair[i]);
    }
    assert_true(lk_keypoints_place(pair[0], pair[1], &(lk_keypoint_placement){0}));
    assert_true(compare(pair[0], pair[1]).distance > LK_ROBUST_THRESHOLD);
    for (uint32_t i = 0; i < 2; i++) {
        sign_with_inset(BACKGROUND, i, 90, pair[i]);
    }
    assert_true(compare(pair[0], pair[1]).distance > LK_ROBUST_THRESHOLD);
}

static void test_any_bits_are_a_signature(void **state) {
    (void)state;
    const lk_matcher *matcher = lk_keypoints_algorithm.matcher;
    void *prepared = malloc(matcher->prepared_bytes);
    for (uint32_t seed = 0; seed < 60; seed++) {
        /* All alike, random, or real descriptors with random poses. */
        lk_keypoint_signature forged[2];
        for (uint32_t i = 0; i < 2 * LK_KEYPOINT_WORDS; i++) {
            uint32_t word = i % LK_KEYPOINT_WORDS;
            uint32_t random = lk_mix(seed * 5000 + (seed % 3 == 0 ? 0 : i));
            bool is_real = seed % 3 == 2 && word >= LK_DESCRIPTOR_WORD && word < LK_POSE_WORD;
            forged[i / LK_KEYPOINT_WORDS][word] =
                is_real ? originals[0][word] : (uint64_t)random << 32 | lk_mix(random);
        }
        forged[1][LK_KEYPOINT_WORDS - 1] ^= 1;
        matcher->prepare(forged[0], prepared);
        assert_int_equal(matcher->compare(prepared, forged[0]).distance, 0);
        assert_in_range(matcher->compare(prepared, forged[1]).distance, 1, LK_UNRELATED);
    }
    free(prepared);
}

/* ---- Lookups ---- */

static lk_lookup *look_for(const uint64_t *signature) {
    lk_lookup *lookup = malloc(sizeof *lookup + lk_lookup_bytes(&lk_keypoints_algorithm, false, 1));
    assert_non_null(lookup);
    lk_lookup_begin(lookup, &lk_keypoints_algorithm, false, signature, 1, lookup + 1);
    lk_lookup_set_radius(lookup, LK_ROBUST_THRESHOLD);
    return lookup;
}

/* The others share its background, and so far more of its features. */
static void test_a_template_does_not_hide_the_picture_in_it(void **state) {
    (void)state;
    enum { FRAMED = 40, SOURCE = 30 };
    lk_keypoint_signature framed;
    lk_keypoint_signature asked;
    sign_with_inset(BACKGROUND, 1, 120, framed);
    sign_with_inset(BACKGROUND, 0, 120, asked);
    lk_view *index = lk_view_create(lk_keypoints_algorithm.shape);
    lk_lookup *stepwise = look_for(asked);
    for (uint64_t position = 0; position < FRAMED; position++) {
        lk_append_signature(&index, position, position == SOURCE ? originals[0] : framed);
        lk_lookups_search(index, position, &stepwise, 1);
    }
    lk_lookup *at_once = look_for(asked);
    lk_lookups_search(index, 0, &at_once, 1);

    size_t known = lk_lookup_known(at_once);
    assert_int_equal(lk_lookup_known(stepwise), known);
    assert_memory_equal(stepwise->nearest, at_once->nearest, known * sizeof *at_once->nearest);
    size_t at = 0;
    while (at < known && lk_neighbour_position(at_once->nearest[at]) != SOURCE) {
        at++;
    }
    assert_true(at < known && lk_lookup_is_doubtful(at_once, LK_ROBUST_THRESHOLD, at));
    free(at_once);
    free(stepwise);
    lk_view_release(index);
}

static void test_a_large_template_is_searched_without_votes(void **state) {
    (void)state;
    lk_keypoint_signature framed;
    lk_keypoint_signature asked;
    sign_with_inset(BACKGROUND, 1, 40, framed);
    sign_with_inset(BACKGROUND, 0, 40, asked);
    lk_view *index = lk_view_create(lk_keypoints_algorithm.shape);
    lk_lookup *stepwise = look_for(asked);
    for (uint64_t position = 0; position < LK_MOST_VOTED; position++) {
        lk_append_signature(&index, position, framed);
        lk_lookups_search(index, position, &stepwise, 1);
        assert_int_equal(stepwise->ballot.checked_count, (position + 1) % LK_MOST_VOTED);
    }
    assert_int_equal(stepwise->count, 1);
    free(stepwise);
    lk_view_release(index);
}

/* A large collection has many whose codes fit by chance, and whose maps then do not. */
static void test_chance_picks_are_no_crowd(void **state) {
    (void)state;
    for (uint32_t are_alike = 0; are_alike < 2; are_alike++) {
        lk_view *index = lk_view_create(lk_keypoints_algorithm.shape);
        for (uint64_t position = 0; position < 20; position++) {
            lk_keypoint_signature pick;
            memcpy(pick, originals[are_alike || position == 0 ? 0 : 1], sizeof pick);
            memcpy(pick, originals[0], LK_MAP_WORD * sizeof *pick);
            lk_append_signature(&index, position, pick);
        }
        lk_lookup *lookup = look_for(originals[0]);
        lk_lookups_search(index, 0, &lookup, 1);
        assert_int_equal(lookup->count, 1);
        assert_int_equal(lk_lookup_is_crowded(lookup, LK_ROBUST_THRESHOLD), are_alike);
        free(lookup);
        lk_view_release(index);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_deep_crop_is_placed_at_any_angle),
        cmocka_unit_test(test_a_strong_perspective_is_fitted),
        cmocka_unit_test(test_a_picture_on_another_is_doubtful),
        cmocka_unit_test(test_a_shared_logo_or_background_is_not_near),
        cmocka_unit_test(test_any_bits_are_a_signature),
        cmocka_unit_test(test_a_template_does_not_hide_the_picture_in_it),
        cmocka_unit_test(test_a_large_template_is_searched_without_votes),
        cmocka_unit_test(test_chance_picks_are_no_crowd),
    };
    return cmocka_run_group_tests(tests, make_originals, NULL);
}
