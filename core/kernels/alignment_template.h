/* The robust hash's kernels that lay one map on another. Loads bound the speed of `warp`, and
 * arithmetic the rest. */
#ifndef LOOKALIKE_KERNELS_ALIGNMENT_TEMPLATE_H
#define LOOKALIKE_KERNELS_ALIGNMENT_TEMPLATE_H

#include "kernels/window_template.h"

static const float MAP_CENTRE = (LK_MAP_SIDE - 1) / 2.0F;

static void unpack_map(const uint64_t *words, size_t across, size_t down, lk_cell_map *map) {
    enum { HALF_CELLS = 8, TOP_SHIFT = 28 };
    for (size_t i = 0; i < ROW_VECTORS; i++) {
        integers column = __builtin_convertvector(columns_of(i), integers) ^ (int32_t)across;
        integers shifts = TOP_SHIFT - (column & (HALF_CELLS - 1)) * 4;
        integers is_low = (column & HALF_CELLS) != 0;
        for (size_t y = 0; y < LK_MAP_SIDE; y++) {
            uint64_t word = words[2 * (y ^ down) + (i * LK_MAP_WIDTH ^ across) / 16];
            integers bits = (is_low & (int32_t)word) | (~is_low & (int32_t)(word >> 32));
            ((floats *)map->cells[y])[i] =
                __builtin_convertvector((bits >> shifts & 0xf) - LK_LEVEL_BIAS, floats);
        }
    }
}

static void blur_and_pad(const lk_cell_map *map, float across, float down, lk_padded_map *padded) {
    enum { LAST = LK_MAP_SIDE - 1 };
    lk_padded_map lines;
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        const floats *above = (const floats *)map->cells[y - (y > 0)];
        const floats *below = (const floats *)map->cells[y + (y < LAST)];
        float *line = lines.cells[y] + 1;
        LK_UNROLL
        for (size_t i = 0; i < ROW_VECTORS; i++) {
            ((floats *)line)[i] =
                (1 - 2 * down) * ((const floats *)map->cells[y])[i] + down * (above[i] + below[i]);
        }
        line[-1] = line[0];
        line[LAST + 1] = line[LAST];
    }
    for (size_t y = 0; y < LK_PADDED_SIDE; y++) {
        size_t row = y < LK_MAP_MARGIN ? 0 : y - LK_MAP_MARGIN;
        const float *line = lines.cells[row < LAST ? row : LAST];
        float *cells = padded->cells[y] + LK_MAP_MARGIN;
        LK_UNROLL
        for (size_t i = 0; i < ROW_VECTORS; i++) {
            ((floats *)cells)[i] =
                (1 - 2 * across) * ((const floats *)(line + 1))[i] +
                across * (((const floats *)line)[i] + ((const floats *)(line + 2))[i]);
        }
        for (int x = 1; x <= LK_MAP_MARGIN; x++) {
            cells[-x] = cells[0];
            cells[LAST + x] = cells[LAST];
        }
    }
}

/* ---- Warping ---- */

/* Where a vector of samples falls on one axis of a padded map. */
typedef struct taps {
    integers first;
    integers inside;
    floats weights[4];
} taps;

/* Keys' cubic, a little sharper than Catmull-Rom. */
LK_INLINE taps find_taps(floats place) {
    const float sharpness = -0.6F;
    const float last = LK_MAP_SIDE - 1;
    taps found = {.inside = (place > -0.25F) & (place < last + 0.25F)};
    place = choose(place > -0.5F, place, (floats){0} - 0.5F);
    place = choose(place < last + 0.5F, place, (floats){0} + (last + 0.5F));
    found.first = __builtin_convertvector(place + 1, integers);
    floats after = place + 1 - __builtin_convertvector(found.first, floats);
    floats before = 1 - after;
    found.weights[0] = sharpness * after * before * before;
    found.weights[1] = ((sharpness + 2) * after - (sharpness + 3)) * after * after + 1;
    found.weights[2] = ((sharpness + 2) * before - (sharpness + 3)) * before * before + 1;
    found.weights[3] = sharpness * before * after * after;
    return found;
}

LK_INLINE void sample(const lk_padded_map *map, const taps *across, const taps *down,
                      float *restrict samples) {
    float columns[LK_MAP_WIDTH][4];
    LK_UNROLL
    for (size_t lane = 0; lane < LK_MAP_WIDTH; lane++) {
        const float *corner =
            (const float *)map + (down->first[lane] * LK_PADDED_SIDE + across->first[lane]);
        quad sum = down->weights[0][lane] * *(const quad *)corner;
        LK_UNROLL
        for (size_t tap = 1; tap < 4; tap++) {
            sum += down->weights[tap][lane] * *(const quad *)(corner + tap * LK_PADDED_SIDE);
        }
        *(quad *)columns[lane] = sum;
    }
    float weights[4][LK_MAP_WIDTH];
    memcpy(weights, across->weights, sizeof weights);
#pragma GCC unroll 1
    for (size_t lane = 0; lane < LK_MAP_WIDTH; lane++) {
        samples[lane] = columns[lane][0] * weights[0][lane] + columns[lane][1] * weights[1][lane] +
                        columns[lane][2] * weights[2][lane] + columns[lane][3] * weights[3][lane];
    }
}

/* Row i of `to` is the blend of the four rows of `from` that its taps give. */
LK_INLINE void blend_lines(const float *from, size_t stride, const taps *along, float *to) {
    for (size_t i = 0; i < LK_MAP_SIDE; i++) {
        const taps *own = &along[i / LK_MAP_WIDTH];
        const float *first = from + (size_t)own->first[i % LK_MAP_WIDTH] * stride;
        LK_UNROLL
        for (size_t part = 0; part < ROW_VECTORS; part++) {
            floats sum = own->weights[0][i % LK_MAP_WIDTH] * ((const floats *)first)[part];
            LK_UNROLL
            for (size_t tap = 1; tap < 4; tap++) {
                sum += own->weights[tap][i % LK_MAP_WIDTH] *
                       ((const floats *)(first + tap * stride))[part];
            }
            ((floats *)(to + i * LK_MAP_SIDE))[part] = sum;
        }
    }
}

/* Without a shear the filter is separable, and gives the same bits in a fifth of the time. */
LK_INLINE void stretch(const lk_padded_map *map, const lk_affine *affine, lk_overlay *overlay) {
    taps across[ROW_VECTORS];
    taps down[ROW_VECTORS];
    for (size_t i = 0; i < ROW_VECTORS; i++) {
        floats places = columns_of(i) - MAP_CENTRE;
        across[i] = find_taps(affine->x[0] * places + (affine->x[2] + MAP_CENTRE));
        down[i] = find_taps(affine->y[1] * places + affine->y[2] + MAP_CENTRE);
    }
    lk_cell_map blended;
    float columns[LK_PADDED_SIDE][LK_MAP_SIDE];
    blend_lines(map->cells[0] + LK_MAP_MARGIN, LK_PADDED_SIDE, down, (float *)&blended);
    transpose_cells((const float *)&blended, LK_MAP_SIDE,
                    (float *)columns + LK_MAP_MARGIN * LK_MAP_SIDE, LK_MAP_SIDE);
    for (size_t x = 0; x < LK_MAP_MARGIN; x++) {
        memcpy(columns[x], columns[LK_MAP_MARGIN], sizeof *columns);
        memcpy(columns[LK_PADDED_SIDE - 1 - x], columns[LK_MAP_MARGIN + LK_MAP_SIDE - 1],
               sizeof *columns);
    }
    blend_lines((const float *)columns, LK_MAP_SIDE, across, (float *)&blended);
    transpose_cells((const float *)&blended, LK_MAP_SIDE, (float *)&overlay->samples, LK_MAP_SIDE);
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t i = 0; i < ROW_VECTORS; i++) {
            integers inside = across[i].inside & down[y / LK_MAP_WIDTH].inside[y % LK_MAP_WIDTH];
            ((floats *)overlay->inside.cells[y])[i] = choose(inside, (floats){0} + 1, (floats){0});
        }
    }
}

static void warp(const lk_padded_map *map, const lk_affine *affine, lk_overlay *overlay) {
    if (affine->x[1] == 0 && affine->y[0] == 0) {
        stretch(map, affine, overlay);
        return;
    }
    for (size_t row = 0; row < LK_MAP_SIDE; row++) {
        float y = (float)row - MAP_CENTRE;
        for (size_t i = 0; i < ROW_VECTORS; i++) {
            floats x = columns_of(i) - MAP_CENTRE;
            taps across =
                find_taps(affine->x[0] * x + (affine->x[1] * y + affine->x[2] + MAP_CENTRE));
            taps down =
                find_taps(affine->y[0] * x + (affine->y[1] * y + affine->y[2] + MAP_CENTRE));
            sample(map, &across, &down, &overlay->samples.cells[row][i * LK_MAP_WIDTH]);
            ((floats *)overlay->inside.cells[row])[i] =
                choose(across.inside & down.inside, (floats){0} + 1, (floats){0});
        }
    }
}

/* ---- Measuring ---- */

LK_INLINE floats cells_at(const lk_cell_map *map, size_t at) {
    return *(const floats *)((const float *)map + at);
}

static void sum_gradients(const lk_cell_map *fixed, const lk_overlay *overlay,
                          lk_gradient_sums *found) {
    const lk_cell_map *moved = &overlay->samples;
    for (size_t i = 0; i < ROW_VECTORS; i++) {
        integers is_inner = (columns_of(i) > 0) & (columns_of(i) < LK_MAP_SIDE - 1);
        floats sums[LK_GRADIENT_PRODUCTS][3] = {0};
        floats errors = {0};
        floats energies = {0};
        for (size_t y = 1; y < LK_MAP_SIDE - 1; y++) {
            size_t at = y * LK_MAP_SIDE + i * LK_MAP_WIDTH;
            floats across = (cells_at(fixed, at + 1) - cells_at(fixed, at - 1) +
                             cells_at(moved, at + 1) - cells_at(moved, at - 1)) /
                            4;
            floats down = (cells_at(fixed, at + LK_MAP_SIDE) - cells_at(fixed, at - LK_MAP_SIDE) +
                           cells_at(moved, at + LK_MAP_SIDE) - cells_at(moved, at - LK_MAP_SIDE)) /
                          4;
            floats ours = cells_at(fixed, at);
            floats theirs = cells_at(moved, at);
            floats error = ours - theirs;
            floats inside = choose(is_inner, cells_at(&overlay->inside, at), (floats){0});
            floats weight = inside * 4 / (4 + error * error);
            const floats products[LK_GRADIENT_PRODUCTS] = {
                weight * across * across, weight * across * down, weight * down * down,
                weight * across * error, weight * down * error};
            errors += inside * error * error;
            energies += inside * (ours * ours + theirs * theirs);
            float place = (float)y - MAP_CENTRE;
            LK_UNROLL
            for (size_t product = 0; product < LK_GRADIENT_PRODUCTS; product++) {
                sums[product][0] += products[product];
                sums[product][1] += products[product] * place;
                sums[product][2] += products[product] * (place * place);
            }
        }
        LK_UNROLL
        for (size_t sum = 0; sum < 3 * (size_t)LK_GRADIENT_PRODUCTS; sum++) {
            ((floats *)found->sums[sum / 3][sum % 3])[i] = sums[sum / 3][sum % 3];
        }
        ((floats *)found->errors)[i] = errors;
        ((floats *)found->energies)[i] = energies;
    }
}

/* Each lane is another tile. */
typedef struct tiles {
    floats cells[LK_MAP_TILE][LK_MAP_TILE];
} tiles;

LK_INLINE void read_tiles(const lk_cell_map *map, size_t first, tiles *read) {
    enum { ACROSS = LK_MAP_SIDE / LK_MAP_TILE };
    LK_UNROLL
    for (size_t y = 0; y < LK_MAP_TILE; y++) {
        LK_UNROLL
        for (size_t lane = 0; lane < LK_MAP_WIDTH; lane += 4) {
            size_t tile = first + lane;
            quad block[4];
            memcpy(block, &map->cells[tile / ACROSS * LK_MAP_TILE + y][tile % ACROSS * LK_MAP_TILE],
                   sizeof block);
            transpose_quads(block);
            LK_UNROLL
            for (size_t x = 0; x < LK_MAP_TILE; x++) {
                ((quad *)&read->cells[y][x])[lane / 4] = block[x];
            }
        }
    }
}

LK_INLINE floats add_up(const floats *values) {
    return (values[0] + values[1]) + (values[2] + values[3]);
}

LK_INLINE floats add_column(const tiles *values, size_t x) {
    return (values->cells[0][x] + values->cells[1][x]) +
           (values->cells[2][x] + values->cells[3][x]);
}

LK_INLINE floats add_tiles(const tiles *values) {
    return (add_column(values, 0) + add_column(values, 1)) +
           (add_column(values, 2) + add_column(values, 3));
}

/* Subtracts the mean, and half of the mean of each column and row, because unrelated pages and
 * screenshots have the same straight lines. The tiny term keeps an empty line from dividing by
 * 0. */
static void keep_detail(tiles *restrict values, const tiles *restrict inside) {
    const float tiny = 1e-6F;
    floats(*cells)[LK_MAP_TILE] = values->cells;
    for (size_t i = 0; i < (size_t)LK_MAP_TILE * LK_MAP_TILE; i++) {
        cells[i / 4][i % 4] *= inside->cells[i / 4][i % 4];
    }
    floats count = add_tiles(inside);
    floats mean = add_tiles(values) / choose(count > 0, count, count + 1);
    for (size_t x = 0; x < LK_MAP_TILE; x++) {
        for (size_t y = 0; y < LK_MAP_TILE; y++) {
            cells[y][x] = (cells[y][x] - mean) * inside->cells[y][x];
        }
        floats column = add_column(values, x) / (2 * add_column(inside, x) + tiny);
        for (size_t y = 0; y < LK_MAP_TILE; y++) {
            cells[y][x] = (cells[y][x] - column) * inside->cells[y][x];
        }
    }
    for (size_t y = 0; y < LK_MAP_TILE; y++) {
        floats row = add_up(cells[y]) / (2 * add_up(inside->cells[y]) + tiny);
        for (size_t x = 0; x < LK_MAP_TILE; x++) {
            cells[y][x] = (cells[y][x] - row) * inside->cells[y][x];
        }
    }
}

static void compare_detail(const lk_cell_map *fixed, const lk_overlay *overlay,
                           lk_detail_sums *found) {
    for (size_t first = 0; first < LK_MAP_TILES; first += LK_MAP_WIDTH) {
        tiles inside;
        tiles ours;
        tiles theirs;
        read_tiles(&overlay->inside, first, &inside);
        read_tiles(fixed, first, &ours);
        read_tiles(&overlay->samples, first, &theirs);
        keep_detail(&ours, &inside);
        keep_detail(&theirs, &inside);
        floats energies[LK_MAP_TILE] = {0};
        floats errors[LK_MAP_TILE] = {0};
        for (size_t y = 0; y < LK_MAP_TILE; y++) {
            for (size_t x = 0; x < LK_MAP_TILE; x++) {
                floats error = ours.cells[y][x] - theirs.cells[y][x];
                energies[x] +=
                    ours.cells[y][x] * ours.cells[y][x] + theirs.cells[y][x] * theirs.cells[y][x];
                errors[x] += error * error;
            }
        }
        *(floats *)(found->cells + first) = add_tiles(&inside);
        *(floats *)(found->energies + first) = add_up(energies);
        *(floats *)(found->errors + first) = add_up(errors);
    }
}

LK_INLINE void use_alignment_kernels(lk_kernels *kernels) {
    kernels->unpack_map = unpack_map;
    kernels->blur_and_pad = blur_and_pad;
    kernels->warp = warp;
    kernels->sum_gradients = sum_gradients;
    kernels->compare_detail = compare_detail;
}

#endif
