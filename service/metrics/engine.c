/* What the engine counts: its queues, batches and writes. */
#include "service/metrics/sections.h"

static void write_batch_sizes(FILE *text, const lk_counters *counters) {
    uint64_t bounds[LK_BATCH_BUCKETS];
    uint64_t buckets[LK_BATCH_BUCKETS + 1] = {0};
    for (size_t i = 0; i < LK_BATCH_BUCKETS; i++) {
        bounds[i] = UINT64_C(1) << i;
        buckets[i] = counters->batch_sizes[i];
    }
    lk_family family = lk_family_begin(text, "lookalike_batch_size", "histogram",
                                       "How many jobs a worker took at once.");
    lk_family_histogram(
        family, "", &(lk_histogram){buckets, bounds, LK_BATCH_BUCKETS, 1, (double)counters->jobs});
}

static void write_delays(lk_family family, const char *labels, const uint64_t *buckets,
                         uint64_t total_ns) {
    uint64_t bounds[LK_DELAY_BUCKETS - 1];
    for (size_t i = 0; i < LK_DELAY_BUCKETS - 1; i++) {
        bounds[i] = (uint64_t)LK_FIRST_DELAY_BUCKET_NS << i;
    }
    lk_family_histogram(
        family, labels,
        &(lk_histogram){buckets, bounds, LK_DELAY_BUCKETS - 1, 1e9, (double)total_ns / 1e9});
}

void lk_write_engine_metrics(FILE *text, const lk_engine *engine) {
    lk_counters counters = lk_engine_counters(engine);
    write_batch_sizes(text, &counters);
    lk_family family = lk_family_begin(text, "lookalike_queue_delay_seconds", "histogram",
                                       "How long jobs waited for a thread.");
    write_delays(family, "queue=\"score\"", counters.queue_delays, counters.queued_ns);
    write_delays(family, "queue=\"decode\"", counters.decode_delays, counters.decode_queued_ns);
    lk_write_counter(text, "lookalike_inline_jobs_total",
                     "Jobs so cheap that they were run at once, with no queue or batch.",
                     (double)counters.inline_jobs);
    lk_write_counter(text, "lookalike_dropped_jobs_total",
                     "Jobs dropped because the deadline had passed or the caller had gone.",
                     (double)counters.dropped_jobs);
    lk_write_counter(text, "lookalike_decodes_total", "Image files that decoding threads took.",
                     (double)counters.decodes);
    lk_write_counter(text, "lookalike_verifications_total", "Jobs that verifying threads took.",
                     (double)counters.verifications);
    lk_write_counter(text, "lookalike_writes_total", "Requests that changed something.",
                     (double)counters.writes);
    lk_write_counter(text, "lookalike_commits_total", "The transactions that held those writes.",
                     (double)counters.commits);
    lk_write_gauge(text, "lookalike_workers", "Threads that score.", (double)counters.workers);
}
