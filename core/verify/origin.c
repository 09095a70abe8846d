/* A copy agrees with its original almost exactly, once it is laid over it and one filter is allowed
 * for, except under an overlay. Another photograph or scan of a like thing agrees only roughly, and
 * another page on one template differs in several places. */
#include "verify/origin.h"

#include "verify/changes.h"
#include "verify/evidence.h"

#include <string.h>

/* One way of laying the pictures over each other, and the grade that it gives. */
typedef struct attempt {
    lk_comparison comparison;
    float misfit;
    float blur;
    bool is_edge_to_edge;
    bool is_graphic;
    bool is_icon;
} attempt;

/* A product, a page or a drawing. Unlike ones share far more than unlike photographs do. */
static bool is_graphic(const lk_evidence *evidence) {
    return evidence->is_cut_out || evidence->flatness >= 0.55F;
}

/* A small drawing, such as an emoji or a flag, in which any part may be what tells it apart. */
static bool is_icon(const lk_fine_level *levels, const lk_evidence *evidence) {
    enum { SMALL = 320 * 320, TINY = 160 * 160 };
    uint64_t pixels[2] = {(uint64_t)levels[0].width * levels[0].height,
                          (uint64_t)levels[1].width * levels[1].height};
    uint64_t most = pixels[0] > pixels[1] ? pixels[0] : pixels[1];
    return is_graphic(evidence) ? most <= SMALL && evidence->flatness >= 0.28F
                                : most <= TINY && evidence->flatness >= 0.33F;
}

/* A graphic has so few colours that some filter takes them to any others. */
static bool is_mild_filter(const lk_registration *registration, const lk_evidence *evidence,
                           bool icon) {
    if (registration->has_colour[0] != registration->has_colour[1]) {
        return evidence->luma_shift <= 12;
    }
    return evidence->shift <= (icon ? 24.0F : 45.0F) && evidence->hue_shift <= 15;
}

static bool has_one_origin(const lk_registration *registration, const lk_evidence *evidence,
                           const lk_places *clear, const attempt *tried) {
    bool graphic = tried->is_graphic || tried->is_icon;
    float detailed = (float)evidence->detailed_count;
    float scattered = (float)(clear->cell_count - clear->sizes[0] - clear->sizes[1]);
    if (evidence->misfit > (graphic ? 0.018F : 0.04F) ||
        (float)clear->cell_count > 0.5F * detailed ||
        scattered > (graphic ? 0.008F : 0.03F) * detailed) {
        return false;
    }
    if (evidence->changed_share > (tried->is_icon ? 0.04F : 0.4F) ||
        evidence->repainted_share > (graphic ? 0.06F : 0.12F)) {
        return false;
    }
    return !graphic || is_mild_filter(registration, evidence, tried->is_icon);
}

static void set_areas(const lk_places *places, lk_comparison *comparison) {
    comparison->area_count = places->count < LK_MAX_AREAS ? places->count : LK_MAX_AREAS;
    memcpy(comparison->areas, places->areas, sizeof comparison->areas);
    comparison->differences &= ~(uint32_t)LK_ALTERED;
    comparison->differences |= places->count > 0 ? LK_ALTERED : 0U;
}

static bool judge(const lk_fine_level *levels, const lk_registration *registration,
                  const lk_evidence *evidence, attempt *tried, lk_status *status) {
    const float least_shift = 2.5F;
    *tried = (attempt){.misfit = evidence->misfit,
                       .blur = evidence->blur,
                       .is_edge_to_edge = registration->is_edge_to_edge,
                       .is_graphic = is_graphic(evidence),
                       .is_icon = is_icon(levels, evidence)};
    lk_places places;
    if (!lk_find_places(&evidence->changes, LK_CLEAR_CHANGE, levels->width, levels->height, &places,
                        status)) {
        return false;
    }
    bool is_edited = has_one_origin(registration, evidence, &places, tried);
    lk_comparison *result = &tried->comparison;
    result->grade = is_edited ? LK_GRADE_EDITED : LK_GRADE_SIMILAR;
    /* How another picture happens to lie says nothing about it. */
    result->differences = (is_edited ? registration->differences : 0) |
                          (evidence->shift >= least_shift ? LK_RECOLOURED : 0U);
    for (size_t i = 0; i < 2; i++) {
        result->shared[i] = lk_area_of(registration->boxes[i], levels[i].width, levels[i].height);
    }
    /* Codecs shift the colour of a tile here and there. */
    bool is_repainted = !is_edited || evidence->repainted_share > 0.02F;
    if (is_repainted && !lk_find_places(&evidence->changes, LK_CLEAR_CHANGE | LK_FAINT_CHANGE,
                                        levels->width, levels->height, &places, status)) {
        return false;
    }
    set_areas(&places, result);
    return true;
}

static bool try_grid(const lk_fine_level *levels, bool search, uint32_t halvings, attempt *tried,
                     lk_status *status) {
    *tried = (attempt){.comparison = {.grade = LK_GRADE_SIMILAR}, .misfit = 1};
    lk_registration registration;
    lk_evidence evidence = {0};
    bool done = lk_register(&levels[0], &levels[1], search, halvings, &registration, status) &&
                (registration.channels[0][LK_LUMA].pixels == NULL ||
                 (lk_weigh_evidence(&registration, &evidence, status) &&
                  judge(levels, &registration, &evidence, tried, status)));
    lk_change_map_release(&evidence.changes);
    lk_registration_release(&registration);
    return done;
}

/* A strong blur is no longer a multiple of the Laplacian, but on a coarser grid it is. */
static bool try_placement(const lk_fine_level *levels, bool search, attempt *tried,
                          lk_status *status) {
    enum { MOST_HALVINGS = 2 };
    bool done = try_grid(levels, search, 0, tried, status);
    for (uint32_t halvings = 1; done && halvings <= MOST_HALVINGS && tried->blur > 0.6F &&
                                tried->comparison.grade == LK_GRADE_SIMILAR;
         halvings++) {
        done = try_grid(levels, search, halvings, tried, status);
    }
    return done;
}

static bool is_better(const attempt *tried, const attempt *best) {
    return tried->comparison.grade != best->comparison.grade
               ? tried->comparison.grade < best->comparison.grade
               : tried->misfit < 0.5F * best->misfit;
}

/* The grid is too coarse to show small text. Where the two lie edge to edge in the same colours,
 * the fine levels tell one changed place from several. */
static bool look_closer(const lk_fine_level *levels, lk_change_map *changes, attempt *best,
                        lk_status *status) {
    enum { MOST_FAINT_PLACES = 3 };
    bool changed = true;
    lk_places places;
    if ((changes->cells == NULL &&
         !lk_find_changes(&levels[0], &levels[1], &changed, changes, status)) ||
        !lk_find_places(changes, LK_CLEAR_CHANGE, levels->width, levels->height, &places, status)) {
        return false;
    }
    lk_comparison *result = &best->comparison;
    if (places.count > 1 && (levels[0].is_page || levels[1].is_page) && best->is_graphic) {
        result->grade = LK_GRADE_SIMILAR;
    }
    if (places.count == 0) {
        if (!lk_find_places(changes, LK_FAINT_CHANGE, levels->width, levels->height, &places,
                            status)) {
            return false;
        }
        /* Faint changes all over are what blur or hard compression leaves. */
        if (places.count > MOST_FAINT_PLACES ||
            8 * places.cell_count > changes->width * changes->height || places.count == 0) {
            return true;
        }
    }
    set_areas(&places, result);
    return true;
}

bool lk_trace_origin(const lk_fine_level *levels, lk_closeness closeness, lk_change_map *changes,
                     lk_comparison *comparison, lk_status *status) {
    const float sure_misfit = 0.006F;
    bool search = closeness == LK_APART;
    attempt best;
    if (!try_placement(levels, search, &best, status)) {
        return false;
    }
    bool is_settled = best.comparison.grade == LK_GRADE_EDITED ? best.misfit <= sure_misfit
                                                               : best.is_edge_to_edge && search;
    if (!is_settled) {
        attempt other;
        if (!try_placement(levels, !search, &other, status)) {
            return false;
        }
        best = is_better(&other, &best) ? other : best;
    }
    if (best.is_edge_to_edge && best.misfit <= 10 * sure_misfit &&
        !(best.comparison.differences & LK_RECOLOURED) &&
        !look_closer(levels, changes, &best, status)) {
        return false;
    }
    *comparison = best.comparison;
    if (comparison->differences == 0 && comparison->grade == LK_GRADE_EDITED) {
        comparison->doubt = LK_TOO_COARSE;
    }
    return true;
}
