/* Finds where two pictures that lie edge to edge differ by more than their noise, and groups those
 * cells into regions. */
#include "kernels/kernels.h"
#include "verify/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Change maps and their regions ---- */

bool lk_change_map_begin(lk_change_map *map, size_t width, size_t height, lk_status *status) {
    *map = (lk_change_map){.cells = calloc(width * height, 1), .width = width, .height = height};
    return map->cells != NULL || lk_fail_memory(status);
}

void lk_change_map_release(lk_change_map *map) {
    free(map->cells);
    *map = (lk_change_map){0};
}

static uint32_t pixel_at(float share, uint32_t length) {
    return (uint32_t)lrintf(fminf(fmaxf(share, 0), 1) * (float)length);
}

lk_area lk_area_of(const float *box, uint32_t width, uint32_t height) {
    uint32_t left = pixel_at(box[0], width);
    uint32_t top = pixel_at(box[1], height);
    return (lk_area){left, top, pixel_at(box[2], width) - left, pixel_at(box[3], height) - top};
}

/* Connected components, by breadth-first flood fill. Each cell enters the queue once, over all the
 * regions of a map. */
typedef struct flood {
    const lk_change_map *map;
    size_t reach;
    uint8_t *waiting;
    uint32_t *queue;
} flood;

static size_t fill_from(const flood *self, size_t start, float *box) {
    const lk_change_map *map = self->map;
    size_t count = 1;
    self->queue[0] = (uint32_t)start;
    self->waiting[start] = 0;
    for (size_t next = 0; next < count; next++) {
        size_t at[2] = {self->queue[next] % map->width, self->queue[next] / map->width};
        for (size_t axis = 0; axis < 2; axis++) {
            float corner = map->origin[axis] + (float)at[axis] * map->cell[axis];
            box[axis] = fminf(box[axis], corner);
            box[axis + 2] = fmaxf(box[axis + 2], corner + map->cell[axis]);
        }
        size_t left = at[0] > self->reach ? at[0] - self->reach : 0;
        for (size_t y = at[1] - (at[1] > 0); y <= at[1] + 1 && y < map->height; y++) {
            for (size_t x = left; x <= at[0] + self->reach && x < map->width; x++) {
                if (self->waiting[y * map->width + x]) {
                    self->waiting[y * map->width + x] = 0;
                    self->queue[count++] = (uint32_t)(y * map->width + x);
                }
            }
        }
    }
    return count;
}

static void add_region(lk_regions *regions, size_t size, lk_area area) {
    size_t slot = regions->count < LK_MAX_AREAS ? regions->count : LK_MAX_AREAS;
    for (; slot > 0 && regions->sizes[slot - 1] < size; slot--) {
        if (slot < LK_MAX_AREAS) {
            regions->sizes[slot] = regions->sizes[slot - 1];
            regions->areas[slot] = regions->areas[slot - 1];
        }
    }
    if (slot < LK_MAX_AREAS) {
        regions->sizes[slot] = size;
        regions->areas[slot] = area;
    }
    regions->count++;
    regions->cell_count += size;
}

bool lk_find_regions(const lk_change_map *map, uint8_t kind, uint32_t width, uint32_t height,
                     lk_regions *regions, lk_status *status) {
    enum { LEAST_REACH = 3, MOST_REACH = 16, WIDTHS_TO_A_GAP = 20 };
    size_t count = map->width * map->height;
    size_t reach = map->width / WIDTHS_TO_A_GAP;
    reach = reach < LEAST_REACH ? LEAST_REACH : reach > MOST_REACH ? MOST_REACH : reach;
    flood self = {map, reach, NULL, malloc(count * (sizeof(uint32_t) + 1))};
    *regions = (lk_regions){0};
    if (self.queue == NULL) {
        return lk_fail_memory(status);
    }
    self.waiting = (uint8_t *)(self.queue + count);
    for (size_t i = 0; i < count; i++) {
        self.waiting[i] = map->cells[i] & kind;
    }
    for (size_t i = 0; i < count; i++) {
        if (self.waiting[i]) {
            float box[4] = {1, 1, 0, 0};
            size_t size = fill_from(&self, i, box);
            add_region(regions, size, lk_area_of(box, width, height));
        }
    }
    free(self.queue);
    return true;
}

/* ---- Comparing tiles ---- */

/* Each channel is compared in tiles. A changed mark raises a tile's peak difference, and a changed
 * shade its mean. The tolerance for each follows the noise in the pair's other tiles, up to a
 * ceiling just above the worst that JPEG and WebP leave at quality 70. */

enum {
    TILE_PIXELS = LK_TILE_SIDE * LK_TILE_SIDE,
    /* A tile with this range has edges, around which codecs make their noise. */
    BUSY_RANGE = 32,
    /* More tiles than a few changed digits cover. */
    TAIL_TILES = 12,
    /* A thumbnail's scratch fits on the stack. */
    STACK_TILES = LK_COARSE_CELLS / TILE_PIXELS,
};

/* In levels of 255, except that means are in sixteenths of one. */
typedef struct tolerance {
    int least_peak;
    int most_peak;
    int least_mean;
    int most_mean;
    /* A peak above this is an outlier, unless it is under this many 64ths of the tile's range. */
    int outlier;
    int range_share;
} tolerance;

static const tolerance LUMA = {
    .least_peak = 7, .most_peak = 27, .least_mean = 56, .most_mean = 208, .range_share = 7};
static const tolerance CHROMA = {
    .least_peak = 9, .most_peak = 38, .least_mean = 64, .most_mean = 288, .range_share = 15};

/* One channel of the pair, at one size. */
typedef struct tiling {
    lk_tile *tiles;
    size_t across;
    size_t down;
    /* Of the peaks: the busy tiles' median, the one that TAIL_TILES exceed, and the greatest. */
    int noise;
    int tail;
    int worst;
    /* The sum of the busy tiles' peaks. */
    uint64_t total;
    /* Nearly every tile, and nearly every busy one, is equal in the two. */
    bool is_exact;
    bool is_resized;
    lk_resampling filter;
    lk_tile stack[STACK_TILES];
} tiling;

static int lesser(int left, int right) {
    return left < right ? left : right;
}

static bool same_grid(const lk_channel *first, const lk_channel *second) {
    return first->width == second->width && first->height == second->height &&
           first->span[0] == second->span[0] && first->span[1] == second->span[1];
}

/* The channel on `grid`: itself, or a copy that `*owned` points to. Missing chroma is grey. */
static const uint8_t *pixels_on(const lk_channel *channel, const lk_channel *grid,
                                lk_resampling filter, uint8_t **owned, lk_status *status) {
    if (channel->pixels != NULL && same_grid(channel, grid)) {
        return channel->pixels;
    }
    lk_channel copy = *grid;
    bool made = lk_channel_allocate(&copy, status);
    *owned = copy.pixels;
    if (made && channel->pixels == NULL) {
        return memset(copy.pixels, LK_NEUTRAL, lk_channel_size(&copy));
    }
    return made && lk_channel_resample(channel, filter, &copy, status) ? copy.pixels : NULL;
}

/* The least peak that has more than `rank` of the counted ones at or below it. */
static int peak_at(const uint32_t *counts, size_t rank) {
    int peak = 0;
    for (size_t below = counts[0]; below <= rank; below += counts[peak]) {
        peak++;
    }
    return peak;
}

static void measure_noise(tiling *found) {
    enum { BINS = 40, ORDINARY_JPEG = 3 };
    /* By whether the tile is busy. */
    uint32_t counts[2][BINS] = {0};
    size_t unequal[2] = {0};
    size_t count = found->across * found->down;
    size_t busy = 0;
    int worst = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        lk_tile tile = found->tiles[i];
        bool is_busy = tile.range >= BUSY_RANGE;
        counts[is_busy][lesser(tile.peak, BINS - 1)]++;
        unequal[is_busy] += (tile.peak | tile.sum) != 0;
        busy += is_busy;
        total += is_busy ? tile.peak : 0;
        worst = tile.peak > worst ? tile.peak : worst;
    }
    for (size_t i = 0; i < BINS; i++) {
        counts[false][i] += counts[true][i];
    }
    found->noise = busy > 0 ? peak_at(counts[true], (busy - 1) / 2) : ORDINARY_JPEG;
    found->tail =
        peak_at(counts[false], count > 2 * TAIL_TILES ? count - 1 - TAIL_TILES : count / 2);
    found->worst = worst;
    found->total = total;
    found->is_exact =
        16 * (unequal[false] + unequal[true]) <= count && busy > 0 && 4 * unequal[true] <= busy;
}

static void release_tiling(tiling *found) {
    if (found->tiles != found->stack) {
        free(found->tiles);
    }
    found->tiles = NULL;
}

static bool tile_pair(const lk_channel *first, const lk_channel *second, const lk_channel *grid,
                      lk_resampling filter, tiling *found, lk_status *status) {
    found->across = (grid->width + LK_TILE_SIDE - 1) / LK_TILE_SIDE;
    found->down = (grid->height + LK_TILE_SIDE - 1) / LK_TILE_SIDE;
    size_t count = found->across * found->down;
    found->tiles = count <= STACK_TILES ? found->stack : malloc(count * sizeof(lk_tile));
    found->is_resized = !same_grid(first, second);
    found->filter = filter;
    uint8_t *owned[2] = {0};
    const uint8_t *ours = pixels_on(first, grid, filter, &owned[0], status);
    const uint8_t *theirs = pixels_on(second, grid, filter, &owned[1], status);
    bool ready = found->tiles != NULL && ours != NULL && theirs != NULL;
    if (ready) {
        lk_kernels_brief()->compare_tiles(ours, theirs, grid->width, grid->height, found->tiles);
        measure_noise(found);
    } else {
        release_tiling(found);
        lk_fail_memory(status);
    }
    free(owned[0]);
    free(owned[1]);
    return ready;
}

/* Ringing spreads from an edge into the tiles beside it. */
static int range_around(const tiling *found, size_t x, size_t y) {
    int range = 0;
    for (size_t row = y - (y > 0); row <= y + 1 && row < found->down; row++) {
        for (size_t column = x - (x > 0); column <= x + 1 && column < found->across; column++) {
            int other = found->tiles[row * found->across + column].range;
            range = other > range ? other : range;
        }
    }
    return range;
}

static bool has_changed(const tiling *found, const tolerance *allowed, size_t x, size_t y) {
    lk_tile tile = found->tiles[y * found->across + x];
    int mean = abs(tile.sum) * 16 / TILE_PIXELS;
    if (tile.peak <= lesser(allowed->least_peak, allowed->outlier) && mean <= allowed->least_mean) {
        return false;
    }
    int noise = lesser(5 * found->noise + 6, 4 + range_around(found, x, y) / 4);
    return tile.peak > lesser(allowed->least_peak + noise, allowed->most_peak) ||
           (tile.peak > allowed->outlier && 64 * tile.peak > allowed->range_share * tile.range) ||
           mean > lesser(allowed->least_mean + 7 * noise, allowed->most_mean);
}

/* Marks the map, in which a tile is `scale` cells wide. With no map it stops at the first. */
static size_t mark_changes(const tiling *found, const tolerance *allowed, size_t scale,
                           lk_change_map *map) {
    size_t count = 0;
    for (size_t y = 0; y < found->down; y++) {
        for (size_t x = 0; x < found->across; x++) {
            if (!has_changed(found, allowed, x, y)) {
                continue;
            }
            if (map == NULL) {
                return 1;
            }
            count++;
            /* A tile that does not stand out may show only heavy compression. */
            lk_tile tile = found->tiles[y * found->across + x];
            bool stands_out = tile.peak + abs(tile.sum) / TILE_PIXELS > 5 * found->noise;
            bool is_clear = tile.peak > (scale == 1 ? LUMA : CHROMA).most_peak * 3 / 2 &&
                            tile.peak > 5 * found->noise;
            for (size_t i = 0; stands_out && i < scale * scale; i++) {
                size_t row = y * scale + i / scale;
                size_t column = x * scale + i % scale;
                if (row < map->height && column < map->width) {
                    map->cells[row * map->width + column] |=
                        is_clear ? LK_FAINT_CHANGE | LK_CLEAR_CHANGE : LK_FAINT_CHANGE;
                }
            }
        }
    }
    return count;
}

/* A codec's worst tile grows about as the square root of the tail, so one far above that is a real
 * change. In a picture of few tiles the tail is hardly above the median. */
static int least_outlier(const tiling *found, bool is_chroma) {
    enum { FEW_TILES = 256 };
    int outlier = (int)((is_chroma ? 7.0F : 5.2F) * sqrtf((float)found->tail + 2));
    int by_median = found->across * found->down <= FEW_TILES ? 5 * found->noise / 2 : 0;
    return outlier > by_median ? outlier : by_median;
}

/* A palette moves whole areas to the nearest colour that it has, which in a photograph can be far.
 * That shows in most tiles, whereas a local change does not. */
static void allow_for_palette(const lk_fine_level *first, const lk_fine_level *second,
                              const tiling *found, bool is_chroma, tolerance *allowed) {
    allowed->least_peak += is_chroma ? 8 : 4;
    allowed->least_mean *= is_chroma ? 3 : 2;
    int worst = lesser(lesser(5 * found->tail / 2, 6 * found->noise), 7 * allowed->most_peak / 3);
    if (first->is_from_palette != second->is_from_palette && !first->is_page && !second->is_page &&
        worst > allowed->outlier) {
        *allowed = (tolerance){worst, worst, 8 * worst, 8 * worst, worst, allowed->range_share};
    }
}

/* A channel's tolerance for this pair, from the noise in it and in the luma. */
static tolerance tolerance_for(size_t channel, const lk_fine_level *first,
                               const lk_fine_level *second, const tiling *luma,
                               const tiling *found) {
    bool is_chroma = channel == LK_BLUE || channel == LK_RED;
    tolerance allowed = is_chroma ? CHROMA : LUMA;
    allowed.outlier = least_outlier(found, is_chroma);
    /* A sketch's quantiser leaves noise in flat tiles too. */
    uint32_t most = first->step > second->step ? first->step : second->step;
    int step = (int)(most + (first->step + second->step - most) / 2);
    allowed.least_peak += step / 4;
    allowed.least_mean += 5 * step / 2;
    if (luma->is_exact) {
        /* Only rounding is left, which changes a quantised coefficient here and there. */
        allowed.most_peak = allowed.outlier = 5 + lesser(found->tail / 2 + step / 12, 5);
        return allowed;
    }
    if (channel == LK_LUMA && luma->filter == LK_TRIANGLE) {
        /* This filter blurs a real change too. */
        allowed.most_peak -= allowed.most_peak / 6;
        allowed.outlier -= allowed.outlier / 8;
        allowed.range_share--;
    } else if ((is_chroma && luma->filter >= LK_HAMMING) ||
               (channel == LK_ALPHA && luma->is_resized)) {
        /* Sharp filters move edges by part of a pixel, which halved chroma cannot follow. Alpha has
         * full contrast, so it shows a filter that the luma did not. */
        allowed =
            (tolerance){2 * allowed.least_peak, 3 * allowed.most_peak / 2, 2 * allowed.least_mean,
                        2 * allowed.most_mean,  3 * allowed.outlier / 2,   2 * allowed.range_share};
    }
    if (first->is_from_palette || second->is_from_palette) {
        allow_for_palette(first, second, found, is_chroma, &allowed);
    }
    return allowed;
}

/* On each axis, the coarser of the two. */
static lk_channel common_grid(const lk_channel *first, const lk_channel *second) {
    const lk_channel *across = first->span[0] <= second->span[0] ? first : second;
    const lk_channel *down = first->span[1] <= second->span[1] ? first : second;
    return (lk_channel){NULL, across->width, down->height, {across->span[0], down->span[1]}};
}

/* Resizing with a different filter leaves a small difference at every edge, or up to 40% of the
 * contrast at many. */
static bool may_be_resampling_error(const tiling *found) {
    return found->worst <= 32 || (found->worst <= 110 && 4 * found->tail >= found->worst);
}

static bool has_any_change(const lk_fine_level *first, const lk_fine_level *second,
                           const tiling *luma) {
    tolerance allowed = tolerance_for(LK_LUMA, first, second, luma, luma);
    return mark_changes(luma, &allowed, 1, NULL) > 0;
}

/* Tiles the lumas under the first filter that explains them, or else the one that does best. */
static bool tile_lumas(const lk_fine_level *ours, const lk_fine_level *theirs, tiling *found,
                       lk_status *status) {
    const lk_channel *first = &ours->channels[LK_LUMA];
    const lk_channel *second = &theirs->channels[LK_LUMA];
    lk_channel grid = common_grid(first, second);
    if (!tile_pair(first, second, &grid, LK_CUBIC, found, status)) {
        return false;
    }
    if (!found->is_resized || !may_be_resampling_error(found)) {
        return true;
    }
    for (lk_resampling other = LK_TRIANGLE;
         other <= LK_NEAREST && has_any_change(ours, theirs, found); other++) {
        tiling tried;
        if (!tile_pair(first, second, &grid, other, &tried, status)) {
            release_tiling(found);
            return false;
        }
        /* A filter that only blurs a change away does not lower the noise elsewhere. */
        if (tried.total < found->total - found->total / 64) {
            memcpy(found->tiles, tried.tiles, tried.across * tried.down * sizeof(lk_tile));
            found->filter = other;
            measure_noise(found);
        }
        release_tiling(&tried);
    }
    return true;
}

/* A copy that was flattened on white is the same picture, unless white shapes vanished with that.
 * They are edges in the alpha that the luma does not show. */
static bool loses_shapes(const lk_fine_level *level, bool *loses, lk_status *status) {
    enum { EDGE_RANGE = 128, UNSEEN_RANGE = 16, EDGES_TO_A_LOSS = 6 };
    const lk_channel *luma = &level->channels[LK_LUMA];
    const lk_channel *alpha = &level->channels[LK_ALPHA];
    tiling seen = {0};
    tiling shapes = {0};
    bool done = tile_pair(luma, luma, luma, LK_CUBIC, &seen, status) &&
                tile_pair(alpha, alpha, luma, LK_CUBIC, &shapes, status);
    size_t edges = 0;
    size_t lost = 0;
    for (size_t i = 0; done && i < shapes.across * shapes.down; i++) {
        edges += shapes.tiles[i].range >= EDGE_RANGE;
        lost += shapes.tiles[i].range >= EDGE_RANGE && seen.tiles[i].range < UNSEEN_RANGE;
    }
    *loses = EDGES_TO_A_LOSS * lost > edges;
    release_tiling(&seen);
    release_tiling(&shapes);
    return done;
}

static bool compare_channel(const lk_fine_level *first, const lk_fine_level *second, size_t index,
                            const tiling *luma, bool *changed, lk_change_map *map,
                            lk_status *status) {
    bool has[2] = {lk_has_channel(first, index), lk_has_channel(second, index)};
    if (!has[0] && !has[1]) {
        *changed = false;
        return true;
    }
    if (index == LK_ALPHA && has[0] != has[1]) {
        return loses_shapes(has[0] ? first : second, changed, status);
    }
    lk_channel grid = common_grid(first->channels, second->channels);
    lk_channel half = lk_half_shape(&grid);
    tiling found;
    if (!tile_pair(&first->channels[index], &second->channels[index],
                   index == LK_ALPHA ? &grid : &half, index == LK_ALPHA ? luma->filter : LK_CUBIC,
                   &found, status)) {
        return false;
    }
    tolerance allowed = tolerance_for(index, first, second, luma, &found);
    *changed = mark_changes(&found, &allowed, index == LK_ALPHA ? 1 : 2, map) > 0;
    release_tiling(&found);
    return true;
}

bool lk_find_changes(const lk_fine_level *first, const lk_fine_level *second, bool *changed,
                     lk_change_map *map, lk_status *status) {
    tiling found;
    if (!tile_lumas(first, second, &found, status)) {
        return false;
    }
    tolerance allowed = tolerance_for(LK_LUMA, first, second, &found, &found);
    lk_channel grid = common_grid(first->channels, second->channels);
    bool done = map == NULL || lk_change_map_begin(map, found.across, found.down, status);
    for (size_t axis = 0; map != NULL && axis < 2; axis++) {
        map->cell[axis] = LK_TILE_SIDE / grid.span[axis];
    }
    *changed = done && mark_changes(&found, &allowed, 1, map) > 0;
    release_tiling(&found);
    for (size_t i = LK_BLUE; done && i < LK_CHANNELS && (map != NULL || !*changed); i++) {
        bool differs = false;
        done = compare_channel(first, second, i, &found, &differs, map, status);
        *changed |= differs;
    }
    return done;
}

bool lk_is_too_coarse(const lk_fine_level *first, const lk_fine_level *second, bool *too_coarse,
                      lk_status *status) {
    /* Down to this scale, what a changed digit leaves is still above the tolerance. */
    const float least_scale = 0.72F;
    bool is_first_larger =
        (uint64_t)first->width * first->height > (uint64_t)second->width * second->height;
    const lk_fine_level *larger = is_first_larger ? first : second;
    const lk_fine_level *smaller = is_first_larger ? second : first;
    *too_coarse = false;
    float scale = smaller->channels[LK_LUMA].span[0] / larger->channels[LK_LUMA].span[0];
    if (scale >= least_scale) {
        return true;
    }
    /* The larger is reduced and enlarged again, so that the smaller's noise does not count. */
    lk_channel reduced = smaller->channels[LK_LUMA];
    tiling found;
    bool done = lk_channel_allocate(&reduced, status) &&
                lk_channel_resample(larger->channels, LK_CUBIC, &reduced, status) &&
                tile_pair(larger->channels, &reduced, larger->channels, LK_CUBIC, &found, status);
    free(reduced.pixels);
    if (!done) {
        return false;
    }
    /* The smaller the copy, the more that text loses. A page's may be fainter. */
    float least_loss = (larger->is_page ? 18.0F : 23.0F) + fminf(60 * (least_scale - scale), 15);
    *too_coarse = found.worst > (int)least_loss;
    release_tiling(&found);
    return true;
}
