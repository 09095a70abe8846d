/* The keypoint kernels, as loops that the compiler vectorises for each level. No float sum crosses
 * lanes, so every level gives the same bits. Loads bound their speed. */
#ifndef LOOKALIKE_KERNELS_KEYPOINTS_TEMPLATE_H
#define LOOKALIKE_KERNELS_KEYPOINTS_TEMPLATE_H

#include "kernels/internal.h"

#include <string.h>

/* ---- The scale space ---- */

LK_INLINE size_t filled_width(const lk_scale_level *level) {
    return (level->width + LK_LEVEL_BLOCK - 1) / LK_LEVEL_BLOCK * (size_t)LK_LEVEL_BLOCK;
}

LK_INLINE uint16_t weighted(int samples, uint16_t weight) {
    return (uint16_t)((uint32_t)(uint16_t)samples * weight >> 16);
}

LK_INLINE void filter(const uint16_t *const *taps, lk_blur blur, size_t count,
                      uint16_t *restrict filtered) {
    /* Makes up for the four products, which are rounded down. */
    enum { ROUNDING = 2 };
    for (size_t x = 0; x < count; x++) {
        filtered[x] = (uint16_t)(weighted(taps[3][x], blur.weights[0]) +
                                 weighted(taps[2][x] + taps[4][x], blur.weights[1]) +
                                 weighted(taps[1][x] + taps[5][x], blur.weights[2]) +
                                 weighted(taps[0][x] + taps[6][x], blur.weights[3]) + ROUNDING);
    }
}

static void blur_level(const lk_scale_level *level, const lk_blur *blur, uint16_t *scratch,
                       uint16_t *blurred) {
    enum { TAPS = 2 * LK_BLUR_REACH + 1 };
    size_t count = filled_width(level);
    for (size_t y = 0; y < level->height; y++) {
        const uint16_t *down[TAPS];
        const uint16_t *across[TAPS];
        for (size_t tap = 0; tap < TAPS; tap++) {
            size_t row = y + tap < LK_BLUR_REACH ? 0 : y + tap - LK_BLUR_REACH;
            row = row < level->height ? row : level->height - 1;
            down[tap] = level->samples + row * level->stride;
            across[tap] = scratch + tap - LK_BLUR_REACH;
        }
        filter(down, *blur, count, scratch);
        for (size_t i = 0; i < LK_BLUR_REACH; i++) {
            *(scratch - 1 - i) = scratch[0];
            scratch[level->width + i] = scratch[level->width - 1];
        }
        filter(across, *blur, count, blurred + y * level->stride);
    }
}

/* The determinant of the Hessian, less a share of its trace squared, which makes it negative along
 * an edge. The finite differences of a blurred level fit 16 bits. */
static void respond_row(const lk_scale_level *level, size_t y, float gain,
                        float *restrict responses) {
    const uint16_t *row = level->samples + y * level->stride;
    const uint16_t *above = row - level->stride;
    const uint16_t *below = row + level->stride;
    for (ptrdiff_t x = 0, count = (ptrdiff_t)filled_width(level); x < count; x++) {
        float across = (int16_t)(row[x - 1] + row[x + 1] - 2 * row[x]);
        float down = (int16_t)(above[x] + below[x] - 2 * row[x]);
        float mixed = (int16_t)(above[x - 1] + below[x + 1] - above[x + 1] - below[x - 1]);
        float trace = across + down;
        responses[x] = gain * (across * down - 0.0625F * mixed * mixed - 0.08F * trace * trace);
    }
}

LK_INLINE float greater(float left, float right) {
    return left > right ? left : right;
}

LK_INLINE float greatest_of_three(const float *row, ptrdiff_t x) {
    return greater(greater(row[x - 1], row[x]), row[x + 1]);
}

LK_INLINE float greatest_of_nine(const float *const *rows, ptrdiff_t x) {
    return greater(greater(greatest_of_three(rows[0], x), greatest_of_three(rows[1], x)),
                   greatest_of_three(rows[2], x));
}

/* Before AVX2, vectors cannot shift each lane by its own count. */
static const uint32_t LANE_BITS[LK_PEAK_MARGIN] = {
    1U << 0,  1U << 1,  1U << 2,  1U << 3,  1U << 4,  1U << 5,  1U << 6,  1U << 7,
    1U << 8,  1U << 9,  1U << 10, 1U << 11, 1U << 12, 1U << 13, 1U << 14, 1U << 15,
    1U << 16, 1U << 17, 1U << 18, 1U << 19, 1U << 20, 1U << 21, 1U << 22, 1U << 23,
    1U << 24, 1U << 25, 1U << 26, 1U << 27, 1U << 28, 1U << 29, 1U << 30, 1U << 31};

/* Few places pass their 10 nearest neighbours, so only those tests are vectorised. */
static size_t list_peaks(const lk_response_rows *responses, size_t from, size_t end, float least,
                         uint16_t *columns) {
    const float *above = responses->rows[1][0];
    const float *row = responses->rows[1][1];
    const float *below = responses->rows[1][2];
    const float *finer = responses->rows[0][1];
    const float *coarser = responses->rows[2][1];
    size_t count = 0;
    for (ptrdiff_t start = (ptrdiff_t)from; start < (ptrdiff_t)end; start += LK_PEAK_MARGIN) {
        uint32_t passed = 0;
        for (ptrdiff_t i = 0; i < LK_PEAK_MARGIN; i++) {
            ptrdiff_t x = start + i;
            float before = greater(greater(greatest_of_three(above, x), greater(row[x - 1], least)),
                                   greater(finer[x], coarser[x]));
            float after = greater(greatest_of_three(below, x), row[x + 1]);
            passed |= -(uint32_t)((row[x] > before) & (row[x] >= after)) & LANE_BITS[i];
        }
        /* Most runs have at most two, so those are written without a branch. */
        size_t listed = count;
        count += lk_count_ones(passed);
        do {
            LK_UNROLL
            for (size_t i = 0; i < 2; i++, passed &= passed - 1) {
                columns[listed++] = (uint16_t)(start + __builtin_ctz(passed | 1U << 31));
            }
        } while (passed != 0);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count && columns[i] < end; i++) {
        ptrdiff_t x = columns[i];
        columns[kept] = (uint16_t)x;
        kept += row[x] > greater(greatest_of_nine(responses->rows[0], x),
                                 greatest_of_nine(responses->rows[2], x));
    }
    return kept;
}

/* ---- Patches ---- */

LK_INLINE float clamped(float value, float most) {
    value = value > 0 ? value : 0;
    return value < most ? value : most;
}

static void ring_harmonics(const lk_scale_level *level, float x, float y, float radius,
                           lk_harmonics *harmonics) {
    enum { SAMPLES = LK_SPOKES * LK_RINGS, QUARTER = LK_SPOKES / 4 };
    static const float COSINES[LK_SPOKES] = {
        1,  0.92387953F,  0.70710678F,  0.38268343F,  0, -0.38268343F, -0.70710678F, -0.92387953F,
        -1, -0.92387953F, -0.70710678F, -0.38268343F, 0, 0.38268343F,  0.70710678F,  0.92387953F};
    /* Short of the last sample, so that each place has one after it. */
    float right = (float)level->width - 1.01F;
    float bottom = (float)level->height - 1.01F;
    float reach[LK_RINGS];
    for (int ring = 0; ring < LK_RINGS; ring++) {
        reach[ring] = radius * ((float)(ring + 1) / LK_RINGS);
    }
    float across[SAMPLES];
    float down[SAMPLES];
    for (size_t spoke = 0; spoke < LK_SPOKES; spoke++) {
        float cosine = COSINES[spoke];
        float sine = COSINES[(spoke + 3 * QUARTER) % LK_SPOKES];
        for (size_t ring = 0; ring < LK_RINGS; ring++) {
            across[spoke * LK_RINGS + ring] = x + reach[ring] * cosine;
            down[spoke * LK_RINGS + ring] = y + reach[ring] * sine;
        }
    }
    int32_t places[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++) {
        across[i] = clamped(across[i], right);
        down[i] = clamped(down[i], bottom);
    }
    for (size_t i = 0; i < SAMPLES; i++) {
        int32_t column = (int32_t)across[i];
        int32_t row = (int32_t)down[i];
        places[i] = row * (int32_t)level->stride + column;
        across[i] -= (float)column;
        down[i] -= (float)row;
    }
    uint16_t upper[2 * SAMPLES];
    uint16_t lower[2 * SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++) {
        memcpy(&upper[2 * i], level->samples + places[i], 2 * sizeof *upper);
        memcpy(&lower[2 * i], level->samples + places[i] + level->stride, 2 * sizeof *lower);
    }
    float samples[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++) {
        float top = (float)upper[2 * i] + across[i] * (float)(upper[2 * i + 1] - upper[2 * i]);
        float base = (float)lower[2 * i] + across[i] * (float)(lower[2 * i + 1] - lower[2 * i]);
        samples[i] = top + down[i] * (base - top);
    }
    typedef float rings __attribute__((vector_size(LK_RINGS * sizeof(float))));
    rings spokes[LK_SPOKES];
    memcpy(spokes, samples, sizeof spokes);
    LK_UNROLL
    for (size_t order = 0; order < LK_HARMONICS; order++) {
        rings real = {0};
        rings imaginary = {0};
        /* Opposite spokes have equal weights in an even order, and opposite ones in an odd. */
        LK_UNROLL
        for (size_t spoke = 0; spoke < LK_SPOKES / 2; spoke++) {
            rings opposite = spokes[spoke + LK_SPOKES / 2];
            rings both = order % 2 == 0 ? spokes[spoke] + opposite : spokes[spoke] - opposite;
            real += both * COSINES[order * spoke % LK_SPOKES];
            imaginary += both * COSINES[(order * spoke + 3 * QUARTER) % LK_SPOKES];
        }
        memcpy(harmonics->real[order], &real, sizeof real);
        memcpy(harmonics->imaginary[order], &imaginary, sizeof imaginary);
    }
}

/* ---- Matching ---- */

static size_t list_near_poses(const lk_pose_columns *poses, size_t from, size_t end,
                              const lk_pose *sought, float reach, uint16_t *listed) {
    const lk_pose own = *sought;
    size_t count = 0;
    for (size_t start = from; start < end; start += LK_PEAK_MARGIN) {
        uint32_t passed = 0;
        for (size_t i = 0; i < LK_PEAK_MARGIN; i++) {
            float x = poses->x[start + i] - own.x;
            float y = poses->y[start + i] - own.y;
            float across = poses->across[start + i] - own.across;
            float down = poses->down[start + i] - own.down;
            bool is_near =
                (x * x + y * y <= reach * reach) &
                (across * across + down * down <= 0.25F * poses->size[start + i] * own.size);
            passed |= -(uint32_t)is_near & LANE_BITS[i];
        }
        for (; passed != 0 && start + (size_t)__builtin_ctz(passed) < end; passed &= passed - 1) {
            listed[count++] = (uint16_t)(start + (size_t)__builtin_ctz(passed));
        }
    }
    return count;
}

LK_INLINE void use_keypoint_kernels(lk_kernels *kernels) {
    kernels->blur_level = blur_level;
    kernels->respond_row = respond_row;
    kernels->list_peaks = list_peaks;
    kernels->ring_harmonics = ring_harmonics;
    kernels->list_near_poses = list_near_poses;
}

#endif
