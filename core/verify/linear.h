/* Weighted least squares in a few unknowns, by the normal equations. */
#ifndef LOOKALIKE_VERIFY_LINEAR_H
#define LOOKALIKE_VERIFY_LINEAR_H

#include <stddef.h>

/* One more than is ever solved for, so that a row is a whole number of vectors. */
enum { LK_MOST_UNKNOWNS = 8 };

typedef struct lk_least_squares {
    size_t size;
    /* Row `size` holds the products with the target. */
    float sums[LK_MOST_UNKNOWNS][LK_MOST_UNKNOWNS];
} lk_least_squares;

/* `terms` has LK_MOST_UNKNOWNS. */
static inline void lk_least_squares_add(lk_least_squares *restrict fit, const float *restrict terms,
                                        float target, float weight) {
    for (size_t row = 0; row <= fit->size; row++) {
        float factor = weight * (row < fit->size ? terms[row] : target);
        for (size_t column = 0; column < LK_MOST_UNKNOWNS; column++) {
            fit->sums[row][column] += factor * terms[column];
        }
    }
}

/* `damping`, above 0, pulls each unknown towards 0, and spares the need for pivots. */
static inline void lk_least_squares_solve(const lk_least_squares *fit, float damping,
                                          float *unknowns) {
    size_t size = fit->size;
    double rows[LK_MOST_UNKNOWNS][LK_MOST_UNKNOWNS];
    for (size_t i = 0; i < size; i++) {
        for (size_t j = 0; j <= size; j++) {
            rows[i][j] = (double)fit->sums[j][i] + (i == j ? damping : 0);
        }
    }
    for (size_t i = 0; i < size; i++) {
        for (size_t j = 0; j < size; j++) {
            double factor = j != i ? rows[j][i] / rows[i][i] : 0;
            for (size_t k = i; k <= size; k++) {
                rows[j][k] -= factor * rows[i][k];
            }
        }
    }
    for (size_t i = 0; i < size; i++) {
        unknowns[i] = (float)(rows[i][size] / rows[i][i]);
    }
}

#endif
