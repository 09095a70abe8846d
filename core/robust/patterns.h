/* The sets of waves that make a reference's keys and filters. */
#ifndef LOOKALIKE_ROBUST_PATTERNS_H
#define LOOKALIKE_ROBUST_PATTERNS_H

#include "robust/code.h"

enum {
    /* These have few waves across, so a cut across changes little of them. */
    LK_UPRIGHT_PATTERNS = 3,
    LK_PATTERNS = LK_UPRIGHT_PATTERNS + 2,
    /* Two of them settle the mirrorings, and are then no part of the key. */
    LK_PATTERN_WAVES = 18,
    LK_PATTERN_KEY_BITS = LK_PATTERN_WAVES - 2,
    /* All the waves are among the first so many pairs. */
    LK_FRONT_PAIRS = 32,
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

/* For each hex digit of a front, the extract of each of its values. */
typedef struct lk_extractor {
    lk_extract digits[16][16];
} lk_extractor;

typedef struct lk_patterns {
    /* The same for a code and its mirror images. */
    lk_extractor unmirrored;
    /* Filters only, as they lie: for the marks of strong waves. */
    lk_extractor as_they_lie;
    /* The bits of a front that each key depends on. */
    uint8_t key_waves[LK_PATTERNS][LK_PATTERN_WAVES];
} lk_patterns;

/* They are worked out once, by the first caller. */
const lk_patterns *lk_patterns_get(void);

/* The first LK_FRONT_PAIRS bits of each half, side by side. */
static inline uint64_t lk_code_front(const uint64_t *code, bool transposed) {
    return (uint32_t)code[transposed] | code[!transposed] << LK_FRONT_PAIRS;
}

static inline lk_extract lk_extract_of(const lk_extractor *extractor, uint64_t front) {
    lk_extract extract = {.halves = {{0}}};
#pragma GCC unroll 16
    for (size_t digit = 0; digit < 16; digit++) {
        const lk_extract *part = &extractor->digits[digit][front >> 4 * digit & 0xf];
        extract.halves[0] ^= part->halves[0];
        extract.halves[1] ^= part->halves[1];
    }
    return extract;
}

/* The extract of a front that has only this bit. */
static inline const lk_extract *lk_extract_of_bit(const lk_extractor *extractor, size_t bit) {
    return &extractor->digits[bit / 4][1U << bit % 4];
}

#endif
