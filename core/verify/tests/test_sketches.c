/* Sketches, valid and damaged, and pictures of awkward shapes. test_grading.py has the grades. */
#include "robust/tests/scenes.h"
#include "verify/verify.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static lk_subject open_shot(lk_shot shot) {
    uint8_t *pixels = malloc((size_t)shot.width * (size_t)shot.height);
    assert_non_null(pixels);
    lk_shoot(&shot, pixels);
    lk_raster raster = {pixels, (uint32_t)shot.width, (uint32_t)shot.height, 1, shot.width, 1, 1,
                        {0}};
    lk_subject subject;
    assert_true(lk_subject_of_raster(&subject, &raster, &(lk_status){0}));
    free(pixels);
    return subject;
}

static lk_bytes bytes_of(lk_buffer buffer) {
    return (lk_bytes){buffer.data, buffer.size};
}

static lk_buffer sketch_of(lk_shot shot) {
    lk_subject subject = open_shot(shot);
    lk_buffer sketch = {0};
    assert_true(lk_subject_sketch(&subject, &sketch, &(lk_status){0}));
    assert_true(lk_sketch_check(bytes_of(sketch), &(lk_status){0}));
    lk_subject_close(&subject);
    return sketch;
}

/* Every way of verifying must agree. */
static lk_comparison grade(lk_subject *first, lk_subject *second) {
    lk_comparison comparison;
    lk_comparison brief;
    bool same = false;
    assert_true(lk_verify_same(first, second, &same, &(lk_status){0}));
    assert_true(lk_verify(first, second, &comparison, &(lk_status){0}));
    assert_int_equal(same, comparison.grade == LK_GRADE_SAME);
    assert_true(!same || lk_compare_coarse(first, second).may_be_same);
    if (lk_are_thumbnails(first, second) && lk_verify_thumbnails(first, second, &brief)) {
        assert_int_equal(brief.grade, comparison.grade);
        assert_int_equal(brief.differences, comparison.differences);
    }
    return comparison;
}

static lk_comparison grade_against(lk_shot shot, lk_bytes sketch) {
    lk_subject query = open_shot(shot);
    lk_subject reference;
    lk_subject_of_sketch(&reference, sketch);
    lk_comparison comparison = grade(&query, &reference);
    lk_subject_close(&query);
    lk_subject_close(&reference);
    return comparison;
}

static void a_picture_of_any_shape_is_the_same_as_its_sketch(void **state) {
    (void)state;
    static const int SIZES[][2] = {{1, 1},   {2, 3},     {7, 300},   {64, 64},
                                   {65, 63}, {321, 199}, {70000, 3}, {2, 70000}};
    lk_buffer other = sketch_of((lk_shot){.seed = 9, .width = 200, .height = 150});
    for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
        lk_shot shot = {.seed = 1, .width = SIZES[i][0], .height = SIZES[i][1]};
        lk_buffer sketch = sketch_of(shot);
        assert_int_equal(grade_against(shot, bytes_of(sketch)).grade, LK_GRADE_SAME);
        assert_int_not_equal(grade_against(shot, bytes_of(other)).grade, LK_GRADE_SAME);
        lk_buffer_release(&sketch);
    }
    lk_buffer_release(&other);
}

static void edits_are_named_at_any_size(void **state) {
    (void)state;
    static const struct {
        lk_shot shot;
        uint32_t differences;
    } EDITS[] = {{{.symmetry = LK_MIRROR_ACROSS}, LK_MIRRORED},
                 {{.symmetry = LK_MIRROR_ACROSS | LK_MIRROR_DOWN}, LK_TURNED},
                 {{.crops = {20, 20, 20, 20}}, LK_CROPPED},
                 {{.crops = {120, 0, 0, 0}}, LK_CROPPED},
                 {{.borders = {0, 8}}, LK_BORDERED},
                 {{.caption = 12}, LK_ALTERED}};
    for (int side = 64; side <= 256; side *= 4) {
        lk_buffer sketch = sketch_of((lk_shot){.seed = 2, .width = side, .height = side});
        for (size_t i = 0; i < sizeof EDITS / sizeof *EDITS; i++) {
            lk_shot shot = EDITS[i].shot;
            shot.seed = 2;
            shot.width = shot.height = side;
            lk_comparison found = grade_against(shot, bytes_of(sketch));
            assert_int_equal(found.grade, LK_GRADE_EDITED);
            assert_int_equal(found.differences, EDITS[i].differences);
        }
        lk_shot other = {.seed = 3, .width = side, .height = side};
        assert_int_equal(grade_against(other, bytes_of(sketch)).grade, LK_GRADE_SIMILAR);
        lk_buffer_release(&sketch);
    }
}

static void the_shared_part_tells_which_is_the_crop(void **state) {
    (void)state;
    lk_buffer sketch = sketch_of((lk_shot){.seed = 4, .width = 400, .height = 300});
    lk_shot crop = {.seed = 4, .width = 340, .height = 300, .crops = {150, 0, 0, 0}};
    lk_comparison found = grade_against(crop, bytes_of(sketch));
    assert_in_range(found.shared[0].width, 338, 340);
    assert_in_range(found.shared[1].left, 58, 62);
    assert_in_range(found.shared[1].width, 338, 342);
    lk_buffer_release(&sketch);
}

typedef struct shelf {
    lk_bytes fine;
    size_t fetches;
} shelf;

static bool fetch(void *context, lk_bytes *fine, lk_status *status) {
    shelf *from = context;
    from->fetches++;
    *fine = from->fine;
    return fine->data != NULL || lk_fail(status, LK_DATA_LOSS, "lost", "it is lost");
}

static void fine_levels_are_fetched_once_and_only_when_needed(void **state) {
    (void)state;
    lk_shot shot = {.seed = 5, .width = 300, .height = 200};
    lk_buffer sketch = sketch_of(shot);
    lk_bytes coarse = lk_sketch_coarse(bytes_of(sketch));
    shelf from = {0};
    lk_subject copy = open_shot(shot);
    lk_subject other = open_shot((lk_shot){.seed = 6, .width = 300, .height = 200});
    lk_subject reference;
    lk_subject_of_coarse(&reference, coarse, (lk_fine_source){fetch, &from});
    lk_status status = {0};
    bool same = true;
    assert_true(lk_verify_same(&other, &reference, &same, &status) && !same);
    assert_int_equal(from.fetches, 0);
    assert_false(lk_verify_same(&copy, &reference, &same, &status));
    assert_string_equal(status.reason, "lost");

    from = (shelf){{sketch.data + coarse.size, sketch.size - coarse.size}, 0};
    assert_int_equal(grade(&copy, &reference).grade, LK_GRADE_SAME);
    assert_int_equal(from.fetches, 1);
    lk_subject_close(&copy);
    lk_subject_close(&other);
    lk_subject_close(&reference);
    lk_buffer_release(&sketch);
}

static void a_sketch_of_the_wrong_length_or_version_is_refused(void **state) {
    (void)state;
    lk_buffer sketch = sketch_of((lk_shot){.seed = 7, .width = 100, .height = 80});
    lk_status status = {0};
    for (size_t size = 0; size < sketch.size; size++) {
        assert_false(lk_sketch_check((lk_bytes){sketch.data, size}, &status));
        assert_string_equal(status.reason, "bad_sketch");
    }
    sketch.data[3]++;
    assert_false(lk_sketch_check(bytes_of(sketch), &status));
    assert_non_null(strstr(status.message, "version 2"));
    lk_buffer_release(&sketch);
}

/* Whatever a damaged byte does, it must not make an altered picture the same. */
static void damage_is_refused_or_harmless(void **state) {
    (void)state;
    lk_shot shot = {.seed = 8, .width = 96, .height = 80};
    lk_buffer sketch = sketch_of(shot);
    size_t fine = lk_sketch_coarse(bytes_of(sketch)).size;
    size_t refused = 0;
    shot.caption = 10;
    for (uint32_t i = 0; i < 400; i++) {
        size_t at = i < 100 ? i % 24 : fine + lk_mix(i) % (i < 300 ? 200 : sketch.size - fine);
        uint8_t flip = (uint8_t)(1U << lk_mix(i + 1000) % 8);
        sketch.data[at] ^= flip;
        if (lk_sketch_check(bytes_of(sketch), &(lk_status){0})) {
            assert_int_not_equal(grade_against(shot, bytes_of(sketch)).grade, LK_GRADE_SAME);
        } else {
            refused++;
        }
        sketch.data[at] ^= flip;
    }
    assert_in_range(refused, 80, 300);
    lk_buffer_release(&sketch);
}

static void a_fine_level_that_cannot_be_decoded_leaves_a_doubt(void **state) {
    (void)state;
    lk_shot shot = {.seed = 8, .width = 200, .height = 200};
    lk_buffer sketch = sketch_of(shot);
    memset(sketch.data + sketch.size - 1000, 0xff, 1000);
    assert_true(lk_sketch_check(bytes_of(sketch), &(lk_status){0}));
    lk_comparison comparison = grade_against(shot, bytes_of(sketch));
    assert_int_equal(comparison.grade, LK_GRADE_EDITED);
    assert_int_not_equal(comparison.doubt, LK_NO_DOUBT);
    lk_buffer_release(&sketch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_picture_of_any_shape_is_the_same_as_its_sketch),
        cmocka_unit_test(edits_are_named_at_any_size),
        cmocka_unit_test(the_shared_part_tells_which_is_the_crop),
        cmocka_unit_test(fine_levels_are_fetched_once_and_only_when_needed),
        cmocka_unit_test(a_sketch_of_the_wrong_length_or_version_is_refused),
        cmocka_unit_test(damage_is_refused_or_harmless),
        cmocka_unit_test(a_fine_level_that_cannot_be_decoded_leaves_a_doubt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
