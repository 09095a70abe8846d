/* The robust hash's kernels against their definitions, and against the plain level bit for bit. */
#include "check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void fill(float *values, size_t count, uint64_t *seed) {
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(lk_random(seed) % 25600) / 100 - 128;
    }
}

static bool check_multiply(const lk_kernels *kernels) {
    enum { ROWS = 12, STRIDE = 40, DEPTH = 29, COLUMNS = 48 };
    float left[ROWS * STRIDE];
    float right[DEPTH * COLUMNS];
    float product[ROWS * COLUMNS];
    uint64_t seed = 1;
    fill(left, sizeof left / sizeof *left, &seed);
    fill(right, sizeof right / sizeof *right, &seed);
    kernels->multiply(left, STRIDE, ROWS, DEPTH, right, COLUMNS, product);
    for (size_t i = 0; i < sizeof product / sizeof *product; i++) {
        float sum = 0;
        for (size_t k = 0; k < DEPTH; k++) {
            sum += left[i / COLUMNS * STRIDE + k] * right[k * COLUMNS + i % COLUMNS];
        }
        if (product[i] != sum) {
            return lk_mismatch("entry %zu is %.9g, not %.9g", i, product[i], sum);
        }
    }
    return true;
}

static float contrast_at(const lk_cell_map *means, float softness, int x, int y) {
    float sum = 0;
    float weights = 0;
    for (int cell = 0; cell < LK_MAP_CELLS; cell++) {
        int across = cell % LK_MAP_SIDE - x;
        int down = cell / LK_MAP_SIDE - y;
        int square = across * across + down * down;
        if (square > 0 && square <= 30) {
            float difference = means->cells[y][x] - means->cells[y + down][x + across];
            float weight = 1 / (float)(5 + square);
            sum += weight * (difference / (fabsf(difference) + softness));
            weights += weight;
        }
    }
    return sum / weights;
}

static bool check_contrast(const lk_kernels *kernels) {
    lk_cell_map means;
    lk_cell_map found;
    uint64_t seed = 2;
    fill((float *)means.cells, LK_MAP_CELLS, &seed);
    kernels->contrast(&means, 9.25F, &found);
    for (int y = 0; y < LK_MAP_SIDE; y++) {
        for (int x = 0; x < LK_MAP_SIDE; x++) {
            if (found.cells[y][x] != contrast_at(&means, 9.25F, x, y)) {
                return lk_mismatch("cell (%d, %d) is %.9g", x, y, found.cells[y][x]);
            }
        }
    }
    return true;
}

static bool check_sine_basis(const lk_kernels *kernels) {
    const lk_span span = {0.41F, 0.58F};
    lk_sine_basis basis;
    kernels->sine_basis(span, &basis);
    for (size_t frequency = 0; frequency < LK_FREQUENCIES; frequency++) {
        for (size_t cell = 0; cell < LK_MAP_SIDE; cell++) {
            double t = (((double)cell + 0.5) / LK_MAP_SIDE - span.centre) / span.size + 0.5;
            bool is_inside = t > 0 && t < 1;
            double sine = is_inside ? sin(M_PI * (double)(frequency + 1) * t) : 0;
            if (fabs(basis.values[frequency][cell] - sine) > 2e-3 ||
                is_inside != (cell >= basis.first && cell < basis.end)) {
                return lk_mismatch("function %zu is wrong at %zu", frequency, cell);
            }
        }
    }
    return true;
}

static bool check_moving_cells(const lk_kernels *kernels) {
    uint64_t seed = 5;
    uint64_t words[2 * LK_MAP_SIDE];
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        words[i] = lk_random(&seed);
    }
    lk_cell_map map;
    lk_cell_map mirrored;
    lk_cell_map sheared;
    lk_spaced_map transposed = {0};
    kernels->unpack_map(words, 0, 0, &map);
    kernels->unpack_map(words, LK_MAP_SIDE - 1, LK_MAP_SIDE - 1, &mirrored);
    kernels->transpose_cells((const float *)&map, LK_MAP_SIDE, (float *)&transposed + LK_MAP_SIDE,
                             2 * (size_t)LK_MAP_SIDE);
    kernels->shear_rows(&transposed, 2, &sheared);
    for (int cell = 0; cell < LK_MAP_CELLS; cell++) {
        int x = cell % LK_MAP_SIDE;
        int y = cell / LK_MAP_SIDE;
        int from = x + 2 * y - (LK_MAP_SIDE - 1);
        float level = (float)(words[cell / 16] >> (60 - cell % 16 * 4) & 0xf) - LK_LEVEL_BIAS;
        if (map.cells[y][x] != level || transposed.rows[x][1][y] != level ||
            mirrored.cells[LK_MAP_SIDE - 1 - y][LK_MAP_SIDE - 1 - x] != level ||
            sheared.cells[y][x] != (from >= 0 && from < LK_MAP_SIDE ? map.cells[from][y] : 0)) {
            return lk_mismatch("cell (%d, %d) is misplaced", x, y);
        }
    }
    return true;
}

static bool check_weigh_window(const lk_kernels *kernels) {
    uint64_t seed = 6;
    lk_coefficients window;
    fill((float *)&window, sizeof window / sizeof(float), &seed);
    lk_weighted_code code;
    uint8_t costs[LK_PREFIX_BITS];
    kernels->weigh_window(&window, &code, costs);
    float mean = 0;
    for (size_t i = 0; i < 128; i++) {
        mean += fabsf(window.halves[i / 64][i % 64]) / 128;
    }
    bool right = true;
    for (size_t i = 0; i < 128; i++) {
        float value = window.halves[i / 64][i % 64];
        right &= (code.bits[i / 64] >> i % 64 & 1) == (value > 0) &&
                 (code.strong[i / 64] >> i % 64 & 1) == (fabsf(value) > 0.45F * mean) &&
                 (code.stronger[i / 64] >> i % 64 & 1) == (fabsf(value) > 1.2F * mean);
    }
    for (size_t bit = 0; bit < LK_PREFIX_BITS; bit++) {
        size_t rank = 0;
        for (size_t other = 0; other < LK_PREFIX_BITS; other++) {
            rank += fabsf(window.halves[other / LK_KEY_PAIRS][other % LK_KEY_PAIRS]) *
                        LK_PREFIX_TRUST[other % LK_KEY_PAIRS] <=
                    fabsf(window.halves[bit / LK_KEY_PAIRS][bit % LK_KEY_PAIRS]) *
                        LK_PREFIX_TRUST[bit % LK_KEY_PAIRS];
        }
        right &= costs[bit] == rank;
    }
    return right;
}

/* All that one step of an alignment computes. */
typedef struct aligned {
    lk_overlay overlay;
    lk_gradient_sums gradients;
    lk_detail_sums detail;
} aligned;

static void lay_over(const lk_kernels *kernels, const lk_cell_map *map, float blur,
                     lk_affine affine, aligned *found) {
    lk_padded_map padded;
    kernels->blur_and_pad(map, blur, blur / 2, &padded);
    kernels->warp(&padded, &affine, &found->overlay);
    kernels->sum_gradients(map, &found->overlay, &found->gradients);
    kernels->compare_detail(map, &found->overlay, &found->detail);
}

static bool check_alignment(const lk_kernels *kernels) {
    lk_kernels plain;
    lk_kernels_fill(&plain, LK_LEVEL_PLAIN);
    lk_cell_map map;
    aligned found;
    aligned expected;
    uint64_t seed = 3;
    fill((float *)map.cells, LK_MAP_CELLS, &seed);

    lay_over(kernels, &map, 0, (lk_affine){{1, 0, 3}, {0, 1, -2}}, &found);
    for (size_t cell = 0; cell < LK_MAP_CELLS; cell++) {
        size_t x = cell % LK_MAP_SIDE;
        size_t y = cell / LK_MAP_SIDE;
        bool inside = x + 3 < LK_MAP_SIDE && y >= 2;
        if (found.overlay.inside.cells[y][x] != (float)inside ||
            (inside &&
             fabsf(found.overlay.samples.cells[y][x] - map.cells[y - 2][x + 3]) > 1e-3F)) {
            return lk_mismatch("a shift by whole cells is wrong at (%zu, %zu)", x, y);
        }
    }
    /* A shear too small to move any cell takes the general way. */
    lay_over(kernels, &map, 0.2F, (lk_affine){{1.31F, 0, -9.4F}, {0, 0.77F, 6.3F}}, &found);
    lay_over(&plain, &map, 0.2F, (lk_affine){{1.31F, 1e-20F, -9.4F}, {0, 0.77F, 6.3F}}, &expected);
    if (memcmp((const uint8_t *)&found, (const uint8_t *)&expected, sizeof found) != 0) {
        return lk_mismatch("a stretch is not the plain level's warp");
    }
    lk_affine skewed = {{1.31F, 0.07F, -9.4F}, {-0.05F, 0.77F, 6.3F}};
    lay_over(kernels, &map, 0.2F, skewed, &found);
    lay_over(&plain, &map, 0.2F, skewed, &expected);
    return memcmp((const uint8_t *)&found, (const uint8_t *)&expected, sizeof found) == 0 ||
           lk_mismatch("a warp is not the plain level's");
}

static bool check_bits(const lk_kernels *kernels) {
    uint64_t seed = 4;
    float values[64];
    fill(values, 64, &seed);
    lk_weighted_code code;
    uint64_t other[2];
    for (size_t half = 0; half < 2; half++) {
        code.bits[half] = lk_random(&seed);
        code.strong[half] = lk_random(&seed);
        code.stronger[half] = lk_random(&seed);
        other[half] = lk_random(&seed);
    }
    uint64_t marks = 0;
    uint64_t weight = 0;
    for (size_t bit = 0; bit < 64; bit++) {
        marks |= (uint64_t)(values[bit] > values[9]) << bit;
        for (size_t half = 0; half < 2; half++) {
            weight += ((code.bits[half] ^ other[half]) >> bit & 1) *
                      ((code.strong[half] >> bit & 1) + (code.stronger[half] >> bit & 1));
        }
    }
    uint64_t others[8][2];
    uint32_t near = 0;
    for (size_t i = 0; i < 8; i++) {
        others[i][0] = i == 5 ? other[0] : lk_random(&seed);
        others[i][1] = i == 5 ? other[1] : lk_random(&seed);
        near |= (uint32_t)(kernels->weigh_differences(&code, others[i]) <= weight) << i;
    }
    return kernels->mark_above(values, values[9]) == marks &&
           kernels->mark_near_codes(&code, (const uint64_t(*)[2])others, (uint32_t)weight) ==
               near &&
           kernels->weigh_differences(&code, other) == weight;
}

static bool check_word_prefilter(const lk_kernels *kernels, size_t words) {
    enum { KEYS = 1 << LK_KEY_BITS, FROM = 13, END = 499 };
    uint64_t seed = 5;
    uint64_t *keys = lk_allocate(KEYS / 8);
    lk_columns *block = lk_allocate(sizeof *block);
    for (size_t word = 0; word < KEYS / 64; word++) {
        keys[word] = lk_random(&seed);
        keys[word] &= lk_random(&seed);
    }
    lk_word_prefilter prefilter = {.keys = keys, .count = words, .radius = 16};
    for (size_t i = 0; i < LK_PREFILTER_GROUP; i++) {
        prefilter.words[i] = lk_random(&seed);
    }
    uint16_t expected[LK_LANES];
    size_t count = 0;
    for (size_t lane = 0; lane < LK_LANES; lane++) {
        uint64_t word = block->first[lane] = lk_random(&seed);
        bool near = false;
        for (size_t i = 0; i < words; i++) {
            near |= __builtin_popcountll((word ^ prefilter.words[i]) / KEYS) <= 16;
        }
        expected[count] = (uint16_t)(lane + (near ? LK_PLAIN_CODE_NEAR : 0));
        count +=
            lane >= FROM && lane < END && (near || (keys[word % KEYS / 64] >> word % 64 & 1) != 0);
    }
    uint16_t lanes[LK_LANES];
    bool same = kernels->prefilter_columns(block, block, FROM, END, &prefilter, lanes) == count &&
                memcmp(lanes, expected, count * sizeof *lanes) == 0;
    free(keys);
    free(block);
    return same;
}

static bool check_project(const lk_kernels *kernels) {
    enum { DEPTH = 21 };
    uint64_t seed = 6;
    lk_factors factors[DEPTH];
    lk_line lines[DEPTH];
    lk_line expected[LK_PROJECTED_LINES] = {0};
    for (size_t k = 0; k < DEPTH; k++) {
        for (size_t i = 0; i < LK_LINE_VALUES; i++) {
            lines[k][i] = (uint16_t)lk_random(&seed);
        }
        for (size_t line = 0; line < LK_PROJECTED_LINES; line++) {
            uint16_t factor = (uint16_t)lk_random(&seed);
            factors[k].doubled[line] = factor * 0x10001U;
            expected[line] += lines[k] * factor;
        }
    }
    lk_line product[LK_PROJECTED_LINES];
    kernels->project(factors, lines, DEPTH, product);
    return memcmp((const uint8_t *)product, (const uint8_t *)expected, sizeof product) == 0;
}

static bool check_weighing(const lk_kernels *kernels) {
    enum { LISTED = 10 };
    uint64_t seed = 7;
    int16_t coefficients[LK_CODE_BITS];
    int16_t sizes[LK_CODE_BITS];
    uint32_t total = 0;
    for (size_t i = 0; i < LK_CODE_BITS; i++) {
        coefficients[i] = (int16_t)(i == 0 ? INT16_MIN : (int16_t)lk_random(&seed) / 3);
        sizes[i] = (int16_t)(coefficients[i] < 0 ? -1 - coefficients[i] : coefficients[i]);
        total += (uint16_t)sizes[i];
    }
    lk_weighted_code expected = {0};
    for (size_t i = 0; i < LK_CODE_BITS; i++) {
        uint64_t bit = UINT64_C(1) << i % 64;
        expected.bits[i / 64] |= coefficients[i] > 0 ? bit : 0;
        expected.strong[i / 64] |= sizes[i] > lk_size_level(total, LK_STRONG_SHARE) ? bit : 0;
        expected.stronger[i / 64] |= sizes[i] > lk_size_level(total, LK_STRONGER_SHARE) ? bit : 0;
    }
    lk_weighted_code code;
    kernels->weigh_coefficients(coefficients, &code);
    bool same = memcmp(&code, &expected, sizeof code) == 0 &&
                memcmp(coefficients, sizes, sizeof sizes) == 0;

    uint16_t masks[LK_FRONT_BITS];
    for (size_t i = 0; i < LK_FRONT_BITS; i++) {
        masks[i] = i % 3 == 0 ? 0 : UINT16_MAX;
    }
    uint8_t places[LISTED];
    kernels->list_least(sizes, sizes + LK_FRONT_BITS / 2, masks, LISTED, places);
    for (size_t listed = 0; listed < LISTED; listed++) {
        size_t least = 0;
        for (size_t i = 0; i < LK_FRONT_BITS; i++) {
            least = masks[i] == 0 && sizes[i] / 8 < sizes[least] / 8 ? i : least;
        }
        same &= places[listed] == least;
        masks[least] = UINT16_MAX;
    }
    return same;
}

static int weight_of(const lk_filter_test *test, uint32_t filter) {
    uint32_t differing = filter ^ test->bits;
    return __builtin_popcount(differing & test->strong) +
           __builtin_popcount(differing & test->stronger);
}

static bool check_filters(const lk_kernels *kernels) {
    uint64_t seed = 8;
    bool same = true;
    for (size_t count = 1; count < 200; count++) {
        uint32_t *pairs = lk_allocate(2 * count * sizeof *pairs);
        lk_filter_test test = {(uint32_t)lk_random(&seed), (uint32_t)lk_random(&seed),
                               (uint32_t)lk_random(&seed), 7};
        size_t first = count;
        for (size_t i = count; i-- > 0;) {
            pairs[2 * i] = test.bits;
            pairs[2 * i + 1] = (uint32_t)lk_random(&seed);
            first = weight_of(&test, pairs[2 * i + 1]) <= 7 ? i : first;
        }
        same &= kernels->find_passing(pairs, count, &test) == first;
        free(pairs);
    }
    return same;
}

/* Each run has a block of just its size, so that a sanitizer sees any read past it. */
static bool check_posting_runs(const lk_kernels *kernels) {
    enum { RUNS = 10 * LK_MAX_RUN_POSTINGS };
    uint64_t seed = 9;
    lk_posting_run runs[RUNS];
    uint32_t *blocks[RUNS];
    uint32_t expected[RUNS] = {0};
    for (size_t i = 0; i < RUNS; i++) {
        size_t count = i % LK_MAX_RUN_POSTINGS + 1;
        uint32_t *pairs = blocks[i] = lk_allocate(2 * count * sizeof *pairs);
        lk_filter_test test = {(uint32_t)lk_random(&seed), (uint32_t)lk_random(&seed),
                               (uint32_t)lk_random(&seed), 16};
        runs[i] = (lk_posting_run){pairs, test, (uint16_t)count, (uint16_t)i, UINT32_MAX};
        for (size_t at = 0; at < count; at++) {
            pairs[2 * at] = test.bits;
            pairs[2 * at + 1] = (uint32_t)lk_random(&seed);
            expected[i] |= (uint32_t)(weight_of(&test, pairs[2 * at + 1]) <= 16) << at;
        }
    }
    kernels->mark_passing(runs, RUNS);
    bool same = true;
    for (size_t i = 0; i < RUNS; i++) {
        same &= runs[i].passing == expected[i] && runs[i].number == i;
        free(blocks[i]);
    }
    return same;
}

/* Some are sparse, so that many codewords tie. */
static lk_direction random_direction(uint64_t *seed) {
    lk_direction direction;
    uint64_t one_in = lk_random(seed) % 3 == 0 ? 20 : 1;
    for (size_t i = 0; i < sizeof direction; i++) {
        int value = (int)(lk_random(seed) % 31) - 15;
        direction.halves[i % 2][i / 2] = (int8_t)(lk_random(seed) % one_in == 0 ? value : 0);
    }
    return direction;
}

static bool check_codewords(const lk_kernels *kernels) {
    enum { BOOKS = 3, MOST = 200 };
    uint64_t seed = 10;
    static lk_codebook books[BOOKS];
    lk_code_signs *signs = (lk_code_signs *)books;
    for (size_t i = 0; i < BOOKS * (sizeof *books / sizeof *signs) * LK_CODEBOOK_CODES; i++) {
        lk_code_signs *each = &signs[i / LK_CODEBOOK_CODES];
        each->twice[0][i % LK_CODEBOOK_CODES] = each->twice[1][i % LK_CODEBOOK_CODES] =
            (int16_t)((lk_random(&seed) % 2 ? 1 : -1) * (1 << LK_CODEWORD_TAG_BITS));
    }
    lk_kernels plain;
    lk_kernels_fill(&plain, LK_LEVEL_PLAIN);
    bool same = true;
    for (size_t wanted = 1; wanted <= MOST; wanted++) {
        lk_direction direction = random_direction(&seed);
        uint32_t listed[2][MOST];
        size_t book_count = 1 + wanted % BOOKS;
        size_t count = plain.nearest_codewords(&direction, books, book_count, wanted, listed[0]);
        same &=
            count > 0 &&
            kernels->nearest_codewords(&direction, books, book_count, wanted, listed[1]) == count &&
            memcmp(listed[0], listed[1], count * sizeof **listed) == 0;
    }
    return same;
}

static int32_t mirrored_product(const lk_direction *left, const lk_direction *right,
                                bool transposed, int across, int down) {
    int32_t sum = 0;
    for (size_t half = 0; half < 2; half++) {
        const int signs[] = {1, across * down, half ? down : across, half ? down : across};
        for (size_t i = 0; i < LK_DIRECTION_HALF; i++) {
            sum += signs[i / 8] * left->halves[half][i] * right->halves[half ^ transposed][i];
        }
    }
    return sum;
}

static bool check_collisions(const lk_kernels *kernels) {
    uint64_t seed = 11;
    bool same = true;
    for (uint32_t trial = 0; trial < 200; trial++) {
        lk_direction left = random_direction(&seed);
        lk_direction right = random_direction(&seed);
        int32_t best = INT32_MIN;
        for (int way = 0; way < 4; way++) {
            int32_t each =
                mirrored_product(&left, &right, trial % 2, way % 2 * 2 - 1, way / 2 * 2 - 1);
            best = each > best ? each : best;
        }
        same &= kernels->directions_product(&left, &right, trial % 2) == best;

        uint32_t words[LK_LINE_WORDS];
        uint32_t pattern = (uint32_t)lk_random(&seed);
        uint32_t marks = 0;
        for (size_t i = 0; i < LK_LINE_WORDS; i++) {
            uint32_t difference = (uint32_t)lk_random(&seed) & 0x8000000f;
            words[i] = pattern ^ difference;
            marks |= (uint32_t)(difference >= trial % 5 && difference < 9) << i;
        }
        same &= kernels->mark_within(words, pattern, trial % 5, 9) == marks;
    }
    return same;
}

void lk_check_map(const char *level, const lk_kernels *kernels) {
    lk_report(level, "multiply", check_multiply(kernels));
    lk_report(level, "contrast", check_contrast(kernels));
    lk_report(level, "sine_basis", check_sine_basis(kernels));
    lk_report(level, "unpack_map, transpose_cells and shear_rows", check_moving_cells(kernels));
    lk_report(level, "weigh_window", check_weigh_window(kernels));
    lk_report(level, "blur_and_pad, warp, sum_gradients and compare_detail",
              check_alignment(kernels));
    lk_report(level, "mark_above, weigh_differences and mark_near_codes", check_bits(kernels));
    lk_report(level, "project", check_project(kernels));
    lk_report(level, "weigh_coefficients and list_least", check_weighing(kernels));
    lk_report(level, "find_passing", check_filters(kernels));
    lk_report(level, "mark_passing", check_posting_runs(kernels));
    lk_report(level, "nearest_codewords", check_codewords(kernels));
    lk_report(level, "directions_product and mark_within", check_collisions(kernels));
    lk_report(level, "prefilter_columns",
              check_word_prefilter(kernels, 1) && check_word_prefilter(kernels, 3));
}
