/* The keypoint kernels against their definitions. */
#include "check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const lk_blur BLUR = {{21176, 15291, 5758, 1131}};

/* With no more room round it than the kernels may read. */
static uint16_t *allocate_samples(size_t count) {
    return (uint16_t *)lk_allocate((count + 2 * (size_t)LK_LEVEL_BLOCK) * sizeof(uint16_t)) +
           LK_LEVEL_BLOCK;
}

static void free_samples(uint16_t *samples) {
    free(samples - LK_LEVEL_BLOCK);
}

static int clamp(int value, uint32_t length) {
    return value < 0 ? 0 : value >= (int)length ? (int)length - 1 : value;
}

static int sample(const lk_scale_level *level, int x, int y) {
    return level->samples[clamp(y, level->height) * (int)level->stride + clamp(x, level->width)];
}

static int filtered(const int *taps) {
    int64_t sum = 2 + ((int64_t)taps[LK_BLUR_REACH] * BLUR.weights[0] >> 16);
    for (int i = 1; i <= LK_BLUR_REACH; i++) {
        sum += (int64_t)(taps[LK_BLUR_REACH - i] + taps[LK_BLUR_REACH + i]) * BLUR.weights[i] >> 16;
    }
    return (int)sum;
}

static bool check_blur(const lk_scale_level *level, const lk_scale_level *blurred) {
    enum { TAPS = 2 * LK_BLUR_REACH + 1 };
    bool passed = true;
    for (int i = 0; i < (int)(level->width * level->height); i++) {
        int x = i % (int)level->width;
        int y = i / (int)level->width;
        int across[TAPS];
        for (int column = 0; column < TAPS; column++) {
            int down[TAPS];
            for (int row = 0; row < TAPS; row++) {
                down[row] = sample(level, x + column - LK_BLUR_REACH, y + row - LK_BLUR_REACH);
            }
            across[column] = filtered(down);
        }
        passed &= sample(blurred, x, y) == filtered(across);
    }
    return passed;
}

static bool check_responses(const lk_kernels *kernels, const lk_scale_level *level) {
    float *responses = lk_allocate(level->stride * sizeof *responses);
    bool passed = true;
    for (int y = 1; y + 1 < (int)level->height; y++) {
        kernels->respond_row(level, (size_t)y, 0.3F, responses);
        for (int x = 1; x + 1 < (int)level->width; x++) {
            int twice = 2 * sample(level, x, y);
            float across = (float)(sample(level, x - 1, y) + sample(level, x + 1, y) - twice);
            float down = (float)(sample(level, x, y - 1) + sample(level, x, y + 1) - twice);
            float mixed = (float)(sample(level, x - 1, y - 1) + sample(level, x + 1, y + 1) -
                                  sample(level, x + 1, y - 1) - sample(level, x - 1, y + 1));
            float trace = across + down;
            passed &=
                responses[x] == 0.3F * (across * down - mixed / 16 * mixed - 0.08F * trace * trace);
        }
    }
    free(responses);
    return passed;
}

/* Its values are few, so that there are ties. */
static bool check_peaks(const lk_kernels *kernels, size_t width) {
    enum { FROM = 3, LEAST = 56 };
    uint64_t state = width;
    float *rows[9];
    lk_response_rows responses;
    for (size_t i = 0; i < 9; i++) {
        rows[i] = lk_allocate((width + LK_PEAK_MARGIN) * sizeof(float));
        for (size_t x = 0; x < width + LK_PEAK_MARGIN; x++) {
            rows[i][x] = (float)(lk_random(&state) % (i == 4 ? 64 : 58));
        }
        responses.rows[i / 3][i % 3] = rows[i];
    }
    uint16_t *columns = lk_allocate((width + LK_PEAK_MARGIN) * sizeof *columns);
    size_t count = kernels->list_peaks(&responses, FROM, width, LEAST, columns);
    size_t expected = 0;
    bool passed = true;
    for (size_t x = FROM; x < width; x++) {
        bool is_peak = rows[4][x] > LEAST;
        for (size_t near = 0; near < 27; near++) {
            float other = rows[near / 3][x + near % 3 - 1];
            is_peak &= near >= 13 && near < 18 ? rows[4][x] >= other : rows[4][x] > other;
        }
        passed &= !is_peak || (expected < count && columns[expected++] == x);
    }
    free(columns);
    for (size_t i = 0; i < 9; i++) {
        free(rows[i]);
    }
    return passed && expected == count;
}

static double interpolated(const lk_scale_level *level, double x, double y) {
    x = fmin(fmax(x, 0), level->width - 1.01);
    y = fmin(fmax(y, 0), level->height - 1.01);
    double sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        int column = (int)x + corner % 2;
        int row = (int)y + corner / 2;
        sum += sample(level, column, row) * (1 - fabs(x - column)) * (1 - fabs(y - row));
    }
    return sum;
}

/* The rings reach past the edges of the smaller levels. */
static bool check_harmonics(const lk_kernels *kernels, const lk_scale_level *level) {
    const float x = 7.3F;
    const float y = (float)level->height - 5.6F;
    const float radius = 13.1F;
    lk_kernels plain;
    lk_kernels_fill(&plain, LK_LEVEL_PLAIN);
    lk_harmonics found;
    lk_harmonics found_plain;
    kernels->ring_harmonics(level, x, y, radius, &found);
    plain.ring_harmonics(level, x, y, radius, &found_plain);
    bool passed = true;
    for (int i = 0; i < LK_HARMONICS * LK_RINGS; i++) {
        int order = i / LK_RINGS;
        int ring = i % LK_RINGS;
        double reach = (double)radius * (ring + 1) / LK_RINGS;
        double real = 0;
        double imaginary = 0;
        for (int spoke = 0; spoke < LK_SPOKES; spoke++) {
            double angle = 2 * M_PI * spoke / LK_SPOKES;
            double value = interpolated(level, x + reach * cos(angle), y + reach * sin(angle));
            real += value * cos(order * angle);
            imaginary += value * sin(order * angle);
        }
        passed &=
            hypot(found.real[order][ring] - real, found.imaginary[order][ring] - imaginary) < 1;
        passed &= found.real[order][ring] == found_plain.real[order][ring] &&
                  found.imaginary[order][ring] == found_plain.imaginary[order][ring];
    }
    return passed;
}

/* In whole numbers, so that no rounding decides a pose. */
static bool check_near_poses(const lk_kernels *kernels) {
    enum { FROM = 7, END = LK_MAX_FEATURES - 3 };
    lk_pose_columns poses = {0};
    uint64_t state = 1;
    uint16_t expected[LK_MAX_FEATURES];
    size_t count = 0;
    for (size_t i = 0; i < LK_MAX_FEATURES; i++) {
        int values[5];
        for (size_t part = 0; part < 5; part++) {
            values[part] = i >= END ? 4 : (int)(lk_random(&state) % 9);
        }
        poses.x[i] = (float)values[0];
        poses.y[i] = (float)values[1];
        poses.size[i] = (float)values[2];
        poses.across[i] = (float)values[3];
        poses.down[i] = (float)values[4];
        expected[count] = (uint16_t)i;
        count +=
            i >= FROM && i < END && hypot(values[0] - 3, values[1] - 4) < 3.5 &&
            (values[3] - 5) * (values[3] - 5) + (values[4] - 2) * (values[4] - 2) <= 2 * values[2];
    }
    uint16_t listed[LK_MAX_FEATURES];
    return count > 20 &&
           kernels->list_near_poses(&poses, FROM, END, &(lk_pose){3, 4, 8, 5, 2}, 3.5F, listed) ==
               count &&
           memcmp(listed, expected, count * sizeof *listed) == 0;
}

void lk_check_keypoints(const char *name, const lk_kernels *kernels) {
    static const uint32_t SIZES[][2] = {{16, 16}, {17, 40}, {47, 18}, {96, 33}, {1024, 16}};
    bool passed[4] = {true, true, true, true};
    for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
        uint32_t stride = (SIZES[i][0] + LK_LEVEL_BLOCK - 1) / LK_LEVEL_BLOCK * LK_LEVEL_BLOCK;
        size_t count = (size_t)stride * SIZES[i][1];
        lk_scale_level level = {allocate_samples(count), SIZES[i][0], SIZES[i][1], stride};
        lk_scale_level blurred = {allocate_samples(count), level.width, level.height, stride};
        uint16_t *scratch = allocate_samples(stride);
        /* Black and white strain the sums most. */
        uint64_t state = i;
        for (size_t at = 0; at < count; at++) {
            level.samples[at] = (uint16_t)(lk_random(&state) % 2 * 255 << LK_LEVEL_BITS);
        }
        kernels->blur_level(&level, &BLUR, scratch, blurred.samples);
        passed[0] &= check_blur(&level, &blurred);
        passed[1] &= check_responses(kernels, &blurred);
        passed[2] &= check_peaks(kernels, level.width);
        passed[3] &= check_harmonics(kernels, &blurred);
        free_samples(scratch);
        free_samples(blurred.samples);
        free_samples(level.samples);
    }
    lk_report(name, "blur_level", passed[0]);
    lk_report(name, "respond_row", passed[1]);
    lk_report(name, "list_peaks", passed[2]);
    lk_report(name, "ring_harmonics", passed[3]);
    lk_report(name, "list_near_poses", check_near_poses(kernels));
}
