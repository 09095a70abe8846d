#include "robust/keys.h"

#include <string.h>

/* Every set of costs that any guess allows, in rising order of their sum. The first is empty, and
 * each other is an earlier one with a greater cost added. */
typedef struct cost_sets {
    uint16_t earlier[LK_UNCUT_KEYS];
    uint8_t greatest[LK_UNCUT_KEYS];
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

/* An unmirrored head, with the mirrorings that it took in its top bits. Both parts of an exclusive
 * or of heads are the exclusive or of theirs. */
static uint32_t unmirror(uint32_t head) {
    return lk_head_unmirror(head) | lk_head_mirrorings(head) << LK_HEAD_BITS;
}

/* `link` has the query and the guess. Returns the number of the next unused link. */
static uint16_t list_guess(lk_key_list *list, const cost_sets *sets, const lk_guess *guess,
                           lk_link link, uint16_t unused) {
    uint32_t change_by_cost[LK_HEAD_BITS + 1] = {0};
    for (size_t bit = 0; bit < LK_HEAD_BITS; bit++) {
        change_by_cost[guess->costs[bit]] = unmirror(1U << bit);
    }
    uint32_t heads[LK_UNCUT_KEYS];
    heads[0] = unmirror(guess->head);
    for (size_t set = 0, count = sets->counts[guess->allowance]; set < count; set++) {
        heads[set] = heads[sets->earlier[set]] ^ change_by_cost[sets->greatest[set]];
        uint32_t head = heads[set] % (1U << LK_HEAD_BITS);
        uint32_t key = lk_unmirrored_key(head);
        uint16_t *bucket = &list->buckets[lk_key_bucket(list, key)];
        link.next = *bucket;
        link.key_top = lk_key_top(list, key);
        link.symmetry = (uint8_t)(heads[set] >> LK_HEAD_BITS | lk_key_transposing(head));
        list->keys[key / 64] |= UINT64_C(1) << key % 64;
        list->links[unused] = link;
        *bucket = unused++;
    }
    return unused;
}

void lk_key_list_fill(lk_key_list *list, const lk_robust_query *const *queries, size_t count) {
    list->bucket_bits = count == 1 ? LK_MOST_BUCKET_BITS - 2 : LK_MOST_BUCKET_BITS;
    memset(list->keys, 0, sizeof list->keys);
    memset(list->buckets, 0, sizeof *list->buckets << list->bucket_bits);
    cost_sets sets;
    list_cost_sets(&sets);
    uint16_t unused = 1;
    for (size_t query = 0; query < count; query++) {
        for (size_t guess = 0; guess < queries[query]->guess_count; guess++) {
            lk_link link = {.query = (uint8_t)query, .guess = (uint8_t)guess};
            unused = list_guess(list, &sets, &queries[query]->guesses[guess], link, unused);
        }
    }
}
