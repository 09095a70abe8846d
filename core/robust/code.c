#include "robust/code.h"

#include "kernels/kernels.h"

/* The first 64 pairs (i, j) with i < j, in rising order of (i + 1)^2 + (j + 1)^2 and then of i,
 * written as the hex digits i and j. */
static const uint8_t PAIRS[LK_WAVE_PAIRS] = {
    0x01, 0x02, 0x12, 0x03, 0x13, 0x23, 0x04, 0x14, 0x24, 0x05, 0x15, 0x34, 0x25, 0x06, 0x35, 0x16,
    0x26, 0x45, 0x07, 0x36, 0x17, 0x27, 0x46, 0x37, 0x08, 0x18, 0x56, 0x47, 0x28, 0x38, 0x57, 0x09,
    0x19, 0x48, 0x29, 0x67, 0x39, 0x58, 0x0a, 0x1a, 0x49, 0x2a, 0x68, 0x59, 0x3a, 0x0b, 0x78, 0x4a,
    0x1b, 0x69, 0x2b, 0x5a, 0x3b, 0x79, 0x4b, 0x6a, 0x5b, 0x89, 0x7a, 0x6b, 0x8a, 0x7b, 0x9a, 0x8b};

/* Wave i is sin(pi (i + 1) t), where t runs from 0 to 1 over the span. It fades out at the ends, so
 * that little changes when a window slips. The series keep the bits free of any maths library. */
static void make_waves(lk_span span, float waves[LK_WAVES][LK_MAP_SIDE]) {
    float twice_cosine[LK_MAP_SIDE];
    for (int cell = 0; cell < LK_MAP_SIDE; cell++) {
        float offset = (((float)cell + 0.5F) / LK_MAP_SIDE - span.centre) / span.size;
        float inside = (float)(offset * offset < 0.25F);
        float angle = 3.14159265F * offset * inside;
        float square = angle * angle;
        float even =
            1 + square * (-1.0F / 2 +
                          square * (1.0F / 24 + square * (-1.0F / 720 + square * (1.0F / 40320))));
        float odd =
            1 + square * (-1.0F / 6 + square * (1.0F / 120 + square * (-1.0F / 5040 +
                                                                       square * (1.0F / 362880))));
        twice_cosine[cell] = -2 * angle * odd;
        waves[0][cell] = even * inside;
        waves[1][cell] = twice_cosine[cell] * waves[0][cell];
    }
    for (size_t wave = 2; wave < LK_WAVES; wave++) {
        for (size_t cell = 0; cell < LK_MAP_SIDE; cell++) {
            waves[wave][cell] = twice_cosine[cell] * waves[wave - 1][cell] - waves[wave - 2][cell];
        }
    }
}

/* The waves of a span, times the rows that lie in it. */
static void apply_waves(lk_span span, const float *rows, size_t columns, float *product) {
    float waves[LK_WAVES][LK_MAP_SIDE];
    make_waves(span, waves);
    size_t first = 0;
    size_t end = LK_MAP_SIDE;
    for (; first < end && waves[0][first] == 0; first++) {
    }
    for (; first < end && waves[0][end - 1] == 0; end--) {
    }
    lk_kernels_brief()->multiply((const float *)waves + first, LK_MAP_SIDE, LK_WAVES, end - first,
                                 rows + first * columns, columns, product);
}

void lk_strip_of(const lk_map *map, lk_span span, bool along_rows, lk_strip *strip) {
    lk_map transposed;
    for (size_t y = 0; along_rows && y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            transposed.cells[y][x] = map->cells[x][y];
        }
    }
    float product[LK_WAVES][LK_MAP_SIDE];
    apply_waves(span, (const float *)(along_rows ? &transposed : map), LK_MAP_SIDE,
                (float *)product);
    *strip = (lk_strip){.along_rows = along_rows};
    for (size_t wave = 0; wave < LK_WAVES; wave++) {
        for (size_t cell = 0; cell < LK_MAP_SIDE; cell++) {
            strip->waves[cell][wave] = product[wave][cell];
        }
    }
}

void lk_waves_of(const lk_strip *strip, lk_span span, lk_waves *waves) {
    enum { COLUMNS = sizeof *strip->waves / sizeof(float) };
    float product[LK_WAVES * COLUMNS];
    apply_waves(span, (const float *)strip->waves, COLUMNS, product);
    /* In the first half, i counts the waves down and j those across. */
    float *straight = waves->halves[!strip->along_rows];
    float *crossed = waves->halves[strip->along_rows];
#pragma GCC unroll 64
    for (size_t i = 0; i < LK_WAVE_PAIRS; i++) {
        straight[i] = product[PAIRS[i] / 16 * COLUMNS + PAIRS[i] % 16];
        crossed[i] = product[PAIRS[i] % 16 * COLUMNS + PAIRS[i] / 16];
    }
}

void lk_waves_above(const lk_waves *waves, float level, uint64_t *code) {
    code[0] = lk_kernels_brief()->mark_above(waves->halves[0], level);
    code[1] = lk_kernels_brief()->mark_above(waves->halves[1], level);
}
