/* What the kernels that reduce rows of pixels work on. */
#ifndef LOOKALIKE_KERNELS_ROWS_H
#define LOOKALIKE_KERNELS_ROWS_H

#include <stddef.h>
#include <stdint.h>

enum {
    /* Work along a row is serial, so it is done on a band of this many rows, one to a lane. A band
     * is aligned to 32 bytes, and the length of its rows is a multiple of this too. */
    LK_BAND_ROWS = 8,

    /* Of a picture whose sums fit in 31 bits. */
    LK_MAX_AVERAGED_PIXELS = 1 << 23,
    LK_MAX_AVERAGED_SIDE = 128,

    LK_TAP_BLOCK = 16,
    LK_LOW_WEIGHT_BITS = 11,

    LK_PDQ_TERMS = 16,
    LK_PDQ_WORDS = 4,
};

static inline size_t lk_round_up(size_t count, size_t unit) {
    return (count + unit - 1) / unit * unit;
}

/* How a band of sums is averaged along its rows. */
typedef struct lk_averaging {
    size_t width;
    /* The length of the band's rows: more than `width`. */
    size_t stride;
    /* The outputs of a row: a power of two from LK_BAND_ROWS to LK_MAX_AVERAGED_SIDE. */
    size_t side;
    /* The width times the weight that each sum holds; at most LK_MAX_AVERAGED_PIXELS. */
    uint32_t area;
} lk_averaging;

/* Weights of 22 bits in two parts, since vectors multiply 16-bit numbers fastest. */
typedef struct lk_tap_block {
    _Alignas(32) int16_t low[LK_TAP_BLOCK];
    int16_t high[LK_TAP_BLOCK];
} lk_tap_block;

/* A resize to 32 outputs. Output o weighs the inputs from first[o] on, by the `blocks` blocks that
 * begin at taps[o * blocks]. */
typedef struct lk_filter {
    uint32_t first[32];
    size_t blocks;
    lk_tap_block *taps;
} lk_filter;

static inline int32_t lk_filter_weight(const lk_filter *filter, size_t output, size_t tap) {
    const lk_tap_block *block = &filter->taps[output * filter->blocks + tap / LK_TAP_BLOCK];
    return block->high[tap % LK_TAP_BLOCK] * (1 << LK_LOW_WEIGHT_BITS) +
           block->low[tap % LK_TAP_BLOCK];
}

/* A running mean along the rows of a band. Step t adds input t, subtracts input t - window, and
 * divides by divisors[t] to give output t - lead. */
typedef struct lk_box {
    size_t window;
    size_t lead;
    /* The outputs of a row: a multiple of LK_BAND_ROWS. */
    size_t outputs;
    /* The steps, and the length of the band's rows: at least outputs + lead. */
    size_t stride;
    const float *divisors;
    /* Room for window + stride columns of a band, aligned as a band is. */
    float *scratch;
} lk_box;

#endif
