/* The approximate match of probes.h: a reference's keys, a query's probes, and the tests of a pair.
 *
 * A key is a sample of a code's bits. A query probes its own keys, and those with its least
 * reliable bits inverted, as in multi-probe LSH. */
#include "robust/probes.h"
#include "kernels/kernels.h"
#include "robust/internal.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

/* ---- Patterns ---- */

/* Every pattern's key and filter for one code. They are linear over exclusive or. */
typedef union pattern_keys {
    struct {
        uint32_t filters[LK_PATTERNS];
        uint16_t keys[LK_PATTERNS];
    };
    uint64_t __attribute__((vector_size(16))) halves[2];
} pattern_keys;

typedef struct pattern_tables {
    /* For each hex digit of a front, the keys of each of its values. A code and its mirror images
     * have the same keys. */
    pattern_keys digits[16][16];
    /* The bits of a front that are in each filter: see filter_of. */
    uint64_t filter_bits[LK_PATTERNS];
    /* For each bit of a front: 0 if the key depends on it, or else all ones. */
    uint16_t unkeyed[LK_PATTERNS][LK_FRONT_BITS];
} pattern_tables;

/* A code's front: the first LK_FRONT_PAIRS bits of each half, side by side. */
static inline uint64_t front_of(const uint64_t *code, bool transposed) {
    return (uint32_t)code[transposed] | code[!transposed] << LK_FRONT_PAIRS;
}

/* Folds a front into 32 bits. The second half's low frequencies lie over the first half's high
 * ones, and `filter_bits` keeps only one of each two. */
static inline uint32_t filter_of(const pattern_tables *patterns, size_t pattern, uint64_t front) {
    front &= patterns->filter_bits[pattern];
    uint32_t second = (uint32_t)(front >> LK_FRONT_PAIRS);
    return (uint32_t)front | second << 16 | second >> 16;
}

static inline pattern_keys keys_of_front(const pattern_tables *patterns, uint64_t front) {
    pattern_keys sampled = {.halves = {{0}}};
#pragma GCC unroll 16
    for (size_t digit = 0; digit < 16; digit++) {
        const pattern_keys *part = &patterns->digits[digit][front >> 4 * digit & 0xf];
        sampled.halves[0] ^= part->halves[0];
        sampled.halves[1] ^= part->halves[1];
    }
    return sampled;
}

/* The keys of a front that has only this bit set. */
static inline const pattern_keys *keys_of_bit(const pattern_tables *patterns, size_t bit) {
    return &patterns->digits[bit / 4][1U << bit % 4];
}

/* A coefficient is written as two hex digits: its frequency down, and across. Only mirroring across
 * inverts a pattern's first coefficient, and only mirroring down its second. */
static const uint8_t KEY_FREQUENCIES[LK_PATTERNS][LK_PATTERN_BITS] = {
    {0x01, 0x10, 0x02, 0x12, 0x20, 0x21, 0x30, 0x31, 0x32, 0x40, 0x41, 0x42, 0x50, 0x51, 0x60, 0x61,
     0x70, 0x80},
    {0x41, 0x10, 0x01, 0x03, 0x04, 0x12, 0x14, 0x23, 0x34, 0x40, 0x42, 0x43, 0x50, 0x51, 0x52, 0x53,
     0x61, 0x81},
    {0x21, 0x32, 0x02, 0x13, 0x20, 0x24, 0x30, 0x31, 0x60, 0x62, 0x63, 0x70, 0x71, 0x72, 0x73, 0x80,
     0x82, 0x90},
    {0x01, 0x10, 0x04, 0x12, 0x13, 0x15, 0x21, 0x24, 0x25, 0x26, 0x31, 0x35, 0x40, 0x42, 0x51, 0x52,
     0x53, 0x62},
    {0x03, 0x30, 0x02, 0x05, 0x06, 0x14, 0x16, 0x20, 0x23, 0x32, 0x34, 0x41, 0x43, 0x45, 0x50, 0x54,
     0x60, 0x61},
};

static unsigned frequencies_of(size_t bit) {
    return lk_code_frequencies(bit / LK_FRONT_PAIRS, bit % LK_FRONT_PAIRS);
}

static uint8_t bit_of(unsigned frequency) {
    uint8_t bit = 0;
    for (; frequencies_of(bit) != frequency; bit++) {
    }
    return bit;
}

/* The higher a coefficient's frequency, the more easily an edit inverts it. */
static unsigned fineness_of(size_t pattern, size_t bit) {
    unsigned down = frequencies_of(bit) / 16 + 1;
    unsigned across = frequencies_of(bit) % 16 + 1;
    return down * down + (pattern < LK_UPRIGHT_PATTERNS ? 3 : 1) * across * across;
}

/* Two coefficients could fill each bit of a filter. Takes the lower in frequency of those that are
 * not in the key. */
static uint64_t choose_filter(size_t pattern, const uint16_t *unkeyed) {
    uint64_t chosen = 0;
    for (size_t first = 0; first < LK_FRONT_PAIRS; first++) {
        size_t second = LK_FRONT_PAIRS + (first ^ 16);
        bool second_is_coarser = fineness_of(pattern, second) < fineness_of(pattern, first);
        size_t bit = !unkeyed[first] || (unkeyed[second] && second_is_coarser) ? second : first;
        chosen |= (uint64_t)(unkeyed[bit] != 0) << bit;
    }
    return chosen;
}

static uint32_t gather(uint64_t front, const uint8_t *bits, size_t count) {
    uint32_t gathered = 0;
    for (size_t i = 0; i < count; i++) {
        gathered |= (uint32_t)(front >> bits[i] & 1) << i;
    }
    return gathered;
}

static uint64_t unmirror(uint64_t front, const uint8_t *key_bits) {
    uint64_t code[2] = {front, front >> LK_FRONT_PAIRS};
    uint64_t turned[2];
    lk_code_turn(code, gather(front, key_bits, 2), turned);
    return front_of(turned, false);
}

static void fill_pattern(pattern_tables *patterns, size_t pattern) {
    uint8_t key_bits[LK_PATTERN_BITS];
    memset(patterns->unkeyed[pattern], 0xff, sizeof patterns->unkeyed[pattern]);
    for (size_t i = 0; i < LK_PATTERN_BITS; i++) {
        key_bits[i] = bit_of(KEY_FREQUENCIES[pattern][i]);
        patterns->unkeyed[pattern][key_bits[i]] = 0;
    }
    patterns->filter_bits[pattern] = choose_filter(pattern, patterns->unkeyed[pattern]);
    for (size_t digit = 0; digit < 16; digit++) {
        for (uint64_t value = 0; value < 16; value++) {
            uint64_t front = unmirror(value << 4 * digit, key_bits);
            pattern_keys *sampled = &patterns->digits[digit][value];
            sampled->keys[pattern] = (uint16_t)gather(front, key_bits + 2, LK_PATTERN_KEY_BITS);
            sampled->filters[pattern] = filter_of(patterns, pattern, front);
        }
    }
}

static pattern_tables shared_patterns;

static void fill_patterns(void) {
    for (size_t pattern = 0; pattern < LK_PATTERNS; pattern++) {
        fill_pattern(&shared_patterns, pattern);
    }
}

/* They are worked out once, by the first caller. */
static const pattern_tables *get_patterns(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_patterns);
    return &shared_patterns;
}

/* ---- The plain code's keys, which find a copy that was trimmed differently ---- */

enum {
    PLAIN_FILTER_BITS = 2 * LK_PLAIN_PAIRS - LK_PATTERN_KEY_BITS,
    /* Plain codes fit if they are this near. */
    PROBED_PLAIN_RADIUS = 6,
};

/* The first or the second byte of each half is the key, and the rest is the filter. */
static inline lk_table_key plain_key(const uint64_t *code, size_t which) {
    lk_table_key table_key = {LK_PATTERNS, 0};
    for (size_t half = 0; half < 2; half++) {
        uint32_t bits = (uint32_t)(code[LK_KEY_WORD] >> (LK_KEY_BITS + half * LK_PLAIN_PAIRS)) %
                        (1U << LK_PLAIN_PAIRS);
        table_key.key = table_key.key << 8 | (bits >> 8 * which & 0xff);
        table_key.filter = table_key.filter << (LK_PLAIN_PAIRS - 8) | bits >> 16 << 8 |
                           (bits >> 8 * (1 - which) & 0xff);
    }
    return table_key;
}

/* ---- The plan: the crop hypotheses, and how many probes each gets ---- */

enum {
    PLANNED_SPANS = 64,
    MOST_FLIP_SETS = 32,
    /* The fixed-point scale of the basis: for a strip, and for the other axis. */
    STRIP_SCALE = 64,
    COEFFICIENT_SCALE = 16,
};

/* A span's basis, in the cells from `first` up to `end`. */
typedef struct fixed_basis {
    lk_line for_strips[LK_MAP_SIDE];
    lk_factors for_coefficients[LK_MAP_SIDE];
    size_t first;
    size_t end;
    lk_span span;
} fixed_basis;

/* A hypothesis, on the map or on its transpose. */
typedef struct planned_hypothesis {
    bool transposed;
    const fixed_basis *across;
    const fixed_basis *down;
    /* If so, the upright patterns are also tried transposed. */
    bool both_ways;
    /* For each pattern, up to MOST_FLIP_SETS. */
    const uint8_t *probes;
} planned_hypothesis;

/* Neighbours share their `down` where they can, and so a strip. */
typedef struct probe_plan {
    size_t hypothesis_count;
    planned_hypothesis hypotheses[LK_PLANNED_HYPOTHESES];
    size_t span_count;
    fixed_basis spans[PLANNED_SPANS];
} probe_plan;

/* The counts of probes are tuned on the accuracy benchmark. They follow how common a crop is, and
 * how much of the frame it changes. */

typedef enum kind { BOTH_SIDES, ONE_SIDE, EVERY_SIDE } kind;

typedef struct crop {
    kind kind;
    /* What each of its sides has lost. */
    float share;
    /* For when the reference was cropped, and for when the query was. */
    uint8_t probes[2][LK_PATTERNS];
} crop;

static const uint8_t UNCROPPED_PROBES[LK_PATTERNS] = {16, 4, 4, 16, 24};

static const crop CROPS[] = {
    {BOTH_SIDES, 0.050F, {{4, 0, 0, 0, 0}, {4, 0, 0, 0, 0}}},
    {BOTH_SIDES, 0.090F, {{4, 2, 0, 0, 0}, {4, 2, 0, 0, 0}}},
    {BOTH_SIDES, 0.127F, {{16, 6, 6, 0, 0}, {16, 6, 6, 0, 0}}},
    {BOTH_SIDES, 0.165F, {{6, 4, 0, 0, 0}, {8, 0, 4, 0, 0}}},
    {BOTH_SIDES, 0.197F, {{6, 0, 4, 0, 0}, {8, 4, 0, 0, 0}}},
    {BOTH_SIDES, 0.225F, {{16, 6, 8, 0, 0}, {24, 12, 8, 0, 0}}},
    {BOTH_SIDES, 0.252F, {{6, 4, 0, 0, 0}, {8, 0, 0, 0, 0}}},
    {BOTH_SIDES, 0.275F, {{6, 0, 4, 0, 0}, {0}}},
    {BOTH_SIDES, 0.300F, {{12, 0, 0, 0, 0}, {0}}},
    {ONE_SIDE, 0.052F, {{2, 0, 2, 0, 0}, {2, 0, 2, 0, 0}}},
    {ONE_SIDE, 0.104F, {{12, 6, 0, 3, 0}, {12, 4, 0, 0, 4}}},
    {ONE_SIDE, 0.156F, {{4, 4, 4, 0, 0}, {8, 4, 4, 0, 0}}},
    {ONE_SIDE, 0.208F, {{4, 2, 0, 0, 0}, {4, 2, 0, 0, 0}}},
    {ONE_SIDE, 0.260F, {{3, 0, 0, 0, 0}, {4, 0, 2, 0, 0}}},
    {EVERY_SIDE, 0.033F, {{0, 0, 0, 4, 4}, {0, 0, 0, 4, 4}}},
    {EVERY_SIDE, 0.066F, {{0, 0, 0, 12, 12}, {0, 0, 0, 12, 12}}},
    {EVERY_SIDE, 0.099F, {{0, 0, 6, 16, 16}, {0, 0, 6, 16, 16}}},
    {EVERY_SIDE, 0.132F, {{0, 0, 0, 8, 8}, {0, 0, 0, 8, 8}}},
};

/* A corner loses one of these on each axis: from its start or, if negative, from its end. */
static const float CORNER_SHARES[] = {-0.12F, -0.054F, 0.054F, 0.12F};
/* By how many of the two are large. */
static const uint8_t CORNER_PROBES[3][LK_PATTERNS] = {
    {2, 0, 0, 5, 6}, {3, 0, 0, 8, 8}, {6, 0, 0, 10, 10}};

static uint16_t to_fixed_point(float value, float scale) {
    return (uint16_t)lroundf(value * scale);
}

static void fill_basis(lk_span span, fixed_basis *fixed) {
    lk_sine_basis basis;
    lk_kernels_brief()->sine_basis(span, &basis);
    *fixed = (fixed_basis){.span = span, .first = basis.first, .end = basis.end};
    for (size_t cell = 0; cell < LK_MAP_SIDE; cell++) {
        for (size_t frequency = 0; frequency < LK_FREQUENCIES; frequency++) {
            fixed->for_strips[cell][frequency] =
                to_fixed_point(basis.values[frequency][cell], STRIP_SCALE);
            fixed->for_coefficients[cell].doubled[frequency] =
                to_fixed_point(basis.values[frequency][cell], COEFFICIENT_SCALE) * 0x10001U;
        }
    }
}

static const fixed_basis *basis_of(probe_plan *plan, lk_span span) {
    for (size_t i = 0; i < plan->span_count; i++) {
        if (lk_is_same_span(plan->spans[i].span, span)) {
            return &plan->spans[i];
        }
    }
    fill_basis(span, &plan->spans[plan->span_count]);
    return &plan->spans[plan->span_count++];
}

static void add(probe_plan *plan, bool transposed, lk_window window, const uint8_t *probes) {
    size_t total = 0;
    for (size_t pattern = 0; pattern < LK_PATTERNS; pattern++) {
        total += probes[pattern];
    }
    if (total > 0) {
        plan->hypotheses[plan->hypothesis_count++] = (planned_hypothesis){
            .transposed = transposed,
            .across = basis_of(plan, window.across),
            .down = basis_of(plan, window.down),
            .both_ways = !lk_is_same_span(window.down, LK_UNCROPPED) ||
                         lk_is_same_span(window.across, LK_UNCROPPED),
            .probes = probes,
        };
    }
}

static void add_crops_across(probe_plan *plan, bool transposed, bool query_is_crop) {
    for (const crop *each = CROPS; each < CROPS + sizeof CROPS / sizeof *CROPS; each++) {
        const uint8_t *probes = each->probes[query_is_crop];
        if (each->kind == BOTH_SIDES) {
            lk_span span = lk_span_between(each->share, each->share, query_is_crop);
            add(plan, transposed, (lk_window){span, LK_UNCROPPED}, probes);
        }
        for (int sign = -1; each->kind == ONE_SIDE && sign <= 1; sign += 2) {
            lk_span span = lk_span_beside((float)sign * each->share, query_is_crop);
            add(plan, transposed, (lk_window){span, LK_UNCROPPED}, probes);
        }
    }
}

static void add_crops_of_both_axes(probe_plan *plan, bool query_is_crop) {
    enum { SHARES = sizeof CORNER_SHARES / sizeof *CORNER_SHARES };
    for (const crop *each = CROPS; each < CROPS + sizeof CROPS / sizeof *CROPS; each++) {
        if (each->kind == EVERY_SIDE) {
            lk_span span = lk_span_between(each->share, each->share, query_is_crop);
            add(plan, false, (lk_window){span, span}, each->probes[query_is_crop]);
        }
    }
    for (size_t down = 0; down < SHARES; down++) {
        for (size_t across = 0; across < SHARES; across++) {
            lk_window window = {lk_span_beside(CORNER_SHARES[across], query_is_crop),
                                lk_span_beside(CORNER_SHARES[down], query_is_crop)};
            size_t large = (size_t)(down % (SHARES - 1) == 0) + (across % (SHARES - 1) == 0);
            add(plan, false, window, CORNER_PROBES[large]);
        }
    }
}

static probe_plan shared_plan;

static void fill_plan(void) {
    add(&shared_plan, false, (lk_window){LK_UNCROPPED, LK_UNCROPPED}, UNCROPPED_PROBES);
    for (int transposed = 0; transposed < 2; transposed++) {
        add_crops_across(&shared_plan, transposed, false);
        add_crops_across(&shared_plan, transposed, true);
    }
    add_crops_of_both_axes(&shared_plan, false);
    add_crops_of_both_axes(&shared_plan, true);
}

/* It is worked out once, by the first caller. */
static const probe_plan *get_plan(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_plan);
    return &shared_plan;
}

/* ---- A query's codes ---- */

/* These are summed in 16 bits, which is quicker than the hash's floats, and exact enough for a
 * hypothesis. */

enum {
    /* A map's columns, in whole products. */
    COLUMN_GROUPS = (LK_MAP_SIDE + LK_PROJECTED_LINES - 1) / LK_PROJECTED_LINES,
};

_Static_assert((int)LK_PROJECTED_LINES == LK_FREQUENCIES,
               "a product has a line for each frequency");

/* The probing sequence: the sets of a pattern's bits to invert, likeliest first. Each is an earlier
 * set plus one bit, which is numbered by rising magnitude. */
static const struct {
    uint8_t earlier;
    uint8_t bit;
} FLIP_SETS[MOST_FLIP_SETS] = {{0, 0}, {0, 0}, {0, 1}, {0, 2}, {1, 1}, {0, 3}, {1, 2}, {0, 4},
                               {1, 3}, {2, 2}, {0, 5}, {1, 4}, {2, 3}, {0, 6}, {4, 2}, {1, 5},
                               {2, 4}, {3, 3}, {0, 7}, {4, 3}, {1, 6}, {2, 5}, {3, 4}, {0, 8},
                               {4, 4}, {6, 3}, {1, 7}, {2, 6}, {3, 5}, {5, 4}, {0, 9}, {4, 5}};

/* A map as factors of a product: untransposed, and transposed. */
typedef struct levels {
    lk_factors rows[2][COLUMN_GROUPS][LK_MAP_SIDE];
} levels;

typedef struct strip {
    lk_line columns[COLUMN_GROUPS * LK_PROJECTED_LINES];
} strip;

typedef struct probe_builder {
    const lk_kernels *kernels;
    const pattern_tables *patterns;
    lk_robust_probes *probes;
    /* Of the coefficients of the latest hypothesis. */
    int16_t magnitudes[LK_CODE_BITS];
} probe_builder;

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

static void make_strip(const lk_kernels *kernels, const levels *map,
                       const planned_hypothesis *hypothesis, strip *made) {
    const fixed_basis *down = hypothesis->down;
    for (size_t group = 0; group < COLUMN_GROUPS; group++) {
        kernels->project(map->rows[hypothesis->transposed][group] + down->first,
                         down->for_strips + down->first, down->end - down->first,
                         made->columns + group * LK_PROJECTED_LINES);
    }
    typedef int16_t signed_line __attribute__((vector_size(sizeof(lk_line))));
    _Static_assert(STRIP_SCALE == 1 << 6, "the shift divides by it");
    for (size_t x = 0; x < LK_MAP_SIDE; x++) {
        made->columns[x] = (lk_line)((signed_line)(made->columns[x] + STRIP_SCALE / 2) >> 6);
    }
}

static void make_hypothesis(probe_builder *fill, const strip *down, const fixed_basis *across,
                            lk_weighted_code *hypothesis) {
    lk_line product[LK_FREQUENCIES];
    fill->kernels->project(across->for_coefficients + across->first, down->columns + across->first,
                           across->end - across->first, product);
#pragma GCC unroll 128
    for (size_t bit = 0; bit < LK_CODE_BITS; bit++) {
        unsigned frequency =
            lk_code_frequencies(bit / LK_COEFFICIENT_PAIRS, bit % LK_COEFFICIENT_PAIRS);
        fill->magnitudes[bit] = (int16_t)product[frequency % 16][frequency / 16];
    }
    fill->kernels->weigh_coefficients(fill->magnitudes, hypothesis);
}

/* ---- A query's probes ---- */

/* How many of the weakest bits the first so many sets use. */
static size_t bits_used(size_t sets) {
    static const uint8_t USED[MOST_FLIP_SETS + 1] = {0, 0, 1, 2, 3, 3, 4, 4, 5, 5,  5,
                                                     6, 6, 6, 7, 7, 7, 7, 7, 8, 8,  8,
                                                     8, 8, 9, 9, 9, 9, 9, 9, 9, 10, 10};
    return USED[sets];
}

/* The probes join the latest group. */
static void add_probes(const probe_builder *fill, size_t pattern, bool transposed,
                       lk_table_key likeliest, size_t count) {
    lk_robust_probes *probes = fill->probes;
    uint8_t weakest[LK_PATTERN_BITS];
    fill->kernels->list_least(fill->magnitudes + (transposed ? LK_COEFFICIENT_PAIRS : 0),
                              fill->magnitudes + (transposed ? 0 : LK_COEFFICIENT_PAIRS),
                              fill->patterns->unkeyed[pattern], bits_used(count), weakest);
    uint32_t *keys = probes->keys + probes->count;
    uint32_t *filters = probes->filters + probes->count;
    uint16_t *group_numbers = probes->group_numbers + probes->count;
    uint16_t group = (uint16_t)(probes->group_count - 1);
    keys[0] = likeliest.key;
    filters[0] = likeliest.filter;
    group_numbers[0] = group;
    for (size_t set = 1; set < count; set++) {
        const pattern_keys *change = keys_of_bit(fill->patterns, weakest[FLIP_SETS[set].bit]);
        keys[set] = keys[FLIP_SETS[set].earlier] ^ change->keys[pattern];
        filters[set] = filters[FLIP_SETS[set].earlier] ^ change->filters[pattern];
        group_numbers[set] = group;
    }
    probes->count += count;
}

/* A filter that passes agrees about three standard deviations more than unrelated pictures do. */
static uint16_t most_filter_weight(uint32_t strong, uint32_t stronger) {
    enum { STRICT_WEIGHT = 13 };
    uint32_t total = lk_count_ones((uint64_t)stronger << 32 | strong);
    return (uint16_t)(total > STRICT_WEIGHT ? (total - STRICT_WEIGHT) * 5 / 16 : 0);
}

static void add_patterns(const probe_builder *fill, size_t hypothesis, const uint8_t *counts,
                         bool transposed) {
    lk_robust_probes *probes = fill->probes;
    const pattern_tables *patterns = fill->patterns;
    const lk_weighted_code *code = &probes->hypotheses[hypothesis];
    pattern_keys sampled = keys_of_front(patterns, front_of(code->bits, transposed));
    for (size_t i = 0; i < (transposed ? LK_UPRIGHT_PATTERNS : LK_PATTERNS); i++) {
        if (counts[i] == 0) {
            continue;
        }
        uint32_t strong = filter_of(patterns, i, front_of(code->strong, transposed));
        uint32_t stronger = filter_of(patterns, i, front_of(code->stronger, transposed));
        probes->groups[probes->group_count++] = (lk_probe_group){
            strong, stronger, most_filter_weight(strong, stronger), (uint16_t)hypothesis};
        lk_table_key likeliest = {(uint32_t)i << LK_PATTERN_KEY_BITS | sampled.keys[i],
                                  sampled.filters[i]};
        add_probes(fill, i, transposed, likeliest, counts[i]);
    }
}

static bool has_upright_probes(const planned_hypothesis *planned) {
    static const uint8_t NONE[LK_UPRIGHT_PATTERNS] = {0};
    return memcmp(planned->probes, NONE, sizeof NONE) != 0;
}

static void add_frame_probes(probe_builder *fill) {
    const probe_plan *plan = get_plan();
    levels map;
    strip down;
    read_levels(fill->probes->signature, &map);
    for (size_t i = 0; i < plan->hypothesis_count; i++) {
        const planned_hypothesis *planned = &plan->hypotheses[i];
        if (i == 0 || planned->down != planned[-1].down ||
            planned->transposed != planned[-1].transposed) {
            make_strip(fill->kernels, &map, planned, &down);
        }
        make_hypothesis(fill, &down, planned->across, &fill->probes->hypotheses[i]);
        /* A blank window fits nothing, and its keys have the largest buckets. */
        if (fill->probes->hypotheses[i].strong[0] == 0) {
            continue;
        }
        add_patterns(fill, i, planned->probes, false);
        if (planned->both_ways && has_upright_probes(planned)) {
            add_patterns(fill, i, planned->probes, true);
        }
    }
}

/* The plain code's own keys, and those that are one bit away. */
static void add_plain_probes(lk_robust_probes *probes) {
    probes->groups[probes->group_count++] = (lk_probe_group){
        (1U << PLAIN_FILTER_BITS) - 1, 0, PROBED_PLAIN_RADIUS, LK_PLANNED_HYPOTHESES};
    for (size_t which = 0; which < 2; which++) {
        lk_table_key own = plain_key(probes->signature, which);
        for (size_t bit = 0; bit <= LK_PATTERN_KEY_BITS; bit++) {
            probes->keys[probes->count] = own.key ^ 1U << bit >> 1;
            probes->filters[probes->count] = own.filter;
            probes->group_numbers[probes->count++] = (uint16_t)(probes->group_count - 1);
        }
    }
}

static void link_probes(lk_robust_probes *probes) {
    memset(probes->bloom, 0, sizeof probes->bloom);
    memset(probes->chains, 0, sizeof probes->chains);
    for (size_t i = 0, count = probes->count; i < count; i++) {
        lk_key_hash hash = lk_hash_key(probes->keys[i]);
        probes->bloom[hash.word] |= hash.bits;
        probes->links[i] = probes->chains[hash.chain];
        probes->chains[hash.chain] = (uint16_t)(i + 1);
    }
}

void lk_robust_probes_fill(const uint64_t *signature, lk_robust_probes *probes) {
    probes->signature = signature;
    probes->count = probes->group_count = 0;
    probes->can_align = false;
    add_plain_probes(probes);
    add_frame_probes(&(probe_builder){
        .kernels = lk_kernels_brief(), .patterns = get_patterns(), .probes = probes});
    link_probes(probes);
}

/* ---- Testing a pair ---- */

/* The agreement at which a code fits a hypothesis. */
static const float LEAST_AGREEMENT = 5.2F;

void lk_robust_keys(const uint64_t *code, lk_table_key *keys) {
    const pattern_tables *patterns = get_patterns();
    for (size_t way = 0; way < 2; way++) {
        pattern_keys sampled = keys_of_front(patterns, front_of(code + LK_FRAME_WORD, way));
        for (size_t pattern = 0; pattern < LK_PATTERNS; pattern++) {
            keys[2 * pattern + way] =
                (lk_table_key){(uint32_t)pattern << LK_PATTERN_KEY_BITS | sampled.keys[pattern],
                               sampled.filters[pattern]};
        }
        keys[LK_ROBUST_KEYS - 2 + way] = plain_key(code, way);
    }
}

static bool has_near_plain_code(const lk_robust_probes *probes, const uint64_t *code) {
    return lk_plain_distance(code[LK_KEY_WORD], probes->signature[LK_KEY_WORD]) <=
           PROBED_PLAIN_RADIUS;
}

typedef struct fit {
    /* In standard deviations of the agreement of unrelated pictures. */
    float agreement;
    unsigned symmetry;
} fit;

static fit best_fit(const lk_weighted_code *hypothesis, const uint64_t *code) {
    const lk_kernels *kernels = lk_kernels_brief();
    uint32_t least = UINT32_MAX;
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        uint64_t turned[2];
        lk_code_turn(code + LK_FRAME_WORD, symmetry, turned);
        uint32_t weight = kernels->weigh_differences(hypothesis, turned) * LK_SYMMETRIES + symmetry;
        least = weight < least ? weight : least;
    }
    lk_code_weight all = lk_weigh_code(hypothesis);
    uint32_t differing = least / LK_SYMMETRIES;
    return (fit){(all.total - 2 * (float)differing) / all.deviation, least % LK_SYMMETRIES};
}

bool lk_robust_probe_fits(const lk_robust_probes *probes, size_t probe, const uint64_t *code) {
    size_t hypothesis = probes->groups[probes->group_numbers[probe]].hypothesis;
    return hypothesis == LK_PLANNED_HYPOTHESES
               ? has_near_plain_code(probes, code)
               : best_fit(&probes->hypotheses[hypothesis], code).agreement >= LEAST_AGREEMENT;
}

size_t lk_robust_probe_for_key(const lk_robust_probes *probes, const uint64_t *code,
                               lk_table_key table_key) {
    for (size_t at = probes->chains[lk_hash_key(table_key.key).chain]; at != 0;
         at = probes->links[at - 1]) {
        if (probes->keys[at - 1] != table_key.key) {
            continue;
        }
        lk_filter_test test = lk_robust_probe_test(probes, at - 1);
        if (lk_filter_passes(&test, table_key.filter) &&
            lk_robust_probe_fits(probes, at - 1, code)) {
            return at - 1;
        }
    }
    return probes->count;
}

size_t lk_robust_find_probe(const lk_robust_probes *probes, const uint64_t *code,
                            const lk_table_key *keys) {
    size_t probe = probes->count;
    for (size_t i = 0; i < LK_ROBUST_KEYS && probe == probes->count; i++) {
        if (lk_robust_may_have_key(probes, lk_hash_key(keys[i].key))) {
            probe = lk_robust_probe_for_key(probes, code, keys[i]);
        }
    }
    return probe;
}

/* Whether the maps are at all alike under the best hypothesis. It costs a tenth of aligning
 * them. */
static bool is_worth_aligning(const lk_robust_probes *probes, const uint64_t *reference) {
    if (has_near_plain_code(probes, reference) &&
        lk_robust_roughly_alike(probes->signature, reference, NULL, 0)) {
        return true;
    }
    const probe_plan *plan = get_plan();
    const planned_hypothesis *chosen = NULL;
    fit best = {0};
    for (size_t i = 0; i < plan->hypothesis_count; i++) {
        fit each = best_fit(&probes->hypotheses[i], reference);
        if (each.agreement >= LEAST_AGREEMENT && each.agreement > best.agreement) {
            best = each;
            chosen = &plan->hypotheses[i];
        }
    }
    if (chosen == NULL) {
        return false;
    }
    lk_window window = {chosen->across->span, chosen->down->span};
    if (chosen->transposed) {
        /* Transposing afterwards is transposing first, and mirroring on the other axes. */
        window = (lk_window){window.down, window.across};
        best.symmetry = (~best.symmetry & LK_TRANSPOSE) |
                        (best.symmetry & LK_MIRROR_ACROSS ? LK_MIRROR_DOWN : 0) |
                        (best.symmetry & LK_MIRROR_DOWN ? LK_MIRROR_ACROSS : 0);
    }
    return lk_robust_roughly_alike(probes->signature, reference, &window, best.symmetry);
}

lk_likeness lk_robust_probes_compare(lk_robust_probes *probes, const uint64_t *reference) {
    if (memcmp(probes->signature, reference, LK_ROBUST_WORDS * sizeof *reference) == 0) {
        return (lk_likeness){0};
    }
    if (!is_worth_aligning(probes, reference)) {
        return (lk_likeness){.distance = LK_UNRELATED};
    }
    if (!probes->can_align) {
        lk_robust_prepare(probes->signature, &probes->aligning);
        probes->can_align = true;
    }
    return lk_robust_compare(&probes->aligning, reference);
}

lk_likeness lk_robust_probes_match(lk_robust_probes *probes, const uint64_t *reference) {
    lk_table_key keys[LK_ROBUST_KEYS];
    lk_robust_keys(reference, keys);
    return lk_robust_find_probe(probes, reference, keys) < probes->count
               ? lk_robust_probes_compare(probes, reference)
               : (lk_likeness){.distance = LK_UNRELATED};
}
