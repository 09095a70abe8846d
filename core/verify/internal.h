/* What the files of the verifier share, from single channels up to the grading of an edit. */
#ifndef LOOKALIKE_VERIFY_INTERNAL_H
#define LOOKALIKE_VERIFY_INTERNAL_H

#include "image/image.h"
#include "kernels/kernels.h"
#include "verify/verify.h"

#include <lookalike/verify.h>

#include <math.h>
#include <stddef.h>

/* ---- Channels (channel.c) ---- */

enum { LK_LUMA, LK_BLUE, LK_RED, LK_ALPHA, LK_CHANNELS, LK_COLOUR_CHANNELS = LK_ALPHA };

/* The chroma of grey, and the alpha of what is opaque. */
enum { LK_NEUTRAL = 128, LK_SOLID = 255 };

/* One channel of a picture, a byte a pixel. */
typedef struct lk_channel {
    uint8_t *pixels;
    uint32_t width;
    uint32_t height;
    /* How many pixels the picture spans, across and down. Halving an odd side leaves a last pixel
     * that it only partly covers. */
    float span[2];
} lk_channel;

/* The shape of a picture that has been halved so many times. It has no pixels yet. */
lk_channel lk_channel_shape(uint32_t width, uint32_t height, uint32_t halvings);

static inline lk_channel lk_half_shape(const lk_channel *whole) {
    return (lk_channel){.width = (whole->width + 1) / 2,
                        .height = (whole->height + 1) / 2,
                        .span = {whole->span[0] / 2, whole->span[1] / 2}};
}

static inline size_t lk_channel_size(const lk_channel *channel) {
    return (size_t)channel->width * channel->height;
}

static inline uint8_t lk_apart(uint8_t left, uint8_t right) {
    return (uint8_t)((left > right ? left : right) - (left > right ? right : left));
}

static inline float lk_share_of(size_t part, size_t whole) {
    return (float)part / (float)(whole > 0 ? whole : 1);
}

/* Gives it pixels, not initialised, which the caller frees. */
bool lk_channel_allocate(lk_channel *channel, lk_status *status);

/* The filters that programs resize with. The cubic is Catmull-Rom, which is close to Lanczos.
 * Hamming is close to OpenCV's linear and area filters. */
typedef enum lk_resampling { LK_CUBIC, LK_TRIANGLE, LK_HAMMING, LK_BOX, LK_NEAREST } lk_resampling;

/* Fills the pixels of `to`. */
bool lk_channel_resample(const lk_channel *from, lk_resampling filter, const lk_channel *to,
                         lk_status *status);

/* Makes one of half the size, whose pixels the caller frees. */
bool lk_channel_halve(const lk_channel *from, lk_channel *half, lk_status *status);

/* Turns a channel that owns its pixels. */
bool lk_channel_turn(lk_channel *channel, lk_orientation orientation, lk_status *status);

/* How far any pixel is from `plain`: 0 if there are none. */
int lk_furthest_from(const lk_channel *channel, uint8_t plain);

/* Whether a picture's channels have more chroma than codecs add to grey. */
bool lk_shows_colour(const lk_channel *channels);

/* Whether it is mostly blank, with hard edges: a page, a screenshot or a drawing. */
bool lk_is_page(const lk_channel *luma);

/* The percentage of the foreground that is within 1 of the next pixel across and down. The
 * foreground is what differs from the first pixel. */
uint8_t lk_flatness(const lk_channel *luma);

/* ---- Subjects and their levels (subject.c and sketch.c) ---- */

enum {
    LK_COARSE_CELLS = LK_COARSE_SIDE * LK_COARSE_SIDE,
    LK_COARSE_CHROMA_CELLS = LK_COARSE_CHROMA_SIDE * LK_COARSE_CHROMA_SIDE,
    LK_MAX_FINE_BYTES = LK_MAX_SKETCH_BYTES - LK_MAX_COARSE_BYTES,
    /* Of the luma of one fine level, and of all that a sketch has. */
    LK_MAX_LEVEL_PIXELS = 36000000,
    LK_MAX_SKETCH_PIXELS = 500000000,
};

/* Bits of a subject's flags. They are stored. */
enum {
    LK_HAS_CHROMA = 1,
    LK_HAS_DIGEST = 2,
    LK_SHOWS_COLOUR = 4,
    /* Some frame has no fine level. */
    LK_PARTIAL = 8,
    LK_HAS_ALPHA = 16,
    /* Its file had at most 256 colours. */
    LK_FROM_PALETTE = 32,
    /* Its file was damaged, so it is also partial. The other bits say which strip it lacks. */
    LK_DAMAGED = 64,
    LK_DAMAGE_FLAGS = LK_DAMAGED | 0x3ff00,
};

/* One frame or page in detail. */
typedef struct lk_fine_level {
    /* Of the frame itself. Its luma and alpha have been halved `halvings` times, and its chroma
     * once more. */
    uint32_t width;
    uint32_t height;
    uint32_t halvings;
    /* Measured on its luma, before quantisation. Not set for a thumbnail. */
    bool is_page;
    uint8_t flatness;
    bool is_from_palette;
    /* The quantiser's finest step, if it has been through a sketch, and otherwise 0. */
    uint32_t step;
    /* Transparency is flattened on white. A grey picture has no chroma pixels, an opaque one no
     * alpha, and one that could not be decoded none at all. */
    lk_channel channels[LK_CHANNELS];
    bool owns_pixels;
} lk_fine_level;

typedef struct lk_subject_memory {
    lk_fine_level first;
    /* The first frame after a sketch's quantisation, once a comparison has needed that. */
    lk_fine_level quantised;
    /* For a subject that was decoded from its picture: the coarse level, and the frames after the
     * first as a sketch holds them. */
    bool from_picture;
    lk_buffer later_frames;
    uint8_t digest[32];
    uint8_t chroma[2 * LK_COARSE_CHROMA_CELLS];
    uint8_t luma[LK_COARSE_CELLS];
} lk_subject_memory;

/* Whether the coarse level is the whole picture. */
static inline bool lk_is_thumbnail(const lk_subject *subject) {
    return subject->width == LK_COARSE_SIDE && subject->height == LK_COARSE_SIDE &&
           subject->frame_count == 1 && subject->chroma == NULL && !(subject->flags & LK_HAS_ALPHA);
}

static inline bool lk_has_channel(const lk_fine_level *level, size_t index) {
    return level->channels[index].pixels != NULL;
}

static inline bool lk_is_thumbnail_level(const lk_fine_level *level) {
    return level->width == LK_COARSE_SIDE && level->height == LK_COARSE_SIDE &&
           level->halvings == 0 && !lk_has_channel(level, LK_BLUE);
}

static inline int lk_level_flatness(const lk_fine_level *level) {
    return lk_is_thumbnail_level(level) ? lk_flatness(level->channels) : level->flatness;
}

static inline uint32_t lk_extra_halvings(size_t channel) {
    return channel == LK_BLUE || channel == LK_RED;
}

/* Sets the level's size and its channels' shapes, and leaves their pixels alone. */
void lk_fine_level_shape(lk_fine_level *level, uint32_t width, uint32_t height, uint32_t halvings);
void lk_fine_level_release(lk_fine_level *level);

/* Checks of what comes from outside: a level's size, and a decoded subject's later frames. */
bool lk_fine_level_fits(uint32_t width, uint32_t height, uint32_t halvings);
bool lk_later_frames_are_valid(const lk_subject *subject);

/* Appends a level as a sketch holds it. */
bool lk_fine_level_write(const lk_fine_level *level, bool is_first, lk_buffer *fine,
                         lk_status *status);

/* Decodes the level that `fine` begins with, and moves past it. A damaged or missing one has no
 * pixels. */
bool lk_fine_level_read(lk_bytes *fine, lk_fine_level *level, lk_status *status);

/* The first frame, borrowed from the subject. Where there is no valid fine level it is the coarse
 * one, and the subject becomes LK_PARTIAL unless it is a thumbnail. */
bool lk_subject_first_frame(lk_subject *subject, lk_fine_level *level, lk_status *status);

/* The same for a subject that was decoded from its picture, but through a quantiser of this step.
 */
bool lk_subject_quantised_frame(lk_subject *subject, uint32_t step, lk_fine_level *level,
                                lk_status *status);

/* The other frames, for lk_fine_level_read. lk_subject_first_frame must have been called. */
lk_bytes lk_subject_later_frames(const lk_subject *subject);

/* ---- Damage (damage.c) ---- */

/* The LK_DAMAGE_FLAGS of a frame that lacks its last rows, or some of its detail. */
uint32_t lk_damage_flags(const lk_frame *frame, uint32_t missing_rows);

/* Whether one of the two is damaged, and their first frames are the same in all that both have. */
bool lk_agree_apart_from_damage(const lk_subject *first, const lk_subject *second,
                                const lk_fine_level *levels, bool *agree, lk_status *status);

/* ---- Changes (changes.c) ---- */

/* Bits of a cell. A faint change is above the tolerance, and a clear one far above the noise. A
 * cell is outside if only one of the pictures reaches it. */
enum { LK_FAINT_CHANGE = 1, LK_CLEAR_CHANGE = 2, LK_OUTSIDE = 4 };

typedef struct lk_vector {
    float x;
    float y;
} lk_vector;

/* Where two pictures differ, as a grid of cells. */
typedef struct lk_change_map {
    uint8_t *cells;
    size_t width;
    size_t height;
    /* The first cell's corner and a cell's size, across and down, as shares of the picture. */
    float origin[2];
    float cell[2];
} lk_change_map;

static inline lk_vector lk_cell_centre(const lk_change_map *map, size_t index) {
    size_t row = index / map->width;
    return (lk_vector){map->origin[0] + ((float)(index % map->width) + 0.5F) * map->cell[0],
                       map->origin[1] + ((float)row + 0.5F) * map->cell[1]};
}

/* Its cells start unchanged, and its origin at 0. */
bool lk_change_map_begin(lk_change_map *map, size_t width, size_t height, lk_status *status);
void lk_change_map_release(lk_change_map *map);

typedef struct lk_regions {
    size_t count;
    size_t cell_count;
    /* The largest, in falling order: how many cells each has, and its area. */
    size_t sizes[LK_MAX_AREAS];
    lk_area areas[LK_MAX_AREAS];
} lk_regions;

/* Finds the connected components of the cells with a bit of `kind`. The words of a line of text
 * count as one. Areas are in pixels of a picture of this size. */
bool lk_find_regions(const lk_change_map *map, uint8_t kind, uint32_t width, uint32_t height,
                     lk_regions *regions, lk_status *status);

/* From a left, top, right and bottom that are shares of the picture. */
lk_area lk_area_of(const float *box, uint32_t width, uint32_t height);

/* Finds where two pictures that lie edge to edge differ by more than their noise, at the size of
 * the smaller. `map` may be NULL; otherwise the caller releases it. */
bool lk_find_changes(const lk_fine_level *first, const lk_fine_level *second, bool *changed,
                     lk_change_map *map, lk_status *status);

/* Whether one has text or small marks that the other has too few pixels to show. The two have the
 * same aspect ratio. */
bool lk_is_too_coarse(const lk_fine_level *first, const lk_fine_level *second, bool *too_coarse,
                      lk_status *status);

/* ---- Weighted least squares in a few unknowns, by the normal equations ---- */

enum { LK_MOST_UNKNOWNS = 8 };

typedef float lk_regressors __attribute__((vector_size(4 * LK_MOST_UNKNOWNS)));

typedef struct lk_least_squares {
    /* Row i holds the products with term i, and the row after the last term's, with the target. */
    lk_regressors sums[LK_MOST_UNKNOWNS + 1];
} lk_least_squares;

/* `size` is a constant at each call, so that the loop unrolls. */
LK_INLINE void lk_least_squares_add(lk_least_squares *fit, size_t size, const lk_regressors *terms,
                                    float target, float weight) {
    lk_regressors weighted = weight * *terms;
    LK_UNROLL
    for (size_t row = 0; row < size; row++) {
        fit->sums[row] += (*terms)[row] * weighted;
    }
    fit->sums[size] += target * weighted;
}

/* Gaussian elimination. `damping`, above 0, is a ridge term: it pulls each unknown towards 0, and
 * makes pivoting unnecessary. */
static inline void lk_least_squares_solve(const lk_least_squares *fit, size_t size, float damping,
                                          float *unknowns) {
    double rows[LK_MOST_UNKNOWNS][LK_MOST_UNKNOWNS + 1];
    for (size_t i = 0; i < size; i++) {
        for (size_t j = i; j <= size; j++) {
            rows[i][j] = (double)fit->sums[j][i] + (i == j ? damping : 0);
        }
    }
    /* The matrix is symmetric, so its upper triangle is enough. */
    for (size_t i = 0; i < size; i++) {
        double inverse = 1 / rows[i][i];
        for (size_t j = i + 1; j < size; j++) {
            for (size_t k = j; k <= size; k++) {
                rows[j][k] -= rows[i][j] * inverse * rows[i][k];
            }
        }
        rows[i][i] = inverse;
    }
    for (size_t i = size; i-- > 0;) {
        for (size_t j = i + 1; j < size; j++) {
            rows[i][size] -= rows[i][j] * rows[j][size];
        }
        rows[i][size] *= rows[i][i];
        unknowns[i] = (float)rows[i][size];
    }
}

/* ---- Transforms (transform.c) ---- */

/* Takes (x, y, 1) to a multiple of (x', y', 1), which is positive wherever the two overlap. Unless
 * a comment says otherwise, a whole picture runs from 0 to 1 on each axis. */
typedef struct lk_transform {
    float rows[3][3];
} lk_transform;

static const lk_transform LK_IDENTITY = {{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};

static inline lk_transform lk_transform_of(lk_affine map) {
    return (lk_transform){
        {{map.x[0], map.x[1], map.x[2]}, {map.y[0], map.y[1], map.y[2]}, {0, 0, 1}}};
}

/* Unlike hypotf, it is the same with every C library. */
static inline float lk_length(float x, float y) {
    return sqrtf(x * x + y * y);
}

static inline float lk_line_at(const float *line, lk_vector at) {
    return line[0] * at.x + (line[1] * at.y + line[2]);
}

static inline lk_vector lk_transform_apply(const lk_transform *map, lk_vector at) {
    float scale = 1 / lk_line_at(map->rows[2], at);
    return (lk_vector){lk_line_at(map->rows[0], at) * scale, lk_line_at(map->rows[1], at) * scale};
}

lk_transform lk_transform_compose(lk_transform outer, lk_transform inner);
lk_transform lk_transform_invert(lk_transform map);

/* How far apart two maps put a corner of the first's overlap, at most, in a picture of this span.
 */
float lk_transform_distance(const lk_transform *map, const lk_transform *other, const float *span);

/* Whether registration would lead from the two to the same place. */
static inline bool lk_transforms_agree(const lk_transform *map, const lk_transform *other) {
    return lk_transform_distance(map, other, (const float[]){1, 1}) < 0.02F;
}

/* The affine map that agrees with it at a point, to the first order. */
lk_affine lk_transform_tangent(const lk_transform *map, lk_vector at);

/* The line that it takes to the left, top, right or bottom side. It is negative beyond that side.
 */
void lk_transform_side(const lk_transform *map, size_t side, float *line);

enum { LK_MOST_CORNERS = 12 };

/* The part of a picture that a map takes into the other: a convex polygon, perhaps empty. */
typedef struct lk_overlap {
    lk_vector corners[LK_MOST_CORNERS];
    size_t corner_count;
    float area;
    /* The left, top, right and bottom of its bounding box, and the middle of that. */
    float box[4];
    lk_vector centre;
} lk_overlap;

lk_overlap lk_overlap_under(const lk_transform *map);

/* The part of it in a box; and the same part in the other picture. */
lk_overlap lk_overlap_within(const lk_overlap *overlap, const float *box);
lk_overlap lk_overlap_moved(const lk_overlap *overlap, const lk_transform *map);

/* ---- Placement (placement.c) ---- */

/* Each sets `map` only if it finds where the first luma lies in the second. The hash
 * takes NULL for `keypoints`. */
bool lk_place_by_hash(const lk_channel *first, const lk_channel *second,
                      const lk_keypoint_pair *keypoints, lk_transform *map, bool *found,
                      lk_status *status);
bool lk_place_by_keypoints(const lk_channel *first, const lk_channel *second,
                           const lk_keypoint_pair *keypoints, lk_transform *map, bool *found,
                           lk_status *status);

/* ---- Registration (registration.c) ---- */

enum { LK_LEAST_GRID_SIDE = 12 };

/* The part that two pictures share, on one grid of a few hundred pixels a side. */
typedef struct lk_registration {
    /* From the grid's pixels to the first picture, and from that to the second. */
    lk_affine grid;
    lk_transform map;
    /* The shared part, in each picture. */
    lk_overlap overlaps[2];
    /* Lines on the grid. Where any is negative, the second picture does not reach. */
    float sides[4][3];
    /* Bits of lk_difference: mirrored, turned, cropped and bordered. */
    uint32_t differences;
    /* To within half a pixel of the grid. */
    bool is_edge_to_edge;
    bool has_colour[2];
    /* Chroma is at half size. There are no pixels if the two share too little. */
    lk_channel channels[2][LK_COLOUR_CHANNELS];
} lk_registration;

/* Aligns two levels, starting from `map`, which may hold any numbers. The grid is halved `halvings`
 * times. */
bool lk_register(const lk_fine_level *levels, lk_transform map, uint32_t halvings,
                 lk_registration *registration, lk_status *status);

/* All but the grid and its pixels, for two lumas whose placement is known. */
lk_registration lk_registration_under(lk_transform map, const lk_channel *first,
                                      const lk_channel *second);

void lk_registration_release(lk_registration *registration);

static inline bool lk_is_in_both(const lk_registration *registration, lk_vector at) {
    const float(*sides)[3] = registration->sides;
    return lk_line_at(sides[0], at) > 0 && lk_line_at(sides[1], at) > 0 &&
           lk_line_at(sides[2], at) > 0 && lk_line_at(sides[3], at) > 0;
}

/* ---- Seams (seams.c) ---- */

/* Where the cells of a change map lie on a grid: their side, and the first one's corner. All are
 * even. */
typedef struct lk_tiles {
    size_t side;
    size_t left;
    size_t top;
} lk_tiles;

/* The pixels that differ, and their outline. The picture that has an edge along more of it is taken
 * to lie over the other. */
typedef struct lk_seams {
    /* In pixels of the chroma. The thickness is the area over the length. */
    size_t length;
    float thickness;
    /* Which picture lies over the other. */
    size_t owner;
    /* The share of the outline along which each picture has an edge, less what chance gives. */
    float over;
    float under;
    /* The share that differs: of the overlap, and of its rim. */
    float area;
    float rim;
    /* Shares of what differs. The picture over is flat there, or has a colour that the two do not
     * share elsewhere; the picture under has a colour that does not reach the outline. */
    float flat;
    float foreign;
    float hidden;
    /* The share of what agrees that has the commonest colour. */
    float plain;
    /* The same for the picture under, just outside the outline. */
    float plain_around;
    /* The same where the two differ: for the picture over, and for the one under. */
    float plain_over;
    float plain_under;
} lk_seams;

/* The least share of the rim that stripes cover, and a frame or a bar. */
static const float LK_STRIPES_RIM = 0.08F;
static const float LK_FRAME_RIM = 0.15F;

static inline bool lk_is_one_sided(const lk_seams *seams) {
    return seams->length >= 20 && seams->over >= (seams->length < 200 ? 0.25F : 0.18F) &&
           seams->under <= 0.02F + 0.26F * seams->over;
}

/* Fills the first of two, and the second if the first looks like stripes. The second leaves out
 * what one colour of paint, opaque or not, explains. */
bool lk_measure_seams(const lk_registration *registration, const lk_tiles *tiles,
                      const lk_change_map *changes, lk_seams *seams, lk_status *status);

/* ---- Residuals (residuals.c) ---- */

/* Means over some of the tiles. */
typedef struct lk_tile_means {
    float count;
    /* Of each picture: the variance of its luma, and how far its colour is from grey. */
    float contrasts[2];
    float chromas[2];
    /* Between the two pictures' lumas. */
    float correlation;
    /* How far apart their colours are, once the filter has been allowed for. */
    float colour_error;
    /* The variances of the difference of their lumas, and of the Laplacian of the two's mean. */
    float difference;
    float laplacian;
} lk_tile_means;

/* A copy agrees in faint detail too, and all over. A shared mark agrees only where it is. */
typedef struct lk_tile_groups {
    lk_tile_means agreeing;
    lk_tile_means changed;
    /* Of the other tiles: those with a trace of detail in both pictures, and the rest. */
    lk_tile_means faint;
    lk_tile_means plain;
    /* The changed tiles that have detail in both pictures, as a flat overlay's do not. */
    lk_tile_means replaced;
    /* Counts of the changed tiles: with detail only in each picture; with their mean colour kept,
     * as by another word; and with their pattern kept, as under translucent paint. */
    size_t lone_counts[2];
    size_t same_colour_count;
    size_t correlated_count;
    /* In the box round what agrees, which leaves out a frame: the tiles, and the changed ones. */
    size_t boxed_count;
    size_t boxed_change_count;
    /* Of a few blocks of the overlap, the share of those with detail in which some agrees. */
    float spread;
} lk_tile_groups;

/* What still differs, in detail and in colour, between two registered pictures. */
typedef struct lk_residuals {
    /* Over the tiles with detail, the median share of it that differs once colour and blur have
     * been allowed for: about 0.001 for a copy, and 0.5 for unrelated pictures. */
    float misfit;
    /* The first and the ninth decile of the same. */
    float least_misfit;
    float most_misfit;
    /* Half the variance, in pixels of the grid, of the blur that makes one look like the other. */
    float blur;
    size_t detailed_count;
    /* Tiles that show something else are clear changes, and those of another colour faint ones. */
    lk_change_map changes;

    /* Of the tiles: those that both pictures reach, and those of them that have not changed. */
    size_t inside_count;
    size_t unchanged_count;
    /* Those with detail in each picture; those with the same detail, and the median and the
     * ninth decile of their misfits. */
    size_t own_counts[2];
    size_t agreeing_count;
    float agreeing_misfit;
    float most_agreeing_misfit;
    lk_tile_groups groups;
    /* All that differs, and what is not one colour of paint. Zeroed if hardly any tiles have
     * changed, or hardly any agree. */
    lk_seams seams[2];

    /* Shares of the foreground: all of another colour that no filter explains, and the part of that
     * which lies away from any clear change. */
    float changed_share;
    float repainted_share;
    /* The mean change that the filter makes to the foreground, in levels: in all, in luma, and in
     * the part of chroma that no change of saturation gives. */
    float shift;
    float luma_shift;
    float hue_shift;
    /* The change that it makes to the brightest tile. */
    float highlight_shift;

    /* One has lost the other's colour, which was then left out of all the above. */
    bool is_greyed;
    /* Both show an object on a plain background. */
    bool is_cut_out;
} lk_residuals;

/* The tiles with detail in whichever picture has fewer, which is the one without an overlay. */
static inline size_t lk_least_detail(const lk_residuals *residuals) {
    return residuals->own_counts[residuals->own_counts[1] < residuals->own_counts[0]];
}

/* May change the registration's pixels. The caller releases `changes`. Less is allowed for in a
 * drawing, whose few colours are easier to fit. */
bool lk_measure_residuals(const lk_registration *registration, bool is_drawing,
                          lk_residuals *residuals, lk_status *status);

/* ---- The classifier (measures.c and classifier.c) ---- */

/* Two registered pictures. `clear` has the regions of the residuals' clear changes. */
typedef struct lk_evidence {
    const lk_fine_level *levels;
    const lk_registration *registration;
    const lk_residuals *residuals;
    const lk_regions *clear;
} lk_evidence;

enum { LK_MEASURES = 99 };

void lk_measure_evidence(const lk_evidence *pair, int16_t *measures);

/* Whether the measures are likelier to be of a copy than of a lookalike, by a safe margin. */
bool lk_is_likely_copy(const int16_t *measures);

/* ---- Criteria (criteria.c) ---- */

/* A misfit so low that the two have the same source, and are well registered. */
static const float LK_SURE_MISFIT = 0.006F;

enum { LK_COVER_SIDE = 64 };

typedef struct lk_assessment {
    bool is_edited;
    /* A product, a page or a drawing. Different ones have far more in common than different
     * photographs do. */
    bool is_graphic;
    /* A small drawing, such as an emoji or a flag, in which any part may be what tells it apart. */
    bool is_icon;
    bool has_overlay;
    /* Where an overlay lies in the first picture: all over, or a bit for each cell of a grid. */
    bool is_striped;
    uint64_t covered[LK_COVER_SIDE];
    /* No rule decided it, so the classifier did, from these. */
    bool is_measured;
    int16_t measures[LK_MEASURES];
} lk_assessment;

bool lk_are_drawings(const lk_fine_level *levels);

/* `tiny_grade` is from lk_grade_tiny. */
lk_assessment lk_assess(const lk_evidence *evidence, uint32_t tiny_grade);

/* Whether every clear change lies under the overlay. */
bool lk_are_covered(const lk_change_map *changes, const lk_assessment *assessment);

/* ---- Transparency (transparency.c) ---- */

/* A background is a luma and two chromas. The caller releases `to`, even on failure. */
bool lk_flatten_on(const int *background, const lk_fine_level *from, lk_fine_level *to,
                   lk_status *status);

/* Whether `opaque` has one colour, other than white, nearly wherever `transparent` is clear. */
bool lk_find_background(const lk_fine_level *transparent, const lk_fine_level *opaque,
                        int *background);

/* ---- Very small pictures (tiny.c) ---- */

/* Edited or similar; or 0 unless both are small enough. The registration must have pixels. */
uint32_t lk_grade_tiny(const lk_fine_level *levels, const lk_registration *registration);

/* ---- Edited or similar (edits.c) ---- */

/* One registration of the pictures, and the grade that it gives. */
typedef struct lk_attempt {
    lk_comparison comparison;
    lk_assessment assessment;
    /* The share of their detail that agrees under this map, whatever the grade. */
    float agreement;
    lk_transform map;
    float misfit;
    float blur;
    bool is_edge_to_edge;
    bool is_greyed;
    bool is_shifted;
} lk_attempt;

/* Starts from `map`, on a grid that is halved so many times. */
bool lk_try_grid(const lk_fine_level *levels, lk_transform map, uint32_t halvings,
                 lk_attempt *tried, lk_status *status);

/* A strong blur is no longer a multiple of the Laplacian, but on a coarser grid it is. */
static inline bool lk_wants_coarser_grid(const lk_attempt *tried, uint32_t halvings) {
    enum { MOST_HALVINGS = 2 };
    return halvings <= MOST_HALVINGS && tried->blur > 0.6F && tried->misfit < 0.3F &&
           !tried->assessment.is_icon;
}

/* What the coarse levels show, without alignment. */
typedef enum lk_closeness {
    /* They might be the same. */
    LK_NEAR,
    /* They probably lie edge to edge. */
    LK_ALIGNED,
    /* They may, under an overlay or a filter. */
    LK_APART,
    /* They do not. */
    LK_UNALIGNED,
} lk_closeness;

/* Grades two levels that are not the same. `changes` is from lk_find_changes, or zeroed, and is
 * then filled if needed. `keypoints` may be NULL. */
bool lk_grade_edit(const lk_fine_level *levels, lk_closeness closeness,
                   const lk_keypoint_pair *keypoints, lk_change_map *changes,
                   lk_comparison *comparison, lk_status *status);

/* The same for two thumbnails, if the optical-flow model decides it. Returns whether it did. */
bool lk_grade_edit_by_flow(const lk_fine_level *levels, lk_comparison *comparison);

#endif
