/* Every key that the guesses of a few queries allow, and which guesses those are. */
#ifndef LOOKALIKE_ROBUST_KEYS_H
#define LOOKALIKE_ROBUST_KEYS_H

#include "robust/query.h"

enum {
    /* The sets of different whole numbers whose sum is at most 20, and at most 13. */
    LK_UNCUT_KEYS = 371,
    LK_CUT_KEYS = 88,
    LK_MOST_LINKS = 1 + LK_SIFT_GROUP * (LK_UNCUT_KEYS + LK_CUT_KEYS * (LK_MOST_GUESSES - 1)),
    LK_MOST_BUCKET_BITS = 16,
};

_Static_assert(LK_UNCUT_ALLOWANCE == 20 && LK_CUT_ALLOWANCE == 13, "the counts of keys are theirs");
_Static_assert(LK_MOST_LINKS <= UINT16_MAX, "a link's number fits");

/* One guess that allows a key. Link 0 ends a chain. */
typedef struct lk_link {
    uint16_t next;
    uint8_t key_top;
    uint8_t query;
    uint8_t guess;
    /* Turns a code whose head spells the key to fit the guess. */
    uint8_t symmetry;
} lk_link;

typedef struct lk_key_list {
    uint64_t keys[(1 << LK_KEY_BITS) / 64];
    uint32_t bucket_bits;
    uint16_t buckets[1 << LK_MOST_BUCKET_BITS];
    lk_link links[LK_MOST_LINKS];
} lk_key_list;

/* Takes up to LK_SIFT_GROUP. */
void lk_key_list_fill(lk_key_list *list, const lk_robust_query *const *queries, size_t count);

/* What the bucket leaves unsaid of a key. */
static inline uint8_t lk_key_top(const lk_key_list *list, uint32_t key) {
    return (uint8_t)(key >> list->bucket_bits);
}

static inline size_t lk_key_bucket(const lk_key_list *list, uint32_t key) {
    return (key + lk_key_top(list, key) * 1229U) & ((1U << list->bucket_bits) - 1);
}

#endif
