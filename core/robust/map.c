/* From a box of the square to its map. */
#include "kernels/kernels.h"
#include "robust/signature.h"

#include <math.h>

enum { BAND_ROWS = 4, TOP_LEVEL = 7 };

/* The weights of each cell's mean, and the pixels beyond which they are 0. */
typedef struct filter {
    float weights[LK_MAP_SIDE][LK_SQUARE_SIDE];
    int start[LK_MAP_SIDE];
    int end[LK_MAP_SIDE];
} filter;

static void make_filter(int start, int end, filter *made) {
    float cell = (float)(end - start) / LK_MAP_SIDE;
    float radius = 1.25F * (cell > 1 ? cell : 1);
    *made = (filter){0};
    for (int i = 0; i < LK_MAP_SIDE; i++) {
        float centre = (float)start + ((float)i + 0.5F) * cell;
        int first = (int)(centre - radius);
        int after = (int)(centre + radius) + 1;
        made->start[i] = first < start ? start : first;
        made->end[i] = after > end ? end : after;
        float *weights = made->weights[i];
        float sum = 0;
        for (int pixel = made->start[i]; pixel < made->end[i]; pixel++) {
            float offset = ((float)pixel + 0.5F - centre) / radius;
            float bump = 1 - offset * offset;
            weights[pixel] = bump > 0 ? bump * bump : 0;
            sum += weights[pixel];
        }
        for (int pixel = made->start[i]; pixel < made->end[i]; pixel++) {
            weights[pixel] /= sum;
        }
    }
}

static void find_means(const lk_kernels *kernels, const uint8_t *square, const lk_content *box,
                       lk_map *means) {
    float pixels[LK_SQUARE_SIDE * LK_SQUARE_SIDE];
    float low[LK_MAP_SIDE][LK_SQUARE_SIDE];
    float across[LK_SQUARE_SIDE][LK_MAP_SIDE];
    filter axis;
    kernels->luma_row(square, sizeof pixels / sizeof *pixels, 1, pixels);

    make_filter(box->start[LK_DOWN], box->end[LK_DOWN], &axis);
    for (size_t row = 0; row < LK_MAP_SIDE; row += BAND_ROWS) {
        size_t first = (size_t)axis.start[row];
        kernels->multiply(&axis.weights[row][first], LK_SQUARE_SIDE, BAND_ROWS,
                          (size_t)axis.end[row + BAND_ROWS - 1] - first,
                          pixels + first * LK_SQUARE_SIDE, LK_SQUARE_SIDE, low[row]);
    }

    make_filter(box->start[LK_ACROSS], box->end[LK_ACROSS], &axis);
    for (size_t pixel = 0; pixel < LK_SQUARE_SIDE; pixel++) {
        for (size_t column = 0; column < LK_MAP_SIDE; column++) {
            across[pixel][column] = axis.weights[column][pixel];
        }
    }
    kernels->multiply((const float *)low, LK_SQUARE_SIDE, LK_MAP_SIDE, LK_SQUARE_SIDE,
                      (const float *)across, LK_MAP_SIDE, (float *)means->cells);
}

/* A difference much larger than this counts no more for being larger still. It follows the
 * picture's own contrast, and stays above the noise of a flat area. */
static float find_softness(const lk_map *means) {
    float sum = 0;
    for (size_t y = 1; y < LK_MAP_SIDE; y++) {
        for (size_t x = 1; x < LK_MAP_SIDE; x++) {
            float here = means->cells[y][x];
            sum += fabsf(here - means->cells[y - 1][x]) + fabsf(here - means->cells[y][x - 1]);
        }
    }
    return 0.6F * (sum / (2 * (LK_MAP_SIDE - 1) * (LK_MAP_SIDE - 1))) + 5;
}

void lk_square_map(const uint8_t *square, const lk_content *box, lk_map *map) {
    const lk_kernels *kernels = lk_kernels_brief();
    lk_map means;
    find_means(kernels, square, box, &means);
    kernels->contrast(&means, find_softness(&means), map);
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            /* A contrast is above -1, so the cast rounds down. */
            int level = (int)(map->cells[y][x] * 9.5F + 16.5F) - 16;
            level = level > TOP_LEVEL ? TOP_LEVEL : level < -TOP_LEVEL ? -TOP_LEVEL : level;
            map->cells[y][x] = (float)level;
        }
    }
}
