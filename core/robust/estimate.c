/* Tells which of many references with a good rank are worth aligning. Pages of one template share
 * their codes' low waves, but a copy's whole map, as it lies or turned, is the nearest. */
#include "robust/query.h"

#include <stdlib.h>

enum { MAP_BYTES = LK_MAP_CELLS / 2, STRIP_BYTES = 64 };

/* The query's map in each symmetry, two cells to a byte as in a stored signature. */
typedef struct turned_maps {
    uint8_t maps[LK_SYMMETRIES][MAP_BYTES];
} turned_maps;

static void prepare(const uint64_t *signature, void *prepared) {
    turned_maps *turned = prepared;
    uint8_t levels[2][LK_MAP_SIDE][LK_MAP_SIDE];
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            levels[0][y][x] = levels[1][x][y] =
                (uint8_t)(lk_robust_read_level(signature, x, y) + 8);
        }
    }
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        size_t across = symmetry & LK_MIRROR_ACROSS ? LK_MAP_SIDE - 1 : 0;
        size_t down = symmetry & LK_MIRROR_DOWN ? LK_MAP_SIDE - 1 : 0;
        uint8_t *map = turned->maps[symmetry];
        for (size_t y = 0; y < LK_MAP_SIDE; y++) {
            const uint8_t *row = levels[symmetry / LK_TRANSPOSE][y ^ down];
            for (size_t x = 0; x < LK_MAP_SIDE; x += 2) {
                *map++ = (uint8_t)(row[x ^ across] << 4 | row[(x + 1) ^ across]);
            }
        }
    }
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
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        uint32_t sum = 0;
        for (size_t at = 0; at < MAP_BYTES && sum < bound; at += STRIP_BYTES) {
            sum += strip_difference(turned->maps[symmetry] + at, map + at);
        }
        bound = sum < bound ? sum : bound;
    }
    return bound;
}

const lk_estimator lk_robust_estimator = {
    .bytes = sizeof(turned_maps), .worst_rank = 55, .prepare = prepare, .estimate = estimate};
