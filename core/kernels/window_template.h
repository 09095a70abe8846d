/* The robust hash's kernels that make a map, and the codes of its windows. Multiplication bounds
 * the speed of `multiply`, division that of `contrast`, and loads the rest. */
#ifndef LOOKALIKE_KERNELS_WINDOW_TEMPLATE_H
#define LOOKALIKE_KERNELS_WINDOW_TEMPLATE_H

#include "kernels/map_vectors.h"

/* Four rows of the product, `vectors` wide. */
LK_INLINE void multiply_block(const float *left, size_t left_stride, size_t depth,
                              const float *right, size_t columns, size_t vectors, float *product) {
    floats sums[4][2] = {0};
    for (size_t k = 0; k < depth; k++) {
        LK_UNROLL
        for (size_t i = 0; i < 4 * vectors; i++) {
            sums[i / vectors][i % vectors] += left[i / vectors * left_stride + k] *
                                              ((const floats *)(right + k * columns))[i % vectors];
        }
    }
    LK_UNROLL
    for (size_t i = 0; i < 4 * vectors; i++) {
        ((floats *)(product + i / vectors * columns))[i % vectors] = sums[i / vectors][i % vectors];
    }
}

static void multiply(const float *left, size_t left_stride, size_t rows, size_t depth,
                     const float *right, size_t columns, float *product) {
    for (size_t row = 0; row < rows; row += 4, left += 4 * left_stride, product += 4 * columns) {
        size_t column = 0;
        for (; columns - column >= 2 * (size_t)LK_MAP_WIDTH; column += 2 * (size_t)LK_MAP_WIDTH) {
            multiply_block(left, left_stride, depth, right + column, columns, 2, product + column);
        }
        if (LK_MAP_WIDTH == 16 && column < columns) {
            multiply_block(left, left_stride, depth, right + column, columns, 1, product + column);
        }
    }
}

enum { REACH = 5, WIDE_SIDE = LK_MAP_SIDE + 2 * REACH };

/* `neighbours` and `present` are a row and its mask, shifted by the neighbours' offset. */
LK_INLINE void add_neighbours(const floats *centres, const float *neighbours, const float *present,
                              float weight, float softness, floats *sums, floats *weights) {
    LK_UNROLL
    for (size_t i = 0; i < ROW_VECTORS; i++) {
        floats difference = centres[i] - ((const floats *)neighbours)[i];
        floats share = weight * ((const floats *)present)[i];
        sums[i] += share * (difference / (magnitude(difference) + softness));
        weights[i] += share;
    }
}

static void contrast(const lk_cell_map *means, float softness, lk_cell_map *contrasts) {
    float wide[LK_MAP_SIDE][WIDE_SIDE] = {0};
    float present[WIDE_SIDE] = {0};
    for (size_t i = 0; i < LK_MAP_SIDE; i++) {
        memcpy(&wide[i][REACH], means->cells[i], sizeof means->cells[i]);
        present[REACH + i] = 1;
    }
    for (int y = 0; y < LK_MAP_SIDE; y++) {
        floats sums[ROW_VECTORS] = {0};
        floats weights[ROW_VECTORS] = {0};
        for (int down = y < REACH ? -y : -REACH; down <= REACH && y + down < LK_MAP_SIDE; down++) {
            for (int across = -REACH; across <= REACH; across++) {
                int square = down * down + across * across;
                if (square > 0 && square <= REACH * (REACH + 1)) {
                    add_neighbours((const floats *)means->cells[y], &wide[y + down][REACH + across],
                                   &present[REACH + across], 1 / (float)(5 + square), softness,
                                   sums, weights);
                }
            }
        }
        for (size_t i = 0; i < ROW_VECTORS; i++) {
            ((floats *)contrasts->cells[y])[i] = sums[i] / weights[i];
        }
    }
}

/* Taylor series and the Chebyshev recurrence keep the bits independent of any maths library. */
static void sine_basis(lk_span span, lk_sine_basis *basis) {
    uint64_t within = 0;
    LK_UNROLL
    for (size_t i = 0; i < ROW_VECTORS; i++) {
        floats offset = ((columns_of(i) + 0.5F) / (float)LK_MAP_SIDE - span.centre) / span.size;
        floats inside = choose(offset * offset < 0.25F, (floats){0} + 1, (floats){0});
        floats angle = 3.14159265F * offset * inside;
        floats square = angle * angle;
        floats even =
            1 + square * (-1.0F / 2 +
                          square * (1.0F / 24 + square * (-1.0F / 720 + square * (1.0F / 40320))));
        floats odd =
            1 + square * (-1.0F / 6 + square * (1.0F / 120 + square * (-1.0F / 5040 +
                                                                       square * (1.0F / 362880))));
        floats twice_cosine = -2 * angle * odd;
        floats values = even * inside;
        floats before = {0};
        within |= (uint64_t)LK_MAP_SIGNS(values != 0) << i * LK_MAP_WIDTH;
        LK_UNROLL
        for (size_t frequency = 0; frequency < LK_FREQUENCIES; frequency++) {
            ((floats *)basis->values[frequency])[i] = values;
            floats next = twice_cosine * values - before;
            before = values;
            values = next;
        }
    }
    basis->first = within != 0 ? (size_t)__builtin_ctzll(within) : 0;
    basis->end = within != 0 ? 64 - (size_t)__builtin_clzll(within) : 0;
}

static void transpose_cells(const float *from, size_t rows, float *to, size_t stride) {
    for (size_t y = 0; y < rows; y += 4) {
        LK_UNROLL
        for (size_t x = 0; x < LK_MAP_SIDE; x += 4) {
            quad block[4];
            LK_UNROLL
            for (size_t i = 0; i < 4; i++) {
                block[i] = *(const quad *)(from + (y + i) * LK_MAP_SIDE + x);
            }
            transpose_quads(block);
            LK_UNROLL
            for (size_t i = 0; i < 4; i++) {
                *(quad *)(to + (x + i) * stride + y) = block[i];
            }
        }
    }
}

static void shear_rows(const lk_spaced_map *from, float slope, lk_cell_map *to) {
    for (int y = 0; y < LK_MAP_SIDE; y++) {
        float place = LK_MAP_SIDE + slope * ((float)y - (LK_MAP_SIDE - 1) / 2.0F);
        const float *cells = (const float *)from + (y * 2 * LK_MAP_SIDE + (int)place);
        float share = place - (float)(int)place;
        LK_UNROLL
        for (size_t i = 0; i < ROW_VECTORS; i++) {
            floats own = ((const floats *)cells)[i];
            ((floats *)to->cells[y])[i] = own + share * (((const floats *)(cells + 1))[i] - own);
        }
    }
}

static uint64_t mark_above(const float *values, float level) {
    uint64_t marks = 0;
    LK_UNROLL
    for (size_t first = 0; first < 64; first += LK_MAP_WIDTH) {
        marks |= (uint64_t)LK_MAP_SIGNS(*(const floats *)(values + first) > level) << first;
    }
    return marks;
}

/* Magnitudes are not negative, so their bit patterns sort as they do. The low bits break ties. */
LK_INLINE void rank_prefix(const lk_coefficients *magnitudes, uint8_t *costs) {
    enum { VECTORS = 32 / LK_MAP_WIDTH, NUMBER_MASK = 31 };
    integers order[VECTORS];
    integers ranks[VECTORS] = {0};
    LK_UNROLL
    for (size_t i = 0; i < VECTORS; i++) {
        floats own = ((const floats *)magnitudes->halves[2 * i / VECTORS])[i % (VECTORS / 2)];
        integers bits = (integers)(own * ((const floats *)LK_PREFIX_TRUST)[i % (VECTORS / 2)]);
        order[i] = (bits & ~NUMBER_MASK) | __builtin_convertvector(columns_of(i), integers);
    }
    int32_t values[32];
    memcpy(values, order, sizeof values);
    LK_UNROLL
    for (size_t bit = 0; bit < LK_PREFIX_BITS; bit++) {
        LK_UNROLL
        for (size_t i = 0; i < VECTORS; i++) {
            ranks[i] -= order[i] >= values[bit / LK_KEY_PAIRS * 16 + bit % LK_KEY_PAIRS];
        }
    }
    uint8_t narrow[32];
    memcpy(values, ranks, sizeof values);
    for (size_t i = 0; i < 32; i++) {
        narrow[i] = (uint8_t)values[i];
    }
    memcpy(costs, narrow, LK_KEY_PAIRS);
    memcpy(costs + LK_KEY_PAIRS, narrow + 16, LK_KEY_PAIRS);
}

static void weigh_window(const lk_coefficients *coefficients, lk_weighted_code *code,
                         uint8_t *costs) {
    enum { LANES = 16, VECTORS = LANES / LK_MAP_WIDTH, COUNT = 2 * LK_COEFFICIENT_PAIRS };
    lk_coefficients magnitudes;
    floats sums[VECTORS] = {0};
    LK_UNROLL
    for (size_t i = 0; i < COUNT / LK_MAP_WIDTH; i++) {
        ((floats *)&magnitudes)[i] = magnitude(((const floats *)coefficients)[i]);
        sums[i % VECTORS] += ((floats *)&magnitudes)[i];
    }
    const quad *quarters = (const quad *)sums;
    quad sum = (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]);
    float mean = ((sum[0] + sum[1]) + (sum[2] + sum[3])) / COUNT;
    LK_UNROLL
    for (size_t half = 0; half < 2; half++) {
        code->bits[half] = mark_above(coefficients->halves[half], 0);
        code->strong[half] = mark_above(magnitudes.halves[half], 0.45F * mean);
        code->stronger[half] = mark_above(magnitudes.halves[half], 1.2F * mean);
    }
    rank_prefix(&magnitudes, costs);
}

LK_INLINE void use_window_kernels(lk_kernels *kernels) {
    kernels->multiply = multiply;
    kernels->contrast = contrast;
    kernels->sine_basis = sine_basis;
    kernels->transpose_cells = transpose_cells;
    kernels->shear_rows = shear_rows;
    kernels->mark_above = mark_above;
    kernels->weigh_window = weigh_window;
}

#endif
