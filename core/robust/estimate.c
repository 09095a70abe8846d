/* Tells which of many references with a good rank are worth aligning. Pages of one template share
 * their codes' low waves, but a copy's whole map is the nearest to the query's. The query's is
 * tried in each symmetry, as it is and as it lies over one member of the crowd, which undoes a
 * crop. */
#include "robust/align.h"
#include "robust/query.h"

#include <math.h>
#include <stdlib.h>

enum { MAP_BYTES = LK_MAP_CELLS / 2, STRIP_BYTES = 64, MOST_LEVEL = 7, LEVEL_BIAS = 8 };

/* Two cells to a byte, as in a stored signature. */
typedef struct turned_maps {
    uint8_t maps[2 * LK_SYMMETRIES][MAP_BYTES];
    size_t count;
} turned_maps;

static void add_symmetries(turned_maps *turned, const lk_map *map) {
    uint8_t levels[2][LK_MAP_SIDE][LK_MAP_SIDE];
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            levels[0][y][x] = levels[1][x][y] = (uint8_t)(map->cells[y][x] + LEVEL_BIAS + 0.5F);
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

static void prepare(const uint64_t *signature, void *prepared) {
    turned_maps *turned = prepared;
    lk_map map;
    lk_robust_read_map(signature, &map);
    turned->count = 0;
    add_symmetries(turned, &map);
}

/* Where the query has nothing, the member stands in for the template. */
static bool learn(void *prepared, const void *query, const uint64_t *member) {
    lk_map theirs;
    lk_overlay ours;
    if (!lk_robust_overlay(query, member, &theirs, &ours) ||
        lk_overlay_distance(&theirs, &ours, 0) > LK_UNRELATED / 2) {
        return false;
    }
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            if (ours.inside.cells[y][x] > 0) {
                theirs.cells[y][x] =
                    fmaxf(fminf(ours.samples.cells[y][x], MOST_LEVEL), -MOST_LEVEL);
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

static uint32_t estimate(const void *prepared, const uint8_t *map, uint32_t bound) {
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

const lk_estimator lk_robust_estimator = {
    .bytes = sizeof(turned_maps), .prepare = prepare, .learn = learn, .estimate = estimate};
