#ifndef LOOKALIKE_KERNELS_HASH_AVX2_H
#define LOOKALIKE_KERNELS_HASH_AVX2_H

#include "kernels/picture.h"

/* Compares coefficients, (u, v) at 8 v + u, with their median. The AVX-512 level uses it too:
 * wider rows would only trade comparisons for shuffles. */
uint64_t lk_hash_of_coefficients_avx2(const double coefficients[LK_COEFFICIENTS]);

#endif
