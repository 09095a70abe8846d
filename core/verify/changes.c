/* Each channel is compared in tiles. A changed mark raises a tile's peak, and a changed shade its
 * mean. What either may reach follows the noise that the pair shows elsewhere, up to a ceiling that
 * lies between the worst noise of JPEG at quality 70 and the faintest changed digit. */
#include "verify/changes.h"

#include "kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

enum {
    TILE_PIXELS = LK_TILE_SIDE * LK_TILE_SIDE,
    /* A tile with this range has edges, around which codecs make their noise. */
    BUSY_RANGE = 32,
    /* A thumbnail's scratch fits on the stack. */
    STACK_TILES = LK_COARSE_CELLS / TILE_PIXELS,
};

/* In levels of 255, except that means are in sixteenths of one. */
typedef struct tolerance {
    int least_peak;
    int most_peak;
    int least_mean;
    int most_mean;
} tolerance;

static const tolerance LUMA = {6, 25, 56, 192};
static const tolerance CHROMA = {7, 30, 56, 224};

/* A sketch's quantiser leaves noise in flat tiles too. */
static tolerance allowing_for(tolerance allowed, const lk_fine_level *first,
                              const lk_fine_level *second) {
    int most = (int)(first->step > second->step ? first->step : second->step);
    int steps = most + (int)(first->step + second->step - (uint32_t)most) / 2;
    allowed.least_peak += steps / 4;
    allowed.least_mean += 5 * steps / 2;
    return allowed;
}

/* One channel of the pair, at one size. */
typedef struct tiling {
    lk_tile *tiles;
    size_t across;
    size_t down;
    /* The median peak of the busy tiles, and the greatest of any. */
    int noise;
    int worst;
    uint64_t total;
    lk_tile stack[STACK_TILES];
} tiling;

static int lesser(int left, int right) {
    return left < right ? left : right;
}

static bool same_grid(const lk_channel *first, const lk_channel *second) {
    return first->width == second->width && first->height == second->height &&
           first->span[0] == second->span[0] && first->span[1] == second->span[1];
}

/* The channel on `grid`: itself, or a copy that `*owned` points to. NULL stands for grey. */
static const uint8_t *pixels_on(const lk_channel *channel, const lk_channel *grid,
                                lk_resampling filter, uint8_t **owned, lk_status *status) {
    if (channel != NULL && same_grid(channel, grid)) {
        return channel->pixels;
    }
    lk_channel copy = *grid;
    bool made = lk_channel_allocate(&copy, status);
    *owned = copy.pixels;
    if (made && channel == NULL) {
        return memset(copy.pixels, LK_NEUTRAL, lk_channel_size(&copy));
    }
    return made && lk_channel_resample(channel, filter, &copy, status) ? copy.pixels : NULL;
}

static void measure_noise(tiling *found) {
    enum { BINS = 32 };
    uint32_t counts[BINS] = {0};
    uint32_t busy = 0;
    int worst = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < found->across * found->down; i++) {
        lk_tile tile = found->tiles[i];
        worst = tile.peak > worst ? tile.peak : worst;
        if (tile.range >= BUSY_RANGE) {
            counts[lesser(tile.peak, BINS - 1)]++;
            busy++;
            total += tile.peak;
        }
    }
    found->worst = worst;
    found->total = total;
    /* With no edges to go by, assume an ordinary JPEG. */
    found->noise = busy > 0 ? 0 : 3;
    for (uint32_t below = counts[0]; 2 * below < busy; below += counts[found->noise]) {
        found->noise++;
    }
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
    if (tile.peak <= allowed->least_peak && mean <= allowed->least_mean) {
        return false;
    }
    int range = range_around(found, x, y);
    int noise = lesser(5 * found->noise + 2, range / 4);
    return tile.peak > lesser(allowed->least_peak + noise, allowed->most_peak) ||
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
            /* One that does not stand out may be no more than hard compression. */
            lk_tile tile = found->tiles[y * found->across + x];
            bool stands_out = tile.peak + abs(tile.sum) / TILE_PIXELS > 5 * found->noise;
            bool is_clear = tile.peak > allowed->most_peak * 5 / 4 && tile.peak > 7 * found->noise;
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

static const lk_channel *channel_of(const lk_fine_level *level, size_t index) {
    return index < level->channel_count ? &level->channels[index] : NULL;
}

static const lk_channel *smaller_of(const lk_channel *first, const lk_channel *second) {
    return second == NULL || (first != NULL && lk_channel_size(first) <= lk_channel_size(second))
               ? first
               : second;
}

/* Resizing with another filter leaves a little at every edge, and a change much at a few. */
static bool may_be_the_filter(const tiling *found) {
    return found->worst <= LUMA.most_peak * 3 / 2 || found->noise >= LUMA.most_peak / 3;
}

/* Tiles the lumas under the first filter that explains them, or else the one that does best. */
static bool tile_lumas(const lk_channel *first, const lk_channel *second, const tolerance *allowed,
                       tiling *found, lk_status *status) {
    const lk_channel *grid = smaller_of(first, second);
    if (!tile_pair(first, second, grid, LK_CUBIC, found, status)) {
        return false;
    }
    if (same_grid(first, second) || !may_be_the_filter(found) ||
        mark_changes(found, allowed, 1, NULL) == 0) {
        return true;
    }
    for (lk_resampling other = LK_TRIANGLE; other <= LK_NEAREST; other++) {
        tiling tried;
        if (!tile_pair(first, second, grid, other, &tried, status)) {
            release_tiling(found);
            return false;
        }
        /* A filter that only blurs a change away does not lower the noise elsewhere. */
        if (tried.total < found->total - found->total / 64) {
            memcpy(found->tiles, tried.tiles, tried.across * tried.down * sizeof(lk_tile));
            found->noise = tried.noise;
            found->worst = tried.worst;
            found->total = tried.total;
        }
        release_tiling(&tried);
    }
    return true;
}

bool lk_find_changes(const lk_fine_level *first, const lk_fine_level *second, bool *changed,
                     lk_change_map *map, lk_status *status) {
    tiling found;
    tolerance luma = allowing_for(LUMA, first, second);
    tolerance chroma = allowing_for(CHROMA, first, second);
    if (!tile_lumas(first->channels, second->channels, &luma, &found, status)) {
        return false;
    }
    const lk_channel *grid = smaller_of(first->channels, second->channels);
    bool done = map == NULL || lk_change_map_begin(map, found.across, found.down, status);
    for (size_t axis = 0; map != NULL && axis < 2; axis++) {
        map->cell[axis] = LK_TILE_SIDE / grid->span[axis];
    }
    *changed = done && mark_changes(&found, &luma, 1, map) > 0;
    release_tiling(&found);
    lk_channel half = {NULL,
                       (grid->width + 1) / 2,
                       (grid->height + 1) / 2,
                       {grid->span[0] / 2, grid->span[1] / 2}};
    for (size_t i = LK_BLUE; done && i < LK_CHANNELS && (map != NULL || !*changed); i++) {
        const lk_channel *ours = channel_of(first, i);
        const lk_channel *theirs = channel_of(second, i);
        if (ours != NULL || theirs != NULL) {
            done = tile_pair(ours, theirs, &half, LK_CUBIC, &found, status);
            *changed |= done && mark_changes(&found, &chroma, 2, map) > 0;
            release_tiling(&found);
        }
    }
    return done;
}

bool lk_is_too_coarse(const lk_fine_level *first, const lk_fine_level *second, bool *too_coarse,
                      lk_status *status) {
    /* Texture is lost at little cost to meaning, so a photograph may lose more than a page. */
    enum { PAGE_LOSS = 24, PHOTOGRAPH_LOSS = 44 };
    bool is_first_larger =
        (uint64_t)first->width * first->height > (uint64_t)second->width * second->height;
    const lk_fine_level *larger = is_first_larger ? first : second;
    const lk_fine_level *smaller = is_first_larger ? second : first;
    *too_coarse = false;
    /* Down to 72%, what a change leaves is still above the tolerance. */
    if (smaller->channels[LK_LUMA].span[0] >= 0.72F * larger->channels[LK_LUMA].span[0]) {
        return true;
    }
    tiling found;
    if (!tile_pair(larger->channels, smaller->channels, larger->channels, LK_CUBIC, &found,
                   status)) {
        return false;
    }
    *too_coarse = found.worst > (larger->is_page ? PAGE_LOSS : PHOTOGRAPH_LOSS);
    release_tiling(&found);
    return true;
}
