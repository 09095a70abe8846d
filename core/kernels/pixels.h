/* What the verifier's kernels work on. docs/verification.md defines the terms. */
#ifndef LOOKALIKE_KERNELS_PIXELS_H
#define LOOKALIKE_KERNELS_PIXELS_H

#include <stddef.h>
#include <stdint.h>

enum { LK_TAP_BITS = 14 };

/* A resampling filter along one axis. Output i is the weighted sum of `tap_count` inputs from
 * `starts[i]` on. Its weights add up to 2^LK_TAP_BITS. */
typedef struct lk_taps {
    size_t output_count;
    size_t tap_count;
    const uint32_t *starts;
    const int16_t *weights;
} lk_taps;

typedef struct lk_cell_difference {
    /* The sum of the squares of the differences, each less 1 for rounding. */
    uint32_t energy;
    uint32_t peak;
    /* The sum of the first's cells less that of the second's. */
    int32_t bias;
} lk_cell_difference;

enum { LK_TILE_SIDE = 8, LK_STRIP_TILES = 32 };

/* How two channels differ in a tile of 8 x 8 pixels. */
typedef struct lk_tile {
    /* The greatest difference, after a blur of 3 x 3. */
    uint8_t peak;
    /* From the darkest pixel in either to the lightest. */
    uint8_t range;
    /* The first's pixels less the second's. */
    int16_t sum;
} lk_tile;

/* Sums over a tile of two blurred lumas, a and b, and of l, the Laplacian of a + b. */
enum {
    LK_SUM_A,
    LK_SUM_B,
    LK_SUM_L,
    LK_SUM_AA,
    LK_SUM_BB,
    LK_SUM_LL,
    LK_SUM_AB,
    /* Of (a - b) l. */
    LK_SUM_DL,
    LK_MOMENTS,
};

typedef struct lk_moments {
    int32_t sums[LK_MOMENTS];
} lk_moments;

/* The outermost pixels only serve as neighbours. */
enum { LK_MOMENTS_MARGIN = 2 };

/* Two thumbnails are halved and blurred, in quarters of a level. The difference of the two is then
 * modelled by these terms of their mean, which are 0 in the outermost cells. */
enum {
    LK_FLOW_SIDE = 32,
    LK_FLOW_CELLS = LK_FLOW_SIDE * LK_FLOW_SIDE,
    LK_FLOW_INNER_CELLS = (LK_FLOW_SIDE - 2) * (LK_FLOW_SIDE - 2),
};
enum {
    /* A constant, the mean less mid-grey, and its square. */
    LK_FLOW_OFFSET,
    LK_FLOW_GAIN,
    LK_FLOW_GAMMA,
    /* The slopes, and those times the place, which is -1 and 1 at the picture's sides. */
    LK_FLOW_ACROSS,
    LK_FLOW_DOWN,
    LK_FLOW_WIDEN,
    LK_FLOW_HEIGHTEN,
    /* The Laplacian. */
    LK_FLOW_BLUR,
    LK_FLOW_TERMS,
};

typedef struct lk_flow_terms {
    /* The difference comes after the terms. */
    _Alignas(32) int16_t cells[LK_FLOW_TERMS + 1][LK_FLOW_CELLS];
    int32_t products[LK_FLOW_TERMS + 1][LK_FLOW_TERMS + 1];
    /* Of the inner cells, those with no slope to speak of. */
    uint32_t flat_count;
} lk_flow_terms;

#endif
