#ifndef LOOKALIKE_KERNELS_ONES_H
#define LOOKALIKE_KERNELS_ONES_H

#include <stdint.h>

/* Without an instruction for it, the compiler's built-in would be a library call. */
static inline uint32_t lk_count_ones(uint64_t word) {
#if defined(__POPCNT__) || defined(__aarch64__)
    return (uint32_t)__builtin_popcountll(word);
#else
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    word = (word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f;
    return (uint32_t)(word * 0x0101010101010101 >> 56);
#endif
}

#endif
