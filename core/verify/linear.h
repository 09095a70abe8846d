/* Weighted least squares in a few unknowns, by the normal equations. */
#ifndef LOOKALIKE_VERIFY_LINEAR_H
#define LOOKALIKE_VERIFY_LINEAR_H

#include "kernels/inline.h"

#include <stddef.h>

enum { LK_MOST_UNKNOWNS = 8 };

typedef float lk_terms __attribute__((vector_size(4 * LK_MOST_UNKNOWNS)));

typedef struct lk_least_squares {
    /* Row i holds the products with term i, and the row after the last term's, with the target. */
    lk_terms sums[LK_MOST_UNKNOWNS + 1];
} lk_least_squares;

/* `size` is a constant at each call, so that the loop unrolls. */
LK_INLINE void lk_least_squares_add(lk_least_squares *fit, size_t size, const lk_terms *terms,
                                    float target, float weight) {
    lk_terms weighted = weight * *terms;
    LK_UNROLL
    for (size_t row = 0; row < size; row++) {
        fit->sums[row] += (*terms)[row] * weighted;
    }
    fit->sums[size] += target * weighted;
}

/* `damping`, above 0, pulls each unknown towards 0, and spares the need for pivots. */
static inline void lk_least_squares_solve(const lk_least_squares *fit, size_t size, float damping,
                                          float *unknowns) {
    double rows[LK_MOST_UNKNOWNS][LK_MOST_UNKNOWNS + 1];
    for (size_t i = 0; i < size; i++) {
        for (size_t j = i; j <= size; j++) {
            rows[i][j] = (double)fit->sums[j][i] + (i == j ? damping : 0);
        }
    }
    /* The matrix is symmetric, so its upper triangle is enough. */
    for (size_t i = 0; i < size; i++) {
        double inverse = 1 / rows[i][i];
        for (size_t j = i + 1; j < size; j++) {
            for (size_t k = j; k <= size; k++) {
                rows[j][k] -= rows[i][j] * inverse * rows[i][k];
            }
        }
        rows[i][i] = inverse;
    }
    for (size_t i = size; i-- > 0;) {
        for (size_t j = i + 1; j < size; j++) {
            rows[i][size] -= rows[i][j] * rows[j][size];
        }
        rows[i][size] *= rows[i][i];
        unknowns[i] = (float)rows[i][size];
    }
}

#endif
