/* The verifier's kernels, as loops that the compiler vectorises for each level. Every level gives
 * the same bits. Loads and multiplications bound their speed. */
#ifndef LOOKALIKE_KERNELS_VERIFY_TEMPLATE_H
#define LOOKALIKE_KERNELS_VERIFY_TEMPLATE_H

#include "kernels/internal.h"

#include <endian.h>
#include <string.h>

/* ---- The thumbnail model ---- */

/* A first-order (Lucas-Kanade) model of how two thumbnails differ. No float sum crosses lanes. */

/* The value fits 16 bits, and the casts let the compiler use 16-bit lanes. */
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

/* ---- Channels and tiles ---- */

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
        /* Going along several rows at once defeats the CPU's prefetching of the next output's. */
        size_t later = taps->starts[y + (y + 1 < taps->output_count)];
        for (size_t at = taps->starts[y] * width; at < later * width; at += 64) {
            __builtin_prefetch(pixels + at + taps->tap_count * width);
        }
        for (size_t next = 0; next < width; next += BLEND_COLUMNS) {
            size_t x = next + BLEND_COLUMNS <= width ? next : width - BLEND_COLUMNS;
            LK_BLEND_BLOCK(rows + x, width, weights, taps->tap_count, blends + x);
        }
    }
}

enum { WARP_RUN = 64, FRACTION_BITS = 7, ONE = 1 << FRACTION_BITS };

/* In fractions of a pixel. Written so that a NaN becomes 0. */
LK_INLINE int32_t fixed_place(float place, float end) {
    place = place * ONE + 0.5F;
    place = place > 0 ? place : 0;
    return (int32_t)(place < end ? place : end);
}

LK_INLINE uint16_t blend_pair(uint16_t pair, uint16_t fraction) {
    pair = le16toh(pair);
    return (uint16_t)((pair & 0xff) * (ONE - fraction) + (pair >> 8) * fraction);
}

/* Only the loads are in a loop that the compiler cannot vectorise. */
static void warp_row(const uint8_t *pixels, uint32_t width, uint32_t height, const float *map,
                     uint32_t y, uint32_t count, uint8_t *restrict row) {
    const float ends[2] = {(float)(width - 1) * ONE - 1, (float)(height - 1) * ONE - 1};
    const float steps[3] = {map[0], map[3], map[6]};
    float starts[3];
    for (size_t i = 0; i < 3; i++) {
        starts[i] = map[3 * i + 1] * (float)y + map[3 * i + 2];
    }
    for (int32_t left = 0; left < (int32_t)count; left += WARP_RUN) {
        int32_t places[WARP_RUN];
        uint16_t fractions[2][WARP_RUN];
        uint16_t pairs[2][WARP_RUN];
        uint8_t blends[WARP_RUN];
        for (int32_t i = 0; i < WARP_RUN; i++) {
            float x = (float)(left + i);
            float scale = 1 / (steps[2] * x + starts[2]);
            int32_t across = fixed_place((steps[0] * x + starts[0]) * scale, ends[0]);
            int32_t down = fixed_place((steps[1] * x + starts[1]) * scale, ends[1]);
            places[i] = (down >> FRACTION_BITS) * (int32_t)width + (across >> FRACTION_BITS);
            fractions[0][i] = (uint16_t)(across & (ONE - 1));
            fractions[1][i] = (uint16_t)(down & (ONE - 1));
        }
        for (size_t i = 0; i < WARP_RUN; i++) {
            memcpy(&pairs[0][i], pixels + places[i], sizeof **pairs);
            memcpy(&pairs[1][i], pixels + places[i] + width, sizeof **pairs);
        }
        for (size_t i = 0; i < WARP_RUN; i++) {
            int16_t upper = (int16_t)blend_pair(pairs[0][i], fractions[0][i]);
            int16_t rise = (int16_t)(blend_pair(pairs[1][i], fractions[0][i]) - upper);
            int16_t half = (int16_t)(rise * (int16_t)(fractions[1][i] << 8) >> 16);
            blends[i] = (uint8_t)((uint16_t)(upper + 2 * half + ONE / 2 + 1) >> FRACTION_BITS);
        }
        size_t rest = count - (size_t)left;
        memcpy(row + left, blends, rest < WARP_RUN ? rest : WARP_RUN);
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

enum { STRIP = LK_STRIP_TILES * LK_TILE_SIDE };

/* Running results for each column of a row of tiles. */
typedef struct strip {
    int16_t peaks[STRIP];
    int16_t sums[STRIP];
    int16_t least[STRIP];
    int16_t most[STRIP];
} strip;

LK_INLINE int16_t greater(int16_t left, int16_t right) {
    return (int16_t)(left > right ? left : right);
}

LK_INLINE int16_t lesser(int16_t left, int16_t right) {
    return (int16_t)(left < right ? left : right);
}

/* The differences of a row from column `start` on, with one more at each end. */
LK_INLINE void subtract_row(const uint8_t *restrict first, const uint8_t *restrict second,
                            size_t width, size_t start, size_t count, int16_t *restrict row) {
    size_t present = width - start < count ? width - start : count;
    for (size_t x = 0; x < present; x++) {
        row[x + 1] = (int16_t)(first[start + x] - second[start + x]);
    }
    size_t before = start > 0 ? start - 1 : 0;
    size_t after = start + present < width ? start + present : width - 1;
    row[0] = (int16_t)(first[before] - second[before]);
    for (size_t x = present; x <= count; x++) {
        row[x + 1] = (int16_t)(first[after] - second[after]);
    }
}

LK_INLINE void note_range(const uint8_t *restrict first, const uint8_t *restrict second,
                          size_t count, strip *restrict found) {
    for (size_t x = 0; x < count; x++) {
        found->least[x] = lesser(found->least[x], lesser(first[x], second[x]));
        found->most[x] = greater(found->most[x], greater(first[x], second[x]));
    }
}

/* Leaves each pair of columns' results in the place of one. */
LK_INLINE void fold_strip(const strip *restrict from, size_t count, strip *restrict to) {
    for (size_t x = 0; x < count / 2; x++) {
        to->peaks[x] = greater(from->peaks[2 * x], from->peaks[2 * x + 1]);
        to->sums[x] = (int16_t)(from->sums[2 * x] + from->sums[2 * x + 1]);
        to->least[x] = lesser(from->least[2 * x], from->least[2 * x + 1]);
        to->most[x] = greater(from->most[2 * x], from->most[2 * x + 1]);
    }
}

LK_INLINE void compare_strip(const uint8_t *first, const uint8_t *second, size_t width,
                             size_t height, size_t left, size_t top, size_t count, lk_tile *tiles) {
    int16_t blurred[LK_TILE_SIDE + 2][STRIP];
    strip found[2];
    for (size_t x = 0; x < count; x++) {
        found[0].peaks[x] = found[0].sums[x] = found[0].most[x] = 0;
        found[0].least[x] = UINT8_MAX;
    }
    for (size_t i = 0; i < LK_TILE_SIDE + 2; i++) {
        size_t y = top + i > 0 ? top + i - 1 : 0;
        size_t at = (y < height ? y : height - 1) * width;
        int16_t row[STRIP + 2];
        subtract_row(first + at, second + at, width, left, count, row);
        for (size_t x = 0; x < count; x++) {
            blurred[i][x] = (int16_t)(row[x] + 2 * row[x + 1] + row[x + 2]);
        }
        if (i >= 1 && i <= LK_TILE_SIDE) {
            for (size_t x = 0; x < count; x++) {
                found[0].sums[x] = (int16_t)(found[0].sums[x] + row[x + 1]);
            }
            note_range(first + at + left, second + at + left,
                       width - left < count ? width - left : count, found);
        }
    }
    for (size_t i = 0; i < LK_TILE_SIDE; i++) {
        for (size_t x = 0; x < count; x++) {
            int16_t sum = (int16_t)(blurred[i][x] + 2 * blurred[i + 1][x] + blurred[i + 2][x]);
            found[0].peaks[x] = greater(found[0].peaks[x], greater(sum, (int16_t)-sum));
        }
    }
    fold_strip(&found[0], count, &found[1]);
    fold_strip(&found[1], count / 2, &found[0]);
    fold_strip(&found[0], count / 4, &found[1]);
    for (size_t i = 0; i < count / LK_TILE_SIDE; i++) {
        tiles[i] = (lk_tile){(uint8_t)((found[1].peaks[i] + 8) >> 4),
                             (uint8_t)(found[1].most[i] - found[1].least[i]), found[1].sums[i]};
    }
}

static void compare_tiles(const uint8_t *first, const uint8_t *second, size_t width, size_t height,
                          lk_tile *tiles) {
    size_t padded = (width + LK_TILE_SIDE - 1) / LK_TILE_SIDE * LK_TILE_SIDE;
    for (size_t top = 0; top < height; top += LK_TILE_SIDE) {
        /* A thumbnail's rows are short, so a constant width makes them faster. */
        if (width == 2 * LK_FLOW_SIDE) {
            compare_strip(first, second, 2 * LK_FLOW_SIDE, height, 0, top, 2 * LK_FLOW_SIDE, tiles);
            tiles += width / LK_TILE_SIDE;
            continue;
        }
        for (size_t left = 0; left < padded; left += STRIP) {
            size_t count = padded - left < STRIP ? padded - left : STRIP;
            compare_strip(first, second, width, height, left, top, count, tiles);
            tiles += count / LK_TILE_SIDE;
        }
    }
}

/* From column -1 to column `count`, rounded. */
LK_INLINE void blur_row(const uint8_t *restrict row, size_t stride, size_t count,
                        int16_t *restrict blurred) {
    int16_t columns[STRIP + 4];
    const uint8_t *upper = row - stride - 2;
    for (size_t x = 0; x < count + 4; x++) {
        columns[x] = (int16_t)(upper[x] + 2 * upper[stride + x] + upper[2 * stride + x]);
    }
    for (size_t x = 0; x < count + 2; x++) {
        blurred[x] = lk_shift_down(columns[x] + 2 * columns[x + 1] + columns[x + 2] + 8, 4);
    }
}

/* `side` is a constant at each call, so that the loops over it unroll. */
LK_INLINE void measure_strip(const uint8_t *first, const uint8_t *second, size_t stride,
                             size_t side, size_t count, lk_moments *moments) {
    int16_t a[LK_TILE_SIDE + 2][STRIP + 2];
    int16_t b[LK_TILE_SIDE + 2][STRIP + 2];
    int32_t sums[LK_MOMENTS][STRIP];
    for (size_t y = 0; y < side + 2; y++) {
        blur_row(first + y * stride - stride, stride, count, a[y]);
        blur_row(second + y * stride - stride, stride, count, b[y]);
    }
    for (size_t x = 0; x < count; x++) {
        int32_t column[LK_MOMENTS] = {0};
        LK_UNROLL
        for (size_t y = 1; y <= side; y++) {
            int16_t ours = a[y][x + 1];
            int16_t theirs = b[y][x + 1];
            int16_t curve =
                (int16_t)(a[y][x] + a[y][x + 2] + a[y - 1][x + 1] + a[y + 1][x + 1] + b[y][x] +
                          b[y][x + 2] + b[y - 1][x + 1] + b[y + 1][x + 1] - 4 * (ours + theirs));
            column[LK_SUM_A] += ours;
            column[LK_SUM_B] += theirs;
            column[LK_SUM_L] += curve;
            column[LK_SUM_AA] += ours * ours;
            column[LK_SUM_BB] += theirs * theirs;
            column[LK_SUM_LL] += curve * curve;
            column[LK_SUM_AB] += ours * theirs;
            column[LK_SUM_DL] += (int16_t)(ours - theirs) * curve;
        }
        LK_UNROLL
        for (size_t i = 0; i < LK_MOMENTS; i++) {
            sums[i][x] = column[i];
        }
    }
    for (size_t tile = 0; tile < count / side; tile++) {
        LK_UNROLL
        for (size_t i = 0; i < LK_MOMENTS; i++) {
            int32_t sum = 0;
            for (size_t x = 0; x < side; x++) {
                sum += sums[i][tile * side + x];
            }
            moments[tile].sums[i] = sum;
        }
    }
}

static void measure_tiles(const uint8_t *first, const uint8_t *second, size_t stride, size_t side,
                          size_t count, lk_moments *moments) {
    for (size_t left = 0; left < count * side; left += STRIP) {
        size_t width = count * side - left < STRIP ? count * side - left : STRIP;
        if (side == LK_TILE_SIDE) {
            measure_strip(first + left, second + left, stride, LK_TILE_SIDE, width,
                          moments + left / side);
        } else {
            measure_strip(first + left, second + left, stride, LK_TILE_SIDE / 2, width,
                          moments + left / side);
        }
    }
}

LK_INLINE void use_verify_kernels(lk_kernels *kernels) {
    kernels->split_colours = split_colours;
    kernels->halve_rows = halve_rows;
    kernels->blend_rows = blend_rows;
    kernels->warp_row = warp_row;
    kernels->transpose_pixels = transpose_pixels;
    kernels->compare_tiles = compare_tiles;
    kernels->expand_flow = expand_flow;
    kernels->flow_residual = flow_residual;
    kernels->measure_tiles = measure_tiles;
    kernels->compare_cells = LK_COMPARE_CELLS;
}

#endif
