/* A token bucket in one atomic word: the time at which it will be full again. */
#ifndef LOOKALIKE_SERVICE_ACCESS_BUCKET_H
#define LOOKALIKE_SERVICE_ACCESS_BUCKET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The product of these two is under 2^60, so no sum of a few times can overflow. */
#define LK_MAX_INTERVAL_NS 100000000000ULL
#define LK_MAX_TOKENS 10000000ULL

/* A zeroed limit allows everything. */
typedef struct lk_limit {
    /* The time that one token takes to come back. */
    uint64_t interval_ns;
    uint64_t burst;
} lk_limit;

/* A zeroed bucket is full. */
typedef struct lk_bucket {
    _Atomic uint64_t full_at_ns;
} lk_bucket;

/* As lk_caller_take, but every wait is exact. */
uint64_t lk_bucket_take(lk_bucket *bucket, lk_limit limit, size_t tokens, bool bulk,
                        uint64_t now_ns);

void lk_bucket_give_back(lk_bucket *bucket, lk_limit limit, size_t tokens);

/* Under a new limit, as many tokens are missing as before, but no more than its burst. */
void lk_bucket_convert(lk_bucket *bucket, lk_limit from, lk_limit to, uint64_t now_ns);

#endif
