#include "service/handlers/score_request.h"

#include "service/session/handler.h"
#include "service/session/wire.h"

#include "lookalike/v1/lookalike.pb-c.h"

typedef Lookalike__V1__ScoreRequest request;
typedef Lookalike__V1__ScoreBatchesRequest batch;

enum {
    ID = 1 << 3 | LK_WIRE_LENGTH,
    COLLECTION = 2 << 3 | LK_WIRE_LENGTH,
    THUMBNAIL = 3 << 3 | LK_WIRE_LENGTH,
    IMAGE = 4 << 3 | LK_WIRE_LENGTH,
    HASH = 5 << 3 | LK_WIRE_LENGTH,
    TOP_K = 6 << 3,
    MAX_DISTANCE = 7 << 3,
    REMEMBER = 8 << 3,
    PAYLOAD = 9 << 3 | LK_WIRE_LENGTH,
    WITH_DETAILS = 10 << 3,
    EXACT = 11 << 3,
    LEASE_MS = 12 << 3,
    APPROXIMATE = 13 << 3,
    ACCEPT = 14 << 3,
    SKETCH = 15 << 3 | LK_WIRE_LENGTH,
    REQUESTS = 1 << 3 | LK_WIRE_LENGTH,
};

static bool set_field(request *message, const lk_wire_field *field) {
    switch (field->tag) {
    case ID:
        message->id = lk_to_wire(field->bytes);
        return true;
    case COLLECTION:
        message->collection = lk_to_wire(field->bytes);
        return true;
    case THUMBNAIL:
    case IMAGE:
    case HASH:
        /* The three share their place, and a case is its field's number. */
        message->picture_case = (Lookalike__V1__ScoreRequest__PictureCase)(field->tag >> 3);
        message->thumbnail = lk_to_wire(field->bytes);
        return true;
    case TOP_K:
        message->top_k = field->value;
        return true;
    case MAX_DISTANCE:
        message->radius_case = LOOKALIKE__V1__SCORE_REQUEST__RADIUS_MAX_DISTANCE;
        message->max_distance = field->value;
        return true;
    case REMEMBER:
        message->remember = field->value != 0;
        return true;
    case PAYLOAD:
        message->payload = lk_to_wire(field->bytes);
        return true;
    case WITH_DETAILS:
        message->with_details = field->value != 0;
        return true;
    case EXACT:
        message->exact = field->value != 0;
        return true;
    case LEASE_MS:
        message->lease_ms = field->value;
        return true;
    case APPROXIMATE:
        message->approximate = field->value != 0;
        return true;
    case ACCEPT:
        message->accept = (Lookalike__V1__Grade)field->value;
        return true;
    case SKETCH:
        message->sketch = lk_to_wire(field->bytes);
        return true;
    default:
        return false;
    }
}

static bool fill(request *message, lk_bytes bytes) {
    lookalike__v1__score_request__init(message);
    while (bytes.size > 0) {
        lk_wire_field field;
        if (!lk_wire_take_field(&bytes, &field) || !set_field(message, &field)) {
            return false;
        }
    }
    return true;
}

const void *lk_score_request_read(lk_arena *arena, lk_bytes bytes) {
    request *message = lk_arena_take(arena, sizeof *message);
    return message != NULL && fill(message, bytes) ? message : NULL;
}

static bool count_requests(lk_bytes bytes, size_t *count) {
    for (lk_wire_field field; bytes.size > 0; ++*count) {
        if (*count == LK_MAX_BATCH_REQUESTS || !lk_wire_take_field(&bytes, &field) ||
            field.tag != REQUESTS) {
            return false;
        }
    }
    return true;
}

const void *lk_score_batch_read(lk_arena *arena, lk_bytes bytes) {
    size_t count = 0;
    if (!count_requests(bytes, &count)) {
        return NULL;
    }
    batch *message = lk_arena_take(arena, sizeof *message + count * sizeof(request *));
    if (message == NULL) {
        return NULL;
    }
    lookalike__v1__score_batches_request__init(message);
    message->requests = (request **)(message + 1);
    for (lk_wire_field field; lk_wire_take_field(&bytes, &field);) {
        request *each = lk_arena_take(arena, sizeof *each);
        if (each == NULL || !fill(each, field.bytes)) {
            return NULL;
        }
        message->requests[message->n_requests++] = each;
    }
    return message;
}
