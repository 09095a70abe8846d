/* Grades two subjects, coarse to fine. */
#include "kernels/kernels.h"
#include "verify/subject.h"

#include <lookalike/hash.h>

#include <stdlib.h>
#include <string.h>

lk_coarse_match lk_compare_coarse(const lk_subject *first, const lk_subject *second) {
    lk_cell_difference luma =
        lk_kernels_brief()->compare_cells(first->luma, second->luma, LK_COARSE_CELLS);
    lk_cell_difference chroma = {0};
    if (first->chroma != NULL && second->chroma != NULL) {
        chroma = lk_kernels_brief()->compare_cells(first->chroma, second->chroma, 512);
    }
    return (lk_coarse_match){luma.energy + chroma.energy,
                             luma.peak <= 16 && chroma.peak <= 6 && abs(luma.bias) < 8192 &&
                                 lk_subject_has_colour(first) == lk_subject_has_colour(second) &&
                                 first->frame_count == second->frame_count};
}

static bool compare_levels(const lk_fine_level *first, const lk_fine_level *second, bool *same,
                           lk_status *status) {
    const lk_channel *a = first->channels;
    const lk_channel *b = second->channels;
    if (lk_channel_size(a) > lk_channel_size(b)) {
        a = b;
        b = first->channels;
    }
    lk_channel reduced = *a;
    if (!lk_channel_allocate(&reduced, status) ||
        !lk_channel_resample(b, LK_CUBIC, &reduced, status)) {
        free(reduced.pixels);
        return false;
    }
    *same = 3 * a->width >= b->width;
    for (size_t y = 0; y + 2 < a->height; y++) {
        for (size_t x = 0; x + 2 < a->width; x++) {
            int sum = 0;
            for (size_t i = 0; i < 9; i++) {
                size_t at = (y + i / 3) * a->width + x + i % 3;
                sum += a->pixels[at] - reduced.pixels[at];
            }
            *same &= abs(sum) < 9 * 22;
        }
    }
    free(reduced.pixels);
    return true;
}

bool lk_verify_same(lk_subject *first, lk_subject *second, bool *same, lk_status *status) {
    *same = first->digest != NULL && second->digest != NULL &&
            memcmp(first->digest, second->digest, LK_SHA256_BYTES) == 0;
    if (*same || !lk_compare_coarse(first, second).may_be_same) {
        return true;
    }
    lk_fine_level levels[2];
    if (!lk_subject_first_frame(first, &levels[0], status) ||
        !lk_subject_first_frame(second, &levels[1], status) ||
        !compare_levels(&levels[0], &levels[1], same, status)) {
        return false;
    }
    *same &= !((first->flags | second->flags) & LK_PARTIAL);
    lk_bytes later[2] = {lk_subject_later_frames(first), lk_subject_later_frames(second)};
    bool done = true;
    for (uint32_t i = 1; done && *same && i < first->frame_count; i++) {
        levels[0] = levels[1] = (lk_fine_level){0};
        *same = false;
        done = lk_fine_level_read(&later[0], &levels[0], status) &&
               lk_fine_level_read(&later[1], &levels[1], status) &&
               (levels[0].channel_count == 0 || levels[1].channel_count == 0 ||
                compare_levels(&levels[0], &levels[1], same, status));
        lk_fine_level_release(&levels[0]);
        lk_fine_level_release(&levels[1]);
    }
    return done;
}

bool lk_verify(lk_subject *first, lk_subject *second, lk_comparison *comparison,
               lk_status *status) {
    bool same = false;
    if (!lk_verify_same(first, second, &same, status)) {
        return false;
    }
    *comparison = (lk_comparison){
        .grade = same ? LK_GRADE_SAME : LK_GRADE_EDITED,
        .differences = same ? 0 : LK_ALTERED,
        .frame_counts = {first->frame_count, second->frame_count},
        .shared = {{0, 0, first->width, first->height}, {0, 0, second->width, second->height}}};
    return true;
}

/* ---- For callers that hold pictures, and not subjects ---- */

static bool open_picture(lk_subject *subject, lk_picture picture, const lk_image_limits *limits,
                         lk_status *status) {
    if (picture.form == LK_PICTURE_IMAGE) {
        return lk_subject_of_image(subject, picture.bytes, NULL, limits, status);
    }
    if (picture.form != LK_PICTURE_THUMBNAIL) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "no_picture",
                       "verification needs an image file or a thumbnail; a hash is not enough");
    }
    if (picture.bytes.size != LK_THUMBNAIL_BYTES) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_thumbnail",
                       "thumbnail is %zu bytes; it must be 4096 (64 x 64 grey, a byte a pixel)",
                       picture.bytes.size);
    }
    lk_subject_of_thumbnail(subject, picture.bytes.data);
    return true;
}

bool lk_compare_pictures(lk_picture first, lk_picture second, const lk_image_limits *limits,
                         lk_comparison *comparison, lk_status *status) {
    lk_subject subjects[2] = {0};
    bool done = open_picture(&subjects[0], first, limits, status) &&
                open_picture(&subjects[1], second, limits, status) &&
                lk_verify(&subjects[0], &subjects[1], comparison, status);
    lk_subject_close(&subjects[0]);
    lk_subject_close(&subjects[1]);
    return done;
}

bool lk_sketch_picture(lk_picture picture, const lk_image_limits *limits, uint8_t **sketch,
                       size_t *size, lk_status *status) {
    lk_subject subject = {0};
    lk_buffer made = {0};
    bool done = open_picture(&subject, picture, limits, status) &&
                lk_subject_sketch(&subject, &made, status);
    lk_subject_close(&subject);
    if (!done) {
        lk_buffer_release(&made);
        return false;
    }
    *sketch = made.data;
    *size = made.size;
    return true;
}

const char *lk_grade_name(uint32_t grade) {
    static const char *const NAMES[] = {NULL, "same", "edited", "similar", "unverified"};
    return grade <= LK_GRADE_UNVERIFIED ? NAMES[grade] : NULL;
}
