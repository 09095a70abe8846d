/* Compares two signatures: exactly, by aligning their maps from the best crop hypothesis, which
 * also tells what the edit was; and cheaply, by an estimate that picks the references worth
 * aligning. */
#include "kernels/kernels.h"
#include "robust/internal.h"
#include "robust/robust.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A match this near needs no second try. */
    CLOSE = 20,
    /* The worst rank that vouches for a pair. */
    SURE_RANK = 72,
    /* The greatest mean share of a doubtful pair. Stripes over a copy seldom give more, and
     * about one unrelated pair in 10^8 less. */
    MOST_DOUBTFUL = 160,
};

/* ---- Exact comparison ---- */

static const float HALF_MAP = LK_MAP_SIDE / 2.0F;

/* A map, and how far the untrimmed picture reaches from its centre, in cells. */
typedef struct picture {
    lk_cell_map map;
    /* For each axis: towards its start, and towards its end. */
    float reach[2][2];
    uint32_t flatness;
} picture;

static void read_turned_map(const uint64_t *signature, unsigned symmetry, lk_cell_map *map) {
    size_t across = symmetry & LK_MIRROR_ACROSS ? LK_MAP_SIDE - 1 : 0;
    size_t down = symmetry & LK_MIRROR_DOWN ? LK_MAP_SIDE - 1 : 0;
    if (symmetry & LK_TRANSPOSE) {
        lk_cell_map mirrored;
        /* NOLINTNEXTLINE(readability-suspicious-call-argument): the axes are then exchanged. */
        lk_kernels_brief()->unpack_map(signature + LK_MAP_WORD, down, across, &mirrored);
        lk_transpose_map(&mirrored, map);
    } else {
        lk_kernels_brief()->unpack_map(signature + LK_MAP_WORD, across, down, map);
    }
}

static void read_picture(const uint64_t *signature, unsigned symmetry, picture *read) {
    bool transposed = symmetry & LK_TRANSPOSE;
    bool mirrored[2] = {symmetry & LK_MIRROR_ACROSS, symmetry & LK_MIRROR_DOWN};
    read_turned_map(signature, symmetry, &read->map);
    read->flatness = lk_robust_read_flatness(signature);
    lk_content_box box = lk_robust_read_box(signature);
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        int start = box.start[axis ^ transposed];
        int end = box.end[axis ^ transposed];
        float cells = LK_MAP_SIDE / (float)(end - start);
        read->reach[axis][mirrored[axis]] = HALF_MAP + (float)start * cells;
        read->reach[axis][!mirrored[axis]] = HALF_MAP + (float)(LK_SQUARE_SIDE - end) * cells;
    }
}

/* Where one picture reaches past the other, what it has there is either border or picture. */
static uint32_t describe_axis(const float ours[2], const float theirs[2], float scale,
                              float shift) {
    uint32_t differences = 0;
    float least_change = 0.012F * (ours[0] + ours[1]);
    for (size_t end = 0; end < 2; end++) {
        float outwards = end ? shift : -shift;
        float their_reach = (theirs[end] - outwards) / scale;
        float their_content = (HALF_MAP - outwards) / scale;
        float lost = their_reach > ours[end] ? their_content - ours[end] : HALF_MAP - their_reach;
        if (fabsf(their_reach - ours[end]) > least_change) {
            differences |= lost > least_change ? LK_CROPPED : LK_BORDERED;
        }
    }
    return differences;
}

static uint32_t describe(const picture *fixed, const picture *moving, const lk_affine *affine,
                         unsigned symmetry) {
    /* The square of the sine of 0.7 degrees. */
    const float least_tilt = 1.5e-4F;
    bool tilted = -affine->x[1] * affine->y[0] > least_tilt * affine->x[0] * affine->y[1];
    bool turned = symmetry >= (LK_MIRROR_ACROSS | LK_MIRROR_DOWN);
    return (lk_count_ones(symmetry) % 2 ? LK_MIRRORED : 0U) | (turned || tilted ? LK_TURNED : 0U) |
           describe_axis(fixed->reach[LK_ACROSS], moving->reach[LK_ACROSS], affine->x[0],
                         affine->x[2]) |
           describe_axis(fixed->reach[LK_DOWN], moving->reach[LK_DOWN], affine->y[1], affine->y[2]);
}

/* `start` takes the turned reference's cells to the query's. The map that shows more
 * of the scene is the coarser, so that one stays fixed. */
static void choose_fixed(const picture **fixed, const picture **moving, lk_affine *start) {
    if (start->x[0] * start->y[1] - start->x[1] * start->y[0] < 1) {
        *start = lk_affine_inverse(*start);
        const picture *query = *moving;
        *moving = *fixed;
        *fixed = query;
    }
}

/* A comparison, and the alignment that it ended with. */
typedef struct fit {
    lk_mismatch mismatch;
    uint32_t differences;
    lk_placement placement;
} fit;

static const fit NO_FIT = {.mismatch = {LK_UNRELATED, LK_UNRELATED}};

/* `affine` takes the fixed map's cells to the moving one's. */
static lk_affine between_wholes(const picture *fixed, const picture *moving,
                                const lk_affine *affine) {
    lk_affine wholes;
    const float *across = fixed->reach[LK_ACROSS];
    const float *down = fixed->reach[LK_DOWN];
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        const float *from = axis == LK_ACROSS ? affine->x : affine->y;
        float *to = axis == LK_ACROSS ? wholes.x : wholes.y;
        float length = moving->reach[axis][0] + moving->reach[axis][1];
        to[0] = from[0] * (across[0] + across[1]) / length;
        to[1] = from[1] * (down[0] + down[1]) / length;
        to[2] =
            (from[2] - from[0] * across[0] - from[1] * down[0] + moving->reach[axis][0]) / length;
    }
    return wholes;
}

static fit compare_from(const picture *query, const picture *reference, lk_affine start,
                        unsigned symmetry) {
    const picture *fixed = reference;
    const picture *moving = query;
    choose_fixed(&fixed, &moving, &start);
    lk_overlay overlay;
    if (!lk_align(&fixed->map, &moving->map, &start, &overlay)) {
        return NO_FIT;
    }
    uint32_t flatness = fixed->flatness < moving->flatness ? fixed->flatness : moving->flatness;
    return (fit){lk_overlay_mismatch(&fixed->map, &overlay, flatness),
                 describe(fixed, moving, &start, symmetry),
                 {symmetry, fixed == query, between_wholes(fixed, moving, &start)}};
}

typedef struct choice {
    uint32_t rank;
    unsigned symmetry;
    const lk_hypothesis *hypothesis;
    /* Some hypothesis both allows the reference's key and ranks it well. */
    bool is_vouched_for;
} choice;

static choice choose_hypothesis(const lk_robust_query *query, const uint64_t *reference) {
    const lk_kernels *kernels = lk_kernels_brief();
    choice best = {.rank = UINT32_MAX, .hypothesis = query->hypotheses};
    uint64_t turned[LK_SYMMETRIES][2];
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        lk_code_turn(reference + LK_FRAME_WORD, symmetry, turned[symmetry]);
    }
    for (const lk_hypothesis *each = query->hypotheses;
         each < query->hypotheses + query->hypothesis_count; each++) {
        for (uint32_t near = kernels->mark_near_codes(&each->code, (const uint64_t(*)[2])turned,
                                                      each->most_weight);
             near != 0; near &= near - 1) {
            unsigned symmetry = (unsigned)__builtin_ctz(near);
            uint32_t rank = lk_hypothesis_rank(kernels, each, turned[0], turned[symmetry]);
            best.is_vouched_for |=
                rank <= SURE_RANK && lk_hypothesis_allows(each, lk_code_prefix(turned[symmetry]));
            if (rank < best.rank || (rank == best.rank && symmetry < best.symmetry)) {
                best = (choice){rank, symmetry, each, best.is_vouched_for};
            }
        }
    }
    return best;
}

/* Lays the untrimmed pictures edge to edge. */
static lk_affine start_of_wholes(const picture *query, const picture *reference) {
    float scales[2];
    float shifts[2];
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        const float *ours = query->reach[axis];
        const float *theirs = reference->reach[axis];
        scales[axis] = (ours[0] + ours[1]) / (theirs[0] + theirs[1]);
        shifts[axis] = ours[1] - scales[axis] * theirs[1];
    }
    return (lk_affine){{scales[LK_ACROSS], 0, shifts[LK_ACROSS]},
                       {0, scales[LK_DOWN], shifts[LK_DOWN]}};
}

static fit best_fit(const lk_robust_query *query, const uint64_t *reference, choice chosen) {
    const uint64_t *own = query->signature;
    picture ours;
    picture theirs;
    read_picture(own, 0, &ours);
    fit best = NO_FIT;
    if (chosen.rank <= LK_WORST_RANK) {
        read_picture(reference, chosen.symmetry, &theirs);
        best = compare_from(&ours, &theirs, chosen.hypothesis->start, chosen.symmetry);
    }
    if (best.mismatch.distance > CLOSE &&
        lk_plain_distance(own[LK_KEY_WORD], reference[LK_KEY_WORD]) <= LK_OVERLAID_RADIUS) {
        read_picture(reference, 0, &theirs);
        fit plain = compare_from(&ours, &theirs, start_of_wholes(&ours, &theirs), 0);
        /* Under an overlay, a drawing's distance is that of the worst tile however it is placed. */
        bool is_better = plain.mismatch.distance + plain.mismatch.mean <=
                         best.mismatch.distance + best.mismatch.mean;
        best = is_better ? plain : best;
    }
    return best;
}

lk_likeness lk_robust_compare(const void *prepared, const uint64_t *reference) {
    const lk_robust_query *query = prepared;
    if (memcmp(query->signature, reference, LK_ROBUST_WORDS * sizeof *reference) == 0) {
        return (lk_likeness){0};
    }
    choice chosen = choose_hypothesis(query, reference);
    fit best = best_fit(query, reference, chosen);
    uint32_t distance = best.mismatch.distance;
    /* Pages of one template come near by their maps more often than by their codes. So a pair whose
     * codes agree only loosely is never within the default threshold. */
    if (distance <= LK_ROBUST_THRESHOLD && !chosen.is_vouched_for &&
        lk_plain_distance(query->signature[LK_KEY_WORD], reference[LK_KEY_WORD]) >
            LK_PLAIN_RADIUS) {
        distance = LK_ROBUST_THRESHOLD + 1;
    }
    return (lk_likeness){.distance = distance,
                         .differences = best.differences,
                         .is_doubtful =
                             distance > LK_ROBUST_THRESHOLD && best.mismatch.mean <= MOST_DOUBTFUL};
}

uint32_t lk_robust_place(const uint64_t *query, const uint64_t *reference,
                         lk_placement *placement) {
    lk_robust_query prepared;
    lk_robust_prepare(query, &prepared);
    fit best = best_fit(&prepared, reference, choose_hypothesis(&prepared, reference));
    *placement = best.placement;
    return best.mismatch.mean;
}

bool lk_robust_overlay(const lk_robust_query *query, const uint64_t *reference, lk_cell_map *turned,
                       lk_overlay *overlay) {
    choice chosen = choose_hypothesis(query, reference);
    picture ours;
    picture theirs;
    read_picture(query->signature, 0, &ours);
    read_picture(reference, chosen.symmetry, &theirs);
    *turned = theirs.map;
    lk_affine start = chosen.hypothesis->start;
    return chosen.rank <= LK_WORST_RANK && lk_align(turned, &ours.map, &start, overlay);
}

bool lk_robust_roughly_alike(const uint64_t *query, const uint64_t *reference,
                             const lk_window *window, unsigned symmetry) {
    picture ours;
    picture theirs;
    read_picture(query, 0, &ours);
    read_picture(reference, symmetry, &theirs);
    lk_affine start =
        window != NULL ? lk_affine_of_window(*window) : start_of_wholes(&ours, &theirs);
    const picture *fixed = &theirs;
    const picture *moving = &ours;
    choose_fixed(&fixed, &moving, &start);
    return lk_unaligned_share(&fixed->map, &moving->map, &start) < 0.5F;
}

/* ---- The estimate ---- */

/* Pages of one template share their codes' low frequencies, so many rank well, but a copy's whole
 * map is the nearest to the query's. The estimate is the least sum of absolute differences over the
 * query's symmetries. Its map is tried as it is, and warped onto one of the similar references,
 * which undoes a crop. */

enum { MAP_BYTES = LK_MAP_CELLS / 2, STRIP_BYTES = 64 };

/* Two cells to a byte, as in a stored signature. */
typedef struct turned_maps {
    uint8_t maps[2 * LK_SYMMETRIES][MAP_BYTES];
    size_t count;
} turned_maps;

static void add_symmetries(turned_maps *turned, const lk_cell_map *map) {
    uint8_t levels[2][LK_MAP_SIDE][LK_MAP_SIDE];
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            levels[0][y][x] = levels[1][x][y] = (uint8_t)(map->cells[y][x] + LK_LEVEL_BIAS + 0.5F);
        }
    }
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        size_t across = symmetry & LK_MIRROR_ACROSS ? LK_MAP_SIDE - 1 : 0;
        size_t down = symmetry & LK_MIRROR_DOWN ? LK_MAP_SIDE - 1 : 0;
        uint8_t *packed = turned->maps[turned->count++];
        for (size_t y = 0; y < LK_MAP_SIDE; y++) {
            const uint8_t *row = levels[symmetry / LK_TRANSPOSE][y ^ down];
            for (size_t x = 0; x < LK_MAP_SIDE; x += 2) {
                *packed++ = (uint8_t)(row[x ^ across] << 4 | row[(x + 1) ^ across]);
            }
        }
    }
}

static void prepare_estimate(const uint64_t *signature, void *prepared) {
    turned_maps *turned = prepared;
    lk_cell_map map;
    lk_robust_read_map(signature, &map);
    turned->count = 0;
    add_symmetries(turned, &map);
}

/* Where the query's map does not reach, the member's cells stand in for the template. */
static bool learn_crop(void *prepared, const void *query, const uint64_t *member) {
    lk_cell_map theirs;
    lk_overlay ours;
    if (!lk_robust_overlay(query, member, &theirs, &ours) ||
        lk_overlay_mismatch(&theirs, &ours, 0).mean > LK_UNRELATED / 2) {
        return false;
    }
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            if (ours.inside.cells[y][x] > 0) {
                theirs.cells[y][x] =
                    fmaxf(fminf(ours.samples.cells[y][x], LK_TOP_LEVEL), -LK_TOP_LEVEL);
            }
        }
    }
    add_symmetries(prepared, &theirs);
    return true;
}

/* Compilers turn each sum into their instruction for absolute differences. */
static uint32_t strip_difference(const uint8_t *ours, const uint8_t *theirs) {
    int high = 0;
    int low = 0;
    for (size_t i = 0; i < STRIP_BYTES; i++) {
        high += abs((uint8_t)(ours[i] & 0xf0) - (uint8_t)(theirs[i] & 0xf0));
        low += abs((uint8_t)(ours[i] & 0x0f) - (uint8_t)(theirs[i] & 0x0f));
    }
    return (uint32_t)(high / 16 + low);
}

static uint32_t estimate_difference(const void *prepared, const uint8_t *map, uint32_t bound) {
    const turned_maps *turned = prepared;
    for (size_t i = 0; i < turned->count; i++) {
        uint32_t sum = 0;
        for (size_t at = 0; at < MAP_BYTES && sum < bound; at += STRIP_BYTES) {
            sum += strip_difference(turned->maps[i] + at, map + at);
        }
        bound = sum < bound ? sum : bound;
    }
    return bound;
}

const lk_estimator lk_robust_estimator = {.bytes = sizeof(turned_maps),
                                          .prepare = prepare_estimate,
                                          .learn = learn_crop,
                                          .estimate = estimate_difference};
