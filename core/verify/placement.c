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

/* Takes the middle to the whole. */
static bool sign_middle(const lk_channel *luma, uint64_t *signature, lk_transform *map,
                        lk_status *status) {
    lk_square place = lk_middle_of(luma->width, luma->height);
    lk_channel middle = lk_channel_shape(place.side, place.side, 0);
    if (!lk_channel_allocate(&middle, status)) {
        return false;
    }
    for (size_t y = 0; y < place.side; y++) {
        memcpy(middle.pixels + y * place.side,
               luma->pixels + (place.top + y) * luma->width + place.left, place.side);
    }
    const float *span = luma->span;
    *map =
        lk_transform_of((lk_affine){{(float)place.side / span[0], 0, (float)place.left / span[0]},
                                    {0, (float)place.side / span[1], (float)place.top / span[1]}});
    bool done = sign(&middle, signature, status);
    free(middle.pixels);
    return done;
}

/* The best placement so far. */
typedef struct guess {
    uint32_t distance;
    lk_transform map;
} guess;

enum { SURE_DISTANCE = 40 };

/* `side` is which picture the query is, and `whole` takes the reference to the other. */
static void try_query(const uint64_t *query, const uint64_t *reference, size_t side,
                      lk_transform whole, guess *best) {
    lk_placement placement;
    uint32_t distance = lk_robust_place(query, reference, &placement);
    if (distance < best->distance) {
        lk_transform map = lk_transform_compose(whole, map_of(&placement));
        *best = (guess){distance, side == 0 ? map : lk_transform_invert(map)};
    }
}

static float length_of(const lk_channel *luma) {
    return fmaxf(luma->span[0] / luma->span[1], luma->span[1] / luma->span[0]);
}

/* The hash's crop hypotheses are not symmetric, so each picture is tried as the query. Without
 * keypoints, one that is not much longer than the other is then sought in the other's middle. */
bool lk_place_by_hash(const lk_channel *first, const lk_channel *second,
                      const lk_keypoint_pair *keypoints, lk_transform *map, bool *found,
                      lk_status *status) {
    const lk_channel *lumas[2] = {first, second};
    uint64_t made[2][LK_ROBUST_WORDS];
    const uint64_t *signatures[2];
    for (size_t i = 0; i < 2; i++) {
        /* A keypoint signature begins with the robust one. */
        bool is_known = keypoints != NULL && keypoints->signatures[i] != NULL;
        signatures[i] = is_known ? keypoints->signatures[i] : made[i];
        if (!is_known && !sign(lumas[i], made[i], status)) {
            return false;
        }
    }
    guess best = {.distance = LK_UNRELATED};
    for (size_t side = 0; side < 2 && best.distance > SURE_DISTANCE; side++) {
        try_query(signatures[side], signatures[!side], side, LK_IDENTITY, &best);
    }
    for (size_t side = 0; side < 2 && best.distance > SURE_DISTANCE && keypoints == NULL; side++) {
        uint64_t middle[LK_ROBUST_WORDS];
        lk_transform whole;
        if (length_of(lumas[side]) > 1.3F * length_of(lumas[!side])) {
            continue;
        }
        if (!sign_middle(lumas[!side], middle, &whole, status)) {
            return false;
        }
        try_query(signatures[side], middle, side, whole, &best);
    }
    *found = best.distance < LK_UNRELATED;
    *map = *found ? best.map : *map;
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
