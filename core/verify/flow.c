#include "verify/flow.h"

#include "kernels/kernels.h"
#include "verify/linear.h"

#include <math.h>

/* The root mean square of the change that the curve of brightness makes, in quarters of a level. */
static float curve_size(const lk_flow_terms *terms, const float *factors) {
    float energy = 0;
    for (size_t i = LK_FLOW_OFFSET; i <= LK_FLOW_GAMMA; i++) {
        for (size_t j = LK_FLOW_OFFSET; j <= LK_FLOW_GAMMA; j++) {
            energy += factors[i] * factors[j] * (float)terms->products[i][j];
        }
    }
    return sqrtf(fabsf(energy) / LK_FLOW_INNER_CELLS);
}

lk_flow lk_fit_flow(const uint8_t *first, const uint8_t *second) {
    const lk_kernels *kernels = lk_kernels_brief();
    lk_flow_terms terms;
    kernels->expand_flow(first, second, &terms);
    lk_least_squares fit = {0};
    for (size_t i = 0; i <= LK_FLOW_TERMS; i++) {
        for (size_t j = 0; j < LK_FLOW_TERMS; j++) {
            fit.sums[i][j] = (float)terms.products[i][j];
        }
    }
    float factors[LK_FLOW_TERMS];
    lk_least_squares_solve(&fit, LK_FLOW_TERMS, 4 * LK_FLOW_INNER_CELLS, factors);
    float left = (float)terms.products[LK_FLOW_TERMS][LK_FLOW_TERMS];
    for (size_t i = 0; i < LK_FLOW_TERMS; i++) {
        left -= factors[i] * (float)terms.products[LK_FLOW_TERMS][i];
    }
    /* A slope is taken over two cells, and a level is four units. */
    float slopes = ((float)terms.products[LK_FLOW_ACROSS][LK_FLOW_ACROSS] +
                    (float)terms.products[LK_FLOW_DOWN][LK_FLOW_DOWN]) /
                   4;
    float zooms[2] = {factors[LK_FLOW_WIDEN] / 8, factors[LK_FLOW_HEIGHTEN] / 8};
    float moves[2] = {2 * factors[LK_FLOW_ACROSS] / LK_FLOW_SIDE,
                      2 * factors[LK_FLOW_DOWN] / LK_FLOW_SIDE};
    return (lk_flow){.affine = {{1 + zooms[0], 0, moves[0] - zooms[0] / 2},
                                {0, 1 + zooms[1], moves[1] - zooms[1] / 2}},
                     .misfit = left / (slopes + 16 * LK_FLOW_INNER_CELLS),
                     .peak = kernels->flow_residual(&terms, factors) / 4,
                     /* A cell is four pixels. */
                     .blur = 4 * fabsf(factors[LK_FLOW_BLUR]),
                     .shift = curve_size(&terms, factors) / 4,
                     .flatness = (float)terms.flat_count / LK_FLOW_INNER_CELLS};
}
