/* The distance is the share of the detail that differs, tile by tile. Every tile that has detail
 * counts alike, so that a bold outline cannot outvote what lies inside it. */
#include "robust/align.h"

#include <stddef.h>

enum { TILE = 4, TILE_CELLS = TILE * TILE };

typedef float line __attribute__((vector_size(TILE * sizeof(float)), may_alias));

typedef struct tile {
    line rows[TILE];
} tile;

static tile read_tile(const lk_map *map, size_t left, size_t top) {
    tile read;
    for (size_t y = 0; y < TILE; y++) {
        read.rows[y] = *(const line *)&map->cells[top + y][left];
    }
    return read;
}

static float add_up(line values) {
    return (values[0] + values[1]) + (values[2] + values[3]);
}

static line add_rows(const tile *values) {
    return (values->rows[0] + values->rows[1]) + (values->rows[2] + values->rows[3]);
}

/* Takes away the mean, and half of the mean of each column and row: unlike pages and screens have
 * the same straight lines. The tiny term keeps an empty line from dividing by 0. */
static tile find_detail(tile values, const tile *inside) {
    const float tiny = 1e-6F;
    for (size_t y = 0; y < TILE; y++) {
        values.rows[y] *= inside->rows[y];
    }
    float mean = add_up(add_rows(&values)) / add_up(add_rows(inside));
    for (size_t y = 0; y < TILE; y++) {
        values.rows[y] = (values.rows[y] - mean) * inside->rows[y];
    }
    line columns = add_rows(&values) / (2 * add_rows(inside) + tiny);
    for (size_t y = 0; y < TILE; y++) {
        line row = (values.rows[y] - columns) * inside->rows[y];
        values.rows[y] =
            (row - add_up(row) / (2 * add_up(inside->rows[y]) + tiny)) * inside->rows[y];
    }
    return values;
}

uint32_t lk_overlay_distance(const lk_map *fixed, const lk_overlay *overlay) {
    /* What each cell's energy is from rounding alone, and where a tile counts half. */
    const float noise = 0.4F;
    const float faint = 1.5F;
    /* Half a tile is taken to differ, so that little evidence is never a close match. */
    float differing = 0.5F;
    float compared = 0.5F;
    for (size_t top = 0; top < LK_MAP_SIDE; top += TILE) {
        for (size_t left = 0; left < LK_MAP_SIDE; left += TILE) {
            tile inside = read_tile(&overlay->inside, left, top);
            float cells = add_up(add_rows(&inside));
            if (cells == 0) {
                continue;
            }
            tile ours = find_detail(read_tile(fixed, left, top), &inside);
            tile theirs = find_detail(read_tile(&overlay->samples, left, top), &inside);
            line energies = {0};
            line errors = {0};
            for (size_t y = 0; y < TILE; y++) {
                line error = ours.rows[y] - theirs.rows[y];
                energies += ours.rows[y] * ours.rows[y] + theirs.rows[y] * theirs.rows[y];
                errors += error * error;
            }
            float energy = add_up(energies);
            float share = add_up(errors) / (energy + noise * cells);
            float weight = energy / (energy + faint * cells) * cells / TILE_CELLS;
            differing += weight * (share < 1 ? share : 1);
            compared += weight;
        }
    }
    return (uint32_t)(LK_UNRELATED * differing / compared + 0.5F);
}
