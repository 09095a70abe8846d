/* The search of one bucket of a table. */
#ifndef LOOKALIKE_JOIN_BUCKET_H
#define LOOKALIKE_JOIN_BUCKET_H

#include "join/join.h"
#include "join/masks.h"
#include "kernels/kernels.h"
#include "kernels/ones.h"

#include <string.h>

enum { LK_MOST_SPLITS = 4 };

typedef struct lk_split {
    lk_masks cover;
    /* The one that is being searched. */
    size_t mask;
    lk_buffer scratch;
} lk_split;

typedef struct lk_bucket_search {
    const lk_join *join;
    const lk_kernels *kernels;
    lk_joined *joined;
    /* The bucket. A member is the number of one of its entries. */
    uint64_t *entries;
    lk_buffer members;
    /* The codes that answer in the group that is being compared, and then their tags. */
    lk_buffer answering;
    /* For a join that spans: two numbers for each of those. */
    lk_buffer forest;
    /* The caller sets the first one's cover and mask, to those of the table. */
    lk_split splits[LK_MOST_SPLITS];
} lk_bucket_search;

/* NULL when out of memory. */
lk_bucket_search *lk_bucket_search_create(const lk_join *join, lk_joined *joined);

/* Changes the entries' tags. False when out of memory. */
bool lk_bucket_search_run(lk_bucket_search *search, uint64_t *entries, size_t count);

void lk_bucket_search_destroy(lk_bucket_search *search);

/* A copy of a fixed size needs no call. */
static inline void lk_copy_code(uint64_t *to, const uint64_t *from, size_t words) {
    if (words == 1) {
        *to = *from;
    } else {
        memcpy(to, from, LK_MAX_CODE_WORDS * sizeof *to);
    }
}

static inline uint32_t lk_count_bits(const uint64_t *bits, size_t words) {
    uint32_t count = 0;
    for (size_t word = 0; word < words; word++) {
        count += lk_count_ones(bits[word]);
    }
    return count;
}

#endif
