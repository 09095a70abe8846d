/* The keys of a direction: its nearest codewords.
 *
 * Mirroring a picture negates the coefficients with an odd frequency on that axis, so they fall in
 * four classes that each change sign as a whole. A codeword has one of 32 vectors, and a sign, for
 * each class. Its key leaves out the two signs that mirroring decides. The vectors are the rows of
 * two Hadamard matrices with random signs, so the fast Walsh-Hadamard transform gives all of their
 * products. A codebook has eight such codes, and is tried on the direction and on its transpose.
 * The search itself is a kernel: see kernels/codewords_template.h. */
#include "robust/directions.h"
#include "robust/internal.h"

#include <pthread.h>
#include <string.h>

/* The length of a direction. With rounding, it stays under 128. */
enum { LENGTH = 120 };

/* ---- Directions ---- */

/* The pairs of a code that make a direction. From 64 on, a pair's halves are exchanged. */
static const uint8_t PAIRS[LK_DIRECTION_HALF] = {1,  6,  8,  13, 16, 22, 24, 28, 4,  10, 14,
                                                 20, 23, 30, 32, 36, 0,  66, 3,  5,  71, 9,
                                                 75, 12, 79, 17, 18, 83, 21, 89, 90, 27};

static void normalise(float values[2][LK_DIRECTION_HALF], lk_direction *direction) {
    float sums[LK_DIRECTION_HALF];
    for (size_t i = 0; i < LK_DIRECTION_HALF; i++) {
        sums[i] = values[0][i] * values[0][i] + values[1][i] * values[1][i];
    }
    LK_UNROLL
    for (size_t count = LK_DIRECTION_HALF / 2; count > 0; count /= 2) {
        for (size_t i = 0; i < count; i++) {
            sums[i] += sums[count + i];
        }
    }
    float length = sqrtf(sums[0]);
    /* Less than this is the rounding error of a blank window. */
    float scale = length > 0.01F ? LENGTH / length : 0;
    lk_direction scaled;
    for (size_t half = 0; half < 2; half++) {
#pragma GCC unroll 1
        for (size_t i = 0; i < LK_DIRECTION_HALF; i++) {
            scaled.halves[half][i] = (int8_t)((int)(values[half][i] * scale + 128.5F) - 128);
        }
    }
    *direction = scaled;
}

void lk_direction_of(const lk_coefficients *coefficients, lk_direction *direction) {
    float values[2][LK_DIRECTION_HALF];
    LK_UNROLL
    for (size_t i = 0; i < LK_DIRECTION_HALF; i++) {
        size_t half = PAIRS[i] / LK_COEFFICIENT_PAIRS;
        values[0][i] = coefficients->halves[half][PAIRS[i] % LK_COEFFICIENT_PAIRS];
        values[1][i] = coefficients->halves[1 - half][PAIRS[i] % LK_COEFFICIENT_PAIRS];
    }
    normalise(values, direction);
}

/* Stripes and ruled lines add a few large coefficients, which would outweigh the picture's own. */
static void clip(lk_direction *direction) {
    const float most = LENGTH / 8.0F;
    float values[2][LK_DIRECTION_HALF];
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < LK_DIRECTION_HALF; i++) {
            values[half][i] = fminf(fmaxf(direction->halves[half][i], -most), most);
        }
    }
    normalise(values, direction);
}

static bool is_blank(const lk_direction *direction) {
    return memcmp(direction, &(lk_direction){0}, sizeof *direction) == 0;
}

static void direction_in(const lk_cell_map *map, lk_window window, lk_direction *direction) {
    lk_strip strip;
    lk_coefficients coefficients;
    lk_strip_of(map, window.down, false, &strip);
    lk_coefficients_of(&strip, window.across, &coefficients);
    lk_direction_of(&coefficients, direction);
}

/* The window is in shares of the untrimmed picture, of which the map shows only the box. */
static void direction_in_whole(const uint64_t *signature, const lk_cell_map *map, lk_window window,
                               lk_direction *direction) {
    lk_content_box box = lk_robust_read_box(signature);
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        lk_span *span = axis == LK_ACROSS ? &window.across : &window.down;
        float side = (float)(box.end[axis] - box.start[axis]);
        *span = (lk_span){(span->centre * LK_SQUARE_SIDE - (float)box.start[axis]) / side,
                          span->size * LK_SQUARE_SIDE / side};
    }
    direction_in(map, window, direction);
}

/* It stands for the plain code, whose magnitudes a signature does not keep, and is off centre for
 * the same reason. A blank one is made from that code's bits, so that every signature is joined
 * with itself. */
static void find_untrimmed(const uint64_t *signature, const lk_cell_map *map,
                           lk_direction *direction) {
    direction_in_whole(signature, map, (lk_window){{0.47F, 0.86F}, {0.46F, 0.86F}}, direction);
    clip(direction);
    if (is_blank(direction)) {
        for (size_t bit = 0; bit < sizeof *direction; bit++) {
            direction->halves[bit % 2][bit / 2] =
                signature[LK_KEY_WORD] >> bit & 1 ? LENGTH / 8 : -LENGTH / 8;
        }
    }
}

/* ---- Codebooks ---- */

/* A permutation of the numbers of 31 bits. */
static uint32_t scramble(uint32_t number) {
    number = number * 0x7feb352dU & INT32_MAX;
    number = (number ^ number >> 15) * 0x846ca68bU & INT32_MAX;
    return number ^ number >> 16;
}

static lk_codebook shared_codebooks[LK_MOST_CODEBOOKS];

static void fill_codebooks(void) {
    lk_code_signs *signs = (lk_code_signs *)shared_codebooks;
    for (uint32_t i = 0; i < LK_MOST_CODEBOOKS * (sizeof(lk_codebook) / sizeof *signs); i++) {
        for (uint32_t code = 0; code < LK_CODEBOOK_CODES; code++) {
            int sign = scramble(i * LK_CODEBOOK_CODES + code) >> 30 ? 1 : -1;
            signs[i].twice[0][code] = signs[i].twice[1][code] =
                (int16_t)(sign * (1 << LK_CODEWORD_TAG_BITS));
        }
    }
}

/* They are worked out once, by the first caller. */
static const lk_codebook *get_codebooks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_codebooks);
    return shared_codebooks;
}

uint32_t lk_codebooks_for(uint64_t references) {
    enum { REFERENCES_FOR_ONE = 1 << 19 };
    uint64_t count = 1;
    while (count < LK_MOST_CODEBOOKS && count * (count + 1) * REFERENCES_FOR_ONE < references) {
        count++;
    }
    return (uint32_t)count;
}

/* An edit changes the higher frequencies more, so they count for less in a key. */
static lk_direction weigh_by_frequency(const lk_direction *direction) {
    int16_t weights[LK_DIRECTION_HALF];
    LK_UNROLL
    for (size_t i = 0; i < LK_DIRECTION_HALF; i++) {
        weights[i] = (int16_t)(256 * 16 / (16 + PAIRS[i] % LK_COEFFICIENT_PAIRS));
    }
    lk_direction weighted;
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < LK_DIRECTION_HALF; i++) {
            int16_t product = (int16_t)(direction->halves[half][i] * weights[i] + 128);
            weighted.halves[half][i] = (int8_t)(product >> 8);
        }
    }
    return weighted;
}

/* A blank direction is near nothing, and has no codewords. */
static size_t find_codewords(const lk_direction *direction, uint32_t codebooks, size_t wanted,
                             uint32_t *codewords) {
    if (is_blank(direction)) {
        return 0;
    }
    lk_direction weighted = weigh_by_frequency(direction);
    return lk_kernels_brief()->nearest_codewords(&weighted, get_codebooks(), codebooks, wanted,
                                                 codewords);
}

static uint32_t key_of(uint32_t codeword) {
    return scramble(codeword / 2) << 1 | codeword % 2;
}

static size_t find_keys(const lk_direction *direction, uint32_t codebooks, size_t wanted,
                        uint32_t *keys) {
    size_t count = find_codewords(direction, codebooks, wanted, keys);
    for (size_t i = 0; i < count; i++) {
        keys[i] = key_of(keys[i]);
    }
    return count;
}

/* A short key leaves out the class whose frequencies are both odd. It is shared by pictures that
 * are further apart, and by 64 times as many that are unrelated. */
static size_t find_short_keys(const lk_direction *direction, uint32_t codebooks, size_t wanted,
                              uint32_t *keys) {
    enum { SEEN_WORDS = 64 };
    const uint32_t SHORT_FLAG = 1U << 31;
    lk_direction rest = *direction;
    for (size_t half = 0; half < 2; half++) {
        memset(rest.halves[half] + LK_CLASS_SIZE / 2, 0, LK_CLASS_SIZE / 2);
    }
    /* Each comes twice, for the two choices in that class. A bitmap drops the repeats. */
    uint32_t codewords[2 * LK_WIDE_PROBES];
    size_t listed = find_codewords(&rest, codebooks, 2 * wanted, codewords);
    uint64_t seen[SEEN_WORDS] = {0};
    size_t count = 0;
    for (size_t i = 0; i < listed && count < wanted; i++) {
        uint32_t key = key_of(codewords[i] | LK_CODEWORD_ODD_BITS | SHORT_FLAG);
        uint64_t *word = &seen[key / 64 % SEEN_WORDS];
        keys[count] = key;
        count += !(*word >> key % 64 & 1);
        *word |= UINT64_C(1) << key % 64;
    }
    return count;
}

/* ---- References and queries ---- */

/* Up to `wanted` for each. They are too few to need more than one codebook. */
static size_t find_quarter_keys(const uint64_t *signature, const lk_cell_map *map, size_t wanted,
                                uint32_t *keys) {
    static const lk_span HALVES[] = {{0.26F, 0.54F}, {0.74F, 0.54F}};
    size_t count = 0;
    for (size_t quarter = 0; quarter < LK_QUARTERS; quarter++) {
        lk_direction direction;
        direction_in_whole(signature, map, (lk_window){HALVES[quarter % 2], HALVES[quarter / 2]},
                           &direction);
        count += find_keys(&direction, 1, wanted, keys + count);
    }
    return count;
}

void lk_reference_directions_of(const uint64_t *signature, lk_reference_directions *reference) {
    lk_cell_map map;
    lk_robust_read_map(signature, &map);
    direction_in(&map, (lk_window){LK_UNCROPPED, LK_UNCROPPED}, &reference->directions[0]);
    find_untrimmed(signature, &map, &reference->directions[1]);
    reference->quarter_key_count =
        (uint32_t)find_quarter_keys(signature, &map, LK_QUARTER_KEYS, reference->quarter_keys);
}

size_t lk_reference_keys(const lk_reference_directions *reference, size_t which, uint32_t codebooks,
                         uint32_t *keys) {
    if (which == 0) {
        return find_keys(&reference->directions[0], codebooks, LK_FRAME_KEYS, keys);
    }
    size_t count = reference->quarter_key_count;
    memcpy(keys, reference->quarter_keys, count * sizeof *keys);
    return count +
           find_short_keys(&reference->directions[1], codebooks, LK_UNTRIMMED_KEYS, keys + count);
}

/* The least cosines, in hundredths. A crop changes little but the window. Other trimming or an
 * overlay changes the direction more, but few probes allow for those, so they can afford a wider
 * angle. */
enum { CROP_COSINE = 64, WIDE_COSINE = 52, QUARTER_COSINE = 38 };

/* Among tens of millions, chance candidates would cost more than all else. Each further codebook
 * raises the first two by 1, up to this, which loses 0.4% of copies and 15 in 16 of those. */
enum { MOST_NARROWING = 10 };

enum { UNTRIMMED_PROBES = 112, QUARTER_PROBES = 32 };

static void add_probes(lk_direction_probes *probes, const lk_direction *direction,
                       const uint32_t *keys, size_t count, int32_t cosine) {
    for (size_t i = 0; i < count && probes->count < LK_MOST_DIRECTION_PROBES; i++) {
        probes->probes[probes->count++] =
            (lk_direction_probe){direction, keys[i], LENGTH * LENGTH * cosine / 100};
    }
}

void lk_direction_probes_fill(const lk_robust_query *query, uint32_t codebooks,
                              lk_direction_probes *probes) {
    _Static_assert(LK_QUARTERS * QUARTER_PROBES <= LK_WIDE_PROBES, "their keys fit");
    uint32_t keys[LK_WIDE_PROBES];
    lk_cell_map map;
    lk_robust_read_map(query->signature, &map);
    find_untrimmed(query->signature, &map, &probes->untrimmed);
    probes->count = 0;
    int32_t narrowing = codebooks > MOST_NARROWING ? MOST_NARROWING : (int32_t)codebooks - 1;
    size_t count = find_short_keys(&probes->untrimmed, codebooks, UNTRIMMED_PROBES, keys);
    add_probes(probes, &probes->untrimmed, keys, count, WIDE_COSINE + narrowing);
    count = find_quarter_keys(query->signature, &map, QUARTER_PROBES, keys);
    add_probes(probes, &probes->untrimmed, keys, count, QUARTER_COSINE);
    for (size_t i = 0; i < query->hypothesis_count; i++) {
        const lk_hypothesis *hypothesis = &query->hypotheses[i];
        bool is_wide = i == 0;
        size_t wanted = is_wide ? LK_WIDE_PROBES : hypothesis->budget + 1U;
        count = find_keys(&hypothesis->direction, codebooks, wanted, keys);
        add_probes(probes, &hypothesis->direction, keys, count,
                   (is_wide ? WIDE_COSINE : CROP_COSINE) + narrowing);
    }
}
