/* What the server counts, and its text for Prometheus. Each serving thread counts in a tally of its
 * own, with no locked instruction, and a scrape adds the tallies up. */
#ifndef LOOKALIKE_SERVICE_METRICS_METRICS_H
#define LOOKALIKE_SERVICE_METRICS_METRICS_H

#include "service/access/access.h"

#include <lookalike/serving.h>

#include <stdio.h>

typedef struct lk_metrics lk_metrics;
typedef struct lk_tally lk_tally;

typedef enum lk_route {
    LK_ROUTE_SCORE,
    LK_ROUTE_METRICS,
    LK_ROUTE_HEALTHZ,
    LK_ROUTE_READYZ,
    LK_ROUTE_OTHER,
    LK_ROUTE_COUNT,
} lk_route;

/* NULL when out of memory. */
lk_metrics *lk_metrics_create(void);

/* Frees its tallies too. Accepts NULL. */
void lk_metrics_destroy(lk_metrics *metrics);

/* A tally for one thread. Any thread may call it, at any time. NULL when out of memory. */
lk_tally *lk_metrics_add_tally(lk_metrics *metrics);

/* Writes the text format, showing only the collections that `caller` sees. `engine` is NULL while
 * the store loads. It does not wait for the engine's queues. */
void lk_metrics_write(lk_metrics *metrics, lk_engine *engine, const lk_caller *caller, FILE *text);

/* `method` is an index into lk_methods, or LK_METHOD_COUNT for any unknown one. */
void lk_tally_call_started(lk_tally *tally, size_t method);
void lk_tally_message_received(lk_tally *tally, size_t method);
void lk_tally_message_sent(lk_tally *tally, size_t method);
void lk_tally_call_ended(lk_tally *tally, size_t method, lk_code code, uint64_t elapsed_ns);

void lk_tally_http(lk_tally *tally, lk_route route, int http_status, uint64_t elapsed_ns);

void lk_tally_score(lk_tally *tally, const lk_score_result *score);

/* Given every failure, of a call or of one request in a stream. It counts those whose reason is a
 * refusal. */
void lk_tally_failure(lk_tally *tally, const lk_status *status);

#endif
