#include "collection/operations.h"

#include "collection/check.h"
#include "hash/signature.h"

#include <string.h>

/* The scratch of a put holds, for each reference, its stored signature and then room for a digest.
 */
static size_t signature_bytes(const lk_collection *collection) {
    return collection->algorithm->signature_words * sizeof(uint64_t);
}

static bool prepare_reference(const lk_collection *collection, const lk_image_limits *limits,
                              const lk_reference *reference, uint8_t *space, lk_status *status) {
    const lk_algorithm *algorithm = collection->algorithm;
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    if (!lk_check_reference(reference, status) ||
        !lk_signature_of(algorithm, reference->picture, collection->decoding, limits, signature,
                         NULL, status)) {
        return false;
    }
    lk_signature_to_bytes(signature, algorithm->signature_words, space);
    if (reference->picture.form == LK_PICTURE_HASH) {
        return true;
    }
    uint8_t *digest = space + signature_bytes(collection);
    lk_digest(reference->picture.bytes, digest);
    return reference->sha256.size == 0 ||
           memcmp(digest, reference->sha256.data, LK_DIGEST_BYTES) == 0 ||
           lk_fail(status, LK_INVALID_ARGUMENT, "bad_sha256",
                   "sha256 is not the digest of the picture beside it; leave it out, or send a "
                   "hash with it");
}

bool lk_put_prepare(const lk_collection *collection, const lk_image_limits *limits,
                    const lk_request *request, size_t *prepared, lk_buffer *scratch,
                    lk_status *status) {
    if (request->put.count > LK_MAX_PUT_REFERENCES) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "too_many_references",
                       "there are %zu references; one request holds at most %d", request->put.count,
                       LK_MAX_PUT_REFERENCES);
    }
    size_t stride = signature_bytes(collection) + LK_DIGEST_BYTES;
    if (*prepared == 0) {
        scratch->size = 0;
        if (lk_buffer_extend(scratch, request->put.count * stride) == NULL) {
            return lk_fail_memory(status);
        }
    }
    for (size_t images = 0; *prepared < request->put.count; ++*prepared) {
        const lk_reference *reference = &request->put.references[*prepared];
        if (reference->picture.form == LK_PICTURE_IMAGE && ++images > 1) {
            break;
        }
        if (!prepare_reference(collection, limits, reference, scratch->data + *prepared * stride,
                               status)) {
            return lk_fail(status, status->code, status->reason, "references[%zu]: %s", *prepared,
                           status->message);
        }
    }
    return true;
}

static void put(lk_edit *edit, const lk_request *request, lk_answer *answer,
                const lk_buffer *scratch) {
    size_t size = signature_bytes(edit->reader.collection);
    for (size_t i = 0; i < request->put.count; i++) {
        const lk_reference *given = &request->put.references[i];
        const uint8_t *space = scratch->data + i * (size + LK_DIGEST_BYTES);
        lk_stored_reference reference = {
            .id = given->id,
            .signature = {space, size},
            .stored_at_ms = given->stored_at_ms != 0 ? given->stored_at_ms : edit->reader.now_ms,
            .digest = given->picture.form == LK_PICTURE_HASH
                          ? given->sha256
                          : (lk_bytes){space + size, LK_DIGEST_BYTES},
            .payload = given->payload,
        };
        if (!lk_edit_insert(edit, &reference)) {
            return;
        }
    }
    if (lk_edit_trim(edit)) {
        answer->result.count = lk_reader_count(&edit->reader);
    }
}

static bool prepare_remove(const lk_request *request, lk_status *status) {
    if (request->remove.count > LK_MAX_DELETE_IDS) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "too_many_ids",
                       "there are %zu ids; one request holds at most %d", request->remove.count,
                       LK_MAX_DELETE_IDS);
    }
    for (size_t i = 0; i < request->remove.count; i++) {
        if (!lk_check_id(request->remove.ids[i], false, status)) {
            return lk_fail(status, status->code, status->reason, "ids[%zu]: %s", i,
                           status->message);
        }
    }
    return true;
}

static void remove_references(lk_edit *edit, const lk_request *request, lk_answer *answer) {
    lk_reader *reader = &edit->reader;
    answer->result.count = 0;
    for (size_t i = 0; i < request->remove.count; i++) {
        lk_entry entry;
        if (!lk_reader_find(reader, request->remove.ids[i], &entry)) {
            continue;
        }
        answer->result.count += lk_reader_due(reader, &entry) > reader->now_ms;
        if (!lk_edit_remove(edit, &entry)) {
            return;
        }
    }
}

static void set_payload(lk_edit *edit, const lk_request *request, lk_answer *answer) {
    lk_entry entry;
    if (lk_reader_require(&edit->reader, request->set_payload.id, &entry, &answer->result.status)) {
        (void)lk_edit_set_payload(edit, &entry, request->set_payload.payload);
    }
}

static void update(lk_edit *edit, const lk_settings *settings, lk_answer *answer) {
    const lk_collection *collection = edit->reader.collection;
    lk_status *status = &answer->result.status;
    bool other_algorithm =
        settings->algorithm != 0 && settings->algorithm != collection->algorithm->id;
    if (other_algorithm ||
        (settings->decoding != 0 && settings->decoding != collection->decoding)) {
        lk_fail(status, LK_INVALID_ARGUMENT, "cannot_change",
                "a collection's %s cannot change; create another collection",
                other_algorithm ? "algorithm" : "decoding");
        return;
    }
    lk_rules rules = {0, settings->ttl_seconds, settings->max_references};
    if (!lk_check_threshold(settings, collection->algorithm, &rules.threshold, status) ||
        !lk_edit_set_rules(edit, &rules)) {
        return;
    }
    lk_answer_reset(answer);
    if (lk_summaries_add(&edit->reader, answer)) {
        lk_summaries_finish(answer);
    } else {
        /* A request that is refused must have changed nothing. */
        edit->failure = *status;
    }
}

bool lk_operation_check(const lk_request *request, lk_status *status) {
    switch (request->operation) {
    case LK_GET_REFERENCE:
        return lk_check_id(request->get.id, true, status);
    case LK_SET_PAYLOAD:
        return lk_check_id(request->set_payload.id, true, status) &&
               lk_check_payload(request->set_payload.payload, status);
    case LK_DELETE_REFERENCES:
        return prepare_remove(request, status);
    default:
        return true;
    }
}

void lk_operation_write(lk_edit *edit, const lk_request *request, lk_answer *answer,
                        const lk_buffer *scratch) {
    switch (request->operation) {
    case LK_PUT_REFERENCES:
        put(edit, request, answer, scratch);
        break;
    case LK_SET_PAYLOAD:
        set_payload(edit, request, answer);
        break;
    case LK_DELETE_REFERENCES:
        remove_references(edit, request, answer);
        break;
    default:
        update(edit, &request->settings, answer);
    }
}
