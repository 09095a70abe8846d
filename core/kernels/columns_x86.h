/* The resize and the first pass of the DCT, with a column in each lane of a vector.
 *
 * The including file first defines `lk_ints`, and `lk_points`, a vector of as many floats. */
#ifndef LOOKALIKE_KERNELS_COLUMNS_X86_H
#define LOOKALIKE_KERNELS_COLUMNS_X86_H

typedef float lk_point;

#include "kernels/dct.h"
#include "kernels/hash_avx2.h"
#include "kernels/resize_x86.h"

static uint64_t phash(const uint8_t *pixels) {
    lk_first_pass first;
    resize(pixels, first.small);
    for (size_t x = 0; x < LK_SMALL_SIDE; x += LK_INTS) {
        lk_points columns[LK_SMALL_SIDE];
        LK_UNROLL
        for (size_t y = 0; y < LK_SMALL_SIDE; y++) {
            columns[y] =
                __builtin_convertvector(load_ints(first.small + y * LK_SMALL_SIDE + x), lk_points);
        }
        lk_points terms[LK_TERMS];
        transform(columns, terms);
        LK_UNROLL
        for (size_t u = 0; u < LK_TERMS; u++) {
            memcpy(&first.terms[u][x], &terms[u], sizeof terms[u]);
        }
    }
    return lk_finish_phash_avx2(&first);
}

#endif
