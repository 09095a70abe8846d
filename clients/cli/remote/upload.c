#include "upload.h"

#include "../message.h"

#include <lookalike/clock.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_REFERENCES = 16, MOST_REFERENCES = 16384, MOST_BYTES = 2 * 1024 * 1024 };

/* So that a slow run that is stopped has stored nearly all that it has read. */
#define LONGEST_HOLD_NS UINT64_C(1000000000)

#define SLOW_CALL_NS UINT64_C(1000000000)

bool lk_upload_start(lk_upload *upload, lk_remote *remote, lk_status *status) {
    *upload = (lk_upload){.remote = remote,
                          .references = malloc(MOST_REFERENCES * sizeof *upload->references),
                          .bytes = malloc(MOST_BYTES),
                          .sent_at_ns = lk_monotonic_ns(),
                          .limit = FIRST_REFERENCES};
    return (upload->references != NULL && upload->bytes != NULL) || lk_fail_memory(status);
}

static void refuse(lk_upload *upload, lk_bytes id, const char *message) {
    static const char PLACE[] = "references[0]: ";
    upload->refused++;
    lk_say_about(id, message + (strncmp(message, PLACE, strlen(PLACE)) == 0 ? strlen(PLACE) : 0));
}

/* A call stores all or none, so one that is refused is halved until the cause stands alone. */
static bool put(lk_upload *upload, const lk_reference *references, size_t count,
                lk_status *status) {
    lk_remote *remote = upload->remote;
    lk_status failure;
    if (lk_client_put_references(remote->client, &remote->call, references, count, &upload->total,
                                 &failure)) {
        upload->stored += count;
        return true;
    }
    bool is_bad =
        failure.code == LK_INVALID_ARGUMENT || strcmp(failure.reason, "request_too_large") == 0;
    bool fewer_would_pass = count > 1 && strcmp(failure.reason, "rate_limited") == 0;
    if (!is_bad && !fewer_would_pass) {
        *status = failure;
        return false;
    }
    if (count == 1) {
        refuse(upload, references->id, failure.message);
        return true;
    }
    size_t half = count / 2;
    return put(upload, references, half, status) &&
           put(upload, references + half, count - half, status);
}

/* Under a rate limit, a batch is paid for by waiting. Batches grow only while calls are quick, so
 * that no wait outlasts the timeout, or holds up an interrupt for long. */
static void fit_limit(lk_upload *upload, uint64_t call_ns) {
    if (call_ns > 2 * SLOW_CALL_NS && upload->limit > 1) {
        upload->limit /= 2;
    } else if (call_ns < SLOW_CALL_NS && upload->count == upload->limit &&
               upload->limit < MOST_REFERENCES) {
        upload->limit *= 2;
    }
}

bool lk_upload_flush(lk_upload *upload, lk_status *status) {
    uint64_t began_ns = lk_monotonic_ns();
    bool sent = upload->count == 0 || put(upload, upload->references, upload->count, status);
    upload->sent_at_ns = lk_monotonic_ns();
    fit_limit(upload, upload->sent_at_ns - began_ns);
    upload->count = 0;
    upload->size = 0;
    return sent;
}

static lk_bytes keep(lk_upload *upload, lk_bytes bytes) {
    lk_bytes copy = {upload->bytes + upload->size, bytes.size};
    if (bytes.size > 0) {
        memcpy(upload->bytes + upload->size, bytes.data, bytes.size);
        upload->size += bytes.size;
    }
    return copy;
}

bool lk_upload_add(lk_upload *upload, const lk_reference *reference, lk_status *status) {
    size_t size = reference->id.size + reference->picture.bytes.size + reference->payload.size +
                  reference->sha256.size + reference->sketch.size;
    if ((upload->count == upload->limit || size > MOST_BYTES - upload->size) &&
        !lk_upload_flush(upload, status)) {
        return false;
    }
    if (size > MOST_BYTES) {
        return put(upload, reference, 1, status);
    }
    lk_reference *copy = &upload->references[upload->count++];
    *copy = *reference;
    copy->id = keep(upload, reference->id);
    copy->picture.bytes = keep(upload, reference->picture.bytes);
    copy->payload = keep(upload, reference->payload);
    copy->sha256 = keep(upload, reference->sha256);
    copy->sketch = keep(upload, reference->sketch);
    return lk_monotonic_ns() - upload->sent_at_ns < LONGEST_HOLD_NS ||
           lk_upload_flush(upload, status);
}

void lk_upload_summarise(const lk_upload *upload, const char *verb, const char *one,
                         const char *several) {
    if (upload->stored == 0) {
        lk_say("%s no %s", verb, several);
        return;
    }
    const lk_remote *remote = upload->remote;
    lk_say("%s %" PRIu64 " %s; the collection %s now holds %" PRIu64, verb, upload->stored,
           lk_plural(upload->stored, one, several), remote->call.collection, upload->total);
    uint64_t expected = remote->reference_count + upload->stored;
    if (upload->total < expected) {
        bool limited = remote->settings.ttl_seconds != 0 || remote->settings.max_references != 0;
        lk_say("%" PRIu64 " replaced a reference with the same id%s", expected - upload->total,
               limited ? ", or went by the collection's --ttl or --max-references" : "");
    }
}

void lk_upload_release(lk_upload *upload) {
    free(upload->references);
    free(upload->bytes);
}
