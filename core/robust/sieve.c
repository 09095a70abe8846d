/* Ranks references without trying each against every guess. The query lists every key that one of
 * its guesses allows, so a single bit turns away all but about one reference in a hundred. */
#include "index/sift.h"
#include "kernels/inline.h"
#include "kernels/ones.h"
#include "robust/query.h"

#include <string.h>

enum {
    /* For fewer references than this, listing the keys takes longer than it saves. */
    FEW_REFERENCES = 32,
    BUCKET_BITS = 15,
    /* The sets of different whole numbers whose sum is at most 20, and at most 13. */
    UNCUT_KEYS = 371,
    CUT_KEYS = 88,
    MOST_LINKS = 1 + UNCUT_KEYS + CUT_KEYS * (LK_MOST_GUESSES - 1),
};

_Static_assert(LK_UNCUT_ALLOWANCE == 20 && LK_CUT_ALLOWANCE == 13, "the counts of keys are theirs");

/* One guess that allows a key. Link 0 ends a chain. */
typedef struct link {
    uint16_t next;
    uint8_t key_top;
    uint8_t guess;
} link;

typedef struct key_list {
    uint64_t keys[(1 << LK_KEY_BITS) / 64];
    uint16_t buckets[1 << BUCKET_BITS];

    link links[MOST_LINKS];
} key_list;

typedef struct sieve {
    const lk_kernels *kernels;
    const lk_robust_query *query;
    /* NULL to try every guess. The ranks are the same either way. */
    const key_list *list;
} sieve;

static size_t bucket_of(uint32_t key) {
    return (key + (key >> BUCKET_BITS) * 1229) % (1U << BUCKET_BITS);
}

/* Every set of costs that any guess allows, in rising order of their sum. The first is empty, and
 * each other is an earlier one with a greater cost added. */
typedef struct cost_sets {
    uint16_t earlier[UNCUT_KEYS];
    uint8_t greatest[UNCUT_KEYS];
    /* How many have at most each sum. */
    uint16_t counts[LK_UNCUT_ALLOWANCE + 1];
} cost_sets;

static void list_cost_sets(cost_sets *sets) {
    uint16_t count = 1;
    *sets = (cost_sets){.counts = {count}};
    for (int sum = 1; sum <= LK_UNCUT_ALLOWANCE; sum++) {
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

static void list_keys(const lk_robust_query *query, key_list *list) {
    memset(list->keys, 0, sizeof list->keys);
    memset(list->buckets, 0, sizeof list->buckets);
    cost_sets sets;
    list_cost_sets(&sets);
    uint16_t links = 1;
    for (size_t number = 0; number < query->guess_count; number++) {
        const lk_guess *guess = &query->guesses[number];
        uint32_t change_by_cost[LK_HEAD_BITS + 1] = {0};
        for (size_t bit = 0; bit < LK_HEAD_BITS; bit++) {
            change_by_cost[guess->costs[bit]] = lk_head_unmirror(1U << bit);
        }
        uint32_t heads[UNCUT_KEYS];
        heads[0] = lk_head_unmirror(guess->head);
        for (size_t set = 0, count = sets.counts[guess->allowance]; set < count; set++) {
            heads[set] = heads[sets.earlier[set]] ^ change_by_cost[sets.greatest[set]];
            uint32_t key = lk_unmirrored_key(heads[set]);
            uint16_t *bucket = &list->buckets[bucket_of(key)];
            list->keys[key / 64] |= UINT64_C(1) << key % 64;
            list->links[links] = (link){*bucket, (uint8_t)(key >> BUCKET_BITS), (uint8_t)number};
            *bucket = links++;
        }
    }
}

static bool allows(const lk_guess *guess, uint32_t head) {
    uint32_t cost = 0;
    for (uint32_t differing = head ^ guess->head; differing != 0; differing &= differing - 1) {
        cost += guess->costs[__builtin_ctz(differing)];
    }
    return cost <= guess->allowance;
}

/* `heads` are those of the reference's code in its eight symmetries. The tests come in the order
 * that makes their outcomes easiest to predict. */
static uint32_t try_guess(const sieve *sifting, size_t number, const uint64_t *code,
                          const uint32_t *heads, uint32_t best) {
    const lk_guess *guess = &sifting->query->guesses[number];
    unsigned symmetries = 0;
    LK_UNROLL
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        symmetries |= (unsigned)(((heads[symmetry] ^ guess->head) & guess->firm) == 0) << symmetry;
    }
    for (; symmetries != 0; symmetries &= symmetries - 1) {
        unsigned symmetry = (unsigned)__builtin_ctz(symmetries);
        uint64_t turned[2];
        lk_code_turn(code, symmetry, turned);
        uint32_t rank = lk_guess_rank(sifting->kernels, guess, turned, symmetry);
        if (rank < best && allows(guess, heads[symmetry])) {
            best = rank;
        }
    }
    return best;
}

static uint32_t rank_by_frame(const sieve *sifting, uint32_t key, const uint64_t *code) {
    uint32_t heads[LK_SYMMETRIES];
    LK_UNROLL
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        uint64_t turned[2];
        lk_code_turn(code, symmetry, turned);
        heads[symmetry] = lk_code_head(turned);
    }
    uint32_t best = LK_WORST_RANK + 1;
    const key_list *list = sifting->list;
    if (list == NULL) {
        for (size_t guess = 0; guess < sifting->query->guess_count; guess++) {
            best = try_guess(sifting, guess, code, heads, best);
        }
    } else {
        for (size_t at = list->buckets[bucket_of(key)]; at != 0; at = list->links[at].next) {
            if (list->links[at].key_top == key >> BUCKET_BITS) {
                best = try_guess(sifting, list->links[at].guess, code, heads, best);
            }
        }
    }
    /* Only a signature that was made up has a key that is not its code's. */
    return best <= LK_WORST_RANK && key == lk_code_key(code) ? best : LK_UNRANKED;
}

static uint32_t rank_of(const sieve *sifting, uint64_t first, const uint64_t *rest) {
    const uint64_t *own = sifting->query->signature;
    if (first == own[LK_GATE_WORD] && memcmp(rest, own + 1, (LK_MAP_WORD - 1) * sizeof *own) == 0) {
        return 0;
    }
    uint32_t rank = rank_by_frame(sifting, first % (1U << LK_KEY_BITS), rest + LK_FRAME_WORD - 1);
    uint32_t apart = lk_count_ones((first ^ own[LK_GATE_WORD]) >> LK_KEY_BITS);
    /* About the rank that unlike pictures reach as seldom by their frames. */
    uint32_t plain_rank = apart <= LK_PLAIN_RADIUS ? 40 + 5 * apart : LK_UNRANKED;
    return rank < plain_rank ? rank : plain_rank;
}

static size_t pick(const void *context, const lk_columns *block, const lk_columns *next,
                   size_t from, size_t end, lk_pick *picks) {
    const sieve *sifting = context;
    uint16_t lanes[LK_LANES];
    size_t passed = 0;
    if (sifting->list != NULL) {
        lk_gate gate = {sifting->list->keys, sifting->query->signature[LK_GATE_WORD],
                        LK_PLAIN_RADIUS};
        passed = sifting->kernels->pass_gate(block, next, from, end, &gate, lanes);
    } else {
        for (size_t lane = from; lane < end; lane++) {
            lanes[passed++] = (uint16_t)lane;
        }
    }

    size_t count = 0;
    for (size_t i = 0; i < passed; i++) {
        uint32_t rank = rank_of(sifting, block->first[lanes[i]], block->rest[lanes[i]]);
        picks[count] = (lk_pick){lanes[i], (uint16_t)rank};
        count += rank != LK_UNRANKED;
    }
    return count;
}

void lk_robust_sift(const void *prepared, const lk_view *view, uint64_t from, lk_query *query) {
    key_list list;
    sieve sifting = {lk_kernels_brief(), prepared, NULL};
    if (lk_view_end(view) >= from + FEW_REFERENCES && lk_view_count(view) >= FEW_REFERENCES) {
        list_keys(sifting.query, &list);
        sifting.list = &list;
    }
    lk_view_sift(view, from, query, pick, &sifting);
}
