/* Prepares a signature as a query: lists its crop hypotheses, and computes each one's code and the
 * weights of its bits. */
#include "robust/internal.h"

#include "kernels/kernels.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* ---- The crops that are sought ---- */

/* What a crop's shares were measured on. Where a crop has a plain margin, the original most often
 * has it too, but may have had more picture beyond it. */
typedef enum framing { BOX, WHOLE, WHOLE_WITHOUT_MARGINS } framing;

/* A crop stands for all of its mirror images and quarter turns. */
typedef struct crop {
    /* The shares of the original that are lost across and down, each at the start and the end. */
    float cuts[2][2];
    /* For when the reference is the crop, and for when the query is. 0 leaves it out. They follow
     * how common the crop is, and how much of the frame it changes. */
    uint8_t budgets[2];
    framing framing;
    /* Of a tilt: how far across a step down goes in the original, and how far down a step across.
     */
    float slopes[2];
} crop;

/* Neighbours lie a step apart, half of which changes few bits of a prefix. Those with the same cuts
 * down are listed together, to share a strip. */
static const crop CROPS[] = {
    {.budgets = {20, 0}},

    /* From one side, or a bar added there. */
    {{{0.052F, 0}}, .budgets = {9, 9}},
    {{{0.104F, 0}}, .budgets = {15, 15}},
    {{{0.156F, 0}}, .budgets = {14, 16}},
    {{{0.208F, 0}}, .budgets = {14, 16}},
    {{{0.260F, 0}}, .budgets = {12, 14}},
    {{{0.310F, 0}}, .budgets = {11, 0}},

    /* Centred, to another shape. Past 0.275, most of a reference's frame lies outside the query. */
    {{{0.048F, 0.048F}}, .budgets = {8, 9}},
    {{{0.090F, 0.090F}}, .budgets = {10, 9}},
    {{{0.129F, 0.129F}}, .budgets = {13, 13}},
    {{{0.165F, 0.165F}}, .budgets = {10, 10}},
    {{{0.196F, 0.196F}}, .budgets = {12, 16}},
    {{{0.225F, 0.225F}}, .budgets = {11, 13}},
    {{{0.251F, 0.251F}}, .budgets = {13, 11}},
    {{{0.275F, 0.275F}}, .budgets = {9, 12}},
    {{{0.296F, 0.296F}}, .budgets = {10, 0}},
    {{{0.316F, 0.316F}}, .budgets = {11, 0}},

    /* From two neighbouring sides. */
    {{{0.065F, 0}, {0.065F, 0}}, .budgets = {11, 13}},
    {{{0.130F, 0}, {0.065F, 0}}, .budgets = {14, 14}},
    {{{0.130F, 0}, {0.130F, 0}}, .budgets = {11, 11}},

    /* From every side, evenly or not. */
    {{{0.033F, 0.033F}, {0.033F, 0.033F}}, .budgets = {9, 9}},
    {{{0.195F, 0}, {0.033F, 0.033F}}, .budgets = {0, 8}},
    {{{0.066F, 0.066F}, {0.066F, 0.066F}}, .budgets = {9, 9}},
    {{{0.130F, 0}, {0.066F, 0.066F}}, .budgets = {8, 0}},
    {{{0.130F, 0.065F}, {0.066F, 0.066F}}, .budgets = {8, 10}},
    {{{0.099F, 0.099F}, {0.099F, 0.099F}}, .budgets = {9, 11}},
    {{{0.100F, 0.033F}, {0.099F, 0.099F}}, .budgets = {11, 10}},
    {{{0.175F, 0.020F}, {0.099F, 0.099F}}, .budgets = {11, 9}},
    {{{0.132F, 0.132F}, {0.132F, 0.132F}}, .budgets = {12, 12}},
    {{{0.100F, 0.033F}, {0.100F, 0.033F}}, .budgets = {9, 9}},
    {{{0.150F, 0.020F}, {0.130F, 0.065F}}, .budgets = {8, 10}},

    /* For training: the shorter side is resized to 256, and the middle 224 of each side kept. The
     * original's shapes are 1, 1.22, 4:3, 3:2, 1.62, 16:9 and 2. */
    {{{0.0625F, 0.0625F}, {0.0625F, 0.0625F}}, {16, 16}, .framing = WHOLE},
    {{{0.141F, 0.141F}, {0.0625F, 0.0625F}}, {9, 11}, .framing = WHOLE},
    {{{0.172F, 0.172F}, {0.0625F, 0.0625F}}, {16, 22}, .framing = WHOLE},
    {{{0.208F, 0.208F}, {0.0625F, 0.0625F}}, {16, 22}, .framing = WHOLE},
    {{{0.230F, 0.230F}, {0.0625F, 0.0625F}}, {11, 13}, .framing = WHOLE},
    {{{0.254F, 0.254F}, {0.0625F, 0.0625F}}, {13, 22}, .framing = WHOLE},
    {{{0.281F, 0.281F}, {0.0625F, 0.0625F}}, {16, 13}, .framing = WHOLE},
    {{{0.0625F, 0.0625F}, {0.0625F, 0.0625F}}, {0, 13}, .framing = WHOLE_WITHOUT_MARGINS},
    {{{0.172F, 0.172F}, {0.0625F, 0.0625F}}, {0, 20}, .framing = WHOLE_WITHOUT_MARGINS},
    {{{0.208F, 0.208F}, {0.0625F, 0.0625F}}, {0, 17}, .framing = WHOLE_WITHOUT_MARGINS},

    /* Tilted, and cut to the largest rectangle inside: a square by 7, 12, 17, 22 and 27 degrees, a
     * picture of 7:5 by 12, 19 and 25, and one of 2:1 by 6 and 11. */
    {{{0.051F, 0.051F}, {0.051F, 0.051F}}, {8, 8}, .slopes = {0.123F, -0.123F}},
    {{{0.078F, 0.078F}, {0.078F, 0.078F}}, {11, 11}, .slopes = {0.213F, -0.213F}},
    {{{0.100F, 0.100F}, {0.100F, 0.100F}}, {9, 11}, .slopes = {0.306F, -0.306F}},
    {{{0.116F, 0.116F}, {0.116F, 0.116F}}, {11, 12}, .slopes = {0.404F, -0.404F}},
    {{{0.128F, 0.128F}, {0.128F, 0.128F}}, {0, 11}, .slopes = {0.510F, -0.510F}},
    {{{0.046F, 0.046F}, {0.124F, 0.124F}}, {9, 11}, .slopes = {0.152F, -0.298F}},
    {{{0.048F, 0.048F}, {0.189F, 0.189F}}, {12, 13}, .slopes = {0.246F, -0.482F}},
    {{{0.077F, 0.077F}, {0.224F, 0.224F}}, {0, 13}, .slopes = {0.333F, -0.653F}},
    {{{0.018F, 0.018F}, {0.098F, 0.098F}}, {0, 8}, .slopes = {0.053F, -0.210F}},
    {{{0.022F, 0.022F}, {0.176F, 0.176F}}, {0, 9}, .slopes = {0.097F, -0.389F}},
};

lk_span lk_span_between(float from_start, float from_end, bool query_is_crop) {
    float kept = 1 - from_start - from_end;
    return query_is_crop ? (lk_span){(0.5F - from_start) / kept, LK_FRAME / kept}
                         : (lk_span){from_start + kept / 2, LK_FRAME * kept};
}

lk_span lk_span_beside(float share, bool query_is_crop) {
    return share > 0 ? lk_span_between(share, 0, query_is_crop)
                     : lk_span_between(0, -share, query_is_crop);
}

/* Transposing is left to the caller. */
static crop mirror_crop(crop turned, unsigned symmetry) {
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        if (symmetry & (axis == LK_ACROSS ? LK_MIRROR_ACROSS : LK_MIRROR_DOWN)) {
            float start = turned.cuts[axis][0];
            turned.cuts[axis][0] = turned.cuts[axis][1];
            turned.cuts[axis][1] = start;
            turned.slopes[0] = -turned.slopes[0];
            turned.slopes[1] = -turned.slopes[1];
        }
    }
    return turned;
}

static crop turn_crop(const crop *from, unsigned symmetry) {
    crop turned = mirror_crop(*from, symmetry);
    if (symmetry & LK_TRANSPOSE) {
        crop mirrored = turned;
        for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
            memcpy(turned.cuts[axis], mirrored.cuts[!axis], sizeof turned.cuts[axis]);
            turned.slopes[axis] = mirrored.slopes[!axis];
        }
    }
    return turned;
}

static bool is_listed(const crop *sought, const crop *list, size_t count) {
    for (const crop *each = list; each < list + count; each++) {
        bool same = true;
        for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
            same &= each->cuts[axis][0] == sought->cuts[axis][0] &&
                    each->cuts[axis][1] == sought->cuts[axis][1] &&
                    each->slopes[axis] == sought->slopes[axis];
        }
        if (same) {
            return true;
        }
    }
    return false;
}

/* Turns cuts of the whole picture into cuts of the original's box. */
static void cut_box(const lk_content_box *box, int axis, bool query_is_crop, crop *sought) {
    float *cuts = sought->cuts[axis];
    float kept = 1 - cuts[0] - cuts[1];
    float margins[2] = {(float)box->start[axis] / LK_SQUARE_SIDE,
                        (float)(LK_SQUARE_SIDE - box->end[axis]) / LK_SQUARE_SIDE};
    float lost[2];
    for (size_t end = 0; end < 2; end++) {
        if (!query_is_crop) {
            lost[end] = cuts[end] > margins[end] ? cuts[end] - margins[end] : 0;
        } else {
            bool is_shared = margins[end] > 0 && sought->framing == WHOLE;
            lost[end] = is_shared ? 0 : cuts[end] + kept * margins[end];
        }
    }
    float length = 1 - margins[0] - margins[1];
    length = query_is_crop ? length * kept + lost[0] + lost[1] : length;
    /* Otherwise the two have too little in common to match. */
    if (lost[0] + lost[1] < 0.7F * length) {
        cuts[0] = lost[0] / length;
        cuts[1] = lost[1] / length;
    }
}

/* ---- Their coefficients ---- */

/* The query's map for one direction of cropping, and the latest strip along each axis. */
typedef struct projection {
    bool query_is_crop;
    lk_content_box box;
    /* By the axis that a strip runs along: the transposed map, and the map. */
    lk_cell_map maps[2];
    lk_strip strips[2];
    lk_span strip_spans[2];
    /* For tilts: the map, and room for it once it is sheared and transposed. */
    lk_spaced_map spaced[2];
} projection;

/* A map holds contrast within a few cells. So a crop's map lacks the coarsest shapes of its
 * original's, which an unsharp mask takes out. */
static void sharpen(lk_cell_map *map) {
    static const float WEIGHTS[] = {0.2F, 0.177F, 0.122F, 0.066F, 0.028F};
    enum { REACH = sizeof WEIGHTS / sizeof *WEIGHTS - 1 };
    lk_cell_map blur = {0};
    for (int row = 0; row < LK_MAP_SIDE; row++) {
        for (int column = row - REACH; column <= row + REACH; column++) {
            if (column >= 0 && column < LK_MAP_SIDE) {
                blur.cells[row][column] = WEIGHTS[abs(row - column)];
            }
        }
    }
    lk_cell_map down;
    lk_cell_map blurred;
    const lk_kernels *kernels = lk_kernels_brief();
    kernels->multiply((const float *)&blur, LK_MAP_SIDE, LK_MAP_SIDE, LK_MAP_SIDE,
                      (const float *)map, LK_MAP_SIDE, (float *)&down);
    kernels->multiply((const float *)&down, LK_MAP_SIDE, LK_MAP_SIDE, LK_MAP_SIDE,
                      (const float *)&blur, LK_MAP_SIDE, (float *)&blurred);
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            map->cells[y][x] -= 0.5F * blurred.cells[y][x];
        }
    }
}

/* The span of `strip_axis` is the one that neighbouring hypotheses share. */
static lk_affine project_upright(projection *from, crop sought, int strip_axis,
                                 lk_coefficients *coefficients) {
    lk_span spans[2];
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        if (sought.framing != BOX) {
            cut_box(&from->box, axis, from->query_is_crop, &sought);
        }
        spans[axis] =
            lk_span_between(sought.cuts[axis][0], sought.cuts[axis][1], from->query_is_crop);
    }
    if (!lk_is_same_span(spans[strip_axis], from->strip_spans[strip_axis])) {
        from->strip_spans[strip_axis] = spans[strip_axis];
        lk_strip_of(&from->maps[strip_axis], spans[strip_axis], strip_axis == LK_ACROSS,
                    &from->strips[strip_axis]);
    }
    lk_coefficients_of(&from->strips[strip_axis], spans[!strip_axis], coefficients);
    return lk_affine_of_window((lk_window){spans[LK_ACROSS], spans[LK_DOWN]});
}

/* Two shears level the map, and the window scales it, in a quarter of
 * the time that warping it takes. */
static lk_affine project_tilted(projection *from, const crop *sought,
                                lk_coefficients *coefficients) {
    float secant = sqrtf(1 - sought->slopes[LK_ACROSS] * sought->slopes[LK_DOWN]);
    float across = (1 - 2 * sought->cuts[LK_ACROSS][0]) / secant;
    float down = (1 - 2 * sought->cuts[LK_DOWN][0]) / secant;
    lk_affine affine = {{across, down * sought->slopes[LK_ACROSS], 0},
                        {across * sought->slopes[LK_DOWN], down, 0}};
    affine = from->query_is_crop ? lk_affine_inverse(affine) : affine;
    float slope = affine.x[1] / affine.y[1];
    float width = affine.x[0] - slope * affine.y[0];
    lk_cell_map sheared;
    const lk_kernels *kernels = lk_kernels_brief();
    kernels->shear_rows(&from->spaced[0], slope, &sheared);
    kernels->transpose_cells((const float *)&sheared, LK_MAP_SIDE,
                             (float *)&from->spaced[1] + LK_MAP_SIDE, 2 * (size_t)LK_MAP_SIDE);
    kernels->shear_rows(&from->spaced[1], affine.y[0] / width, &sheared);
    lk_strip strip;
    lk_strip_of(&sheared, (lk_span){0.5F, LK_FRAME * width}, true, &strip);
    lk_coefficients_of(&strip, (lk_span){0.5F, LK_FRAME * affine.y[1]}, coefficients);
    return affine;
}

/* ---- The weights of their bits ---- */

/* An edit seldom inverts the sign of a large coefficient. A rank is 140, less 12 for each standard
 * deviation by which the weighted bits agree more than those of unrelated pictures do. */
static void weigh(const lk_coefficients *coefficients, float penalty, lk_hypothesis *hypothesis) {
    lk_weighted_code *code = &hypothesis->code;
    lk_direction_of(coefficients, &hypothesis->direction);
    lk_kernels_brief()->weigh_window(coefficients, code, hypothesis->costs);
    hypothesis->prefix = lk_code_prefix(code->bits);
    lk_code_weight weight = lk_weigh_code(code);
    float scale = 12 / weight.deviation;
    hypothesis->base_rank = 140 + penalty - scale * weight.total;
    hypothesis->rank_step = 2 * scale;
    float room = (LK_WORST_RANK + 1 - hypothesis->base_rank) / hypothesis->rank_step;
    hypothesis->most_weight = room > 0 ? (uint32_t)room + 1 : 0;
}

/* ---- Preparing ---- */

enum { CROP_COUNT = sizeof CROPS / sizeof *CROPS };

/* For each crop, a bit for each symmetry that gives another. */
static uint8_t distinct_symmetries[CROP_COUNT];

static void find_distinct_symmetries(void) {
    for (size_t i = 0; i < CROP_COUNT; i++) {
        crop listed[LK_SYMMETRIES];
        for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
            listed[symmetry] = turn_crop(&CROPS[i], symmetry);
            distinct_symmetries[i] |=
                (uint8_t)(!is_listed(&listed[symmetry], listed, symmetry) << symmetry);
        }
    }
}

static void add_hypotheses(lk_robust_query *query, projection *from, const crop *sought) {
    for (unsigned left = distinct_symmetries[sought - CROPS]; left != 0; left &= left - 1) {
        unsigned symmetry = (unsigned)__builtin_ctz(left);
        crop turned = turn_crop(sought, symmetry);
        lk_coefficients coefficients;
        int strip_axis = symmetry & LK_TRANSPOSE ? LK_ACROSS : LK_DOWN;
        lk_hypothesis *hypothesis = &query->hypotheses[query->hypothesis_count++];
        hypothesis->budget = sought->budgets[from->query_is_crop];
        hypothesis->start = sought->slopes[0] != 0
                                ? project_tilted(from, &turned, &coefficients)
                                : project_upright(from, turned, strip_axis, &coefficients);
        weigh(&coefficients, sought == CROPS ? 0 : 3, hypothesis);
    }
}

static bool is_deep(const crop *sought) {
    const float(*cuts)[2] = sought->cuts;
    return (1 - cuts[0][0] - cuts[0][1]) * (1 - cuts[1][0] - cuts[1][1]) < 0.8F;
}

static void begin_projection(const uint64_t *signature, bool query_is_crop, bool sharpens,
                             projection *begun) {
    begun->query_is_crop = query_is_crop;
    begun->box = lk_robust_read_box(signature);
    lk_cell_map *map = &begun->maps[LK_DOWN];
    lk_robust_read_map(signature, map);
    if (sharpens) {
        sharpen(map);
    }
    lk_transpose_map(map, &begun->maps[LK_ACROSS]);
    memset(begun->spaced, 0, sizeof begun->spaced);
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        memcpy(begun->spaced->rows[y][1], map->cells[y], sizeof map->cells[y]);
    }
    memset(begun->strip_spans, 0, sizeof begun->strip_spans);
}

void lk_robust_prepare(const uint64_t *signature, void *prepared) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_distinct_symmetries);
    lk_robust_query *query = prepared;
    query->signature = signature;
    query->hypothesis_count = 0;
    projection as_original;
    projection as_deep_original;
    projection as_crop;
    begin_projection(signature, false, false, &as_original);
    begin_projection(signature, false, true, &as_deep_original);
    begin_projection(signature, true, false, &as_crop);
    const lk_content_box whole = {.end = {LK_SQUARE_SIDE, LK_SQUARE_SIDE}};
    bool has_margin = memcmp(&as_crop.box, &whole, sizeof whole) != 0;
    for (const crop *each = CROPS; each < CROPS + CROP_COUNT; each++) {
        if (each->budgets[false] > 0) {
            add_hypotheses(query, is_deep(each) ? &as_deep_original : &as_original, each);
        }
        if (each->budgets[true] > 0 && (has_margin || each->framing != WHOLE_WITHOUT_MARGINS)) {
            add_hypotheses(query, &as_crop, each);
        }
    }
}
