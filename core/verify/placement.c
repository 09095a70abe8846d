/* A first guess at where one picture lies in another: by the robust hash, or by keypoints. */
#include "verify/internal.h"

#include "hash/hash.h"
#include "keypoints/keypoints.h"

#include <stdlib.h>
#include <string.h>

/* ---- By the robust hash ---- */

static bool sign(const lk_channel *luma, uint64_t *signature, lk_status *status) {
    uint8_t square[LK_SQUARE_SIDE * LK_SQUARE_SIDE];
    lk_channel shape = lk_channel_shape(LK_SQUARE_SIDE, LK_SQUARE_SIDE, 0);
    shape.pixels = square;
    bool is_large = luma->width >= 2 * LK_SQUARE_SIDE && luma->height >= 2 * LK_SQUARE_SIDE;
    if (!lk_channel_resample(luma, is_large ? LK_BOX : LK_CUBIC, &shape, status)) {
        return false;
    }
    lk_robust_sign(square, signature);
    return true;
}

/* Takes the query to the reference in its own orientation. */
static lk_transform map_of(const lk_placement *placement) {
    bool across = placement->symmetry & LK_MIRROR_ACROSS;
    bool down = placement->symmetry & LK_MIRROR_DOWN;
    const lk_transform transposing = lk_transform_of((lk_affine){{0, 1, 0}, {1, 0, 0}});
    lk_affine back = {{across ? -1.0F : 1.0F, 0, across}, {0, down ? -1.0F : 1.0F, down}};
    lk_transform map = lk_transform_of(placement->affine);
    map = lk_transform_compose(lk_transform_of(back),
                               placement->from_query ? map : lk_transform_invert(map));
    return placement->symmetry & LK_TRANSPOSE ? lk_transform_compose(transposing, map) : map;
}

/* A picture or its middle, and the map from that to the picture. */
typedef struct part {
    uint64_t signature[LK_ROBUST_WORDS];
    lk_transform to_whole;
} part;

/* `known` may be NULL. A keypoint signature begins with the robust one. */
static bool sign_whole(const lk_channel *luma, const uint64_t *known, part *whole,
                       lk_status *status) {
    whole->to_whole = LK_IDENTITY;
    if (known != NULL) {
        memcpy(whole->signature, known, sizeof whole->signature);
    }
    return known != NULL || sign(luma, whole->signature, status);
}

static bool sign_middle(const lk_channel *luma, part *middle, lk_status *status) {
    lk_square place = lk_middle_of(luma->width, luma->height);
    lk_channel square = lk_channel_shape(place.side, place.side, 0);
    if (!lk_channel_allocate(&square, status)) {
        return false;
    }
    for (size_t y = 0; y < place.side; y++) {
        memcpy(square.pixels + y * place.side,
               luma->pixels + (place.top + y) * luma->width + place.left, place.side);
    }
    const float *span = luma->span;
    middle->to_whole =
        lk_transform_of((lk_affine){{(float)place.side / span[0], 0, (float)place.left / span[0]},
                                    {0, (float)place.side / span[1], (float)place.top / span[1]}});
    bool done = sign(&square, middle->signature, status);
    free(square.pixels);
    return done;
}

/* The best placement so far. */
typedef struct guess {
    uint32_t distance;
    lk_transform map;
} guess;

/* The hash's crop hypotheses are not symmetric, so each part is tried as the query. */
static void try_parts(const part *first, const part *second, guess *best) {
    enum { SURE = 40 };
    const part *parts[2] = {first, second};
    for (size_t query = 0; query < 2 && best->distance > SURE; query++) {
        lk_placement placement;
        uint32_t distance =
            lk_robust_place(parts[query]->signature, parts[!query]->signature, &placement);
        if (distance < best->distance) {
            lk_transform map =
                query == 0 ? map_of(&placement) : lk_transform_invert(map_of(&placement));
            map = lk_transform_compose(map, lk_transform_invert(first->to_whole));
            *best = (guess){distance, lk_transform_compose(second->to_whole, map)};
        }
    }
}

/* Without keypoints, the middles are tried too, since a leak check finds candidates by those. */
bool lk_place_by_hash(const lk_channel *first, const lk_channel *second,
                      const lk_keypoint_pair *keypoints, lk_transform *map, bool *found,
                      lk_status *status) {
    enum { POOR = 60 };
    const lk_keypoint_pair known = keypoints != NULL ? *keypoints : (lk_keypoint_pair){0};
    part wholes[2];
    part middles[2];
    guess best = {LK_UNRELATED, *map};
    if (!sign_whole(first, known.signatures[0], &wholes[0], status) ||
        !sign_whole(second, known.signatures[1], &wholes[1], status)) {
        return false;
    }
    try_parts(&wholes[0], &wholes[1], &best);
    if (best.distance > POOR && keypoints == NULL) {
        if (!sign_middle(first, &middles[0], status) || !sign_middle(second, &middles[1], status)) {
            return false;
        }
        try_parts(&wholes[0], &middles[1], &best);
        try_parts(&middles[0], &wholes[1], &best);
        try_parts(&middles[0], &middles[1], &best);
    }
    *found = best.distance < LK_UNRELATED;
    *map = best.map;
    return true;
}

/* ---- By keypoints ---- */

static bool find_keypoints(const lk_channel *luma, uint64_t *signature, lk_status *status) {
    lk_raster raster = {.data = luma->pixels,
                        .width = luma->width,
                        .height = luma->height,
                        .samples = 1,
                        .row_stride = luma->width,
                        .pixel_stride = 1,
                        .sample_stride = 1};
    uint32_t quality;
    return lk_signature_of_raster(&lk_keypoints_algorithm, &raster, LK_DECODING_DISPLAYED,
                                  signature, &quality, status);
}

bool lk_place_by_keypoints(const lk_channel *first, const lk_channel *second,
                           const lk_keypoint_pair *keypoints, lk_transform *map, bool *found,
                           lk_status *status) {
    uint64_t made[2][LK_KEYPOINT_WORDS];
    const uint64_t *signatures[2];
    for (size_t i = 0; i < 2; i++) {
        signatures[i] = keypoints->signatures[i] != NULL ? keypoints->signatures[i] : made[i];
        if (signatures[i] == made[i] && !find_keypoints(i == 0 ? first : second, made[i], status)) {
            return false;
        }
    }
    lk_keypoint_placement placement;
    *found = lk_keypoints_place(signatures[0], signatures[1], &placement);
    if (*found) {
        memcpy(map->rows, placement.homography, sizeof map->rows);
    }
    return true;
}
