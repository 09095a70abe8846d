/* The atomic step of scoring: give the verdict and, if it is NEW, store the picture. */
#include "collection/score.h"

#include "base/text.h"
#include "hash/signature.h"

#include <string.h>

/* A picture is known by its digest. A bare hash has none, and is known by itself. */
static bool require_same_picture(lk_scoring *scoring, lk_reader *reader, const lk_entry *stored) {
    lk_status *status = &scoring->answer->result.status;
    lk_details details;
    if (!lk_reader_details(reader, stored, &details, NULL, status)) {
        return false;
    }
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    lk_reader_signature(reader, stored, signature);
    size_t size = reader->collection->algorithm->signature_words * sizeof *signature;
    lk_bytes digest = {details.digest, details.has_digest ? LK_DIGEST_BYTES : 0};
    if (memcmp(signature, scoring->signature, size) == 0 &&
        lk_bytes_equal(digest, lk_scoring_digest(scoring))) {
        return true;
    }
    return lk_fail(status, LK_ALREADY_EXISTS, "id_in_use",
                   "id \"%.*s\" already names a reference made from other bytes; use one id for "
                   "each upload",
                   LK_EXCERPT(scoring->request->id));
}

static void replay(lk_scoring *scoring, lk_reader *reader, const lk_entry *stored) {
    scoring->lookup.count = 0;
    scoring->incomplete = false;
    lk_answer_forget_failure(scoring->answer);
    if (require_same_picture(scoring, reader, stored) && lk_scoring_answer(scoring, reader)) {
        lk_score_result *result = &scoring->answer->result.score;
        result->verdict = LK_VERDICT_NEW;
        result->remembered = true;
        result->replayed = true;
    }
}

static void remember(lk_scoring *scoring, lk_edit *edit) {
    const lk_score_request *request = scoring->request;
    size_t words = edit->reader.collection->algorithm->signature_words;
    uint64_t now = edit->reader.now_ms;
    lk_signature_to_bytes(scoring->signature, words, scoring->stored_signature);
    lk_stored_reference reference = {
        .id = request->id,
        .signature = {scoring->stored_signature, words * sizeof(uint64_t)},
        .stored_at_ms = now,
        .lease_until_ms = request->lease_ms != 0 ? now + request->lease_ms : 0,
        .digest = lk_scoring_digest(scoring),
        .payload = request->payload,
    };
    scoring->answer->result.score.remembered =
        lk_edit_insert(edit, &reference) && lk_edit_trim(edit);
}

bool lk_scoring_decide(lk_scoring *scoring, lk_edit *edit) {
    const lk_score_request *request = scoring->request;
    lk_reader *reader = &edit->reader;
    lk_entry stored;
    if (request->remember && lk_reader_find(reader, request->id, &stored) &&
        lk_reader_due(reader, &stored) > reader->now_ms) {
        replay(scoring, reader, &stored);
        return lk_edit_is_durable_before(edit, stored.position + 1);
    }
    lk_scoring_catch_up(scoring, reader);
    if (!lk_scoring_answer(scoring, reader)) {
        return false;
    }
    if (request->remember && scoring->answer->result.score.verdict == LK_VERDICT_NEW) {
        remember(scoring, edit);
        return false;
    }
    uint64_t end = 0;
    for (size_t i = 0; i < scoring->lookup.count; i++) {
        uint64_t position = lk_neighbour_position(scoring->lookup.nearest[i]);
        end = position >= end ? position + 1 : end;
    }
    return lk_edit_is_durable_before(edit, end);
}
