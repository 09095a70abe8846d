/* Makes a query's probes. It sums in 16 bits, which is quicker than the hash's floats, and near
 * enough for a guess. */
#include "robust/plain_keys.h"

#include <string.h>

enum {
    /* A map's columns, in whole products. */
    COLUMN_GROUPS = (LK_MAP_SIDE + LK_PROJECTED_LINES - 1) / LK_PROJECTED_LINES,
};

_Static_assert((int)LK_PROJECTED_LINES == LK_WAVES, "a product has a line for each wave");

/* The sets of a pattern's waves to invert, likeliest first. Each is an earlier set and one more
 * wave, which is counted from the weakest. */
static const struct {
    uint8_t earlier;
    uint8_t wave;
} FLIP_SETS[LK_MOST_FLIP_SETS] = {{0, 0}, {0, 0}, {0, 1}, {0, 2}, {1, 1}, {0, 3}, {1, 2}, {0, 4},
                                  {1, 3}, {2, 2}, {0, 5}, {1, 4}, {2, 3}, {0, 6}, {4, 2}, {1, 5},
                                  {2, 4}, {3, 3}, {0, 7}, {4, 3}, {1, 6}, {2, 5}, {3, 4}, {0, 8},
                                  {4, 4}, {6, 3}, {1, 7}, {2, 6}, {3, 5}, {5, 4}, {0, 9}, {4, 5}};

/* A map as factors: as it lies, and transposed. */
typedef struct levels {
    lk_factors rows[2][COLUMN_GROUPS][LK_MAP_SIDE];
} levels;

typedef struct strip {
    lk_line columns[COLUMN_GROUPS * LK_PROJECTED_LINES];
} strip;

typedef struct filling {
    const lk_kernels *kernels;
    const lk_patterns *patterns;
    lk_robust_probes *probes;
    /* Of the waves of the latest guess. */
    int16_t sizes[LK_CODE_BITS];
} filling;

/* ---- Guesses ---- */

static void read_levels(const uint64_t *signature, levels *read) {
    *read = (levels){0};
    for (size_t y = 0; y < LK_MAP_SIDE; y++) {
        lk_factors *column = &read->rows[1][y / LK_PROJECTED_LINES][0];
#pragma GCC unroll 32
        for (size_t x = 0; x < LK_MAP_SIDE; x++) {
            uint32_t doubled = (uint16_t)lk_robust_read_level(signature, x, y) * 0x10001U;
            read->rows[0][x / LK_PROJECTED_LINES][y].doubled[x % LK_PROJECTED_LINES] = doubled;
            column[x].doubled[y % LK_PROJECTED_LINES] = doubled;
        }
    }
}

static void make_strip(const lk_kernels *kernels, const levels *map, const lk_planned_guess *guess,
                       strip *made) {
    const lk_sines *down = guess->down;
    for (size_t group = 0; group < COLUMN_GROUPS; group++) {
        kernels->project(map->rows[guess->transposed][group] + down->first,
                         down->for_strips + down->first, down->end - down->first,
                         made->columns + group * LK_PROJECTED_LINES);
    }
    typedef int16_t signed_line __attribute__((vector_size(sizeof(lk_line))));
    _Static_assert(LK_STRIP_HEIGHT == 1 << 6, "the shift divides by it");
    for (size_t x = 0; x < LK_MAP_SIDE; x++) {
        made->columns[x] = (lk_line)((signed_line)(made->columns[x] + LK_STRIP_HEIGHT / 2) >> 6);
    }
}

static void make_guess(filling *fill, const strip *down, const lk_sines *across,
                       lk_weighted_code *guess) {
    lk_line product[LK_WAVES];
    fill->kernels->project(across->for_waves + across->first, down->columns + across->first,
                           across->end - across->first, product);
#pragma GCC unroll 128
    for (size_t bit = 0; bit < LK_CODE_BITS; bit++) {
        unsigned wave = lk_code_wave(bit / LK_WAVE_PAIRS, bit % LK_WAVE_PAIRS);
        fill->sizes[bit] = (int16_t)product[wave % 16][wave / 16];
    }
    fill->kernels->weigh_waves(fill->sizes, guess);
}

/* ---- Probes ---- */

/* How many of the weakest waves the first so many sets use. */
static size_t waves_used(size_t sets) {
    static const uint8_t USED[LK_MOST_FLIP_SETS + 1] = {0, 0, 1, 2, 3, 3, 4, 4, 5, 5,  5,
                                                        6, 6, 6, 7, 7, 7, 7, 7, 8, 8,  8,
                                                        8, 8, 9, 9, 9, 9, 9, 9, 9, 10, 10};
    return USED[sets];
}

/* They are the latest kin's. */
static void add_probes(const filling *fill, size_t pattern, bool transposed, lk_keyed likeliest,
                       size_t count) {
    lk_robust_probes *probes = fill->probes;
    uint8_t weakest[LK_PATTERN_WAVES];
    fill->kernels->list_least(fill->sizes + (transposed ? LK_WAVE_PAIRS : 0),
                              fill->sizes + (transposed ? 0 : LK_WAVE_PAIRS),
                              fill->patterns->unkeyed[pattern], waves_used(count), weakest);
    uint32_t *keys = probes->keys + probes->count;
    uint32_t *filters = probes->filters + probes->count;
    uint16_t *kin_numbers = probes->kin_numbers + probes->count;
    uint16_t kin = (uint16_t)(probes->kin_count - 1);
    keys[0] = likeliest.key;
    filters[0] = likeliest.filter;
    kin_numbers[0] = kin;
    for (size_t set = 1; set < count; set++) {
        const lk_extract *change = lk_extract_of_bit(fill->patterns, weakest[FLIP_SETS[set].wave]);
        keys[set] = keys[FLIP_SETS[set].earlier] ^ change->keys[pattern];
        filters[set] = filters[FLIP_SETS[set].earlier] ^ change->filters[pattern];
        kin_numbers[set] = kin;
    }
    probes->count += count;
}

/* What passes agrees about three standard deviations more than unlike pictures do. */
static uint16_t most_filter_weight(uint32_t strong, uint32_t stronger) {
    enum { STRICT_WEIGHT = 13 };
    uint32_t total = lk_count_ones((uint64_t)stronger << 32 | strong);
    return (uint16_t)(total > STRICT_WEIGHT ? (total - STRICT_WEIGHT) * 5 / 16 : 0);
}

static void add_patterns(const filling *fill, size_t guess, const uint8_t *counts,
                         bool transposed) {
    lk_robust_probes *probes = fill->probes;
    const lk_patterns *patterns = fill->patterns;
    const lk_weighted_code *code = &probes->guesses[guess];
    lk_extract extract = lk_extract_of(patterns, lk_code_front(code->bits, transposed));
    for (size_t i = 0; i < (transposed ? LK_UPRIGHT_PATTERNS : LK_PATTERNS); i++) {
        if (counts[i] == 0) {
            continue;
        }
        uint32_t strong = lk_filter_of(patterns, i, lk_code_front(code->strong, transposed));
        uint32_t stronger = lk_filter_of(patterns, i, lk_code_front(code->stronger, transposed));
        probes->kins[probes->kin_count++] =
            (lk_probe_kin){strong, stronger, most_filter_weight(strong, stronger), (uint16_t)guess};
        lk_keyed likeliest = {(uint32_t)i << LK_PATTERN_KEY_BITS | extract.keys[i],
                              extract.filters[i]};
        add_probes(fill, i, transposed, likeliest, counts[i]);
    }
}

static bool has_upright_probes(const lk_planned_guess *planned) {
    static const uint8_t NONE[LK_UPRIGHT_PATTERNS] = {0};
    return memcmp(planned->probes, NONE, sizeof NONE) != 0;
}

static void add_frame_probes(filling *fill) {
    const lk_plan *plan = lk_plan_get();
    levels map;
    strip down;
    read_levels(fill->probes->signature, &map);
    for (size_t i = 0; i < plan->guess_count; i++) {
        const lk_planned_guess *planned = &plan->guesses[i];
        if (i == 0 || planned->down != planned[-1].down ||
            planned->transposed != planned[-1].transposed) {
            make_strip(fill->kernels, &map, planned, &down);
        }
        make_guess(fill, &down, planned->across, &fill->probes->guesses[i]);
        /* A blank window fits nothing, and has the most crowded keys. */
        if (fill->probes->guesses[i].strong[0] == 0) {
            continue;
        }
        add_patterns(fill, i, planned->probes, false);
        if (planned->both_ways && has_upright_probes(planned)) {
            add_patterns(fill, i, planned->probes, true);
        }
    }
}

/* Its own keys, and those that are one bit away. */
static void add_plain_probes(lk_robust_probes *probes) {
    probes->kins[probes->kin_count++] = (lk_probe_kin){(1U << LK_PLAIN_FILTER_BITS) - 1, 0,
                                                       LK_PROBED_PLAIN_RADIUS, LK_PLANNED_GUESSES};
    for (size_t which = 0; which < 2; which++) {
        lk_keyed own = lk_plain_key(probes->signature, which);
        for (size_t bit = 0; bit <= LK_PATTERN_KEY_BITS; bit++) {
            probes->keys[probes->count] = own.key ^ 1U << bit >> 1;
            probes->filters[probes->count] = own.filter;
            probes->kin_numbers[probes->count++] = (uint16_t)(probes->kin_count - 1);
        }
    }
}

static void link_probes(lk_robust_probes *probes) {
    memset(probes->marks, 0, sizeof probes->marks);
    memset(probes->chains, 0, sizeof probes->chains);
    for (size_t i = 0, count = probes->count; i < count; i++) {
        lk_probe_mark mark = lk_mark_of_key(probes->keys[i]);
        probes->marks[mark.word] |= mark.bits;
        probes->links[i] = probes->chains[mark.chain];
        probes->chains[mark.chain] = (uint16_t)(i + 1);
    }
}

void lk_robust_probes_fill(const uint64_t *signature, lk_robust_probes *probes) {
    probes->signature = signature;
    probes->count = probes->kin_count = 0;
    probes->can_align = false;
    add_plain_probes(probes);
    add_frame_probes(
        &(filling){.kernels = lk_kernels_brief(), .patterns = lk_patterns_get(), .probes = probes});
    link_probes(probes);
}
