#include "robust/code.h"

#include "kernels/kernels.h"

/* Wave i is sin(pi (i + 1) t), where t runs from 0 to 1 over the span. It fades out at the ends, so
 * that little changes when a window slips. The series keep the bits free of any maths library. */
void lk_make_waves(lk_span span, float waves[LK_WAVES][LK_MAP_SIDE]) {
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
    lk_make_waves(span, waves);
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
        size_t wave = lk_code_wave(0, i);
        straight[i] = product[wave / 16 * COLUMNS + wave % 16];
        crossed[i] = product[wave % 16 * COLUMNS + wave / 16];
    }
}

void lk_waves_above(const lk_waves *waves, float level, uint64_t *code) {
    code[0] = lk_kernels_brief()->mark_above(waves->halves[0], level);
    code[1] = lk_kernels_brief()->mark_above(waves->halves[1], level);
}
