/* The prefilter of a robust scan, which ranks references without trying each against every crop
 * hypothesis. The queries list every key that one of their hypotheses allows, in a bitmap, so
 * testing one bit rejects all but one or two references in a hundred. */
#include "index/prefilter.h"
#include "kernels/kernels.h"
#include "robust/internal.h"

#include <string.h>

/* ---- The list of allowed keys ---- */

enum {
    /* How many sets of distinct positive integers sum to at most 22. */
    MOST_SETS = 536,
    MOST_LINKS = 1 + LK_PREFILTER_GROUP * LK_MOST_QUERY_KEYS,
    MOST_BUCKET_BITS = 16,
};

_Static_assert(LK_GREATEST_BUDGET == 22, "the count of sets is that budget's");
_Static_assert(MOST_LINKS <= UINT16_MAX, "a link's number fits");

/* One hypothesis that allows a key, a byte for each part. The lowest is the symmetry that takes a
 * code in its key's canonical one to that of the hypothesis. The top of a key is the bits that its
 * bucket does not determine. */
typedef uint32_t key_link;
enum { TOP_SHIFT = 8, HYPOTHESIS_SHIFT = 16, QUERY_SHIFT = 24 };

/* A bitmap, and a chained hash table. Link 0 ends a chain. */
typedef struct key_list {
    uint64_t keys[(1 << LK_KEY_BITS) / 64];
    uint32_t bucket_bits;
    uint16_t buckets[1 << MOST_BUCKET_BITS];
    uint16_t next[MOST_LINKS];
    key_link links[MOST_LINKS];
} key_list;

static inline uint32_t bucket_of_key(uint32_t bucket_bits, uint32_t key) {
    return (key + (key >> bucket_bits) * 1025U) & ((1U << bucket_bits) - 1);
}

/* Every set of costs that any hypothesis allows, in rising order of their sum. The first is empty,
 * and each other is an earlier one with a greater cost added. */
typedef struct cost_sets {
    uint16_t earlier[MOST_SETS];
    uint8_t greatest[MOST_SETS];
    /* How many have at most each sum. */
    uint16_t counts[LK_GREATEST_BUDGET + 1];
} cost_sets;

static void list_cost_sets(cost_sets *sets) {
    uint16_t count = 1;
    *sets = (cost_sets){.counts = {count}};
    for (int sum = 1; sum <= LK_GREATEST_BUDGET; sum++) {
        uint16_t set = 0;
        for (int cost = sum; cost > 0; cost--) {
            for (; set < sets->counts[sum - cost]; set++) {
                if (sets->greatest[set] < cost) {
                    sets->earlier[count] = set;
                    sets->greatest[count++] = (uint8_t)cost;
                }
            }
        }
        sets->counts[sum] = count;
    }
}

/* An unmirrored prefix, with the mirrorings that were applied in its top bits. Both parts are
 * linear over exclusive or. */
static uint32_t unmirror(uint32_t prefix) {
    return lk_prefix_unmirror(prefix) | lk_prefix_mirrorings(prefix) << LK_PREFIX_BITS;
}

/* `owner` has the query and the hypothesis. Returns the number of the next unused link. */
static uint16_t list_hypothesis(key_list *list, const cost_sets *sets,
                                const lk_hypothesis *hypothesis, key_link owner, uint16_t unused) {
    uint32_t change_by_cost[LK_PREFIX_BITS + 1] = {0};
    LK_UNROLL
    for (size_t bit = 0; bit < LK_PREFIX_BITS; bit++) {
        change_by_cost[hypothesis->costs[bit]] = unmirror(1U << bit);
    }
    size_t count = sets->counts[hypothesis->budget];
    uint32_t prefixes[MOST_SETS];
    prefixes[0] = unmirror(hypothesis->prefix);
    for (size_t set = 1; set < count; set++) {
        prefixes[set] = prefixes[sets->earlier[set]] ^ change_by_cost[sets->greatest[set]];
    }
    /* This loop vectorises, and the next cannot. */
    uint32_t keys[MOST_SETS];
    uint32_t buckets[MOST_SETS];
    uint32_t bucket_bits = list->bucket_bits;
    key_link *links = list->links + unused;
    for (size_t set = 0; set < count; set++) {
        uint32_t prefix = prefixes[set] % (1U << LK_PREFIX_BITS);
        uint32_t symmetry = prefixes[set] >> LK_PREFIX_BITS | lk_key_transposing(prefix);
        keys[set] = lk_unmirrored_key(prefix);
        buckets[set] = bucket_of_key(bucket_bits, keys[set]);
        links[set] = owner | keys[set] >> bucket_bits << TOP_SHIFT | symmetry;
    }
    for (size_t set = 0; set < count; set++) {
        list->keys[keys[set] / 64] |= UINT64_C(1) << keys[set] % 64;
        list->next[unused] = list->buckets[buckets[set]];
        list->buckets[buckets[set]] = unused++;
    }
    return unused;
}

/* Takes up to LK_PREFILTER_GROUP. */
static void fill_key_list(key_list *list, const lk_robust_query *const *queries, size_t count) {
    list->bucket_bits = count == 1 ? MOST_BUCKET_BITS - 2 : MOST_BUCKET_BITS;
    memset(list->keys, 0, sizeof list->keys);
    memset(list->buckets, 0, sizeof *list->buckets << list->bucket_bits);
    cost_sets sets;
    list_cost_sets(&sets);
    uint16_t unused = 1;
    for (size_t query = 0; query < count; query++) {
        for (size_t hypothesis = 0; hypothesis < queries[query]->hypothesis_count; hypothesis++) {
            key_link owner = (key_link)(query << QUERY_SHIFT | hypothesis << HYPOTHESIS_SHIFT);
            unused = list_hypothesis(list, &sets, &queries[query]->hypotheses[hypothesis], owner,
                                     unused);
        }
    }
}

/* ---- Ranking ---- */

enum {
    /* For fewer references than this, listing the keys takes longer than it saves. */
    FEW_REFERENCES = 300,
    /* A shorter scan gains less from the widest kernels than they may cost in clock speed. */
    MANY_REFERENCES = 100000,
    PART_BITS = 6,
    PREFIX_PARTS = (LK_PREFIX_BITS + PART_BITS - 1) / PART_BITS,
};

/* A bit for each of a query's hypotheses. */
enum { SET_WORDS = 4 };
typedef uint64_t hypothesis_set __attribute__((vector_size(8 * SET_WORDS)));
_Static_assert(LK_MOST_HYPOTHESES <= 64 * SET_WORDS, "a set must hold every hypothesis");

/* For each value of each part of a prefix, the hypotheses whose required bits all agree with it.
 * A bit is required if it alone costs more than the budget. */
typedef struct required_tables {
    hypothesis_set agreeing[PREFIX_PARTS][1 << PART_BITS];
} required_tables;

typedef struct ranker {
    const lk_kernels *kernels;
    const lk_robust_query *queries[LK_PREFILTER_GROUP];
    lk_word_prefilter word_test;
    /* The first is used for many references, and the second for few. */
    const key_list *list;
    const required_tables *required;
} ranker;

/* A reference may be ranked several times in a row, and keeps its best rank. */
static void record_rank(lk_ranked_lanes *found, size_t lane, uint32_t rank) {
    if (found->count == 0 || found->lanes[found->count - 1].lane != lane) {
        found->lanes[found->count++] = (lk_ranked_lane){(uint16_t)lane, (uint16_t)rank};
    } else if (rank < found->lanes[found->count - 1].rank) {
        found->lanes[found->count - 1].rank = (uint16_t)rank;
    }
}

static uint32_t key_of(const lk_columns *block, size_t lane) {
    return block->first[lane] % (1U << LK_KEY_BITS);
}

static const uint64_t *frame_of(const lk_columns *block, size_t lane) {
    return block->rest[lane] + LK_FRAME_WORD - 1;
}

static void rank_by_plain_code(const ranker *ranking, const lk_columns *block, size_t lane,
                               lk_ranked_lanes *ranked) {
    for (size_t i = 0; i < ranking->word_test.count; i++) {
        const uint64_t *own = ranking->queries[i]->signature;
        uint32_t apart = lk_plain_distance(block->first[lane], own[LK_KEY_WORD]);
        /* Scaled so that unrelated pictures reach a rank about as seldom this way as by their frame
         * codes. */
        uint32_t plain_rank = 40 + 5 * apart;
        if (apart <= LK_PLAIN_RADIUS) {
            bool same = block->first[lane] == own[LK_KEY_WORD] &&
                        memcmp(block->rest[lane], own + 1, sizeof block->rest[lane]) == 0;
            record_rank(&ranked[i], lane, same ? 0 : plain_rank);
        } else if (apart <= LK_OVERLAID_RADIUS) {
            const lk_hypothesis *uncropped = ranking->queries[i]->hypotheses;
            uint32_t rank = lk_rank_of_weight(
                uncropped,
                ranking->kernels->weigh_differences(&uncropped->code, frame_of(block, lane)));
            rank = plain_rank < rank ? plain_rank : rank;
            if (rank <= LK_OVERLAID_RANK) {
                record_rank(&ranked[i], lane, rank);
            }
        }
    }
}

LK_INLINE void try_hypothesis(const ranker *ranking, const lk_hypothesis *hypothesis,
                              const lk_columns *block, size_t lane, const uint64_t *turned,
                              lk_ranked_lanes *found) {
    const uint64_t *code = frame_of(block, lane);
    uint32_t rank = lk_hypothesis_rank(ranking->kernels, hypothesis, code, turned);
    /* Only a forged signature has a key that is not its code's. */
    if (rank <= LK_WORST_RANK && key_of(block, lane) == lk_code_key(code)) {
        record_rank(found, lane, rank);
    }
}

/* ---- By trying every hypothesis, which defines the ranks ---- */

static void fill_required_tables(const lk_robust_query *query, required_tables *tables) {
    /* The hypotheses that a bit rules out by being 0, and by being 1. */
    hypothesis_set against[PREFIX_PARTS * PART_BITS][2] = {0};
    hypothesis_set all = {0};
    for (size_t i = 0; i < query->hypothesis_count; i++) {
        const lk_hypothesis *hypothesis = &query->hypotheses[i];
        all[i / 64] |= UINT64_C(1) << i % 64;
        for (size_t bit = 0; bit < LK_PREFIX_BITS; bit++) {
            bool is_required = hypothesis->costs[bit] > hypothesis->budget;
            against[bit][~hypothesis->prefix >> bit & 1][i / 64] |= (uint64_t)is_required << i % 64;
        }
    }
    for (size_t part = 0; part < PREFIX_PARTS; part++) {
        hypothesis_set *sets = tables->agreeing[part];
        sets[0] = all;
        for (size_t bit = 0, count = 1; bit < PART_BITS; bit++, count *= 2) {
            for (size_t value = 0; value < count; value++) {
                sets[count + value] = sets[value] & ~against[part * PART_BITS + bit][1];
                sets[value] &= ~against[part * PART_BITS + bit][0];
            }
        }
    }
}

static void rank_by_hypotheses(const ranker *ranking, size_t query, const lk_columns *block,
                               size_t lane, lk_ranked_lanes *found) {
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        uint64_t turned[2];
        lk_code_turn(frame_of(block, lane), symmetry, turned);
        uint32_t prefix = lk_code_prefix(turned);
        hypothesis_set possible = ~(hypothesis_set){0};
        for (size_t part = 0; part < PREFIX_PARTS; part++) {
            possible &= ranking->required[query]
                            .agreeing[part][prefix >> part * PART_BITS & ((1 << PART_BITS) - 1)];
        }
        for (size_t word = 0; word < SET_WORDS; word++) {
            for (uint64_t left = possible[word]; left != 0; left &= left - 1) {
                const lk_hypothesis *hypothesis =
                    &ranking->queries[query]->hypotheses[64 * word + (size_t)__builtin_ctzll(left)];
                if (lk_hypothesis_allows(hypothesis, prefix)) {
                    try_hypothesis(ranking, hypothesis, block, lane, turned, found);
                }
            }
        }
    }
}

static void prefilter_by_hypotheses(const void *context, const lk_columns *block,
                                    const lk_columns *next, size_t from, size_t end,
                                    lk_ranked_lanes *ranked) {
    const ranker *ranking = context;
    (void)next;
    for (size_t lane = from; lane < end; lane++) {
        rank_by_plain_code(ranking, block, lane, ranked);
        for (size_t i = 0; i < ranking->word_test.count; i++) {
            rank_by_hypotheses(ranking, i, block, lane, &ranked[i]);
        }
    }
}

/* ---- By the list of keys ---- */

static void rank_by_links(const ranker *ranking, const lk_columns *block, size_t lane, size_t at,
                          lk_ranked_lanes *ranked) {
    const key_list *list = ranking->list;
    const uint64_t *code = frame_of(block, lane);
    uint64_t unmirrored[2];
    uint64_t canonical[2];
    lk_code_turn(code, lk_prefix_mirrorings(lk_code_prefix(code)), unmirrored);
    uint32_t prefix = lk_code_prefix(unmirrored);
    lk_code_turn(unmirrored, lk_key_transposing(prefix), canonical);
    /* A prefix with equal halves has the same key when transposed, so both are tried. */
    unsigned last_way = prefix % (1U << LK_KEY_PAIRS) == prefix >> LK_KEY_PAIRS ? LK_TRANSPOSE : 0;

    uint8_t key_top = (uint8_t)(key_of(block, lane) >> list->bucket_bits);
    for (; at != 0; at = list->next[at]) {
        key_link link = list->links[at];
        if ((uint8_t)(link >> TOP_SHIFT) != key_top) {
            continue;
        }
        size_t query = link >> QUERY_SHIFT;
        const lk_hypothesis *hypothesis =
            &ranking->queries[query]->hypotheses[(uint8_t)(link >> HYPOTHESIS_SHIFT)];
        for (unsigned way = 0; way <= last_way; way += LK_TRANSPOSE) {
            uint64_t turned[2];
            lk_code_turn(canonical, (uint8_t)link ^ way, turned);
            try_hypothesis(ranking, hypothesis, block, lane, turned, &ranked[query]);
        }
    }
}

static void prefilter_by_keys(const void *context, const lk_columns *block, const lk_columns *next,
                              size_t from, size_t end, lk_ranked_lanes *ranked) {
    const ranker *ranking = context;
    const key_list *list = ranking->list;
    uint16_t lanes[LK_LANES];
    uint16_t chains[LK_LANES];
    size_t passed =
        ranking->kernels->prefilter_columns(block, next, from, end, &ranking->word_test, lanes);
    /* Fetched together, their cache misses overlap. */
    for (size_t i = 0; i < passed; i++) {
        chains[i] =
            list->buckets[bucket_of_key(list->bucket_bits, key_of(block, lanes[i] % LK_LANES))];
        __builtin_prefetch(&list->links[chains[i]]);
        __builtin_prefetch(&list->next[chains[i]]);
    }
    for (size_t i = 0; i < passed; i++) {
        if (lanes[i] >= LK_PLAIN_CODE_NEAR) {
            rank_by_plain_code(ranking, block, lanes[i] % LK_LANES, ranked);
        }
        rank_by_links(ranking, block, lanes[i] % LK_LANES, chains[i], ranked);
    }
}

void lk_robust_prefilter(const void *const *prepared, const lk_view *view, uint64_t from,
                         lk_query *const *queries, size_t count) {
    key_list list;
    required_tables required[LK_PREFILTER_GROUP];
    uint64_t end = lk_view_end(view);
    uint64_t span = end > from ? end - from : 0;
    uint64_t most = span < lk_view_count(view) ? span : lk_view_count(view);
    ranker ranking = {
        .kernels = most >= MANY_REFERENCES ? lk_kernels_get() : lk_kernels_brief(),
        .word_test = {.keys = list.keys, .count = count, .radius = LK_OVERLAID_RADIUS},
        .list = &list,
        .required = required,
    };
    for (size_t i = 0; i < count; i++) {
        ranking.queries[i] = prepared[i];
        ranking.word_test.words[i] = ranking.queries[i]->signature[LK_KEY_WORD];
    }
    bool few = most < FEW_REFERENCES;
    for (size_t i = 0; few && i < count; i++) {
        fill_required_tables(ranking.queries[i], &required[i]);
    }
    if (!few) {
        fill_key_list(&list, ranking.queries, count);
    }
    lk_view_prefilter(view, from, queries, count, few ? prefilter_by_hypotheses : prefilter_by_keys,
                      &ranking);
}

void lk_robust_prefilter_among(const lk_robust_query *prepared, const lk_view *view,
                               const uint64_t *positions, size_t count, lk_query *query) {
    required_tables required;
    ranker ranking = {.kernels = lk_kernels_brief(),
                      .queries = {prepared},
                      .word_test = {.count = 1},
                      .required = &required};
    fill_required_tables(prepared, &required);
    lk_view_prefilter_among(view, positions, count, query, prefilter_by_hypotheses, &ranking);
}
