/* What only a server asks of an engine. It is not installed, so it is free to change. */
#ifndef LOOKALIKE_SERVING_H
#define LOOKALIKE_SERVING_H

#include <lookalike/engine.h>

/* The bytes of memory that it may use: its cgroup's limit, or all that the machine has. */
size_t lk_usable_memory(void);

/* Makes the job fail with `status` when it is submitted, in its place among its stream's answers.
 * That holds until it is cleared. */
void lk_job_refuse(lk_job *job, const lk_status *status);

/* The memory that a job for this request will hold as the collection stands, the request's own
 * bytes aside. For callers that bound what they keep in flight. Payloads are taken to be of the
 * mean size, and at least 1/32 of the largest. */
size_t lk_engine_answer_bytes(lk_engine *engine, const lk_request *request);

/* Tables, and the cache of coarse levels, only make scoring quicker. The first says how much more
 * memory they may take, which is any at the start, and the second gives back what they have. */
void lk_engine_allow_tables(lk_engine *engine, size_t spare_bytes);
void lk_engine_drop_tables(lk_engine *engine);

enum { LK_BATCH_BUCKETS = 7, LK_DELAY_BUCKETS = 16, LK_FIRST_DELAY_BUCKET_NS = 125000 };

/* Totals since the engine opened. */
typedef struct lk_counters {
    size_t workers;
    /* Prepared by workers, and in how many batches. */
    uint64_t jobs;
    uint64_t batches;
    /* How long those jobs waited for a worker, in all. */
    uint64_t queued_ns;
    /* Those batches by size: 1, 2, up to 4, and so on to 64. */
    uint64_t batch_sizes[LK_BATCH_BUCKETS];
    /* Those jobs by their wait: up to LK_FIRST_DELAY_BUCKET_NS, up to twice that, and so on. The
     * last bucket has no bound. */
    uint64_t queue_delays[LK_DELAY_BUCKETS];
    /* The same two for the turns of decoding threads. */
    uint64_t decode_queued_ns;
    uint64_t decode_delays[LK_DELAY_BUCKETS];
    /* Dropped unscored, because the deadline had passed or the caller had gone. */
    uint64_t dropped_jobs;
    /* So cheap that the thread that submitted them ran them. */
    uint64_t inline_jobs;
    /* Turns that decoding threads have begun: at least one for each image file. */
    uint64_t decodes;
    /* Turns that verifying threads have begun. */
    uint64_t verifications;
    /* Jobs that changed something, and the transactions that held them. */
    uint64_t writes;
    uint64_t commits;
} lk_counters;

lk_counters lk_engine_counters(const lk_engine *engine);

/* How many jobs one worker, numbered from 0, has prepared. */
uint64_t lk_engine_worker_jobs(const lk_engine *engine, size_t worker);

#endif
