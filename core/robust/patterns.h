/* The sets of waves that make a reference's keys and filters. */
#ifndef LOOKALIKE_ROBUST_PATTERNS_H
#define LOOKALIKE_ROBUST_PATTERNS_H

#include "kernels/probe.h"
#include "robust/code.h"

enum {
    /* These have few waves across, so a cut across changes little of them. */
    LK_UPRIGHT_PATTERNS = 3,
    LK_PATTERNS = LK_UPRIGHT_PATTERNS + 2,
    /* Two of them settle the mirrorings, and are then no part of the key. */
    LK_PATTERN_WAVES = 18,
    LK_PATTERN_KEY_BITS = LK_PATTERN_WAVES - 2,
    /* All the waves are among the first so many pairs. */
    LK_FRONT_PAIRS = LK_FRONT_BITS / 2,
};

/* What each pattern takes from a code. The extract of an exclusive or is the exclusive or of the
 * extracts. */
typedef union lk_extract {
    struct {
        uint32_t filters[LK_PATTERNS];
        uint16_t keys[LK_PATTERNS];
    };
    uint64_t __attribute__((vector_size(16))) halves[2];
} lk_extract;

typedef struct lk_patterns {
    /* For each hex digit of a front, the extract of each of its values. A code and its mirror
     * images have the same. */
    lk_extract digits[16][16];
    /* The bits of a front that are in each filter: see lk_filter_of. */
    uint64_t filter_bits[LK_PATTERNS];
    /* For each bit of a front: 0 if the key depends on it, or else all ones. */
    uint16_t unkeyed[LK_PATTERNS][LK_FRONT_BITS];
} lk_patterns;

/* They are worked out once, by the first caller. */
const lk_patterns *lk_patterns_get(void);

/* The first LK_FRONT_PAIRS bits of each half, side by side. */
static inline uint64_t lk_code_front(const uint64_t *code, bool transposed) {
    return (uint32_t)code[transposed] | code[!transposed] << LK_FRONT_PAIRS;
}

/* The second half's coarse waves lie over the first half's fine ones, and no place is in both. */
static inline uint32_t lk_filter_of(const lk_patterns *patterns, size_t pattern, uint64_t front) {
    front &= patterns->filter_bits[pattern];
    uint32_t second = (uint32_t)(front >> LK_FRONT_PAIRS);
    return (uint32_t)front | second << 16 | second >> 16;
}

static inline lk_extract lk_extract_of(const lk_patterns *patterns, uint64_t front) {
    lk_extract extract = {.halves = {{0}}};
#pragma GCC unroll 16
    for (size_t digit = 0; digit < 16; digit++) {
        const lk_extract *part = &patterns->digits[digit][front >> 4 * digit & 0xf];
        extract.halves[0] ^= part->halves[0];
        extract.halves[1] ^= part->halves[1];
    }
    return extract;
}

/* The extract of a front that has only this bit. */
static inline const lk_extract *lk_extract_of_bit(const lk_patterns *patterns, size_t bit) {
    return &patterns->digits[bit / 4][1U << bit % 4];
}

#endif
