/* Computes a signature from a grey square: trims its borders, maps its local contrast, and takes
 * the signs of the map's sine transform. docs/definitions/robust.md defines every step, and no bit
 * of the result may change. */
#include "kernels/kernels.h"
#include "robust/internal.h"
#include "robust/robust.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static const lk_content_box WHOLE = {{0, 0}, {LK_SQUARE_SIDE, LK_SQUARE_SIDE}};

/* ---- Trimming ---- */

/* Borders can nest: a frame around letterbox bars, around a picture with a plain background. */
enum { ROUNDS = 3 };

typedef struct grey_range {
    uint8_t least;
    uint8_t most;
} grey_range;

static const grey_range NOTHING = {UINT8_MAX, 0};

static grey_range widen(grey_range seen, const uint8_t *pixels, size_t step, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint8_t pixel = pixels[i * step];
        seen.least = pixel < seen.least ? pixel : seen.least;
        seen.most = pixel > seen.most ? pixel : seen.most;
    }
    return seen;
}

/* How many of the box's lines, from one end of an axis, stay within `tolerance` of one another. */
static int count_plain_lines(const uint8_t *square, const lk_content_box *box, int axis,
                             bool from_end, int tolerance) {
    size_t line_step = axis == LK_ACROSS ? 1 : LK_SQUARE_SIDE;
    size_t pixel_step = axis == LK_ACROSS ? LK_SQUARE_SIDE : 1;
    const uint8_t *origin = square + (size_t)box->start[1 - axis] * pixel_step;
    size_t length = (size_t)(box->end[1 - axis] - box->start[1 - axis]);
    grey_range seen = NOTHING;
    int count = 0;
    for (; count < box->end[axis] - box->start[axis]; count++) {
        int line = from_end ? box->end[axis] - 1 - count : box->start[axis] + count;
        seen = widen(seen, origin + (size_t)line * line_step, pixel_step, length);
        if (seen.most - seen.least > tolerance) {
            break;
        }
    }
    return count;
}

static bool is_plain(const uint8_t *square, const lk_content_box *box, int tolerance) {
    return count_plain_lines(square, box, LK_DOWN, false, tolerance) ==
           box->end[LK_DOWN] - box->start[LK_DOWN];
}

/* The line next to a border is blended with it, so it is trimmed too. A result that would be too
 * short is grown again about its middle. */
static void trim_axis(const uint8_t *square, const lk_content_box *box, int axis, int tolerance,
                      lk_content_box *trimmed) {
    int before = count_plain_lines(square, box, axis, false, tolerance);
    int after = count_plain_lines(square, box, axis, true, tolerance);
    int start = box->start[axis] + before + (before > 0);
    int end = box->end[axis] - after - (after > 0);
    if (end - start < LK_LEAST_BOX_SIDE) {
        int latest = box->end[axis] - LK_LEAST_BOX_SIDE;
        start = (start + end - LK_LEAST_BOX_SIDE) / 2;
        start = start < box->start[axis] ? box->start[axis] : start > latest ? latest : start;
        end = start + LK_LEAST_BOX_SIDE;
    }
    trimmed->start[axis] = start;
    trimmed->end[axis] = end;
}

/* Whether what is left is an object on the box's background: it touches no side, and over a sixth
 * of it is still that background. */
static bool is_object(const uint8_t *square, const lk_content_box *box,
                      const lk_content_box *trimmed, int tolerance) {
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        if (trimmed->start[axis] == box->start[axis] || trimmed->end[axis] == box->end[axis]) {
            return false;
        }
    }
    int background = square[box->start[LK_DOWN] * LK_SQUARE_SIDE + box->start[LK_ACROSS]];
    int balance = 0;
    for (int y = trimmed->start[LK_DOWN]; y < trimmed->end[LK_DOWN]; y++) {
        for (int x = trimmed->start[LK_ACROSS]; x < trimmed->end[LK_ACROSS]; x++) {
            balance += abs(square[y * LK_SQUARE_SIDE + x] - background) <= tolerance ? 5 : -1;
        }
    }
    return balance > 0;
}

/* An object's outline is much of its detail, and another round of trimming would remove strokes. */
static lk_content_box add_margin(lk_content_box object, const lk_content_box *box) {
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        int margin = 3 + (object.end[axis] - object.start[axis]) / 8;
        int start = object.start[axis] - margin;
        int end = object.end[axis] + margin;
        object.start[axis] = start > box->start[axis] ? start : box->start[axis];
        object.end[axis] = end < box->end[axis] ? end : box->end[axis];
    }
    return object;
}

lk_content_box lk_square_trim(const uint8_t *square) {
    grey_range whole = widen(NOTHING, square, 1, (size_t)LK_SQUARE_SIDE * LK_SQUARE_SIDE);
    int tolerance = (whole.most - whole.least) / 24;
    tolerance = tolerance < 2 ? 2 : tolerance;
    lk_content_box box = WHOLE;
    for (int round = 0; round < ROUNDS; round++) {
        lk_content_box trimmed;
        trim_axis(square, &box, LK_ACROSS, tolerance, &trimmed);
        trim_axis(square, &box, LK_DOWN, tolerance, &trimmed);
        if (is_plain(square, &trimmed, tolerance)) {
            break;
        }
        if (is_object(square, &box, &trimmed, tolerance)) {
            return add_margin(trimmed, &box);
        }
        box = trimmed;
    }
    return box;
}

/* ---- The map ---- */

enum { BAND_ROWS = 4 };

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

static void find_means(const lk_kernels *kernels, const uint8_t *square, const lk_content_box *box,
                       lk_cell_map *means) {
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

/* The contrast saturates for differences much larger than this. It follows the picture's own
 * contrast, and stays above the noise of a flat area. */
static float find_softness(const lk_cell_map *means) {
    float sum = 0;
    for (size_t y = 1; y < LK_MAP_SIDE; y++) {
        for (size_t x = 1; x < LK_MAP_SIDE; x++) {
            float here = means->cells[y][x];
            sum += fabsf(here - means->cells[y - 1][x]) + fabsf(here - means->cells[y][x - 1]);
        }
    }
    return 0.6F * (sum / (2 * (LK_MAP_SIDE - 1) * (LK_MAP_SIDE - 1))) + 5;
}

/* The box's local contrast. Each cell is a whole number from -7 to 7: how much lighter it is than
 * those around it. */
static void make_map(const uint8_t *square, const lk_content_box *box, lk_cell_map *map) {
    const lk_kernels *kernels = lk_kernels_brief();
    lk_cell_map means;
    find_means(kernels, square, box, &means);
    kernels->contrast(&means, find_softness(&means), map);
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            /* A contrast is above -1, so the cast rounds down. */
            int level = (int)(map->cells[y][x] * 9.5F + 16.5F) - 16;
            level = level > LK_TOP_LEVEL    ? LK_TOP_LEVEL
                    : level < -LK_TOP_LEVEL ? -LK_TOP_LEVEL
                                            : level;
            map->cells[y][x] = (float)level;
        }
    }
}

/* ---- Codes ---- */

/* Multiplies a span's basis by the rows that lie in the span. */
static void apply_basis(lk_span span, const float *rows, size_t columns, float *product) {
    const lk_kernels *kernels = lk_kernels_brief();
    lk_sine_basis basis;
    kernels->sine_basis(span, &basis);
    kernels->multiply((const float *)basis.values + basis.first, LK_MAP_SIDE, LK_FREQUENCIES,
                      basis.end - basis.first, rows + basis.first * columns, columns, product);
}

void lk_strip_of(const lk_cell_map *map, lk_span span, bool along_rows, lk_strip *strip) {
    enum { COLUMNS = sizeof *strip->values / sizeof(float) };
    _Alignas(64) float product[COLUMNS][LK_MAP_SIDE];
    apply_basis(span, (const float *)map, LK_MAP_SIDE, (float *)product);
    memset(product[LK_FREQUENCIES], 0, (COLUMNS - LK_FREQUENCIES) * sizeof *product);
    strip->along_rows = along_rows;
    lk_kernels_brief()->transpose_cells((const float *)product, COLUMNS, (float *)strip->values,
                                        COLUMNS);
}

void lk_coefficients_of(const lk_strip *strip, lk_span span, lk_coefficients *coefficients) {
    enum { COLUMNS = sizeof *strip->values / sizeof(float) };
    float product[LK_FREQUENCIES * COLUMNS];
    apply_basis(span, (const float *)strip->values, COLUMNS, product);
    /* In the first half, i is the frequency down and j the frequency across. */
    float *straight = coefficients->halves[!strip->along_rows];
    float *crossed = coefficients->halves[strip->along_rows];
#pragma GCC unroll 64
    for (size_t i = 0; i < LK_COEFFICIENT_PAIRS; i++) {
        size_t frequency = lk_code_frequencies(0, i);
        straight[i] = product[frequency / 16 * COLUMNS + frequency % 16];
        crossed[i] = product[frequency % 16 * COLUMNS + frequency / 16];
    }
}

/* ---- The signature ---- */

enum { CELL_BITS = 4, WORD_CELLS = 64 / CELL_BITS };

static void find_code(const lk_cell_map *map, lk_window window, uint64_t *code) {
    lk_strip strip;
    lk_coefficients coefficients;
    lk_strip_of(map, window.down, false, &strip);
    lk_coefficients_of(&strip, window.across, &coefficients);
    for (size_t half = 0; half < 2; half++) {
        code[half] = lk_kernels_brief()->mark_above(coefficients.halves[half], 0);
    }
}

/* The plain code finds copies that were trimmed differently. Its window is off centre, because in a
 * symmetric picture noise would decide the odd coefficients of a centred one. */
static uint64_t find_plain_code(const lk_cell_map *whole) {
    const uint64_t mask = (UINT64_C(1) << LK_PLAIN_PAIRS) - 1;
    uint64_t code[2];
    find_code(whole, (lk_window){{0.47F, 0.86F}, {0.44F, 0.8F}}, code);
    return (code[0] & mask) | (code[1] & mask) << LK_PLAIN_PAIRS;
}

static uint64_t find_flatness(const uint8_t *square, const lk_content_box *box) {
    uint32_t flat = 0;
    uint32_t all = 0;
    for (int y = box->start[LK_DOWN]; y < box->end[LK_DOWN] - 1; y++) {
        const uint8_t *row = square + (size_t)y * LK_SQUARE_SIDE;
        for (int x = box->start[LK_ACROSS]; x < box->end[LK_ACROSS] - 1; x++, all++) {
            flat += (uint32_t)(row[x] == row[x + 1]) & (row[x] == row[x + LK_SQUARE_SIDE]);
        }
    }
    return all > 0 ? 255 * flat / all : 0;
}

/* Returns a checksum of 24 bits. */
static uint32_t write_map(const lk_cell_map *map, uint64_t *words) {
    const float *cells = (const float *)map->cells;
    uint64_t sum = 0;
    for (size_t word = 0; word < LK_MAP_CELLS / WORD_CELLS; word++) {
        words[word] = 0;
        for (size_t i = 0; i < WORD_CELLS; i++) {
            words[word] = words[word] << CELL_BITS | (uint64_t)((int)*cells++ + LK_LEVEL_BIAS);
        }
        sum = (sum ^ words[word]) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum & 0xffffff;
}

void lk_robust_sign(const uint8_t *square, uint64_t *signature) {
    lk_content_box box = lk_square_trim(square);
    lk_cell_map map;
    make_map(square, &box, &map);
    signature[LK_BOX_WORD] =
        (uint64_t)box.start[LK_ACROSS] << 56 | (uint64_t)box.start[LK_DOWN] << 48 |
        (uint64_t)box.end[LK_ACROSS] << 40 | (uint64_t)box.end[LK_DOWN] << 32 |
        find_flatness(square, &box) << 24 | write_map(&map, signature + LK_MAP_WORD);
    find_code(&map, (lk_window){LK_UNCROPPED, LK_UNCROPPED}, signature + LK_FRAME_WORD);
    if (memcmp(&box, &WHOLE, sizeof box) != 0) {
        make_map(square, &WHOLE, &map);
    }
    signature[LK_KEY_WORD] =
        find_plain_code(&map) << LK_KEY_BITS | lk_code_key(signature + LK_FRAME_WORD);
}

void lk_robust_read_map(const uint64_t *signature, lk_cell_map *map) {
    lk_kernels_brief()->unpack_map(signature + LK_MAP_WORD, 0, 0, map);
}

lk_content_box lk_robust_read_box(const uint64_t *signature) {
    uint64_t word = signature[LK_BOX_WORD];
    lk_content_box box = {{(uint8_t)(word >> 56), (uint8_t)(word >> 48)},
                          {(uint8_t)(word >> 40), (uint8_t)(word >> 32)}};
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        if (box.end[axis] > LK_SQUARE_SIDE || box.end[axis] - box.start[axis] < LK_LEAST_BOX_SIDE) {
            return WHOLE;
        }
    }
    return box;
}
