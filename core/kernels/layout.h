/* Where things lie in a sheet of B-bit codes: B planes of the codes' bits, then each code's count
 * of 0 bits, least significant plane first, then one blank plane. docs/kernels.md says why. */
#ifndef LOOKALIKE_KERNELS_LAYOUT_H
#define LOOKALIKE_KERNELS_LAYOUT_H

#include "kernels/sheet.h"

static inline size_t lk_code_bits(size_t code_words) {
    return code_words * 64;
}

/* Planes that hold any number below 2 B. */
static inline size_t lk_count_planes(size_t code_words) {
    return code_words == 1 ? 7 : LK_DISTANCE_PLANES;
}

static inline size_t lk_blank_plane(size_t code_words) {
    return lk_code_bits(code_words) + lk_count_planes(code_words);
}

/* A lane is within the bound if its total T is at least this when ones are rare, and if it is less
 * otherwise. */
static inline uint32_t lk_limit_of(const lk_probe *probe, uint32_t bound) {
    return probe->ones_are_rare
               ? (uint32_t)lk_code_bits(probe->code_words) + probe->rare_count - bound
               : bound + probe->rare_count + 1;
}

#endif
