/* Both passes of the DCT, with a column or a row in each lane of a vector.
 *
 * The including file first defines `lk_doubles`, and later the functions declared here. */
#ifndef LOOKALIKE_KERNELS_DCT_SQUARE_H
#define LOOKALIKE_KERNELS_DCT_SQUARE_H

typedef double lk_point;
typedef lk_doubles lk_points;

#include "kernels/dct.h"

#include <string.h>

enum { LK_DOUBLES = sizeof(lk_doubles) / sizeof(double) };

LK_INLINE lk_doubles load_as_doubles(const int32_t *numbers);
LK_INLINE void transpose(const lk_doubles rows[LK_DOUBLES], lk_doubles columns[LK_DOUBLES]);

/* Coefficient (u, v) goes to coefficients[8 v + u]. */
static void find_coefficients(const int32_t small[LK_SMALL_SIDE * LK_SMALL_SIDE],
                              double coefficients[LK_COEFFICIENTS]) {
    lk_doubles rows[LK_TERMS / LK_DOUBLES][LK_SMALL_SIDE];
    for (size_t x = 0; x < LK_SMALL_SIDE; x += LK_DOUBLES) {
        lk_doubles columns[LK_SMALL_SIDE];
        LK_UNROLL
        for (size_t y = 0; y < LK_SMALL_SIDE; y++) {
            columns[y] = load_as_doubles(small + y * LK_SMALL_SIDE + x);
        }
        lk_doubles terms[LK_TERMS];
        transform(columns, terms);
        LK_UNROLL
        for (size_t u = 0; u < LK_TERMS; u += LK_DOUBLES) {
            transpose(terms + u, rows[u / LK_DOUBLES] + x);
        }
    }
    for (size_t u = 0; u < LK_TERMS; u += LK_DOUBLES) {
        lk_doubles terms[LK_TERMS];
        transform(rows[u / LK_DOUBLES], terms);
        LK_UNROLL
        for (size_t v = 0; v < LK_TERMS; v++) {
            memcpy(coefficients + v * LK_TERMS + u, &terms[v], sizeof terms[v]);
        }
    }
}

#endif
