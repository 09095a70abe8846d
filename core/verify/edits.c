/* Grades two pictures that are not the same: edited if they were made from one original, or else
 * similar. Tries each way of placing one on the other, and names the differences. */
#include "kernels/kernels.h"
#include "verify/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- The optical-flow model of two thumbnails ---- */

/* A first-order model of how two thumbnails differ: a small shift and zoom, a curve of brightness
 * and a blur, in one least-squares fit. It decides most edited thumbnails in a hundredth of the
 * time that registration takes. */
typedef struct flow_model {
    /* Takes the first to the second. On each axis a whole picture runs from 0 to 1. */
    lk_affine affine;
    /* The residual: its energy over that of the gradients, and its peak in levels. */
    float misfit;
    float peak;
    /* As in lk_residuals. */
    float blur;
    float shift;
    float flatness;
} flow_model;

/* The root mean square of the change that the curve of brightness makes, in quarters of a level. */
static float curve_size(const lk_flow_terms *terms, const float *factors) {
    float energy = 0;
    for (size_t i = LK_FLOW_OFFSET; i <= LK_FLOW_GAMMA; i++) {
        for (size_t j = LK_FLOW_OFFSET; j <= LK_FLOW_GAMMA; j++) {
            energy += factors[i] * factors[j] * (float)terms->products[i][j];
        }
    }
    return sqrtf(fabsf(energy) / LK_FLOW_INNER_CELLS);
}

/* Does not allocate. */
static flow_model fit_flow(const uint8_t *first, const uint8_t *second) {
    const lk_kernels *kernels = lk_kernels_brief();
    lk_flow_terms terms;
    kernels->expand_flow(first, second, &terms);
    lk_least_squares fit = {0};
    for (size_t i = 0; i <= LK_FLOW_TERMS; i++) {
        for (size_t j = 0; j < LK_FLOW_TERMS; j++) {
            fit.sums[i][j] = (float)terms.products[i][j];
        }
    }
    float factors[LK_FLOW_TERMS];
    lk_least_squares_solve(&fit, LK_FLOW_TERMS, 4 * LK_FLOW_INNER_CELLS, factors);
    float left = (float)terms.products[LK_FLOW_TERMS][LK_FLOW_TERMS];
    for (size_t i = 0; i < LK_FLOW_TERMS; i++) {
        left -= factors[i] * (float)terms.products[LK_FLOW_TERMS][i];
    }
    /* A gradient is taken over two cells, and a level is four units. */
    float gradients = ((float)terms.products[LK_FLOW_ACROSS][LK_FLOW_ACROSS] +
                       (float)terms.products[LK_FLOW_DOWN][LK_FLOW_DOWN]) /
                      4;
    float zooms[2] = {factors[LK_FLOW_WIDEN] / 8, factors[LK_FLOW_HEIGHTEN] / 8};
    float moves[2] = {2 * factors[LK_FLOW_ACROSS] / LK_FLOW_SIDE,
                      2 * factors[LK_FLOW_DOWN] / LK_FLOW_SIDE};
    return (flow_model){.affine = {{1 + zooms[0], 0, moves[0] - zooms[0] / 2},
                                   {0, 1 + zooms[1], moves[1] - zooms[1] / 2}},
                        .misfit = left / (gradients + 16 * LK_FLOW_INNER_CELLS),
                        .peak = kernels->flow_residual(&terms, factors) / 4,
                        /* A cell is four pixels. */
                        .blur = 4 * fabsf(factors[LK_FLOW_BLUR]),
                        .shift = curve_size(&terms, factors) / 4,
                        .flatness = (float)terms.flat_count / LK_FLOW_INNER_CELLS};
}

/* ---- Grading ---- */

/* The least colour shift that is visible. */
static const float LEAST_SHIFT = 2.5F;

static const lk_attempt NO_ATTEMPT = {.comparison = {.grade = LK_GRADE_SIMILAR}, .misfit = 1};

static void set_areas(const lk_regions *regions, lk_comparison *comparison) {
    comparison->area_count = regions->count < LK_MAX_AREAS ? regions->count : LK_MAX_AREAS;
    memcpy(comparison->areas, regions->areas, sizeof comparison->areas);
    comparison->differences &= ~(uint32_t)LK_ALTERED;
    comparison->differences |= regions->count > 0 ? LK_ALTERED : 0U;
}

static void set_shared(const lk_fine_level *levels, const lk_registration *registration,
                       lk_comparison *result) {
    for (size_t i = 0; i < 2; i++) {
        result->shared[i] =
            lk_area_of(registration->overlaps[i].box, levels[i].width, levels[i].height);
    }
}

/* A copy that was cropped and then framed, or put on another picture, shares less with its original
 * than the two overlap. */
static void narrow_overlaps(const lk_change_map *changes, lk_registration *registration) {
    lk_overlap *overlaps = registration->overlaps;
    float box[4] = {1, 1, 0, 0};
    for (size_t i = 0; i < changes->width * changes->height; i++) {
        size_t at[2] = {i % changes->width, i / changes->width};
        for (size_t axis = 0; changes->cells[i] == 0 && axis < 2; axis++) {
            /* With the cell beyond, in which the edge lies. */
            float start = changes->origin[axis] + ((float)at[axis] - 1) * changes->cell[axis];
            float end = start + 3 * changes->cell[axis];
            box[axis] = start < box[axis] ? start : box[axis];
            box[axis + 2] = end > box[axis + 2] ? end : box[axis + 2];
        }
    }
    lk_overlap within = lk_overlap_within(&overlaps[0], box);
    if (within.area <= 0.9F * overlaps[0].area) {
        overlaps[0] = within;
        overlaps[1] = lk_overlap_moved(&within, &registration->map);
        registration->differences |= LK_CROPPED;
    }
}

/* `tiny_grade` is from lk_grade_tiny. */
static bool grade_residuals(const lk_fine_level *levels, lk_registration *registration,
                            const lk_residuals *residuals, uint32_t tiny_grade, lk_attempt *tried,
                            lk_status *status) {
    enum { LEAST_DETAIL = 40 };
    *tried = (lk_attempt){.agreement = (float)residuals->agreeing_count /
                                       fmaxf((float)lk_least_detail(residuals), LEAST_DETAIL),
                          .map = registration->map,
                          .misfit = residuals->misfit,
                          .blur = residuals->blur,
                          .is_edge_to_edge = registration->is_edge_to_edge,
                          .is_greyed = residuals->is_greyed,
                          .is_shifted = residuals->shift >= LEAST_SHIFT};
    lk_regions regions;
    if (!lk_find_regions(&residuals->changes, LK_CLEAR_CHANGE, levels->width, levels->height,
                         &regions, status)) {
        return false;
    }
    if (!registration->is_edge_to_edge && residuals->seams->rim > LK_FRAME_RIM) {
        narrow_overlaps(&residuals->changes, registration);
    }
    tried->assessment =
        lk_assess(&(lk_evidence){levels, registration, residuals, &regions}, tiny_grade);
    bool is_edited = tried->assessment.is_edited;
    lk_comparison *result = &tried->comparison;
    result->grade = is_edited ? LK_GRADE_EDITED : LK_GRADE_SIMILAR;
    /* A thumbnail is grey by definition, and not by an edit. */
    bool has_thumbnail = lk_is_thumbnail_level(&levels[0]) || lk_is_thumbnail_level(&levels[1]);
    bool is_recoloured = tried->is_shifted || (residuals->is_greyed && !has_thumbnail);
    /* The geometry of the registration means nothing if the two are different pictures. */
    result->differences =
        (is_edited ? registration->differences : 0) | (is_recoloured ? LK_RECOLOURED : 0U);
    set_shared(levels, registration, result);
    /* Codecs shift the colour of a tile here and there. */
    bool is_repainted = !is_edited || residuals->repainted_share > 0.02F;
    if (is_repainted && !lk_find_regions(&residuals->changes, LK_CLEAR_CHANGE | LK_FAINT_CHANGE,
                                         levels->width, levels->height, &regions, status)) {
        return false;
    }
    set_areas(&regions, result);
    return true;
}

bool lk_try_grid(const lk_fine_level *levels, lk_transform map, uint32_t halvings,
                 lk_attempt *tried, lk_status *status) {
    *tried = NO_ATTEMPT;
    lk_registration registration;
    lk_residuals residuals = {0};
    bool done = lk_register(levels, map, halvings, &registration, status);
    if (done && registration.channels[0][LK_LUMA].pixels != NULL) {
        /* Measuring the residuals changes the pixels. */
        uint32_t tiny_grade = lk_grade_tiny(levels, &registration);
        done = lk_measure_residuals(&registration, lk_are_drawings(levels), &residuals, status) &&
               grade_residuals(levels, &registration, &residuals, tiny_grade, tried, status);
    }
    lk_change_map_release(&residuals.changes);
    lk_registration_release(&registration);
    return done;
}

static bool try_map(const lk_fine_level *levels, lk_transform map, lk_attempt *tried,
                    lk_status *status) {
    uint32_t halvings = 0;
    do {
        if (!lk_try_grid(levels, map, halvings++, tried, status)) {
            return false;
        }
    } while (tried->comparison.grade == LK_GRADE_SIMILAR && lk_wants_coarser_grid(tried, halvings));
    return true;
}

typedef enum placement { EDGE_TO_EDGE, BY_HASH, BY_KEYPOINTS } placement;

/* Skips a start that would only lead to the `earlier` attempt's registration again. */
static bool try_placement(const lk_fine_level *levels, placement way,
                          const lk_keypoint_pair *keypoints, const lk_attempt *earlier,
                          lk_attempt *tried, lk_status *status) {
    const lk_channel *first = levels[0].channels;
    const lk_channel *second = levels[1].channels;
    lk_transform map = LK_IDENTITY;
    bool found = way == EDGE_TO_EDGE;
    *tried = NO_ATTEMPT;
    if ((way == BY_HASH && !lk_place_by_hash(first, second, keypoints, &map, &found, status)) ||
        (way == BY_KEYPOINTS && keypoints != NULL &&
         !lk_place_by_keypoints(first, second, keypoints, &map, &found, status))) {
        return false;
    }
    bool is_repeated = earlier->agreement > 0.5F && lk_transforms_agree(&earlier->map, &map);
    return !found || is_repeated || try_map(levels, map, tried, status);
}

static bool is_better(const lk_attempt *tried, const lk_attempt *best) {
    return tried->comparison.grade != best->comparison.grade
               ? tried->comparison.grade < best->comparison.grade
               : tried->misfit < 0.5F * best->misfit;
}

/* The grid is too coarse to show small text. Where the two lie edge to edge in the same colours,
 * the fine levels tell one changed region from several. */
static bool check_fine_levels(const lk_fine_level *levels, lk_change_map *changes, lk_attempt *best,
                              lk_status *status) {
    enum { MOST_FAINT_REGIONS = 3 };
    bool changed = true;
    lk_regions regions;
    if ((changes->cells == NULL &&
         !lk_find_changes(&levels[0], &levels[1], &changed, changes, status)) ||
        !lk_find_regions(changes, LK_CLEAR_CHANGE, levels->width, levels->height, &regions,
                         status)) {
        return false;
    }
    lk_comparison *result = &best->comparison;
    if (regions.count > 1 && (levels[0].is_page || levels[1].is_page) &&
        best->assessment.is_graphic && !lk_are_covered(changes, &best->assessment)) {
        result->grade = LK_GRADE_SIMILAR;
    }
    if (regions.count == 0) {
        if (!lk_find_regions(changes, LK_FAINT_CHANGE, levels->width, levels->height, &regions,
                             status)) {
            return false;
        }
        /* Faint changes all over are what blur or heavy compression leaves. */
        if (regions.count > MOST_FAINT_REGIONS ||
            8 * regions.cell_count > changes->width * changes->height || regions.count == 0) {
            return true;
        }
    }
    set_areas(&regions, result);
    return true;
}

/* Returns false unless the optical-flow model shows clearly that one thumbnail is an edit of the
 * other. */
static bool try_flow(const lk_fine_level *levels, flow_model flow, lk_attempt *tried) {
    bool is_drawing = flow.flatness > 0.4F;
    if (!(flow.misfit <= (is_drawing ? 0.012F : 0.028F + flow.shift / 1000) &&
          flow.peak <= 18 + flow.shift / 4 && flow.shift <= (is_drawing ? 6.0F : 64.0F))) {
        return false;
    }
    lk_registration registration =
        lk_registration_under(lk_transform_of(flow.affine), levels[0].channels, levels[1].channels);
    *tried = (lk_attempt){
        .comparison = {.grade = LK_GRADE_EDITED,
                       .differences = registration.differences |
                                      (flow.shift >= LEAST_SHIFT ? LK_RECOLOURED : 0U)},
        .blur = flow.blur,
        .is_edge_to_edge = registration.is_edge_to_edge,
        .is_shifted = flow.shift >= LEAST_SHIFT};
    set_shared(levels, &registration, &tried->comparison);
    return true;
}

/* Tries the placements until one is conclusive, the likeliest first. Keypoints that have yet to be
 * found are expensive, so they come last. */
static bool try_placements(const lk_fine_level *levels, lk_closeness closeness,
                           const lk_keypoint_pair *keypoints, lk_attempt *best, lk_status *status) {
    static const placement ORDERS[2][2][3] = {
        {{EDGE_TO_EDGE, BY_HASH, BY_KEYPOINTS}, {BY_HASH, EDGE_TO_EDGE, BY_KEYPOINTS}},
        {{EDGE_TO_EDGE, BY_KEYPOINTS, BY_HASH}, {BY_KEYPOINTS, BY_HASH, EDGE_TO_EDGE}}};
    bool are_known = keypoints != NULL && keypoints->signatures[0] != NULL;
    const placement *order = ORDERS[are_known][closeness >= LK_APART];
    *best = NO_ATTEMPT;
    for (size_t i = 0; i < 3; i++) {
        lk_attempt tried = NO_ATTEMPT;
        if ((order[i] != EDGE_TO_EDGE || closeness != LK_UNALIGNED) &&
            !try_placement(levels, order[i], keypoints, best, &tried, status)) {
            return false;
        }
        *best = i == 0 || is_better(&tried, best) ? tried : *best;
        bool is_sure = best->misfit <= LK_SURE_MISFIT;
        bool is_edited = best->comparison.grade == LK_GRADE_EDITED;
        /* An edge-to-edge start may have settled on a wrong placement that is close. */
        bool is_placed = order[i] == BY_KEYPOINTS && tried.agreement > 0.25F;
        if (is_edited ? is_sure || order[i] != EDGE_TO_EDGE
                      : is_placed || (is_sure && best->is_edge_to_edge)) {
            break;
        }
    }
    return true;
}

/* If the two are not the same but no difference can be named, blur or compression has hidden it. */
static bool finish_grade(const lk_fine_level *levels, lk_change_map *changes, lk_attempt *best,
                         lk_comparison *comparison, lk_status *status) {
    /* A change map that exists already costs nothing more, and gives tighter areas. */
    bool is_open = best->comparison.grade == LK_GRADE_EDITED || changes->cells != NULL;
    /* Colour in only one of them may be all in the overlay. */
    bool is_recoloured = best->is_shifted || (best->is_greyed && !best->assessment.has_overlay);
    if (is_open && best->is_edge_to_edge && best->blur < 0.25F && !is_recoloured &&
        !check_fine_levels(levels, changes, best, status)) {
        return false;
    }
    *comparison = best->comparison;
    if (comparison->differences == 0 && comparison->grade == LK_GRADE_EDITED) {
        comparison->doubt = LK_TOO_COARSE;
    }
    return true;
}

bool lk_grade_edit_by_flow(const lk_fine_level *levels, lk_comparison *comparison) {
    lk_attempt tried;
    lk_change_map changes = {0};
    bool settled =
        try_flow(levels, fit_flow(levels[0].channels->pixels, levels[1].channels->pixels),
                 &tried) &&
        finish_grade(levels, &changes, &tried, comparison, &(lk_status){0});
    lk_change_map_release(&changes);
    return settled;
}

static bool grade_levels(const lk_fine_level *levels, lk_closeness closeness,
                         const lk_keypoint_pair *keypoints, lk_change_map *changes,
                         lk_comparison *comparison, lk_status *status) {
    /* Thumbnails that the model fits so badly do not lie edge to edge. */
    const float unaligned_misfit = 0.5F;
    lk_attempt best;
    flow_model flow = {0};
    bool are_thumbnails = lk_is_thumbnail_level(&levels[0]) && lk_is_thumbnail_level(&levels[1]);
    if (are_thumbnails) {
        flow = fit_flow(levels[0].channels->pixels, levels[1].channels->pixels);
    }
    bool tried = (are_thumbnails && try_flow(levels, flow, &best)) ||
                 (flow.misfit > unaligned_misfit && keypoints == NULL
                      ? try_placement(levels, BY_HASH, NULL, &NO_ATTEMPT, &best, status)
                      : try_placements(levels, closeness, keypoints, &best, status));
    return tried && finish_grade(levels, changes, &best, comparison, status);
}

/* Two transparent pictures are put on grey, so that their white shapes show too. One alone is put
 * on whatever the other seems to have been flattened on. */
bool lk_grade_edit(const lk_fine_level *levels, lk_closeness closeness,
                   const lk_keypoint_pair *keypoints, lk_change_map *changes,
                   lk_comparison *comparison, lk_status *status) {
    bool has_alpha[2] = {lk_has_channel(&levels[0], LK_ALPHA),
                         lk_has_channel(&levels[1], LK_ALPHA)};
    int background[LK_COLOUR_CHANNELS] = {192, LK_NEUTRAL, LK_NEUTRAL};
    bool is_matted = has_alpha[0] != has_alpha[1] &&
                     lk_find_background(&levels[has_alpha[1]], &levels[has_alpha[0]], background);
    if (!is_matted && !(has_alpha[0] && has_alpha[1])) {
        return grade_levels(levels, closeness, keypoints, changes, comparison, status);
    }
    lk_fine_level flattened[2] = {levels[0], levels[1]};
    flattened[0].owns_pixels = flattened[1].owns_pixels = false;
    lk_change_map own_changes = {0};
    bool done = (!has_alpha[0] || lk_flatten_on(background, &levels[0], &flattened[0], status)) &&
                (!has_alpha[1] || lk_flatten_on(background, &levels[1], &flattened[1], status)) &&
                grade_levels(flattened, is_matted ? LK_ALIGNED : closeness, keypoints,
                             is_matted ? &own_changes : changes, comparison, status);
    if (done && is_matted) {
        comparison->differences |= LK_RECOLOURED;
        comparison->doubt = LK_NO_DOUBT;
    }
    lk_change_map_release(&own_changes);
    lk_fine_level_release(&flattened[0]);
    lk_fine_level_release(&flattened[1]);
    return done;
}
