/* The distance is the share of the detail that differs, tile by tile. A tile counts no more for
 * being bold, so that an outline cannot outvote what lies inside it. */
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

/* Sums over the cells of a tile that overlap. */
typedef struct sums {
    float cells;
    float energy;
    float error;
} sums;

static sums compare_tile(const lk_map *fixed, const lk_overlay *overlay, size_t left, size_t top) {
    tile inside = read_tile(&overlay->inside, left, top);
    float cells = add_up(add_rows(&inside));
    if (cells == 0) {
        return (sums){0};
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
    return (sums){cells, add_up(energies), add_up(errors)};
}

static float at_most(float limit, float value) {
    return value < limit ? value : limit;
}

/* `noise` is the energy of a cell that is put down to rounding and re-encoding. */
static float share_of(sums found, float noise) {
    return at_most(1, found.error / (found.energy + noise * found.cells));
}

/* Captions, logos and stamps are put at the edges, and what a picture is about lies inside. */
static float weight_of_line(size_t start) {
    static const float WEIGHTS[LK_MAP_SIDE / TILE] = {0.35F, 0.7F, 1, 1, 1, 1, 0.7F, 0.35F};
    return WEIGHTS[start / TILE];
}

/* 0 for a photograph, rising to 1 for a drawing. */
static float strictness_of(uint32_t flatness) {
    enum { PHOTOGRAPH = 90, DRAWING = 160 };
    return flatness <= PHOTOGRAPH
               ? 0
               : at_most(1, (float)(flatness - PHOTOGRAPH) / (DRAWING - PHOTOGRAPH));
}

uint32_t lk_overlay_distance(const lk_map *fixed, const lk_overlay *overlay, uint32_t flatness) {
    /* Part of a tile is taken to differ, so that little evidence is never a close match. */
    float differing = 0.3F;
    float compared = 0.3F;
    float worst = 0;
    for (size_t top = 0; top < LK_MAP_SIDE; top += TILE) {
        for (size_t left = 0; left < LK_MAP_SIDE; left += TILE) {
            sums found = compare_tile(fixed, overlay, left, top);
            if (found.cells == 0) {
                continue;
            }
            float place =
                at_most(weight_of_line(left), weight_of_line(top)) * found.cells / TILE_CELLS;
            float weight = place * found.energy / (found.energy + 1.5F * found.cells);
            differing += weight * share_of(found, 0.4F);
            compared += weight;
            float alone = place * share_of(found, 4);
            worst = alone > worst ? alone : worst;
        }
    }
    /* Unlike slides, signs and dialogs are mostly their template, so there one tile is enough. */
    float local = at_most(1, 1.6F * strictness_of(flatness) * worst);
    float mean = differing / compared;
    return (uint32_t)(LK_UNRELATED * (local > mean ? local : mean) + 0.5F);
}
