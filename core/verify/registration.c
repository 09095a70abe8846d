/* Projective registration of two pictures that may overlap only in part. Inverse compositional
 * Lucas-Kanade refines a first placement, from coarse to fine on an image pyramid, at the pixels
 * with the steepest gradients. */
#include "verify/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* The grid has about this many pixels. A page needs more, for its words to differ. */
    PHOTOGRAPH_PIXELS = 200 * 200,
    PAGE_PIXELS = 400 * 400,
    MOST_SIDE = 2048,
    MOST_LEVELS = 6,
    TOP_PIXELS = 48 * 48,
    MOST_POINTS = 600,
    MOST_STEPS = 6,
};

/* ---- Maps ---- */

/* From shares of the picture to the channel's pixels, whose centres are whole numbers. */
static lk_transform to_pixels(const lk_channel *channel) {
    return lk_transform_of((lk_affine){{channel->span[0], 0, -0.5F}, {0, channel->span[1], -0.5F}});
}

static lk_transform from_pixels(const lk_channel *channel) {
    return lk_transform_invert(to_pixels(channel));
}

static lk_transform chain(lk_transform last, lk_transform middle, lk_transform first) {
    return lk_transform_compose(last, lk_transform_compose(middle, first));
}

static float determinant(lk_affine map) {
    return map.x[0] * map.y[1] - map.x[1] * map.y[0];
}

/* Written so that a NaN fails. */
static bool is_plausible(const lk_transform *map) {
    lk_overlap overlap = lk_overlap_under(map);
    lk_affine tangent = lk_transform_tangent(map, overlap.centre);
    float across = fabsf(tangent.x[0]) + fabsf(tangent.y[0]);
    float down = fabsf(tangent.x[1]) + fabsf(tangent.y[1]);
    bool plausible = overlap.area > 0.004F && across > 0.05F && across < 20 && down > 0.05F &&
                     down < 20 && fabsf(determinant(tangent)) > 0.15F * across * down;
    for (size_t i = 0; i < overlap.corner_count; i++) {
        plausible &= 4 * lk_line_at(map->rows[2], overlap.corners[i]) >
                     lk_line_at(map->rows[2], overlap.centre);
    }
    return plausible;
}

static float clamp(float value, float least, float most) {
    return value < least ? least : value > most ? most : value;
}

static lk_affine central_tangent(const lk_transform *map) {
    return lk_transform_tangent(map, lk_overlap_under(map).centre);
}

static bool has_perspective(const lk_transform *map) {
    return map->rows[2][0] != 0 || map->rows[2][1] != 0;
}

/* ---- Refining ---- */

/* Bilinear interpolation. The point lies half a pixel or more inside the channel. */
static inline float sample(const lk_channel *channel, float x, float y) {
    uint32_t left = (uint32_t)(int32_t)x;
    uint32_t top = (uint32_t)(int32_t)y;
    const uint8_t *upper = channel->pixels + (size_t)top * channel->width + left;
    const uint8_t *lower = upper + channel->width;
    float across = x - (float)(int32_t)left;
    float above = (float)upper[0] + across * (float)(upper[1] - upper[0]);
    float below = (float)lower[0] + across * (float)(lower[1] - lower[0]);
    return above + (y - (float)(int32_t)top) * (below - above);
}

static bool lies_in(const lk_channel *channel, float x, float y, float margin) {
    return x >= margin && y >= margin && x <= (float)(channel->width - 1) - margin &&
           y <= (float)(channel->height - 1) - margin;
}

typedef struct point {
    float x;
    float y;
    float value;
    float gradients[2];
    /* What the other picture has there, and how much that counts. */
    float other;
    float weight;
    /* How much its gradient is like the other picture's. */
    float likeness;
} point;

static point point_at(const lk_channel *channel, size_t x, size_t y) {
    const uint8_t *at = channel->pixels + y * channel->width + x;
    return (point){.x = (float)x,
                   .y = (float)y,
                   .value = *at,
                   .gradients = {(float)(at[1] - at[-1]) / 2,
                                 (float)(at[channel->width] - *(at - channel->width)) / 2}};
}

/* Of a cell whose corner has neighbours on every side. Ties go to the first. */
static point steepest_in(const lk_channel *channel, size_t left, size_t top, size_t side) {
    size_t stride = side > 4 ? 2 : 1;
    size_t right = left + side < channel->width ? left + side : channel->width - 1;
    size_t bottom = top + side < channel->height ? top + side : channel->height - 1;
    /* The place rides in the low bits, so that no branch depends on the pixels. */
    uint64_t best = 0;
    for (size_t y = top; y < bottom; y += stride) {
        const uint8_t *row = channel->pixels + y * channel->width;
        for (size_t x = left; x < right; x += stride) {
            int slope = abs(row[x + 1] - row[x - 1]) +
                        abs(row[x + channel->width] - *(row + x - channel->width));
            uint64_t tried = (uint64_t)slope << 32 | (uint32_t) ~(y << 16 | x);
            best = tried > best ? tried : best;
        }
    }
    return point_at(channel, (uint16_t)~best, (uint16_t)(~best >> 16));
}

static size_t choose_points(const lk_channel *channel, const float *box, point *points) {
    size_t left = (size_t)(box[0] * channel->span[0]);
    size_t top = (size_t)(box[1] * channel->span[1]);
    size_t right = (size_t)ceilf(fminf(box[2], 1) * channel->span[0]);
    size_t bottom = (size_t)ceilf(fminf(box[3], 1) * channel->span[1]);
    size_t side = 2;
    while (((right - left) / side + 1) * ((bottom - top) / side + 1) > MOST_POINTS) {
        side++;
    }
    size_t count = 0;
    for (size_t y = top + 1; y + 1 < bottom; y += side) {
        for (size_t x = left + 1; x + 1 < right; x += side) {
            points[count] = steepest_in(channel, x, y, side);
            count += fabsf(points[count].gradients[0]) + fabsf(points[count].gradients[1]) >= 2;
        }
    }
    return count;
}

/* Keeps the points at which the other picture slopes the same way, and about as steeply as is
 * usual for the pair. That leaves out an overlay, whose edges are often the steepest. */
static size_t keep_alike(const lk_channel *other, const lk_transform *map, const point *chosen,
                         size_t count, point *points) {
    lk_affine tangent = {0};
    size_t kept = 0;
    float gains = 0;
    for (const point *at = chosen; at < chosen + count; at++) {
        lk_vector to = lk_transform_apply(map, (lk_vector){at->x, at->y});
        if (at == chosen || has_perspective(map)) {
            tangent = lk_transform_tangent(map, (lk_vector){at->x, at->y});
        }
        if (!lies_in(other, to.x, to.y, 1.5F)) {
            continue;
        }
        float across = (sample(other, to.x + 1, to.y) - sample(other, to.x - 1, to.y)) / 2;
        float down = (sample(other, to.x, to.y + 1) - sample(other, to.x, to.y - 1)) / 2;
        lk_vector slope = {across * tangent.x[0] + down * tangent.y[0],
                           across * tangent.x[1] + down * tangent.y[1]};
        float ours = lk_length(at->gradients[0], at->gradients[1]);
        float theirs = lk_length(slope.x, slope.y);
        if (slope.x * at->gradients[0] + slope.y * at->gradients[1] > 0.7F * ours * theirs) {
            points[kept] = *at;
            points[kept].likeness = theirs / ours;
            gains += theirs / (ours + theirs);
            kept++;
        }
    }
    float usual = gains / ((float)kept - gains + 1e-3F) + 1e-3F;
    for (point *at = points; at < points + kept; at++) {
        float ratio = at->likeness / usual;
        ratio = 2 * ratio / (1 + ratio * ratio);
        at->weight = at->likeness = ratio * ratio * ratio * ratio;
    }
    return kept;
}

/* Samples the other picture at the points, fits a curve of brightness to its values, and gives less
 * weight to those that still disagree. False if too few points lie in the other picture. */
static bool sample_points(const lk_channel *other, const lk_transform *map, point *points,
                          size_t count) {
    enum { LEAST_POINTS = 12 };
    lk_least_squares fit = {0};
    size_t inside = 0;
    for (point *at = points; at < points + count; at++) {
        lk_vector to = lk_transform_apply(map, (lk_vector){at->x, at->y});
        bool is_inside = lies_in(other, to.x, to.y, 0.5F);
        at->other = is_inside ? sample(other, to.x, to.y) : 0;
        at->weight = is_inside ? at->weight + 0.001F : 0;
        inside += is_inside;
        float level = at->other / 128 - 1;
        lk_least_squares_add(&fit, 3, &(lk_regressors){1, level, level * level},
                             at->value - at->other, at->weight);
    }
    if (inside < LEAST_POINTS) {
        return false;
    }
    float curve[3];
    lk_least_squares_solve(&fit, 3, 0.001F * fit.sums[0][0], curve);
    float spread = 0;
    for (point *at = points; at < points + count; at++) {
        float level = at->other / 128 - 1;
        at->other += curve[0] + level * (curve[1] + level * curve[2]);
        spread += at->weight * fabsf(at->other - at->value);
    }
    spread = 3.0F * spread / fit.sums[0][0] + 2;
    for (point *at = points; at < points + count; at++) {
        float error = (at->other - at->value) / spread;
        float weight = 1 / (1 + error * error);
        at->weight = at->weight > 0 ? at->likeness * weight * weight : 0;
    }
    return true;
}

/* One inverse compositional step, as a map of the fixed channel's pixels. `frame` takes those to
 * the overlap's box, which runs from -1 to 1. */
static lk_transform step_for(lk_affine frame, const point *points, size_t count,
                             bool in_perspective, float *length) {
    float half[2] = {1 / frame.x[0], 1 / frame.y[1]};
    float unit = (half[0] + half[1]) / 2;
    lk_least_squares fit = {0};
    for (const point *at = points; at < points + count; at++) {
        float x = at->x * frame.x[0] + frame.x[2];
        float y = at->y * frame.y[1] + frame.y[2];
        const float *gradients = at->gradients;
        float inward = -(gradients[0] * x * half[0] + gradients[1] * y * half[1]) / unit;
        inward = in_perspective ? inward : 0;
        lk_regressors terms = {gradients[0] * x, gradients[0] * y, gradients[0], gradients[1] * x,
                               gradients[1] * y, gradients[1],     inward * x,   inward * y};
        lk_least_squares_add(&fit, 8, &terms, at->other - at->value, at->weight);
    }
    /* Stripes do not constrain a shift along them (the aperture problem), so damping keeps that at
     * 0. */
    float moves[8];
    lk_least_squares_solve(&fit, 8, 0.002F * (fit.sums[2][2] + fit.sums[5][5]) + 1, moves);
    *length = 0;
    for (size_t i = 0; i < 8; i++) {
        *length += fabsf(moves[i]) / 2;
    }
    lk_transform step = {{{1 + moves[0] / half[0], moves[1] / half[0], moves[2] / half[0]},
                          {moves[3] / half[1], 1 + moves[4] / half[1], moves[5] / half[1]},
                          {moves[6] / unit, moves[7] / unit, 1}}};
    return chain(lk_transform_invert(lk_transform_of(frame)), step, lk_transform_of(frame));
}

static float total_likeness(const point *points, size_t count) {
    float total = 0;
    for (size_t i = 0; i < count; i++) {
        total += points[i].likeness;
    }
    return total;
}

/* Starts from `map`, or else from `start` if that fits better: on a coarser level, a large overlay
 * can lead the fit astray. */
static lk_transform refine_on(const lk_channel *fixed, const lk_channel *moving, lk_transform map,
                              const lk_transform *start, bool is_finest) {
    point chosen[MOST_POINTS];
    point points[MOST_POINTS];
    lk_overlap overlap = lk_overlap_under(&map);
    size_t chosen_count = choose_points(fixed, overlap.box, chosen);
    lk_transform pixels = chain(to_pixels(moving), map, from_pixels(fixed));
    size_t count = keep_alike(moving, &pixels, chosen, chosen_count, points);
    if (lk_transform_distance(&map, start, moving->span) > 1) {
        lk_transform first = chain(to_pixels(moving), *start, from_pixels(fixed));
        size_t first_count = keep_alike(moving, &first, chosen, chosen_count, chosen);
        if (total_likeness(chosen, first_count) > total_likeness(points, count)) {
            map = *start;
            count = first_count;
            memcpy(points, chosen, count * sizeof *points);
        }
    }
    /* Few copies are in perspective, and a needless fit of it only adds noise. */
    lk_transform flat = lk_transform_of(central_tangent(&map));
    bool in_perspective = !is_finest || lk_transform_distance(&map, &flat, moving->span) > 1;
    map = in_perspective ? map : flat;
    float sides[2] = {overlap.box[2] - overlap.box[0], overlap.box[3] - overlap.box[1]};
    lk_affine frame = {{2 / (sides[0] * fixed->span[0]), 0, -2 * overlap.centre.x / sides[0]},
                       {0, 2 / (sides[1] * fixed->span[1]), -2 * overlap.centre.y / sides[1]}};
    pixels = chain(to_pixels(moving), map, from_pixels(fixed));
    float length = 1;
    for (size_t i = 0; i < MOST_STEPS && length > 0.08F; i++) {
        if (!sample_points(moving, &pixels, points, count)) {
            return map;
        }
        lk_transform step = step_for(frame, points, count, in_perspective, &length);
        pixels = lk_transform_compose(pixels, lk_transform_invert(step));
        lk_transform refined = chain(from_pixels(moving), pixels, to_pixels(fixed));
        if (!is_plausible(&refined)) {
            return map;
        }
        map = refined;
    }
    return map;
}

/* A picture at the grid's scale: its channels, and then its luma halved again and again. */
typedef struct pyramid {
    lk_channel chroma[2];
    lk_channel levels[MOST_LEVELS];
} pyramid;

static void release_pyramid(pyramid *self) {
    free(self->chroma[0].pixels);
    free(self->chroma[1].pixels);
    for (size_t i = 0; i < MOST_LEVELS; i++) {
        free(self->levels[i].pixels);
    }
}

/* Halving is several times as fast as the filter, which is left enough to hide its aliasing. */
static bool reduce(const lk_channel *from, lk_channel shape, lk_channel *to, lk_status *status) {
    const float least_ratio = 1.5F;
    lk_channel half = {0};
    bool done = true;
    while (done && from->span[0] >= 2 * least_ratio * shape.span[0] &&
           from->span[1] >= 2 * least_ratio * shape.span[1]) {
        lk_channel next;
        done = lk_channel_halve(from, &next, status);
        free(half.pixels);
        half = next;
        from = &half;
    }
    *to = shape;
    done = done && lk_channel_allocate(to, status) &&
           lk_channel_resample(from, LK_TRIANGLE, to, status);
    free(half.pixels);
    return done;
}

/* Even its chroma has two pixels to interpolate between. */
static uint32_t side_of(float length) {
    return (uint32_t)clamp(length + 0.5F, 4, 4 * MOST_SIDE);
}

static bool build_pyramid(const lk_fine_level *level, const float *size, size_t level_count,
                          pyramid *self, lk_status *status) {
    uint32_t width = side_of(size[0]);
    uint32_t height = side_of(size[1]);
    bool built = reduce(level->channels, lk_channel_shape(width, height, 0), self->levels, status);
    for (size_t i = 1; built && i < level_count; i++) {
        built = lk_channel_halve(&self->levels[i - 1], &self->levels[i], status);
    }
    for (size_t i = LK_BLUE; built && i <= LK_RED && lk_has_channel(level, i); i++) {
        built = reduce(&level->channels[i], lk_channel_shape(width, height, 1),
                       &self->chroma[i - LK_BLUE], status);
    }
    return built;
}

/* The size of each whole picture at the grid's scale, which is no finer than either has. Returns
 * the number of levels. */
static size_t choose_sizes(const lk_fine_level *levels, const lk_transform *map, uint32_t halvings,
                           float sizes[2][2]) {
    lk_overlap overlap = lk_overlap_under(map);
    lk_affine tangent = lk_transform_tangent(map, overlap.centre);
    const float *spans[2] = {levels[0].channels->span, levels[1].channels->span};
    for (size_t axis = 0; axis < 2; axis++) {
        float theirs = lk_length(tangent.x[axis] * spans[1][0], tangent.y[axis] * spans[1][1]);
        sizes[0][axis] = fminf(fminf(spans[0][axis], MOST_SIDE), theirs);
    }
    float area = sizes[0][0] * sizes[0][1] * overlap.area;
    float most = levels[0].is_page && levels[1].is_page ? PAGE_PIXELS : PHOTOGRAPH_PIXELS;
    float scale = (area > most ? sqrtf(most / area) : 1) / (float)(1U << halvings);
    for (size_t axis = 0; axis < 2; axis++) {
        sizes[0][axis] = fmaxf(sizes[0][axis] * scale, 2 * LK_LEAST_GRID_SIDE);
    }
    for (size_t axis = 0; axis < 2; axis++) {
        const float *row = axis == 0 ? tangent.x : tangent.y;
        sizes[1][axis] = 1 / lk_length(row[0] / sizes[0][0], row[1] / sizes[0][1]);
    }
    size_t count = 1;
    for (size_t pixels = (size_t)(area * scale * scale); pixels > TOP_PIXELS && count < MOST_LEVELS;
         pixels /= 4) {
        count++;
    }
    return count;
}

/* ---- The differences ---- */

/* Whether the pixels at which `line` is below `height` are all of about one level. */
static bool is_plain(const lk_channel *luma, const float *line, float height) {
    enum { PLAIN_RANGE = 14 };
    uint8_t least = UINT8_MAX;
    uint8_t most = 0;
    for (size_t y = 0; y < luma->height && most - least <= PLAIN_RANGE; y++) {
        float room = height - lk_line_at(line, (lk_vector){0, (float)y});
        float width = (float)luma->width;
        float cut = line[0] != 0 ? clamp(room / line[0], 0, width) : room > 0 ? width : 0;
        size_t end = line[0] < 0 ? luma->width : (size_t)ceilf(cut);
        for (size_t x = line[0] < 0 ? (size_t)ceilf(cut) : 0; x < end; x++) {
            uint8_t value = luma->pixels[y * luma->width + x];
            least = value < least ? value : least;
            most = value > most ? value : most;
        }
    }
    return most - least <= PLAIN_RANGE;
}

/* Where a picture reaches past a side of the other, what it has there is either border or picture.
 * The corners that a slight tilt cuts off count as neither. */
static uint32_t describe_margins(const lk_channel *luma, lk_transform map, float overlap) {
    const lk_vector middles[4] = {{0, 0.5F}, {0.5F, 0}, {1, 0.5F}, {0.5F, 1}};
    const lk_vector corners[4] = {{0, 0}, {1, 0}, {1, 1}, {0, 1}};
    const lk_vector *probes = overlap > 0.94F ? middles : corners;
    lk_transform pixels = to_pixels(luma);
    map = lk_transform_compose(map, from_pixels(luma));
    uint32_t differences = 0;
    for (size_t side = 0; side < 4; side++) {
        float line[3];
        lk_transform_side(&map, side, line);
        float unit = lk_length(line[0], line[1]);
        float width = 0;
        for (size_t i = 0; i < 4; i++) {
            float beyond = -lk_line_at(line, lk_transform_apply(&pixels, probes[i])) / unit;
            width = beyond > fmaxf(0.006F * luma->span[i % 2], 0.5F) ? fmaxf(width, beyond) : width;
        }
        if (width > 0) {
            /* The pixels next to the side are blended with what lies within it. */
            float height = -fminf(width - 1, 2.5F) * unit;
            differences |= is_plain(luma, line, height) ? LK_BORDERED : LK_CROPPED;
        }
    }
    return differences;
}

static uint32_t describe_turn(const lk_transform *whole) {
    /* The square of the tangent of 0.5 degrees. */
    const float least_tilt = 7.6e-5F;
    lk_affine map = central_tangent(whole);
    float straight = map.x[0] * map.y[1];
    bool is_upright =
        fabsf(map.x[1] * map.y[0]) <= fabsf(straight) && (map.x[0] > 0 || map.y[1] > 0);
    bool is_tilted = -map.x[1] * map.y[0] * copysignf(1, straight) > least_tilt * fabsf(straight);
    bool is_turned = !is_upright || is_tilted || has_perspective(whole);
    return (determinant(map) < 0 ? LK_MIRRORED : 0U) | (is_turned ? LK_TURNED : 0U);
}

lk_registration lk_registration_under(lk_transform map, const lk_channel *first,
                                      const lk_channel *second) {
    lk_registration result = {.is_edge_to_edge =
                                  lk_transform_distance(&LK_IDENTITY, &map, first->span) < 0.5F};
    result.map = result.is_edge_to_edge ? LK_IDENTITY : map;
    lk_transform back = lk_transform_invert(result.map);
    result.overlaps[0] = lk_overlap_under(&result.map);
    result.overlaps[1] = lk_overlap_under(&back);
    if (!result.is_edge_to_edge) {
        result.differences = describe_turn(&map) |
                             describe_margins(first, map, result.overlaps[0].area) |
                             describe_margins(second, back, result.overlaps[1].area);
    }
    return result;
}

/* ---- The grid ---- */

/* `map` takes the pixels of `to` to shares of the picture. No pixels stands for grey. */
static void warp(const lk_channel *from, lk_transform map, const lk_channel *to) {
    if (from->pixels == NULL) {
        memset(to->pixels, LK_NEUTRAL, lk_channel_size(to));
        return;
    }
    map = lk_transform_compose(to_pixels(from), map);
    lk_affine flat = lk_transform_tangent(&map, (lk_vector){0, 0});
    float stray = fabsf(flat.x[0] - 1) + fabsf(flat.x[1]) + fabsf(flat.y[0]) + fabsf(flat.y[1] - 1);
    float left = rintf(flat.x[2]);
    float top = rintf(flat.y[2]);
    bool is_a_crop = !has_perspective(&map) && stray < 1e-5F &&
                     fabsf(flat.x[2] - left) + fabsf(flat.y[2] - top) < 0.01F &&
                     lies_in(from, left, top, 0) &&
                     lies_in(from, left + (float)to->width - 1, top + (float)to->height - 1, 0);
    for (uint32_t y = 0; y < to->height; y++) {
        uint8_t *row = to->pixels + (size_t)y * to->width;
        if (is_a_crop) {
            memcpy(row, from->pixels + ((size_t)top + y) * from->width + (size_t)left, to->width);
        } else {
            lk_kernels_brief()->warp_row(from->pixels, from->width, from->height,
                                         (const float *)map.rows, y, to->width, row);
        }
    }
}

/* The sides of the second picture, as lines on the grid. */
static void set_sides(lk_registration *result) {
    lk_transform map = lk_transform_compose(result->map, lk_transform_of(result->grid));
    for (size_t side = 0; side < 4; side++) {
        float *line = result->sides[side];
        lk_transform_side(&map, side, line);
        /* Next to a crop's edge, one picture's pixels are blended with what the other lacks. */
        line[2] -= result->is_edge_to_edge ? 0 : 2 * lk_length(line[0], line[1]);
    }
}

static bool fill_channels(const pyramid *pyramids, const uint32_t *sides, lk_registration *result,
                          lk_status *status) {
    lk_channel shapes[2] = {lk_channel_shape(sides[0], sides[1], 0),
                            lk_channel_shape(sides[0], sides[1], 1)};
    uint8_t *memory = malloc(2 * (lk_channel_size(&shapes[0]) + 2 * lk_channel_size(&shapes[1])));
    if (memory == NULL) {
        return lk_fail_memory(status);
    }
    const lk_transform doubling = lk_transform_of((lk_affine){{2, 0, 0.5F}, {0, 2, 0.5F}});
    for (size_t side = 0; side < 2; side++) {
        lk_transform map = lk_transform_compose(side == 0 ? LK_IDENTITY : result->map,
                                                lk_transform_of(result->grid));
        for (size_t i = 0; i < LK_COLOUR_CHANNELS; i++) {
            lk_channel *channel = &result->channels[side][i];
            *channel = shapes[i != LK_LUMA];
            channel->pixels = memory;
            memory += lk_channel_size(channel);
            if (i == LK_LUMA) {
                warp(pyramids[side].levels, map, channel);
            } else {
                warp(&pyramids[side].chroma[i - LK_BLUE], lk_transform_compose(map, doubling),
                     channel);
            }
        }
        result->has_colour[side] = pyramids[side].chroma[0].pixels != NULL;
    }
    return true;
}

static bool fill_grid(const pyramid *pyramids, lk_registration *result, lk_status *status) {
    const lk_channel *luma = pyramids[0].levels;
    const float *box = result->overlaps[0].box;
    float starts[2];
    uint32_t sides[2];
    for (size_t axis = 0; axis < 2; axis++) {
        /* On an even pixel, so that chroma need not be resampled. */
        starts[axis] = 2 * ceilf(box[axis] * luma->span[axis] / 2);
        float end = floorf(box[axis + 2] * luma->span[axis]);
        if (end < starts[axis] + LK_LEAST_GRID_SIDE) {
            return true;
        }
        sides[axis] = (uint32_t)(end - starts[axis]);
    }
    result->grid = (lk_affine){{1 / luma->span[0], 0, (starts[0] + 0.5F) / luma->span[0]},
                               {0, 1 / luma->span[1], (starts[1] + 0.5F) / luma->span[1]}};
    set_sides(result);
    return fill_channels(pyramids, sides, result, status);
}

/* The loss of a pixel or two hardly shows on the grid, but puts the fine levels out of line. */
static bool is_trimmed(const lk_fine_level *levels, const lk_transform *map) {
    enum { MOST_LOST = 8 };
    int64_t across = llabs((int64_t)levels[0].width - levels[1].width);
    int64_t down = llabs((int64_t)levels[0].height - levels[1].height);
    return across <= MOST_LOST && down <= MOST_LOST &&
           lk_transform_distance(&LK_IDENTITY, map, levels->channels->span) >
               (across + down > 0 ? 0.6F : 0.8F);
}

bool lk_register(const lk_fine_level *levels, lk_transform map, uint32_t halvings,
                 lk_registration *registration, lk_status *status) {
    *registration = (lk_registration){0};
    if (!is_plausible(&map)) {
        return true;
    }
    float sizes[2][2];
    size_t level_count = choose_sizes(levels, &map, halvings, sizes);
    pyramid pyramids[2] = {0};
    bool done = build_pyramid(&levels[0], sizes[0], level_count, &pyramids[0], status) &&
                build_pyramid(&levels[1], sizes[1], level_count, &pyramids[1], status);
    if (done) {
        const lk_transform start = map;
        for (size_t i = level_count; i-- > 0;) {
            map = refine_on(&pyramids[0].levels[i], &pyramids[1].levels[i], map, &start, i == 0);
        }
        *registration = lk_registration_under(map, pyramids[0].levels, pyramids[1].levels);
        if (registration->is_edge_to_edge &&
            lk_transform_distance(&LK_IDENTITY, &map, pyramids[0].levels->span) > 0.15F &&
            is_trimmed(levels, &map)) {
            registration->is_edge_to_edge = false;
            registration->map = map;
            registration->differences = LK_CROPPED;
        }
        done = fill_grid(pyramids, registration, status);
    }
    release_pyramid(&pyramids[0]);
    release_pyramid(&pyramids[1]);
    return done;
}

void lk_registration_release(lk_registration *registration) {
    free(registration->channels[0][LK_LUMA].pixels);
    *registration = (lk_registration){0};
}
