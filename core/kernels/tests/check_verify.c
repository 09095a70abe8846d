/* The verifier's kernels against their definitions, on buffers no larger than they need. */
#include "check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Random pixels, and in every other picture only black and white, which strain the sums most. */
typedef struct pair {
    int width;
    int height;
    uint8_t *pixels[2];
} pair;

static pair make_pair(int width, int height) {
    pair made = {width, height, {NULL, NULL}};
    uint64_t state = (uint64_t)width * 1000 + (uint64_t)height;
    for (size_t side = 0; side < 2; side++) {
        made.pixels[side] = lk_allocate((size_t)width * (size_t)height);
        for (int i = 0; i < width * height; i++) {
            uint8_t value = (uint8_t)lk_random(&state);
            made.pixels[side][i] = (width + height) % 2 ? value : (uint8_t)(value % 2 * 255);
        }
    }
    return made;
}

static int clamp(int value, int most) {
    return value < 0 ? 0 : value > most ? most : value;
}

static int at(const pair *both, size_t side, int x, int y) {
    return both->pixels[side][clamp(y, both->height - 1) * both->width + clamp(x, both->width - 1)];
}

/* Sixteen times the blurred pixel. */
static int blurred(const pair *both, size_t side, int x, int y) {
    int sum = 0;
    for (int i = 0; i < 9; i++) {
        sum += (i % 3 == 1 ? 2 : 1) * (i / 3 == 1 ? 2 : 1) *
               at(both, side, x + i % 3 - 1, y + i / 3 - 1);
    }
    return sum;
}

typedef bool pair_check(const lk_kernels *kernels, const pair *both);

static bool check_sizes(const lk_kernels *kernels, pair_check *check) {
    static const int SIZES[][2] = {{1, 1},   {3, 2},   {9, 17},  {15, 40}, {16, 16},  {31, 20},
                                   {32, 13}, {33, 33}, {64, 64}, {64, 19}, {257, 12}, {530, 21}};
    for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
        pair both = make_pair(SIZES[i][0], SIZES[i][1]);
        bool passed = check(kernels, &both);
        free(both.pixels[0]);
        free(both.pixels[1]);
        if (!passed) {
            return lk_mismatch("at %d x %d", both.width, both.height);
        }
    }
    return true;
}

static bool check_split_colours(const lk_kernels *kernels, const pair *both) {
    size_t count = (size_t)(both->width * both->height) / 3;
    uint8_t *split = lk_allocate(3 * count + 1);
    kernels->split_colours(both->pixels[0], count, split, split + count, split + 2 * count);
    bool passed = true;
    for (size_t x = 0; x < count; x++) {
        const uint8_t *colour = both->pixels[0] + 3 * x;
        double luma = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2];
        passed &= fabs(split[x] - luma) < 1.2 &&
                  fabs(split[count + x] - (128 + (colour[2] - luma) / 1.772)) < 1.2 &&
                  fabs(split[2 * count + x] - (128 + (colour[0] - luma) / 1.402)) < 1.2;
    }
    free(split);
    return passed;
}

static bool check_halve_rows(const lk_kernels *kernels, const pair *both) {
    uint8_t *half = lk_allocate((size_t)(both->width + 1) / 2);
    kernels->halve_rows(both->pixels[0], both->pixels[1], (size_t)both->width, half);
    bool passed = true;
    for (int x = 0; x < both->width; x += 2) {
        int sum =
            at(both, 0, x, 0) + at(both, 0, x + 1, 0) + at(both, 1, x, 0) + at(both, 1, x + 1, 0);
        passed &= half[x / 2] == (sum + 2) / 4;
    }
    free(half);
    return passed;
}

static bool check_blend_rows(const lk_kernels *kernels, const pair *both) {
    static const int16_t WEIGHTS[] = {-2000, 9000, 11384, -2500, 500, 16000, 384, 0, 0, 0};
    size_t width = (size_t)both->width;
    size_t count = both->height < 5 ? (size_t)both->height : 4 + width % 2;
    const uint32_t starts[2] = {0, (uint32_t)((size_t)both->height - count)};
    uint8_t *blends = lk_allocate(2 * width);
    kernels->blend_rows(both->pixels[0], width, &(lk_taps){2, count, starts, WEIGHTS}, blends);
    bool passed = true;
    for (size_t i = 0; i < 2 * width; i++) {
        int sum = 1 << (LK_TAP_BITS - 1);
        for (size_t tap = 0; tap < count; tap++) {
            sum += WEIGHTS[i / width * count + tap] *
                   at(both, 0, (int)(i % width), (int)(starts[i / width] + tap));
        }
        passed &= blends[i] == clamp(sum >> LK_TAP_BITS, 255);
    }
    free(blends);
    return passed;
}

static double sample_at(const pair *both, double x, double y) {
    x = fmin(fmax(x, 0), both->width - 1);
    y = fmin(fmax(y, 0), both->height - 1);
    double sum = 0;
    for (int i = 0; i < 4; i++) {
        int column = (int)x + i % 2;
        int row = (int)y + i / 2;
        sum += (1 - fabs(x - column)) * (1 - fabs(y - row)) * at(both, 0, column, row);
    }
    return sum;
}

/* The row starts outside the picture, and leaves it again. Places are rounded to 128ths. */
static bool check_warp_row(const lk_kernels *kernels, const pair *both) {
    enum { COUNT = 150, Y = 3 };
    static const float MAP[9] = {0.7F, -0.2F, -2, 0.11F, 0.9F, -4, 0.001F, 0.002F, 1};
    if (both->height < 2) {
        return true;
    }
    uint32_t width = (uint32_t)both->width;
    uint32_t height = (uint32_t)both->height;
    uint8_t *row = lk_allocate(COUNT);
    kernels->warp_row(both->pixels[0], width, height, (const float[9]){NAN, [3] = NAN}, Y, COUNT,
                      row);
    bool passed = row[0] == both->pixels[0][0] && row[COUNT - 1] == row[0];
    lk_kernels plain;
    lk_kernels_fill(&plain, LK_LEVEL_PLAIN);
    uint8_t plain_row[COUNT];
    plain.warp_row(both->pixels[0], width, height, MAP, Y, COUNT, plain_row);
    kernels->warp_row(both->pixels[0], width, height, MAP, Y, COUNT, row);
    passed &= memcmp(row, plain_row, COUNT) == 0;
    for (int x = 0; x < COUNT; x++) {
        double depth = (double)MAP[6] * x + MAP[7] * Y + MAP[8];
        double expected = sample_at(both, ((double)MAP[0] * x + MAP[1] * Y + MAP[2]) / depth,
                                    ((double)MAP[3] * x + MAP[4] * Y + MAP[5]) / depth);
        passed &= fabs(row[x] - expected) < 4.6;
    }
    free(row);
    return passed;
}

static bool check_transpose(const lk_kernels *kernels, const pair *both) {
    kernels->transpose_pixels(both->pixels[0], (size_t)both->width, (size_t)both->height,
                              both->pixels[1]);
    bool passed = true;
    for (int i = 0; i < both->width * both->height; i++) {
        passed &= both->pixels[1][i] == at(both, 0, i / both->height, i % both->height);
    }
    return passed;
}

static bool check_compare_cells(const lk_kernels *kernels, const pair *both) {
    size_t count = (size_t)clamp(both->width * both->height, 4096) / 32 * 32;
    lk_cell_difference expected = {0};
    for (size_t i = 0; i < count; i++) {
        int difference = both->pixels[0][i] - both->pixels[1][i];
        uint32_t size = (uint32_t)abs(difference);
        expected.energy += size > 0 ? (size - 1) * (size - 1) : 0;
        expected.peak = size > expected.peak ? size : expected.peak;
        expected.bias += difference;
    }
    lk_cell_difference found = kernels->compare_cells(both->pixels[0], both->pixels[1], count);
    return found.energy == expected.energy && found.peak == expected.peak &&
           found.bias == expected.bias;
}

static lk_tile tile_at(const pair *both, int left, int top) {
    int peak = 0;
    int sum = 0;
    int least = 255;
    int most = 0;
    for (int i = 0; i < LK_TILE_SIDE * LK_TILE_SIDE; i++) {
        int x = left + i % LK_TILE_SIDE;
        int y = top + i / LK_TILE_SIDE;
        int size = abs(blurred(both, 0, x, y) - blurred(both, 1, x, y));
        peak = size > peak ? size : peak;
        sum += at(both, 0, x, y) - at(both, 1, x, y);
        for (size_t side = 0; side < 2; side++) {
            least = at(both, side, x, y) < least ? at(both, side, x, y) : least;
            most = at(both, side, x, y) > most ? at(both, side, x, y) : most;
        }
    }
    return (lk_tile){(uint8_t)((peak + 8) / 16), (uint8_t)(most - least), (int16_t)sum};
}

static bool check_compare_tiles(const lk_kernels *kernels, const pair *both) {
    int across = (both->width + LK_TILE_SIDE - 1) / LK_TILE_SIDE;
    int count = across * ((both->height + LK_TILE_SIDE - 1) / LK_TILE_SIDE);
    lk_tile *tiles = lk_allocate((size_t)count * sizeof *tiles);
    kernels->compare_tiles(both->pixels[0], both->pixels[1], (size_t)both->width,
                           (size_t)both->height, tiles);
    bool passed = true;
    for (int i = 0; i < count; i++) {
        lk_tile expected = tile_at(both, i % across * LK_TILE_SIDE, i / across * LK_TILE_SIDE);
        passed &= tiles[i].peak == expected.peak && tiles[i].range == expected.range &&
                  tiles[i].sum == expected.sum;
    }
    free(tiles);
    return passed;
}

static int smooth(const pair *both, size_t side, int x, int y) {
    return (blurred(both, side, x, y) + 8) / 16;
}

static lk_moments moments_at(const pair *both, int left, int top, int side) {
    lk_moments moments = {0};
    for (int i = 0; i < side * side; i++) {
        int x = left + i % side;
        int y = top + i / side;
        int a = smooth(both, 0, x, y);
        int b = smooth(both, 1, x, y);
        int curve = -4 * (a + b);
        for (size_t each = 0; each < 2; each++) {
            curve += smooth(both, each, x - 1, y) + smooth(both, each, x + 1, y) +
                     smooth(both, each, x, y - 1) + smooth(both, each, x, y + 1);
        }
        int terms[LK_MOMENTS] = {a, b, curve, a * a, b * b, curve * curve, a * b, (a - b) * curve};
        for (size_t term = 0; term < LK_MOMENTS; term++) {
            moments.sums[term] += terms[term];
        }
    }
    return moments;
}

static bool check_measure_tiles(const lk_kernels *kernels, const pair *both) {
    enum { MARGIN = LK_MOMENTS_MARGIN };
    bool passed = true;
    for (int side = 4; side <= 8 && side + 2 * MARGIN <= both->height; side += 4) {
        int count = (both->width - 2 * MARGIN) / side;
        int start = MARGIN * both->width + MARGIN;
        lk_moments *found = lk_allocate((size_t)count * sizeof *found + 1);
        kernels->measure_tiles(both->pixels[0] + start, both->pixels[1] + start,
                               (size_t)both->width, (size_t)side, (size_t)count, found);
        for (int i = 0; i < count; i++) {
            lk_moments expected = moments_at(both, MARGIN + i * side, MARGIN, side);
            passed &= memcmp(&found[i], &expected, sizeof expected) == 0;
        }
        free(found);
    }
    return passed;
}

/* The halved and blurred thumbnail, in quarters of a level. */
static int flow_cell(const pair *both, size_t side, int x, int y) {
    int sum = 0;
    for (int i = 0; i < 36; i++) {
        int column = clamp(x + i / 4 % 3 - 1, LK_FLOW_SIDE - 1);
        int row = clamp(y + i / 12 - 1, LK_FLOW_SIDE - 1);
        sum += (i / 4 % 3 == 1 ? 2 : 1) * (i / 12 == 1 ? 2 : 1) *
               at(both, side, 2 * column + i % 2, 2 * row + i / 2 % 2);
    }
    return (sum + 8) / 16;
}

static int flow_mean(const pair *both, int x, int y) {
    return (flow_cell(both, 0, x, y) + flow_cell(both, 1, x, y)) / 2;
}

static bool has_flow_terms(const pair *both, const lk_flow_terms *terms, int x, int y) {
    int level = flow_mean(both, x, y) - 512;
    int across = flow_mean(both, x + 1, y) - flow_mean(both, x - 1, y);
    int down = flow_mean(both, x, y + 1) - flow_mean(both, x, y - 1);
    int expected[LK_FLOW_TERMS + 1] = {256,
                                       level,
                                       (level >> 2) * (level >> 2) >> 5,
                                       across,
                                       down,
                                       (across * (2 * x + 1 - LK_FLOW_SIDE) + 16) >> 5,
                                       (down * (2 * y + 1 - LK_FLOW_SIDE) + 16) >> 5,
                                       flow_mean(both, x + 1, y) + flow_mean(both, x - 1, y) +
                                           flow_mean(both, x, y + 1) + flow_mean(both, x, y - 1) -
                                           4 * flow_mean(both, x, y),
                                       flow_cell(both, 0, x, y) - flow_cell(both, 1, x, y)};
    bool is_inner = x > 0 && y > 0 && x < LK_FLOW_SIDE - 1 && y < LK_FLOW_SIDE - 1;
    bool passed = true;
    for (size_t i = 0; i <= LK_FLOW_TERMS; i++) {
        passed &= terms->cells[i][y * LK_FLOW_SIDE + x] == (is_inner ? expected[i] : 0);
    }
    return passed;
}

static bool check_flow(const lk_kernels *kernels, const pair *both) {
    static const float FACTORS[LK_FLOW_TERMS] = {0.25F, -0.5F, 1, 0.125F, 2, -1, 0.75F, 0.5F};
    enum { ROWS = LK_FLOW_TERMS + 1 };
    if (both->width != 2 * LK_FLOW_SIDE || both->height != 2 * LK_FLOW_SIDE) {
        return true;
    }
    lk_flow_terms terms;
    kernels->expand_flow(both->pixels[0], both->pixels[1], &terms);
    int64_t products[ROWS * ROWS] = {0};
    float most = 0;
    bool passed = true;
    for (int cell = 0; cell < LK_FLOW_CELLS; cell++) {
        passed &= has_flow_terms(both, &terms, cell % LK_FLOW_SIDE, cell / LK_FLOW_SIDE);
        float left = terms.cells[LK_FLOW_TERMS][cell];
        for (size_t i = 0; i < LK_FLOW_TERMS; i++) {
            left -= FACTORS[i] * (float)terms.cells[i][cell];
        }
        most = fmaxf(most, truncf(fabsf(left)));
        for (int i = 0; i < ROWS * ROWS; i++) {
            products[i] += (int64_t)terms.cells[i / ROWS][cell] * terms.cells[i % ROWS][cell];
        }
    }
    for (int i = 0; i < ROWS * ROWS; i++) {
        passed &= terms.products[i / ROWS][i % ROWS] == products[i];
    }
    return passed && kernels->flow_residual(&terms, FACTORS) == most;
}

void lk_check_pixels(const char *level, const lk_kernels *kernels) {
    lk_report(level, "split_colours", check_sizes(kernels, check_split_colours));
    lk_report(level, "halve_rows", check_sizes(kernels, check_halve_rows));
    lk_report(level, "blend_rows", check_sizes(kernels, check_blend_rows));
    lk_report(level, "warp_row", check_sizes(kernels, check_warp_row));
    lk_report(level, "transpose_pixels", check_sizes(kernels, check_transpose));
    lk_report(level, "compare_cells", check_sizes(kernels, check_compare_cells));
    lk_report(level, "compare_tiles", check_sizes(kernels, check_compare_tiles));
    lk_report(level, "measure_tiles", check_sizes(kernels, check_measure_tiles));
    lk_report(level, "expand_flow and flow_residual", check_sizes(kernels, check_flow));
}
