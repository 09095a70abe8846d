/* Whether, and when, what has failed is tried again. Times are those of lk_monotonic_ns. */
#ifndef LOOKALIKE_CLIENT_RETRY_H
#define LOOKALIKE_CLIENT_RETRY_H

#include <lookalike/client.h>

#define LK_NS_PER_MS UINT64_C(1000000)

/* What the calls of one client share. */
typedef struct lk_retry_budget {
    lk_retries mode;
    /* In successes: how many would fill it again. */
    uint32_t spent;
    bool has_succeeded;
    unsigned seed;
} lk_retry_budget;

/* The server's `grpc-retry-pushback-ms`. One that is negative forbids a retry. */
typedef struct lk_pushback {
    bool given;
    int64_t ms;
} lk_pushback;

/* Of one call, or of one outage of a stream. */
typedef struct lk_attempts {
    uint64_t deadline_ns;
    /* For a stream, which has a limit on each wait too: when that one passes. 0 for never. */
    uint64_t patience_ends_ns;
    /* It does no harm if it is carried out twice. */
    bool repeatable;
    /* The next retry is not taken from the budget. */
    bool free;
    uint32_t backoffs;
    /* When to make the next attempt; 0 for the first. */
    uint64_t next_ns;
} lk_attempts;

/* LK_FOREVER if `ms` is 0, or too many to count. */
uint64_t lk_time_in(uint64_t ms);

void lk_sleep_until(uint64_t time_ns);

void lk_note_success(lk_retry_budget *budget);

/* Sets `next_ns` and pays for the retry, or returns false if the failure stands. */
bool lk_plan_retry(lk_retry_budget *budget, lk_attempts *attempts, lk_code code,
                   lk_pushback pushback);

#endif
