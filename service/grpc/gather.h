/* Single calls that arrive together go through each phase together: all are read, then all are
 * scored, then all are answered. Each phase's code then stays in the cache, and a client is woken
 * once for many replies. Nothing waits for a call that has not yet arrived. */
#ifndef LOOKALIKE_SERVICE_GRPC_GATHER_H
#define LOOKALIKE_SERVICE_GRPC_GATHER_H

#include <stdbool.h>
#include <stddef.h>

enum { LK_MOST_GATHERED = 64 };

struct lk_call;

typedef struct lk_gathering {
    struct lk_call *calls[LK_MOST_GATHERED];
    size_t count;
    /* Looking for company costs a system call. Each time that there is none, more calls go alone
     * before the next look. */
    unsigned rest;
    unsigned rest_left;
    /* During a flush: the next call has a reply for the same connection, so they can share a
     * packet. */
    bool has_follower;
} lk_gathering;

/* Whether a single call should look for company, or move on at once. Ask once for each. */
bool lk_gathering_is_due(lk_gathering *gathering);

/* Takes a call that has work in hand. It may flush, and so retire the call. */
void lk_gather(lk_gathering *gathering, struct lk_call *call);

/* Moves them all on, in order of arrival. */
void lk_gathering_flush(lk_gathering *gathering);

#endif
