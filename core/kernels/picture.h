/* The numbers that define the pHash and the quality of a thumbnail, for the hash kernels. */
#ifndef LOOKALIKE_KERNELS_PICTURE_H
#define LOOKALIKE_KERNELS_PICTURE_H

#include <stddef.h>
#include <stdint.h>

enum {
    LK_SIDE = 64,
    LK_SMALL_SIDE = 32,
    /* DCT terms kept on each axis. */
    LK_TERMS = 8,
    LK_COEFFICIENTS = LK_TERMS * LK_TERMS,

    /* Inputs read on each side of an output's centre. */
    LK_TAPS = 6,
    LK_WEIGHT_BITS = 22,

    LK_STEPS_PER_QUALITY = 90,
    LK_BEST_QUALITY = 100,
    /* Once the steps between neighbours add up to this, the rest of a picture cannot matter. */
    LK_ENOUGH_STEPS = LK_STEPS_PER_QUALITY * LK_BEST_QUALITY,
    /* Rows between looks at that total. Their steps fit in 16-bit lanes. */
    LK_QUALITY_BAND = 8,
    /* (d * LK_STEP_SCALE) >> 16 equals d * 100 / 255 for every d up to 255. */
    LK_STEP_SCALE = 25701,
};

/* A coefficient this near the median gives a 0 bit, since rounding noise would decide it. */
#define LK_MEDIAN_MARGIN 1e-6

/* Pillow's Lanczos weights for 64 inputs and 32 outputs: tap k of output o weighs inputs 2 o - k
 * and 2 o + 1 + k, and inputs outside the picture count as 0. The three outputs nearest each edge
 * lose inputs, so their weights are scaled differently. */
static inline const int32_t *lk_lanczos_weights(size_t output) {
    static const int32_t weights[4][LK_TAPS] = {
        {1978344, 600549, -295331, -150679, 66728, 16350},
        {1844147, 559811, -275298, -140458, 62201, 15241},
        {1879209, 570455, -280532, -143129, 63384, 15531},
        {1872276, 568350, -279497, -142601, 63150, 15473},
    };
    size_t from_edge = output < LK_SMALL_SIDE / 2 ? output : LK_SMALL_SIDE - 1 - output;
    return weights[from_edge < 3 ? from_edge : 3];
}

/* Rounds and clamps a sum of weighted pixels, which is negative if its top bit is set. */
static inline uint8_t lk_pixel_of_sum(uint32_t sum) {
    sum += 1U << (LK_WEIGHT_BITS - 1);
    uint32_t pixel = sum > INT32_MAX ? 0 : sum >> LK_WEIGHT_BITS;
    return (uint8_t)(pixel > 255 ? 255 : pixel);
}

static inline uint32_t lk_quality_of_steps(uint32_t steps) {
    return steps < LK_ENOUGH_STEPS ? steps / LK_STEPS_PER_QUALITY : LK_BEST_QUALITY;
}

/* Turns bits where coefficient (u, v) is worth 2^(8 v + u), the order in which the second pass of
 * the DCT yields them, into a hash, where it is worth 2^(63 - 8 u - v). That is a reflection of an
 * 8 x 8 square in its antidiagonal, done as swaps of 4 x 4, 2 x 2 and 1 x 1 corners. */
static inline uint64_t lk_hash_of_bits(uint64_t bits) {
    uint64_t moved = (bits ^ (bits >> 36)) & 0x000000000f0f0f0f;
    bits ^= moved | moved << 36;
    moved = (bits ^ (bits >> 18)) & 0x0000333300003333;
    bits ^= moved | moved << 18;
    moved = (bits ^ (bits >> 9)) & 0x0055005500550055;
    return bits ^ (moved | moved << 9);
}

#endif
