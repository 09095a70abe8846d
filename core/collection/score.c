#include "collection/score.h"

#include "collection/check.h"
#include "hash/signature.h"

#include <lookalike/engine.h>

#include <string.h>

bool lk_scoring_begin(lk_scoring *scoring, const lk_collection *collection,
                      const lk_image_limits *limits, const lk_score_request *request,
                      lk_answer *answer, lk_buffer *scratch) {
    const lk_algorithm *algorithm = collection->algorithm;
    lk_status *status = &answer->result.status;
    if (!lk_check_score(request, status)) {
        return false;
    }
    size_t words = algorithm->signature_words;
    scratch->size = 0;
    size_t lookup_bytes = lk_lookup_bytes(algorithm, request->approximate, lk_top_k(request));
    uint64_t *space = lk_buffer_extend(scratch, 2 * words * sizeof *space + lookup_bytes);
    if (space == NULL) {
        return lk_fail_memory(status);
    }
    *scoring = (lk_scoring){
        .request = request,
        .answer = answer,
        .signature = space,
        .stored_signature = (uint8_t *)(space + words),
    };
    if (!lk_signature_of(algorithm, request->picture, collection->decoding, limits, space,
                         &scoring->quality, status)) {
        return false;
    }
    lk_lookup_begin(&scoring->lookup, algorithm, request->approximate, space, lk_top_k(request),
                    space + 2 * words);
    scoring->lookup.query.context = scoring;
    return true;
}

lk_bytes lk_scoring_digest(lk_scoring *scoring) {
    if (scoring->request->picture.form == LK_PICTURE_HASH) {
        return (lk_bytes){0};
    }
    if (!scoring->has_digest) {
        lk_digest(scoring->request->picture.bytes, scoring->digest);
        scoring->has_digest = true;
    }
    return (lk_bytes){scoring->digest, LK_DIGEST_BYTES};
}

static bool has_same_digest(lk_scoring *scoring, const lk_details *details) {
    return details->has_digest &&
           lk_bytes_equal(lk_scoring_digest(scoring), (lk_bytes){details->digest, LK_DIGEST_BYTES});
}

static bool accept(void *context, const lk_entry *entry) {
    lk_scoring *scoring = context;
    lk_reader *reader = scoring->reader;
    lk_label label = lk_label_unpack(reader->collection->algorithm, entry);
    if (lk_reader_expired(reader, &label)) {
        scoring->passed_lease |= label.lease_until_ms != 0;
        return false;
    }
    if (!scoring->request->exact) {
        return true;
    }
    if (scoring->incomplete || !label.has_digest ||
        label.fingerprint != lk_fingerprint(lk_scoring_digest(scoring).data)) {
        return false;
    }
    lk_details details;
    scoring->incomplete =
        !lk_reader_details(reader, entry, &details, NULL, &scoring->answer->result.status);
    return !scoring->incomplete && has_same_digest(scoring, &details);
}

/* Readies the query for the reader's state, which it will then have covered. */
static void aim(lk_scoring *scoring, lk_reader *reader) {
    const lk_score_request *request = scoring->request;
    const lk_state *state = reader->state;
    scoring->threshold = request->has_max_distance ? request->max_distance : state->rules.threshold;
    bool bounded = request->has_max_distance || request->remember;
    lk_lookup_set_radius(&scoring->lookup, request->exact ? 0
                                           : bounded      ? scoring->threshold
                                                          : UINT32_MAX);
    lk_query *query = &scoring->lookup.query;
    /* Reading labels costs a cache miss for each candidate, so do it only when one can fail. */
    query->accept = request->exact || state->due <= reader->now_ms ? accept : NULL;
    uint64_t ttl_ms = lk_due(0, 0, state->rules.ttl_seconds);
    query->stored_since = ttl_ms <= reader->now_ms ? reader->now_ms - ttl_ms + 1 : 0;
    scoring->reader = reader;
    scoring->searched_end = lk_view_end(state->view);
    scoring->rules_version = state->rules_version;
}

/* NULL for a request that has no small radius. */
static atomic_uint_least32_t *saving_for(lk_collection *collection,
                                         const lk_score_request *request) {
    if (request->exact || request->has_max_distance) {
        uint32_t radius = request->exact ? 0 : request->max_distance;
        return radius < LK_SAVING_RADII ? &collection->saved_ns[radius] : NULL;
    }
    return request->remember ? &collection->saved_ns[LK_SAVING_RADII] : NULL;
}

uint64_t lk_score_search_ns(lk_collection *collection, const lk_score_request *request) {
    uint64_t scan_ns = atomic_load_explicit(&collection->search_ns, memory_order_relaxed);
    if (request->approximate && collection->algorithm->approximate_matcher != NULL) {
        /* Until it has tables, it works out the keys of every reference. */
        return lk_tables_bytes(collection->tables) > 0 ? scan_ns / 32 : scan_ns * 16;
    }
    atomic_uint_least32_t *saving = saving_for(collection, request);
    uint64_t saved_ns = saving != NULL ? atomic_load_explicit(saving, memory_order_relaxed) : 0;
    return saved_ns < scan_ns ? scan_ns - saved_ns : scan_ns;
}

/* The saving falls at once and rises slowly: after one search that met a crowded bucket, the next
 * few dozen are taken to be as dear, and are kept off the network threads. */
static void note_saving(const lk_scoring *scoring, const lk_reader *reader) {
    atomic_uint_least32_t *saving = saving_for(reader->collection, scoring->request);
    if (saving == NULL || scoring->lookup.matcher != NULL) {
        return;
    }
    uint64_t scan_ns = lk_view_search_ns(reader->state->view);
    uint64_t spent_ns = scoring->lookup.query.spent_ns;
    uint64_t latest = spent_ns < scan_ns ? scan_ns - spent_ns : 0;
    uint64_t before = atomic_load_explicit(saving, memory_order_relaxed);
    uint64_t after = latest < before ? latest : before + (latest - before) / 8;
    if (after != before) {
        atomic_store_explicit(saving, (uint32_t)after, memory_order_relaxed);
    }
}

void lk_scorings_search(lk_reader *reader, lk_scoring *const *scorings, size_t count) {
    lk_lookup *lookups[LK_MAX_BATCH] = {0};
    for (size_t i = 0; i < count; i++) {
        lk_scoring *scoring = scorings[i];
        aim(scoring, reader);
        scoring->lookup.query.count = 0;
        scoring->passed_lease = false;
        scoring->incomplete = false;
        lk_answer_forget_failure(scoring->answer);
        lookups[i] = &scoring->lookup;
    }
    lk_demand demand = lk_lookups_search(reader->state->view, 0, lookups, count);
    for (size_t i = 0; i < count; i++) {
        note_saving(scorings[i], reader);
    }
    if (reader->changes == NULL) {
        lk_view_tend(reader->state->view, demand);
    }
}

/* Returns false if the list was full and has lost some: others might now belong in it. */
static bool drop_dead(lk_query *query, const lk_reader *reader) {
    size_t kept = 0;
    for (size_t i = 0; i < query->count; i++) {
        lk_entry entry;
        if (lk_view_find(reader->state->view, lk_neighbour_position(query->nearest[i]), &entry)) {
            lk_label label = lk_label_unpack(reader->collection->algorithm, &entry);
            query->nearest[kept] = query->nearest[i];
            kept += !lk_reader_expired(reader, &label);
        }
    }
    bool whole = kept == query->count || query->count < query->limit;
    query->count = kept;
    return whole;
}

void lk_scoring_catch_up(lk_scoring *scoring, lk_reader *reader) {
    if (scoring->passed_lease || scoring->incomplete ||
        scoring->rules_version != reader->state->rules_version ||
        !drop_dead(&scoring->lookup.query, reader)) {
        lk_scorings_search(reader, &scoring, 1);
        return;
    }
    uint64_t from = scoring->searched_end;
    lk_lookup *lookup = &scoring->lookup;
    aim(scoring, reader);
    lk_lookups_search(reader->state->view, from, &lookup, 1);
}

static bool add_details(lk_scoring *scoring, lk_reader *reader, const lk_entry *entry,
                        lk_match *match) {
    lk_answer *answer = scoring->answer;
    size_t start = answer->text.size;
    lk_details details;
    if (!lk_reader_details(reader, entry, &details, &answer->text, &answer->result.status)) {
        return false;
    }
    match->payload.size = answer->text.size - start;
    match->pending = details.leased;
    match->identical = match->distance == 0 && has_same_digest(scoring, &details);
    return true;
}

static bool add_match(lk_scoring *scoring, lk_reader *reader, size_t index) {
    lk_neighbour neighbour = scoring->lookup.nearest[index];
    lk_answer *answer = scoring->answer;
    lk_match *match = lk_answer_item(answer, sizeof *match);
    if (match == NULL) {
        return false;
    }
    *match = (lk_match){.distance = lk_neighbour_distance(neighbour),
                        .differences = lk_lookup_differences(&scoring->lookup, index)};
    lk_entry entry;
    lk_view_find(reader->state->view, lk_neighbour_position(neighbour), &entry);
    bool detailed = scoring->request->with_details && match->distance <= scoring->threshold &&
                    answer->result.score.verdict != LK_VERDICT_FEATURELESS;
    if (!lk_answer_write(answer, &match->id,
                         lk_label_unpack(reader->collection->algorithm, &entry).id) ||
        (detailed && !add_details(scoring, reader, &entry, match))) {
        return false;
    }
    return answer->text.size <= LK_MAX_ANSWER_BYTES ||
           lk_fail(&answer->result.status, LK_RESOURCE_EXHAUSTED, "response_too_large",
                   "the ids and payloads of the matches come to more than 4 MiB; lower top_k");
}

static lk_verdict verdict_of(const lk_scoring *scoring) {
    if (scoring->quality < LK_LEAST_QUALITY && !scoring->request->exact) {
        return LK_VERDICT_FEATURELESS;
    }
    const lk_lookup *lookup = &scoring->lookup;
    return lookup->count > 0 && lk_neighbour_distance(lookup->nearest[0]) <= scoring->threshold
               ? LK_VERDICT_DUPLICATE
               : LK_VERDICT_NEW;
}

bool lk_scoring_answer(lk_scoring *scoring, lk_reader *reader) {
    lk_answer *answer = scoring->answer;
    lk_score_result *result = &answer->result.score;
    if (scoring->incomplete) {
        return false;
    }
    size_t words = reader->collection->algorithm->signature_words;
    *result = (lk_score_result){.hash = {NULL, words * 16},
                                .quality = scoring->quality,
                                .verdict = verdict_of(scoring),
                                .match_count = scoring->lookup.count};
    lk_answer_reset(answer);
    uint8_t *hex = lk_buffer_extend(&answer->text, result->hash.size);
    if (hex == NULL) {
        return lk_fail_memory(&answer->result.status);
    }
    lk_signature_to_hex(scoring->signature, words, hex);
    for (size_t i = 0; i < result->match_count; i++) {
        if (!add_match(scoring, reader, i)) {
            return false;
        }
    }
    lk_match *matches = (lk_match *)answer->items.data;
    lk_answer_claim(answer, &result->hash);
    for (size_t i = 0; i < result->match_count; i++) {
        lk_answer_claim(answer, &matches[i].id);
        lk_answer_claim(answer, &matches[i].payload);
    }
    result->matches = matches;
    return true;
}

void lk_scoring_anticipate(lk_scoring *scoring, const lk_reader *reader) {
    const lk_score_request *request = scoring->request;
    const lk_lookup *lookup = &scoring->lookup;
    bool needed = request->remember && verdict_of(scoring) == LK_VERDICT_NEW;
    if (lookup->count > 0 && lk_neighbour_distance(lookup->nearest[0]) == 0) {
        lk_entry entry;
        lk_view_find(reader->state->view, lk_neighbour_position(lookup->nearest[0]), &entry);
        lk_label label = lk_label_unpack(reader->collection->algorithm, &entry);
        bool retry = request->remember && lk_bytes_equal(label.id, request->id);
        needed = label.has_digest && (request->with_details || retry);
    }
    if (needed) {
        (void)lk_scoring_digest(scoring);
    }
}

bool lk_scoring_only_reads(const lk_scoring *scoring, const lk_reader *reader) {
    lk_entry stored;
    /* A later state may have taken the id's hint away, so it is asked about last. */
    return !scoring->incomplete && verdict_of(scoring) != LK_VERDICT_NEW &&
           !lk_reader_find(reader, scoring->request->id, &stored) && !lk_reader_superseded(reader);
}
