/* Aligns one map with another, and measures the distance between them.
 *
 * Alignment is Lucas-Kanade: damped Gauss-Newton steps on the six parameters of an affine map.
 * Cells are reweighted by their error (Cauchy weights), so a caption does not pull the rest out of
 * line. */
#include "kernels/kernels.h"
#include "robust/internal.h"

#include <math.h>
#include <stddef.h>

enum { MOST_STEPS = 5, UNKNOWNS = 6, LAST = LK_MAP_SIDE - 1 };

/* ---- Alignment ---- */

static const float CENTRE = LAST / 2.0F;

/* The weight of each neighbour in a blur that removes the detail that the coarser map cannot
 * hold. */
static float blur_for(float scale) {
    float share = 0.1F * (scale * scale - 1);
    return share < 0 ? 0 : share > 0.33F ? 0.33F : share;
}

static void blur_and_pad(const lk_cell_map *map, const lk_affine *affine, lk_padded_map *padded) {
    lk_kernels_brief()->blur_and_pad(map, blur_for(affine->x[0]), blur_for(affine->y[1]), padded);
}

/* The sum of a product times two of (x, y, 1), which are numbered 0 to 2. */
static double moment(const lk_gradient_sums *found, size_t product, size_t first, size_t second) {
    const float *columns = found->sums[product][(first == 1) + (second == 1)];
    float sum = 0;
    for (size_t x = 0; x < LK_MAP_SIDE; x++) {
        float place = (float)x - CENTRE;
        sum += columns[x] * ((first == 0 ? place : 1) * (second == 0 ? place : 1));
    }
    return sum;
}

static bool is_unrelated(const lk_gradient_sums *found, int steps) {
    float error = 0;
    float energy = 0;
    for (size_t x = 0; x < LK_MAP_SIDE; x++) {
        error += found->errors[x];
        energy += found->energies[x];
    }
    return error > (steps == 0 ? 0.7F : 0.5F) * energy;
}

/* Gauss-Jordan elimination. The damping keeps the equations positive definite, so they need no
 * pivoting. The verifier's solver rounds differently, and would change distances. */
static void solve(const lk_gradient_sums *found, float step[UNKNOWNS]) {
    double rows[UNKNOWNS][UNKNOWNS + 1];
    for (size_t i = 0; i < UNKNOWNS; i++) {
        for (size_t j = 0; j <= i; j++) {
            rows[i][j] = rows[j][i] = moment(found, LK_ACROSS_ACROSS + i / 3 + j / 3, i % 3, j % 3);
        }
        rows[i][i] += i % 3 == 2 ? 5 : 500;
        rows[i][UNKNOWNS] = moment(found, LK_ACROSS_ERROR + i / 3, i % 3, 2);
    }
    for (size_t i = 0; i < UNKNOWNS; i++) {
        for (size_t j = 0; j < UNKNOWNS; j++) {
            double factor = j != i ? rows[j][i] / rows[i][i] : 0;
            for (size_t k = i; k <= UNKNOWNS; k++) {
                rows[j][k] -= factor * rows[i][k];
            }
        }
    }
    for (size_t i = 0; i < UNKNOWNS; i++) {
        step[i] = (float)(rows[i][UNKNOWNS] / rows[i][i]);
    }
}

static void apply(const float step[UNKNOWNS], float row[3]) {
    float across = row[0];
    float down = row[1];
    for (size_t i = 0; i < 3; i++) {
        row[i] += across * step[i] + down * step[3 + i];
    }
}

static bool is_plausible(float scale, float shear, float shift) {
    return scale > 0.25F && scale < 4 && fabsf(shear) < 0.25F * scale &&
           fabsf(shift) < LK_MAP_SIDE * scale;
}

/* About how far a typical cell moves. */
static float length_of(const float step[UNKNOWNS]) {
    return (fabsf(step[0]) + fabsf(step[1]) + fabsf(step[3]) + fabsf(step[4])) * LK_MAP_SIDE / 4 +
           fabsf(step[2]) + fabsf(step[5]);
}

bool lk_align(const lk_cell_map *fixed, const lk_cell_map *moving, lk_affine *affine,
              lk_overlay *overlay) {
    const lk_kernels *kernels = lk_kernels_brief();
    const lk_affine start = *affine;
    lk_padded_map padded;
    blur_and_pad(moving, affine, &padded);
    kernels->warp(&padded, affine, overlay);
    for (int steps = 0; steps < MOST_STEPS; steps++) {
        lk_gradient_sums found;
        kernels->sum_gradients(fixed, overlay, &found);
        if (is_unrelated(&found, steps)) {
            break;
        }
        float step[UNKNOWNS];
        solve(&found, step);
        if (length_of(step) < 0.04F) {
            break;
        }
        apply(step, affine->x);
        apply(step, affine->y);
        if (!is_plausible(affine->x[0], affine->x[1] - start.x[1], affine->x[2]) ||
            !is_plausible(affine->y[1], affine->y[0] - start.y[0], affine->y[2])) {
            return false;
        }
        kernels->warp(&padded, affine, overlay);
    }
    return true;
}

float lk_unaligned_share(const lk_cell_map *fixed, const lk_cell_map *moving,
                         const lk_affine *affine) {
    lk_padded_map padded;
    lk_overlay overlay;
    blur_and_pad(moving, affine, &padded);
    lk_kernels_brief()->warp(&padded, affine, &overlay);
    float errors[LK_MAP_SIDE] = {0};
    float energies[LK_MAP_SIDE] = {0};
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            float ours = fixed->cells[y][x];
            float theirs = overlay.samples.cells[y][x];
            errors[x] += overlay.inside.cells[y][x] * (ours - theirs) * (ours - theirs);
            energies[x] += overlay.inside.cells[y][x] * (ours * ours + theirs * theirs);
        }
    }
    float error = 1;
    float energy = 1;
    for (size_t x = 0; x < LK_MAP_SIDE; x++) {
        error += errors[x];
        energy += energies[x];
    }
    return error / energy;
}

/* ---- Distance ---- */

/* The distance is the share of the detail that differs, tile by tile. Each tile is normalised by
 * its own energy, so that a strong outline cannot outweigh what lies inside it. */

/* Sums over the cells of a tile that overlap. */
typedef struct tile_sums {
    float cells;
    float energy;
    float error;
} tile_sums;

enum { TILES_ACROSS = LK_MAP_SIDE / LK_MAP_TILE, TILE_CELLS = LK_MAP_TILE * LK_MAP_TILE };

static float at_most(float limit, float value) {
    return value < limit ? value : limit;
}

/* `noise` is the energy of a cell that is attributed to rounding and re-encoding. */
static float share_of(tile_sums found, float noise) {
    return at_most(1, found.error / (found.energy + noise * found.cells));
}

/* The edges count less, since captions, logos and stamps are usually there. */
static float weight_of_line(size_t line) {
    static const float WEIGHTS[TILES_ACROSS] = {0.35F, 0.7F, 1, 1, 1, 1, 0.7F, 0.35F};
    return WEIGHTS[line];
}

/* 0 for a photograph, rising to 1 for a drawing. */
static float strictness_of(uint32_t flatness) {
    enum { PHOTOGRAPH = 90, DRAWING = 160 };
    return flatness <= PHOTOGRAPH
               ? 0
               : at_most(1, (float)(flatness - PHOTOGRAPH) / (DRAWING - PHOTOGRAPH));
}

lk_mismatch lk_overlay_mismatch(const lk_cell_map *fixed, const lk_overlay *overlay,
                                uint32_t flatness) {
    /* A prior: part of a tile counts as differing, so that a pair with little detail is never a
     * close match. */
    float differing = 0.3F;
    float compared = 0.3F;
    float worst = 0;
    lk_detail_sums sums;
    lk_kernels_brief()->compare_detail(fixed, overlay, &sums);
    for (size_t i = 0; i < LK_MAP_TILES; i++) {
        tile_sums found = {sums.cells[i], sums.energies[i], sums.errors[i]};
        if (found.cells == 0) {
            continue;
        }
        float place = at_most(weight_of_line(i % TILES_ACROSS), weight_of_line(i / TILES_ACROSS)) *
                      found.cells / TILE_CELLS;
        float weight = place * found.energy / (found.energy + 1.5F * found.cells);
        differing += weight * share_of(found, 0.4F);
        compared += weight;
        float alone = place * share_of(found, 4);
        worst = alone > worst ? alone : worst;
    }
    /* Different slides, signs and dialogs are mostly the same template, so for drawings one
     * differing tile is enough. */
    float local = at_most(1, 1.6F * strictness_of(flatness) * worst);
    float mean = differing / compared;
    return (lk_mismatch){(uint32_t)(LK_UNRELATED * mean + 0.5F),
                         (uint32_t)(LK_UNRELATED * (local > mean ? local : mean) + 0.5F)};
}
