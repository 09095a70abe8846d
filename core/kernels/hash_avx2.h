/* On x86 the DCT is first taken in floats, which halves its work. A hash needs only to know which
 * 32 coefficients are the greatest. If the middle two estimates lie further apart than both can be
 * wrong, they tell. Otherwise, for about one photograph in 200, the plain kernel decides.
 *
 * With e = 2^-24: the first pass folds whole numbers exactly, and its term 0 is exact. Its other
 * terms are sums of products whose sizes add up to under 5,300, with at most 10 roundings on any
 * path, so each is within 53,000 e. The second pass weighs 32 of those by at most 2, which makes
 * 0.21, and its own 13 roundings on 64 x 5,300 add 0.27. Of the exact terms 0, which reach 16,320,
 * it weighs only differences, for 0.21 in all. So an estimate is within 0.5. */
#ifndef LOOKALIKE_KERNELS_HASH_AVX2_H
#define LOOKALIKE_KERNELS_HASH_AVX2_H

#include "kernels/picture.h"

/* Twice that, and far more than LK_MEDIAN_MARGIN to spare. */
#define LK_TELLING_GAP 1.25

typedef struct lk_first_pass {
    _Alignas(64) int32_t small[LK_SMALL_SIDE * LK_SMALL_SIDE];
    /* Term u of each column. */
    float terms[LK_TERMS][LK_SMALL_SIDE];
} lk_first_pass;

/* The second pass, and the median. The AVX-512 level uses it too: it has only eight rows. */
uint64_t lk_finish_phash_avx2(const lk_first_pass *first);

#endif
