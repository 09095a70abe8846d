/* What the kernels of the robust hash's approximate search work on. */
#ifndef LOOKALIKE_KERNELS_PROBE_H
#define LOOKALIKE_KERNELS_PROBE_H

#include "kernels/ones.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LK_LINE_VALUES = 16, LK_PROJECTED_LINES = 12, LK_CODE_BITS = 128, LK_FRONT_BITS = 64 };

/* Signed numbers, whose sums and products wrap. */
typedef uint16_t lk_line __attribute__((vector_size(2 * LK_LINE_VALUES), aligned(32)));

/* One factor for each line of a product. Each is in both halves of its word, so that a plain load
 * spreads it over a vector. */
typedef struct lk_factors {
    uint32_t doubled[LK_PROJECTED_LINES];
} lk_factors;

/* A filter passes if its bits that differ from these weigh at most `most_weight`. A bit counts once
 * for being in `strong`, and again for being in `stronger`. */
typedef struct lk_filter_test {
    uint32_t bits;
    uint32_t strong;
    uint32_t stronger;
    uint32_t most_weight;
} lk_filter_test;

static inline bool lk_filter_passes(const lk_filter_test *test, uint32_t filter) {
    uint32_t differing = filter ^ test->bits;
    return lk_count_ones((uint64_t)(differing & test->stronger) << 32 |
                         (differing & test->strong)) <= test->most_weight;
}

enum { LK_STRETCH_PAIRS = 16, LK_STRETCHES_AHEAD = 24 };

/* From 1 to LK_STRETCH_PAIRS pairs of words, whose second words are filters. */
typedef struct lk_stretch {
    const uint32_t *pairs;
    lk_filter_test test;
    uint16_t count;
    /* The caller's own. */
    uint16_t number;
    /* The answer: a bit for each pair that passes. */
    uint32_t passing;
} lk_stretch;

static inline void lk_stretch_fetch(const lk_stretch *stretch) {
    __builtin_prefetch(stretch->pairs);
    __builtin_prefetch(stretch->pairs + stretch->count);
    __builtin_prefetch(stretch->pairs + 2 * (size_t)stretch->count - 1);
}

/* A wave is strong above the first of these 256ths of the mean size, and stronger above the other.
 */
enum { LK_STRONG_SHARE = 115, LK_STRONGER_SHARE = 307 };

/* For list_least: with its place in its low bits, a size stays under a mask. */
enum { LK_GREATEST_SIZE = 8176 };

static inline int16_t lk_size_level(uint32_t total, uint32_t share) {
    uint32_t level = total * share / (256 * LK_CODE_BITS);
    return (int16_t)(level < INT16_MAX ? level : INT16_MAX);
}

#endif
