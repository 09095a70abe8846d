/* Searches within a radius through the engine's public API, one query at a time. Only the figures
 * about tables come from inside. A function that returns a string returns NULL on success, and
 * otherwise what went wrong. */
#include "exported.h"

#include "engine/engine.h"

#include <stdio.h>
#include <stdlib.h>

enum { ID_BYTES = 10 };

static const char NAME[] = "radius";

typedef struct radius_engine {
    lk_engine *engine;
    lk_job *job;
    size_t digits;
    size_t stored;
} radius_engine;

EXPORTED radius_engine *bench_radius_open(uint32_t algorithm, size_t digits);
EXPORTED void bench_radius_close(radius_engine *self);
/* A reference's id is its number, from 0. */
EXPORTED const char *bench_radius_put(radius_engine *self, const uint8_t *hashes, size_t count);
/* Writes a row of `top_k` for each query: a distance times 2^32, plus a reference's number. */
EXPORTED const char *bench_radius_search(radius_engine *self, const uint8_t *hashes, size_t count,
                                         uint32_t radius, uint32_t top_k, int64_t *matches);
/* The bytes of the tables, or 0 while some reference is in none. */
EXPORTED size_t bench_radius_table_bytes(radius_engine *self);
/* Drops the tables, and builds them in one go. */
EXPORTED void bench_radius_rebuild(radius_engine *self);

static const char *run(radius_engine *self, lk_request request) {
    lk_job_clear(self->job);
    request.collection = lk_bytes_of(NAME);
    *lk_job_request(self->job) = request;
    return lk_engine_run(self->engine, self->job) ? NULL : lk_job_result(self->job)->status.message;
}

radius_engine *bench_radius_open(uint32_t algorithm, size_t digits) {
    radius_engine *self = malloc(sizeof *self);
    if (self == NULL) {
        return NULL;
    }
    lk_status status = {0};
    *self = (radius_engine){lk_engine_open(&(lk_engine_options){.workers = 1}, &status),
                            lk_job_create(), digits, 0};
    lk_request creation = {.operation = LK_CREATE_COLLECTION, .settings.algorithm = algorithm};
    if (self->engine == NULL || self->job == NULL || run(self, creation) != NULL) {
        bench_radius_close(self);
        return NULL;
    }
    return self;
}

void bench_radius_close(radius_engine *self) {
    lk_job_destroy(self->job);
    lk_engine_close(self->engine);
    free(self);
}

static lk_picture hash_at(const radius_engine *self, const uint8_t *hashes, size_t index) {
    return (lk_picture){LK_PICTURE_HASH, {hashes + index * self->digits, self->digits}};
}

const char *bench_radius_put(radius_engine *self, const uint8_t *hashes, size_t count) {
    lk_reference *references = calloc(count, sizeof *references);
    char *ids = malloc(count * ID_BYTES + 1);
    const char *problem = "out of memory";
    if (references != NULL && ids != NULL) {
        for (size_t index = 0; index < count; index++) {
            char *id = ids + index * ID_BYTES;
            (void)snprintf(id, ID_BYTES + 1, "%010u", (unsigned)self->stored++);
            references[index].id = (lk_bytes){(const uint8_t *)id, ID_BYTES};
            references[index].picture = hash_at(self, hashes, index);
        }
        problem =
            run(self, (lk_request){.operation = LK_PUT_REFERENCES, .put = {references, count}});
    }
    free(references);
    free(ids);
    return problem;
}

static int64_t number_of(lk_bytes id) {
    int64_t number = 0;
    for (size_t at = 0; at < id.size; at++) {
        number = 10 * number + (id.data[at] - '0');
    }
    return number;
}

const char *bench_radius_search(radius_engine *self, const uint8_t *hashes, size_t count,
                                uint32_t radius, uint32_t top_k, int64_t *matches) {
    for (size_t index = 0; index < count; index++, matches += top_k) {
        lk_score_request request = {.picture = hash_at(self, hashes, index),
                                    .top_k = top_k,
                                    .max_distance = radius,
                                    .has_max_distance = true};
        const char *problem = run(self, (lk_request){.operation = LK_SCORE, .score = request});
        if (problem != NULL) {
            return problem;
        }
        const lk_score_result *score = &lk_job_result(self->job)->score;
        for (size_t rank = 0; rank < score->match_count; rank++) {
            const lk_match *match = &score->matches[rank];
            matches[rank] = (int64_t)match->distance << 32 | number_of(match->id);
        }
    }
    return NULL;
}

static lk_view *pin(radius_engine *self) {
    lk_collection *collection = lk_registry_find(&self->engine->registry, lk_bytes_of(NAME));
    lk_view *view = lk_collection_pin(collection).view;
    lk_collection_release(collection);
    return view;
}

size_t bench_radius_table_bytes(radius_engine *self) {
    lk_view *view = pin(self);
    lk_cover cover = lk_view_cover(view);
    size_t bytes = cover.end == lk_view_end(view) ? lk_tables_bytes(lk_view_tables(view)) : 0;
    lk_cover_release(&cover);
    lk_view_release(view);
    return bytes;
}

void bench_radius_rebuild(radius_engine *self) {
    const uint64_t hour_ns = UINT64_C(3600000000000);
    lk_view *view = pin(self);
    lk_tables_drop(lk_view_tables(view));
    lk_view_tend(view, (lk_demand){.spent_ns = hour_ns, .worth_ns = hour_ns});
    lk_view_release(view);
}
