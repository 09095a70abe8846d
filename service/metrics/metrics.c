#include "service/metrics/metrics.h"

#include "service/metrics/sections.h"

#include <lookalike/clock.h>

#include <stdlib.h>
#include <string.h>

struct lk_metrics {
    /* The list only grows, at its head. */
    lk_tally *_Atomic tallies;
    uint64_t started_unix_ms;
};

lk_metrics *lk_metrics_create(void) {
    lk_metrics *metrics = calloc(1, sizeof *metrics);
    if (metrics != NULL) {
        metrics->started_unix_ms = lk_unix_ms();
    }
    return metrics;
}

void lk_metrics_destroy(lk_metrics *metrics) {
    for (lk_tally *tally = metrics != NULL ? metrics->tallies : NULL; tally != NULL;) {
        lk_tally *next = tally->next;
        free(tally);
        tally = next;
    }
    free(metrics);
}

lk_tally *lk_metrics_add_tally(lk_metrics *metrics) {
    lk_tally *tally = aligned_alloc(_Alignof(lk_tally), sizeof *tally);
    if (tally == NULL) {
        return NULL;
    }
    memset(tally, 0, sizeof *tally);
    while (!atomic_compare_exchange_weak(&metrics->tallies, &tally->next, tally)) {
    }
    return tally;
}

void lk_metrics_write(lk_metrics *metrics, lk_engine *engine, const lk_caller *caller, FILE *text) {
    lk_tally sum;
    memset(&sum, 0, sizeof sum);
    for (const lk_tally *tally = metrics->tallies; tally != NULL; tally = tally->next) {
        lk_tally_add(&sum, tally);
    }
    lk_write_request_metrics(text, &sum.counts);
    if (engine != NULL) {
        lk_write_engine_metrics(text, engine);
        lk_write_collection_metrics(text, engine, caller);
    }
    lk_write_process_metrics(text, metrics->started_unix_ms);
}
