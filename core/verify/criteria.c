/* Decides from the residuals of two registered pictures whether one is an edit of the other.
 *
 * Rules say what counts as a copy at all, and settle the plain cases. The rest is a judgement of
 * whether what differs is an overlay or noise, or shows another thing, which the classifier makes.
 */
#include "verify/internal.h"

#include <math.h>

/* ---- Kinds of picture ---- */

/* The most pixels that a flag or a logo has, and an emoji. */
enum { SMALL = 320 * 320, TINY = 160 * 160 };

/* The least flatness of a drawing, a page or a screen. */
enum { DRAWN = 55 };

static int least_flatness(const lk_fine_level *levels) {
    int flats[2] = {lk_level_flatness(&levels[0]), lk_level_flatness(&levels[1])};
    return flats[0] < flats[1] ? flats[0] : flats[1];
}

static uint64_t most_pixels(const lk_fine_level *levels) {
    uint64_t pixels[2] = {(uint64_t)levels[0].width * levels[0].height,
                          (uint64_t)levels[1].width * levels[1].height};
    return pixels[0] > pixels[1] ? pixels[0] : pixels[1];
}

bool lk_are_drawings(const lk_fine_level *levels) {
    return most_pixels(levels) <= TINY || least_flatness(levels) >= DRAWN;
}

typedef struct pair {
    const lk_fine_level *levels;
    const lk_residuals *residuals;
    const lk_regions *clear;
    bool is_edge_to_edge;
    bool is_page;
    bool is_graphic;
    bool is_icon;
} pair;

static void find_kinds(pair *self) {
    const lk_fine_level *levels = self->levels;
    int flatness = least_flatness(levels);
    uint64_t most = most_pixels(levels);
    bool is_cut_out = self->residuals->is_cut_out;
    self->is_page = levels[0].is_page && levels[1].is_page;
    self->is_icon = most <= TINY ? flatness >= (is_cut_out ? 15 : 30)
                                 : most <= SMALL && flatness >= 60 && self->is_page &&
                                       levels->width < 2 * levels->height;
    self->is_graphic = self->is_icon || is_cut_out || flatness >= DRAWN || self->is_page;
}

/* ---- What rules an edit out ---- */

/* A graphic has so few colours that some filter maps them to any others, so only a mild one counts
 * as an edit. Another colour of a product leaves the white ground alone, as a filter rarely does.
 */
static bool is_mild_filter(const pair *self) {
    const lk_residuals *residuals = self->residuals;
    if (!self->is_graphic) {
        /* One so strong could flatten all but a shared watermark. */
        return residuals->shift <= 80 ||
               10 * residuals->agreeing_count >= 9 * residuals->detailed_count;
    }
    if (residuals->is_greyed) {
        return residuals->luma_shift <= 12;
    }
    float most =
        (residuals->agreeing_misfit <= LK_SURE_MISFIT ? 70.0F : 45.0F) + residuals->highlight_shift;
    if (self->is_icon) {
        /* An emoji's skin tones lie 12 apart. */
        most = most_pixels(self->levels) <= TINY ? 10 : 32;
    }
    return residuals->shift <= most &&
           residuals->hue_shift <=
               (!self->is_icon && residuals->agreeing_misfit <= 0.002F ? 26.0F : 15.0F);
}

/* Much of one picture must be in the other, and not as a speck. A drawing or a cut-out that another
 * picture carries small is a logo. */
static bool shares_enough(const pair *self, const lk_overlap *overlaps) {
    const lk_residuals *residuals = self->residuals;
    size_t inner = overlaps[1].area > overlaps[0].area;
    const lk_overlap *outer = &overlaps[!inner];
    if (overlaps[inner].area < (self->is_graphic ? 0.4F : 0.2F)) {
        return false;
    }
    if (outer->area >= 0.4F) {
        /* A strong filter can make any two blank. */
        return residuals->agreeing_count >= 4 || residuals->shift <= 12 || self->is_edge_to_edge;
    }
    bool is_dense_page = self->is_page && residuals->agreeing_count >= 400 &&
                         2 * residuals->agreeing_count > residuals->inside_count;
    bool is_logo = (residuals->is_cut_out || lk_level_flatness(&self->levels[inner]) >= DRAWN) &&
                   outer->box[3] - outer->box[1] < 1.0F / 3 && !is_dense_page;
    return !self->is_icon && outer->area >= (is_logo ? 0.065F : 0.025F) &&
           residuals->agreeing_count >= 12;
}

/* Such as a date and a total: few tiles, but with outlines that noise and filters do not leave. */
static bool differs_in_two_words(const pair *self) {
    const lk_seams *seams = self->residuals->seams;
    return self->is_page && self->clear->sizes[1] >= 2 && seams->length >= 15 &&
           seams->area < 0.005F && seams->under > 0.08F && self->residuals->shift < 6;
}

/* Only an overlay can hide most of the detail. What it leaves must be more than a strong filter
 * can make agree. */
static bool mostly_differs(const pair *self) {
    const lk_residuals *residuals = self->residuals;
    return residuals->misfit > 0.2F &&
           ((residuals->agreeing_count < 40 && residuals->shift > 45) ||
            (2 * residuals->agreeing_count < lk_least_detail(residuals) &&
             !lk_is_one_sided(residuals->seams)));
}

/* Two of a shop's receipts agree nearly as well as a degraded copy does. Where both are sharp, and
 * an overlay hides much or one is a small inset, only the closeness of what agrees tells them
 * apart. */
static bool is_another_scan(const pair *self, const lk_overlap *overlaps) {
    const lk_residuals *residuals = self->residuals;
    bool is_inset = fminf(overlaps[0].area, overlaps[1].area) < 0.2F;
    return residuals->seams->plain > 0.5F && (residuals->seams->area > 0.05F || is_inset) &&
           residuals->blur < 0.25F && residuals->agreeing_count >= 100 &&
           residuals->agreeing_misfit > 2 * LK_SURE_MISFIT;
}

/* ---- What shows an edit ---- */

/* At most a digit or a word differs, or in a photograph a caption. */
static bool agrees_but_for_a_spot(const pair *self) {
    const lk_residuals *residuals = self->residuals;
    float changed = (float)self->clear->cell_count;
    float detailed = (float)residuals->detailed_count;
    if (!self->is_graphic) {
        return residuals->misfit <= 2 * LK_SURE_MISFIT && changed <= 0.05F * detailed &&
               residuals->changed_share <= 0.06F;
    }
    return residuals->misfit <= LK_SURE_MISFIT / 2 && residuals->shift < 6 &&
           self->clear->count <= 1 && changed <= fminf(2 + 0.015F * detailed, 12) &&
           residuals->changed_share <= 0.02F;
}

/* For an icon, and for a pair with too little detail to classify. */
static bool agrees_nearly_everywhere(const pair *self) {
    const lk_residuals *residuals = self->residuals;
    const lk_regions *clear = self->clear;
    float detailed = (float)residuals->detailed_count;
    /* One that is not a page may have a caption at the top and another at the bottom. */
    size_t scattered = clear->cell_count - clear->sizes[0] - (self->is_page ? 0 : clear->sizes[1]);
    return residuals->misfit <= (self->is_graphic ? 0.018F : 0.035F) &&
           (float)clear->cell_count <= 0.5F * detailed && (float)scattered <= 0.008F * detailed &&
           residuals->changed_share <= (self->is_icon ? 0.04F : 0.4F) &&
           residuals->repainted_share <= 0.06F;
}

/* ---- Where an overlay lies ---- */

static size_t cover_cell(float share) {
    return (size_t)fminf(fmaxf(share * LK_COVER_SIDE, 0), LK_COVER_SIDE - 1);
}

/* Covers the changed cells that lie in an area of the first picture, and a cell's width around. */
static void cover_changes(const pair *self, lk_area area, uint64_t *covered) {
    const lk_change_map *changes = &self->residuals->changes;
    lk_vector reach = {1.5F * changes->cell[0], 1.5F * changes->cell[1]};
    for (size_t i = 0; i < changes->width * changes->height; i++) {
        lk_vector at = lk_cell_centre(changes, i);
        uint32_t left = (uint32_t)(at.x * (float)self->levels->width) - area.left;
        uint32_t top = (uint32_t)(at.y * (float)self->levels->height) - area.top;
        if (changes->cells[i] == 0 || left >= area.width || top >= area.height) {
            continue;
        }
        uint64_t row = (UINT64_MAX << cover_cell(at.x - reach.x)) &
                       (UINT64_MAX >> (LK_COVER_SIDE - 1 - cover_cell(at.x + reach.x)));
        for (size_t y = cover_cell(at.y - reach.y); y <= cover_cell(at.y + reach.y); y++) {
            covered[y] |= row;
        }
    }
}

bool lk_are_covered(const lk_change_map *changes, const lk_assessment *assessment) {
    for (size_t i = 0; !assessment->is_striped && i < changes->width * changes->height; i++) {
        if (changes->cells[i] & LK_CLEAR_CHANGE) {
            lk_vector at = lk_cell_centre(changes, i);
            if ((assessment->covered[cover_cell(at.y)] >> cover_cell(at.x) & 1) == 0) {
                return false;
            }
        }
    }
    return true;
}

/* A blank form and a filled one differ by an overlay too. So on a page, it must reach the rim, as
 * stripes and frames do, or else be a few large stickers of other colours than the page has. */
static void find_overlay(const pair *self, lk_assessment *assessment) {
    enum { STICKER_TILES = 12, MOST_STICKERS = 3 };
    const lk_seams *seams = self->residuals->seams;
    const lk_regions *clear = self->clear;
    assessment->has_overlay = true;
    if (!self->is_page || seams->rim >= LK_STRIPES_RIM) {
        assessment->is_striped =
            seams->rim >= LK_STRIPES_RIM && seams->area >= 0.05F && seams->thickness < 8;
        cover_changes(self, (lk_area){0, 0, self->levels->width, self->levels->height},
                      assessment->covered);
        return;
    }
    /* Colour on one of two grey pictures was left out of the residuals. */
    bool are_stickers = seams->foreign >= 0.55F || self->residuals->is_greyed;
    const lk_area *largest = clear->areas;
    for (size_t i = 0; i < clear->count && i < MOST_STICKERS; i++) {
        const lk_area *area = &clear->areas[i];
        /* The words of a caption may lie apart. */
        bool is_in_line = seams->thickness < 4 && area->top < largest->top + largest->height &&
                          largest->top < area->top + area->height;
        if (i == 0 || is_in_line || (are_stickers && clear->sizes[i] >= STICKER_TILES)) {
            cover_changes(self, *area, assessment->covered);
        }
    }
}

/* ---- The whole ---- */

static bool is_edit(const pair *self, const lk_evidence *evidence, lk_assessment *assessment) {
    enum { LEAST_CLASSIFIED = 8 };
    if (!is_mild_filter(self) || differs_in_two_words(self) || mostly_differs(self) ||
        is_another_scan(self, evidence->registration->overlaps)) {
        return false;
    }
    if (self->is_icon || self->residuals->agreeing_count < LEAST_CLASSIFIED) {
        return agrees_nearly_everywhere(self);
    }
    if (agrees_but_for_a_spot(self)) {
        return true;
    }
    assessment->is_measured = true;
    lk_measure_evidence(evidence, assessment->measures);
    if (!lk_is_likely_copy(assessment->measures)) {
        return false;
    }
    if (lk_is_one_sided(self->residuals->seams)) {
        find_overlay(self, assessment);
    }
    return true;
}

lk_assessment lk_assess(const lk_evidence *evidence, uint32_t tiny_grade) {
    pair self = {.levels = evidence->levels,
                 .residuals = evidence->residuals,
                 .clear = evidence->clear,
                 .is_edge_to_edge = evidence->registration->is_edge_to_edge};
    find_kinds(&self);
    lk_assessment assessment = {.is_graphic = self.is_graphic, .is_icon = self.is_icon};
    assessment.is_edited =
        shares_enough(&self, evidence->registration->overlaps) &&
        (tiny_grade != 0 ? tiny_grade == LK_GRADE_EDITED : is_edit(&self, evidence, &assessment));
    return assessment;
}
