/* The kernels of the first-order model of two thumbnails, as loops of fixed length that the
 * compiler vectorises for each level. Lanes never meet in floats, so every level gives the same
 * bits. */
#ifndef LOOKALIKE_KERNELS_FLOW_KERNELS_H
#define LOOKALIKE_KERNELS_FLOW_KERNELS_H

#include "kernels/inline.h"
#include "kernels/levels.h"

#include <string.h>

/* The value fits 16 bits, and saying so keeps the lanes that narrow. */
LK_INLINE int16_t lk_shift_down(int value, int bits) {
    return (int16_t)((int16_t)value >> bits);
}

LK_INLINE void halve_and_blur(const uint8_t *restrict pixels, int16_t *restrict blurred) {
    enum { SIDE = LK_FLOW_SIDE, WIDE = 2 * SIDE };
    int16_t half[LK_FLOW_CELLS + 2 * SIDE];
    int16_t down[LK_FLOW_CELLS + 2];
    for (size_t y = 0; y < SIDE; y++) {
        const uint8_t *row = pixels + 2 * y * WIDE;
        for (size_t x = 0; x < SIDE; x++) {
            uint16_t pairs[2];
            memcpy(&pairs[0], row + 2 * x, sizeof *pairs);
            memcpy(&pairs[1], row + WIDE + 2 * x, sizeof *pairs);
            half[(y + 1) * SIDE + x] = (int16_t)((pairs[0] & 0xff) + (pairs[0] >> 8) +
                                                 (pairs[1] & 0xff) + (pairs[1] >> 8));
        }
    }
    memcpy(half, half + SIDE, SIDE * sizeof *half);
    memcpy(half + LK_FLOW_CELLS + SIDE, half + LK_FLOW_CELLS, SIDE * sizeof *half);
    down[0] = down[LK_FLOW_CELLS + 1] = 0;
    for (size_t i = 0; i < LK_FLOW_CELLS; i++) {
        down[i + 1] = (int16_t)(half[i] + 2 * half[i + SIDE] + half[i + WIDE]);
    }
    for (size_t i = 0; i < LK_FLOW_CELLS; i++) {
        blurred[i] = lk_shift_down(down[i] + 2 * down[i + 1] + down[i + 2] + 8, 4);
    }
    for (size_t i = 0; i < LK_FLOW_CELLS; i += SIDE) {
        blurred[i] = (int16_t)((3 * down[i + 1] + down[i + 2] + 8) >> 4);
        blurred[i + SIDE - 1] = (int16_t)((down[i + SIDE - 1] + 3 * down[i + SIDE] + 8) >> 4);
    }
}

/* Returns how many of the row's inner cells are flat. The outermost two are masked to 0. */
LK_INLINE uint16_t expand_row(const int16_t *restrict means, const int16_t *restrict differences,
                              size_t y, lk_flow_terms *restrict terms) {
    enum { SIDE = LK_FLOW_SIDE, MID_GREY = 512, UNIT = 256, FLAT_SLOPE = 4 };
    uint16_t flat = 0;
    int16_t row_place = (int16_t)(2 * y + 1 - SIDE);
    for (size_t x = 0; x < SIDE; x++) {
        size_t at = y * SIDE + x;
        int16_t place = (int16_t)(2 * (uint16_t)x + 1 - SIDE);
        int16_t inner = (int16_t) - ((uint16_t)((uint16_t)x - 1) < SIDE - 2);
        int16_t level = (int16_t)((means[at] - MID_GREY) & inner);
        int16_t across = (int16_t)((means[at + 1] - means[at - 1]) & inner);
        int16_t down = (int16_t)((means[at + SIDE] - means[at - SIDE]) & inner);
        int16_t around =
            (int16_t)(means[at + 1] + means[at - 1] + means[at + SIDE] + means[at - SIDE]);
        terms->cells[LK_FLOW_OFFSET][at] = (int16_t)(UNIT & inner);
        terms->cells[LK_FLOW_GAIN][at] = level;
        terms->cells[LK_FLOW_GAMMA][at] = lk_shift_down((level >> 2) * (level >> 2), 5);
        terms->cells[LK_FLOW_ACROSS][at] = across;
        terms->cells[LK_FLOW_DOWN][at] = down;
        terms->cells[LK_FLOW_WIDEN][at] = lk_shift_down(across * place + 16, 5);
        terms->cells[LK_FLOW_HEIGHTEN][at] = lk_shift_down(down * row_place + 16, 5);
        terms->cells[LK_FLOW_BLUR][at] = (int16_t)((around - 4 * means[at]) & inner);
        terms->cells[LK_FLOW_TERMS][at] = (int16_t)(differences[at] & inner);
        flat = (uint16_t)(flat + (((uint16_t)(across + FLAT_SLOPE) <= 2 * FLAT_SLOPE) &
                                  ((uint16_t)(down + FLAT_SLOPE) <= 2 * FLAT_SLOPE)));
    }
    return flat - 2;
}

/* `row` is a constant at each call, so that its sums stay in registers. No cell's size is over
 * 1,024, so they fit. */
LK_INLINE void multiply_terms(size_t row, lk_flow_terms *terms) {
    int32_t sums[LK_FLOW_TERMS + 1] = {0};
    for (size_t at = 0; at < LK_FLOW_CELLS; at++) {
        LK_UNROLL
        for (size_t column = 0; column <= row; column++) {
            sums[column] += terms->cells[row][at] * terms->cells[column][at];
        }
    }
    LK_UNROLL
    for (size_t column = 0; column <= row; column++) {
        terms->products[row][column] = terms->products[column][row] = sums[column];
    }
}

static void expand_flow(const uint8_t *first, const uint8_t *second, lk_flow_terms *terms) {
    int16_t means[LK_FLOW_CELLS];
    int16_t differences[LK_FLOW_CELLS];
    halve_and_blur(first, means);
    halve_and_blur(second, differences);
    for (size_t at = 0; at < LK_FLOW_CELLS; at++) {
        int16_t ours = means[at];
        means[at] = lk_shift_down(ours + differences[at], 1);
        differences[at] = (int16_t)(ours - differences[at]);
    }
    terms->flat_count = 0;
    for (size_t y = 1; y < LK_FLOW_SIDE - 1; y++) {
        terms->flat_count += expand_row(means, differences, y, terms);
    }
    for (size_t i = 0; i <= LK_FLOW_TERMS; i++) {
        memset(terms->cells[i], 0, LK_FLOW_SIDE * sizeof(int16_t));
        memset(terms->cells[i] + LK_FLOW_CELLS - LK_FLOW_SIDE, 0, LK_FLOW_SIDE * sizeof(int16_t));
    }
    LK_UNROLL
    for (size_t row = 0; row <= LK_FLOW_TERMS; row++) {
        multiply_terms(row, terms);
    }
}

static float flow_residual(const lk_flow_terms *terms, const float *factors) {
    int32_t most = 0;
    for (size_t at = 0; at < LK_FLOW_CELLS; at++) {
        float left = terms->cells[LK_FLOW_TERMS][at];
        LK_UNROLL
        for (size_t i = 0; i < LK_FLOW_TERMS; i++) {
            left -= factors[i] * (float)terms->cells[i][at];
        }
        int32_t size = (int32_t)__builtin_fabsf(left);
        most = size > most ? size : most;
    }
    return (float)most;
}

#endif
