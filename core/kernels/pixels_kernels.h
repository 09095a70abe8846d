/* The verifier's kernels, as loops that the compiler vectorises for each level. They are in whole
 * numbers, so every level gives the same bits. Loads and multipliers bound them. */
#ifndef LOOKALIKE_KERNELS_PIXELS_KERNELS_H
#define LOOKALIKE_KERNELS_PIXELS_KERNELS_H

#include "kernels/inline.h"
#include "kernels/levels.h"

#include <string.h>

static void split_colours(const uint8_t *restrict pixels, size_t count, uint8_t *restrict luma,
                          uint8_t *restrict blue, uint8_t *restrict red) {
    for (size_t x = 0; x < count; x++) {
        uint16_t r = pixels[3 * x];
        uint16_t g = pixels[3 * x + 1];
        uint16_t b = pixels[3 * x + 2];
        luma[x] = (uint8_t)((uint16_t)(77 * r + 150 * g + 29 * b + 128) >> 8);
        blue[x] = (uint8_t)((uint16_t)(128 * b - 43 * r - 85 * g + 32895) >> 8);
        red[x] = (uint8_t)((uint16_t)(128 * r - 107 * g - 21 * b + 32895) >> 8);
    }
}

static void halve_rows(const uint8_t *restrict upper, const uint8_t *restrict lower, size_t count,
                       uint8_t *restrict half) {
    for (size_t x = 0; x < count / 2; x++) {
        uint16_t sum =
            (uint16_t)(upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]);
        half[x] = (uint8_t)((uint16_t)(sum + 2) >> 2);
    }
    if (count % 2 != 0) {
        half[count / 2] = (uint8_t)((upper[count - 1] + lower[count - 1] + 1) >> 1);
    }
}

enum { BLEND_COLUMNS = 32 };

LK_INLINE void blend_columns(const uint8_t *restrict rows, size_t stride, const int16_t *weights,
                             size_t tap_count, size_t width, uint8_t *restrict blend) {
    int32_t sums[BLEND_COLUMNS] = {0};
    for (size_t tap = 0; tap < tap_count; tap++) {
        for (size_t x = 0; x < width; x++) {
            sums[x] += weights[tap] * (int16_t)rows[tap * stride + x];
        }
    }
    for (size_t x = 0; x < width; x++) {
        int32_t value = (sums[x] + (1 << (LK_TAP_BITS - 1))) >> LK_TAP_BITS;
        blend[x] = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
    }
}

#ifndef LK_BLEND_BLOCK
#define LK_BLEND_BLOCK(rows, stride, weights, tap_count, blend)                                    \
    blend_columns(rows, stride, weights, tap_count, BLEND_COLUMNS, blend)
#endif

static void blend_rows(const uint8_t *pixels, size_t width, const lk_taps *taps, uint8_t *blends) {
    for (size_t y = 0; y < taps->output_count; y++, blends += width) {
        const uint8_t *rows = pixels + taps->starts[y] * width;
        const int16_t *weights = taps->weights + y * taps->tap_count;
        if (width < BLEND_COLUMNS) {
            blend_columns(rows, width, weights, taps->tap_count, width, blends);
            continue;
        }
        for (size_t next = 0; next < width; next += BLEND_COLUMNS) {
            size_t x = next + BLEND_COLUMNS <= width ? next : width - BLEND_COLUMNS;
            LK_BLEND_BLOCK(rows + x, width, weights, taps->tap_count, blends + x);
        }
    }
}

enum { BLOCK = 16 };

typedef uint8_t block_row __attribute__((vector_size(BLOCK), aligned(1), may_alias));

/* Four perfect shuffles of the rows. */
LK_INLINE void transpose_block(const uint8_t *from, size_t from_stride, uint8_t *to,
                               size_t to_stride) {
    block_row rows[2][BLOCK];
    LK_UNROLL
    for (size_t i = 0; i < BLOCK; i++) {
        rows[0][i] = *(const block_row *)(from + i * from_stride);
    }
    LK_UNROLL
    for (size_t round = 0; round < 4; round++) {
        const block_row *before = rows[round % 2];
        block_row *after = rows[1 - round % 2];
        LK_UNROLL
        for (size_t i = 0; i < BLOCK / 2; i++) {
            block_row a = before[i];
            block_row b = before[i + BLOCK / 2];
            after[2 * i] = (block_row){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3],
                                       a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
            after[2 * i + 1] = (block_row){a[8],  b[8],  a[9],  b[9],  a[10], b[10], a[11], b[11],
                                           a[12], b[12], a[13], b[13], a[14], b[14], a[15], b[15]};
        }
    }
    LK_UNROLL
    for (size_t i = 0; i < BLOCK; i++) {
        *(block_row *)(to + i * to_stride) = rows[0][i];
    }
}

static void transpose_pixels(const uint8_t *pixels, size_t width, size_t height, uint8_t *turned) {
    if (width < BLOCK || height < BLOCK) {
        for (size_t i = 0; i < width * height; i++) {
            turned[i % width * height + i / width] = pixels[i];
        }
        return;
    }
    for (size_t down = 0; down < height; down += BLOCK) {
        size_t y = down + BLOCK <= height ? down : height - BLOCK;
        for (size_t across = 0; across < width; across += BLOCK) {
            size_t x = across + BLOCK <= width ? across : width - BLOCK;
            transpose_block(pixels + y * width + x, width, turned + x * height + y, height);
        }
    }
}

#ifndef LK_COMPARE_CELLS
static lk_cell_difference compare_cells(const uint8_t *first, const uint8_t *second, size_t count) {
    int32_t energy = 0;
    int32_t bias = 0;
    uint8_t peak = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t most = first[i] > second[i] ? first[i] : second[i];
        uint8_t size = (uint8_t)(most - (first[i] > second[i] ? second[i] : first[i]));
        int16_t excess = (uint8_t)(size - (size > 0));
        peak = size > peak ? size : peak;
        energy += excess * excess;
        bias += (int16_t)(first[i] - second[i]);
    }
    return (lk_cell_difference){(uint32_t)energy, peak, bias};
}
#define LK_COMPARE_CELLS compare_cells
#endif

LK_INLINE void use_pixels_kernels(lk_kernels *kernels) {
    kernels->split_colours = split_colours;
    kernels->halve_rows = halve_rows;
    kernels->blend_rows = blend_rows;
    kernels->transpose_pixels = transpose_pixels;
    kernels->compare_cells = LK_COMPARE_CELLS;
}

#endif
