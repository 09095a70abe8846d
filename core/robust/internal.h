/* What the files of the robust hash share.
 *
 * A code holds the signs of the low-frequency coefficients of a two-dimensional sine transform,
 * taken over a window of a map. The coefficients come in pairs, (i, j) and (j, i), one in each half
 * of a code. So transposing a picture exchanges the halves, and mirroring it inverts the bits with
 * an odd frequency on that axis. */
#ifndef LOOKALIKE_ROBUST_INTERNAL_H
#define LOOKALIKE_ROBUST_INTERNAL_H

#include "hash/algorithm.h"
#include "kernels/kernels.h"
#include "robust/probes.h"
#include "robust/robust.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* ---- Codes (signature.c) ---- */

/* A reference's code is that of this share of each side of its map, about the middle: small enough
 * that most crops keep all of it. */
#define LK_FRAME 0.66F

#define LK_UNCROPPED ((lk_span){0.5F, LK_FRAME})

static inline bool lk_is_same_span(lk_span left, lk_span right) {
    return left.centre == right.centre && left.size == right.size;
}

/* A map's transform along one axis, for each cell of the other. Windows with the same span on that
 * axis share it. The rows are padded to whole vectors. */
typedef struct lk_strip {
    _Alignas(32) float values[LK_MAP_SIDE][16];
    bool along_rows;
} lk_strip;

/* The frequencies of a code's bit, as two hex digits: down, and across. */
static inline unsigned lk_code_frequencies(size_t half, size_t pair) {
    /* The first 64 pairs (i, j) with i < j, in rising order of (i + 1)^2 + (j + 1)^2 and then of i,
     * written as the hex digits i and j. */
    static const uint8_t PAIRS[LK_COEFFICIENT_PAIRS] = {
        0x01, 0x02, 0x12, 0x03, 0x13, 0x23, 0x04, 0x14, 0x24, 0x05, 0x15, 0x34, 0x25,
        0x06, 0x35, 0x16, 0x26, 0x45, 0x07, 0x36, 0x17, 0x27, 0x46, 0x37, 0x08, 0x18,
        0x56, 0x47, 0x28, 0x38, 0x57, 0x09, 0x19, 0x48, 0x29, 0x67, 0x39, 0x58, 0x0a,
        0x1a, 0x49, 0x2a, 0x68, 0x59, 0x3a, 0x0b, 0x78, 0x4a, 0x1b, 0x69, 0x2b, 0x5a,
        0x3b, 0x79, 0x4b, 0x6a, 0x5b, 0x89, 0x7a, 0x6b, 0x8a, 0x7b, 0x9a, 0x8b};
    return half == 0 ? PAIRS[pair] : PAIRS[pair] % 16U * 16 + PAIRS[pair] / 16U;
}

static inline void lk_transpose_map(const lk_cell_map *map, lk_cell_map *transposed) {
    lk_kernels_brief()->transpose_cells((const float *)map, LK_MAP_SIDE, (float *)transposed,
                                        LK_MAP_SIDE);
}

/* `span` runs down `map`. With `along_rows`, that is the transpose of the picture's map. */
void lk_strip_of(const lk_cell_map *map, lk_span span, bool along_rows, lk_strip *strip);

/* `span` is that of the other axis. */
void lk_coefficients_of(const lk_strip *strip, lk_span span, lk_coefficients *coefficients);

/* In directions.c. */
void lk_direction_of(const lk_coefficients *coefficients, lk_direction *direction);

/* Which pairs (i, j), with i < j, have an odd i, and which an odd j. */
#define LK_ODD_LOWER UINT64_C(0x653958b16698cc94)
#define LK_ODD_HIGHER UINT64_C(0xab77291dc8b65639)

static inline void lk_code_turn(const uint64_t *code, unsigned symmetry, uint64_t *turned) {
    uint64_t across = symmetry & LK_MIRROR_ACROSS ? UINT64_MAX : 0;
    uint64_t down = symmetry & LK_MIRROR_DOWN ? UINT64_MAX : 0;
    size_t first = symmetry & LK_TRANSPOSE ? 1 : 0;
    turned[0] = code[first] ^ (across & LK_ODD_HIGHER) ^ (down & LK_ODD_LOWER);
    turned[1] = code[1 - first] ^ (across & LK_ODD_LOWER) ^ (down & LK_ODD_HIGHER);
}

/* A code's prefix: the first LK_KEY_PAIRS bits of each half, side by side. */
static inline uint32_t lk_code_prefix(const uint64_t *code) {
    const uint64_t mask = (1U << LK_KEY_PAIRS) - 1;
    return (uint32_t)((code[0] & mask) | (code[1] & mask) << LK_KEY_PAIRS);
}

/* Mirrors a prefix until both of its halves start with 0. This is linear over exclusive or. */
static inline uint32_t lk_prefix_unmirror(uint32_t prefix) {
    const uint32_t across = lk_code_prefix((const uint64_t[]){LK_ODD_HIGHER, LK_ODD_LOWER});
    const uint32_t down = lk_code_prefix((const uint64_t[]){LK_ODD_LOWER, LK_ODD_HIGHER});
    return prefix ^ (across & -(prefix & 1)) ^ (down & -(prefix >> LK_KEY_PAIRS & 1));
}

/* The mirrorings that lk_prefix_unmirror applies. */
static inline unsigned lk_prefix_mirrorings(uint32_t prefix) {
    return (prefix & 1) * LK_MIRROR_ACROSS | (prefix >> LK_KEY_PAIRS & 1) * LK_MIRROR_DOWN;
}

/* LK_TRANSPOSE if the key of an unmirrored prefix has its halves exchanged, or else 0. */
static inline unsigned lk_key_transposing(uint32_t prefix) {
    return prefix % (1U << LK_KEY_PAIRS) > prefix >> LK_KEY_PAIRS ? LK_TRANSPOSE : 0;
}

/* A key of LK_KEY_BITS that is the same for all eight symmetries: the halves of an unmirrored
 * prefix, without their first bits, the lesser above the greater. */
static inline uint32_t lk_unmirrored_key(uint32_t prefix) {
    uint32_t first = (prefix & ((1U << LK_KEY_PAIRS) - 1)) >> 1;
    uint32_t second = prefix >> (LK_KEY_PAIRS + 1);
    uint32_t lesser = first < second ? first : second;
    return lesser << (LK_KEY_PAIRS - 1) | (first ^ second ^ lesser);
}

static inline uint32_t lk_code_key(const uint64_t *code) {
    return lk_unmirrored_key(lk_prefix_unmirror(lk_code_prefix(code)));
}

/* The Hamming distance between the plain codes in two signatures' LK_KEY_WORD. */
static inline uint32_t lk_plain_distance(uint64_t left, uint64_t right) {
    return lk_count_ones((left ^ right) >> LK_KEY_BITS);
}

/* The total weight of a code's bits, and its standard deviation as a sum of random signs. */
typedef struct lk_code_weight {
    float total;
    float deviation;
} lk_code_weight;

static inline lk_code_weight lk_weigh_code(const lk_weighted_code *code) {
    uint32_t strong = lk_count_ones(code->strong[0]) + lk_count_ones(code->strong[1]);
    uint32_t stronger = lk_count_ones(code->stronger[0]) + lk_count_ones(code->stronger[1]);
    return (lk_code_weight){(float)(strong + stronger), sqrtf((float)(strong + 3 * stronger + 1))};
}

/* ---- Alignment (align.c) ---- */

static inline lk_affine lk_affine_inverse(lk_affine map) {
    float scale = 1 / (map.x[0] * map.y[1] - map.x[1] * map.y[0]);
    lk_affine inverse = {{map.y[1] * scale, -map.x[1] * scale, 0},
                         {-map.y[0] * scale, map.x[0] * scale, 0}};
    inverse.x[2] = -(inverse.x[0] * map.x[2] + inverse.x[1] * map.y[2]);
    inverse.y[2] = -(inverse.y[0] * map.x[2] + inverse.y[1] * map.y[2]);
    return inverse;
}

/* Takes a reference's cells to those of a query, in which its frame lies at `window`. */
static inline lk_affine lk_affine_of_window(lk_window window) {
    return (lk_affine){
        {window.across.size / LK_FRAME, 0, (window.across.centre - 0.5F) * LK_MAP_SIDE},
        {0, window.down.size / LK_FRAME, (window.down.centre - 0.5F) * LK_MAP_SIDE}};
}

/* Refines `affine`, which takes the fixed map's cells to points in the moving one. False if it
 * moves further than any edit that the hash is meant to find. */
bool lk_align(const lk_cell_map *fixed, const lk_cell_map *moving, lk_affine *affine,
              lk_overlay *overlay);

/* The energy of the difference over that of the two maps, without refining `affine`: about 1 for
 * unrelated pictures, and for those that do not overlap. */
float lk_unaligned_share(const lk_cell_map *fixed, const lk_cell_map *moving,
                         const lk_affine *affine);

/* Both from 0 to LK_UNRELATED: the mean share of detail that differs, and the distance, which for
 * drawings may be more. */
typedef struct lk_mismatch {
    uint32_t mean;
    uint32_t distance;
} lk_mismatch;

/* `flatness` is the lesser of the two signatures'. */
lk_mismatch lk_overlay_mismatch(const lk_cell_map *fixed, const lk_overlay *overlay,
                                uint32_t flatness);

/* ---- Queries (query.c, prefilter.c and compare.c) ---- */

/* Whether the bits in which a turned code's prefix differs are within the budget. */
static inline bool lk_hypothesis_allows(const lk_hypothesis *hypothesis, uint32_t prefix) {
    uint32_t differing = prefix ^ hypothesis->prefix;
    /* Costs are distinct, so the count of bits rejects most without a loop. */
    uint32_t count = lk_count_ones(differing);
    if (count * (count + 1) > 2U * hypothesis->budget) {
        return false;
    }
    uint32_t cost = 0;
    for (; differing != 0; differing &= differing - 1) {
        cost += hypothesis->costs[__builtin_ctz(differing)];
    }
    return cost <= hypothesis->budget;
}

static inline uint32_t lk_rank_of_weight(const lk_hypothesis *hypothesis, uint32_t weight) {
    return (uint32_t)(hypothesis->base_rank + hypothesis->rank_step * (float)weight);
}

/* At least 1, and lower the likelier that `turned`, which is `code` in some symmetry, is a copy's
 * code. Ranks past LK_WORST_RANK are not told apart. */
static inline uint32_t lk_hypothesis_rank(const lk_kernels *kernels,
                                          const lk_hypothesis *hypothesis, const uint64_t *code,
                                          const uint64_t *turned) {
    /* A symmetric picture fits in several symmetries, and is then taken not to have been turned. */
    enum { TURN_PENALTY = 3 };
    uint32_t weight = kernels->weigh_differences(&hypothesis->code, turned);
    if (weight > hypothesis->most_weight) {
        return LK_WORST_RANK + 1;
    }
    return lk_rank_of_weight(hypothesis, weight) + (turned[0] != code[0] ? TURN_PENALTY : 0);
}

/* Where the reference's frame lies, if one of the two pictures has lost these shares of an axis. */
lk_span lk_span_between(float from_start, float from_end, bool query_is_crop);

/* A crop of `share` from the start, or, if negative, from the end. */
lk_span lk_span_beside(float share, bool query_is_crop);

/* The members of the algorithm's lk_matcher. `prepared` is an lk_robust_query. */
void lk_robust_prepare(const uint64_t *signature, void *prepared);
void lk_robust_prefilter(const void *const *prepared, const lk_view *view, uint64_t from,
                         lk_query *const *queries, size_t count);
void lk_robust_prefilter_among(const lk_robust_query *prepared, const lk_view *view,
                               const uint64_t *positions, size_t count, lk_query *query);
lk_likeness lk_robust_compare(const void *prepared, const uint64_t *reference);
extern const lk_estimator lk_robust_estimator;

/* Gives the reference's map in the best symmetry, and the query's warped onto it. False if they do
 * not align. */
bool lk_robust_overlay(const lk_robust_query *query, const uint64_t *reference, lk_cell_map *turned,
                       lk_overlay *overlay);

/* Whether two maps are at all alike before they are aligned, with the turned reference's frame at
 * the query's `window` or, if that is NULL, with the untrimmed pictures edge to edge. */
bool lk_robust_roughly_alike(const uint64_t *query, const uint64_t *reference,
                             const lk_window *window, unsigned symmetry);

/* ---- Approximate search of a view (probe_search.c) ---- */

/* The key scheme of the algorithm's shape, and the search of its approximate lk_matcher. Each of
 * `prepared` is an lk_robust_probes. */

extern const lk_key_scheme lk_robust_key_scheme;

lk_demand lk_robust_probe(void *const *prepared, size_t count, const lk_view *view, uint64_t from,
                          lk_candidates candidates);

#endif
