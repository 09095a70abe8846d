/* Loops over liblookalike's public API, for the harness to load beside the Python peers. A function
 * that returns a string returns NULL on success, and otherwise what went wrong. */
#include "exported.h"

#include <lookalike/cpu.h>
#include <lookalike/engine.h>
#include <lookalike/hash.h>

#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

enum { HEX_DIGITS = 16, ID_BYTES = 16 };

typedef struct searcher {
    lk_engine *engine;
    lk_stream *stream;
    lk_job *jobs[LK_MAX_BATCH];
    sem_t ready;
    lk_status status;
} searcher;

/* `top_k` entries a query, in arrays that the caller owns. */
typedef struct answers {
    uint32_t top_k;
    uint8_t *ids;
    uint32_t *distances;
} answers;

EXPORTED const char *bench_kernel_level(void);
EXPORTED void bench_phash(const uint8_t *thumbnails, size_t count, uint64_t *hashes);
EXPORTED searcher *bench_open(void);
EXPORTED void bench_close(searcher *self);
EXPORTED const char *bench_put(searcher *self, const uint8_t *ids, const uint8_t *hashes,
                               size_t count);
EXPORTED const char *bench_search(searcher *self, const uint8_t *hashes, size_t count, size_t batch,
                                  uint32_t top_k, uint8_t *ids, uint32_t *distances);

const char *bench_kernel_level(void) {
    lk_status status = {0};
    return lk_kernel_level(&status);
}

void bench_phash(const uint8_t *thumbnails, size_t count, uint64_t *hashes) {
    for (size_t index = 0; index < count; index++) {
        hashes[index] = lk_phash(thumbnails + index * LK_THUMBNAIL_BYTES);
    }
}

static void wake(void *context) {
    searcher *self = context;
    sem_post(&self->ready);
}

searcher *bench_open(void) {
    searcher *self = calloc(1, sizeof *self);
    if (!self) {
        return NULL;
    }
    sem_init(&self->ready, 0, 0);
    self->engine = lk_engine_open(&(lk_engine_options){.workers = 1}, &self->status);
    self->stream = self->engine ? lk_stream_create(self->engine, &self->status) : NULL;
    bool whole = self->stream != NULL;
    for (size_t index = 0; whole && index < LK_MAX_BATCH; index++) {
        self->jobs[index] = lk_job_create();
        whole = self->jobs[index] != NULL;
    }
    if (!whole) {
        bench_close(self);
        return NULL;
    }
    lk_stream_begin(self->stream,
                    &(lk_stream_options){.bulk = true, .ready = wake, .context = self});
    return self;
}

void bench_close(searcher *self) {
    for (size_t index = 0; index < LK_MAX_BATCH && self->jobs[index]; index++) {
        lk_job_destroy(self->jobs[index]);
    }
    lk_stream_destroy(self->stream);
    lk_engine_close(self->engine);
    sem_destroy(&self->ready);
    free(self);
}

static lk_picture hash_at(const uint8_t *hashes, size_t index) {
    return (lk_picture){LK_PICTURE_HASH, {hashes + index * HEX_DIGITS, HEX_DIGITS}};
}

const char *bench_put(searcher *self, const uint8_t *ids, const uint8_t *hashes, size_t count) {
    lk_reference *references = calloc(count, sizeof *references);
    if (!references) {
        return "out of memory";
    }
    for (size_t index = 0; index < count; index++) {
        references[index].id = (lk_bytes){ids + index * ID_BYTES, ID_BYTES};
        references[index].picture = hash_at(hashes, index);
    }
    lk_job *job = self->jobs[0];
    lk_job_clear(job);
    *lk_job_request(job) = (lk_request){.operation = LK_PUT_REFERENCES, .put = {references, count}};
    bool stored = lk_engine_run(self->engine, job);
    free(references);
    return stored ? NULL : lk_job_result(job)->status.message;
}

static const char *run_jobs(searcher *self, size_t count) {
    if (count == 1) {
        return lk_engine_run(self->engine, self->jobs[0])
                   ? NULL
                   : lk_job_result(self->jobs[0])->status.message;
    }
    size_t accepted = lk_stream_submit(self->stream, self->jobs, count, &self->status);
    for (size_t done = 0; done < accepted;) {
        if (sem_wait(&self->ready) == 0) {
            done += lk_stream_collect(self->stream);
        }
    }
    return accepted == count ? NULL : self->status.message;
}

static const char *append_answer(answers *out, const lk_result *result) {
    if (result->status.code != LK_OK) {
        return result->status.message;
    }
    if (result->score.match_count != out->top_k) {
        return "a query got the wrong number of matches";
    }
    for (size_t rank = 0; rank < out->top_k; rank++) {
        const lk_match *match = &result->score.matches[rank];
        if (match->id.size != ID_BYTES) {
            return "a match has an id that was never stored";
        }
        memcpy(out->ids, match->id.data, ID_BYTES);
        out->ids += ID_BYTES;
        *out->distances++ = match->distance;
    }
    return NULL;
}

const char *bench_search(searcher *self, const uint8_t *hashes, size_t count, size_t batch,
                         uint32_t top_k, uint8_t *ids, uint32_t *distances) {
    if (batch == 0 || batch > LK_MAX_BATCH || count % batch != 0) {
        return "the queries must fill whole batches of at most LK_MAX_BATCH";
    }
    answers out = {top_k, ids, distances};
    const char *problem = NULL;
    for (size_t first = 0; first < count && !problem; first += batch) {
        for (size_t index = 0; index < batch; index++) {
            lk_job_clear(self->jobs[index]);
            lk_request *request = lk_job_request(self->jobs[index]);
            request->operation = LK_SCORE;
            request->score.picture = hash_at(hashes, first + index);
            request->score.top_k = top_k;
        }
        problem = run_jobs(self, batch);
        for (size_t index = 0; index < batch && !problem; index++) {
            problem = append_answer(&out, lk_job_result(self->jobs[index]));
        }
    }
    return problem;
}
