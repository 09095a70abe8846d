#include "service/handlers/handlers.h"
#include "service/handlers/score_reply.h"
#include "service/handlers/score_request.h"

#include "lookalike/v1/lookalike.pb-c.h"

/* lk_output_reserve or lk_output_reserve_item. */
typedef uint8_t *reserver(lk_output *output, size_t size);

static lk_picture picture_of(const Lookalike__V1__ScoreRequest *message) {
    switch (message->picture_case) {
    case LOOKALIKE__V1__SCORE_REQUEST__PICTURE_THUMBNAIL:
        return (lk_picture){LK_PICTURE_THUMBNAIL, lk_from_wire(message->thumbnail)};
    case LOOKALIKE__V1__SCORE_REQUEST__PICTURE_IMAGE:
        return (lk_picture){LK_PICTURE_IMAGE, lk_from_wire(message->image)};
    case LOOKALIKE__V1__SCORE_REQUEST__PICTURE_HASH:
        return (lk_picture){LK_PICTURE_HASH, lk_from_wire(message->hash)};
    default:
        return (lk_picture){LK_PICTURE_NONE, {NULL, 0}};
    }
}

static void convert(const Lookalike__V1__ScoreRequest *message, lk_request *request) {
    request->operation = LK_SCORE;
    request->collection = lk_from_wire(message->collection);
    request->score = (lk_score_request){
        .id = lk_from_wire(message->id),
        .picture = picture_of(message),
        .top_k = message->top_k,
        .max_distance = message->max_distance,
        .has_max_distance =
            message->radius_case == LOOKALIKE__V1__SCORE_REQUEST__RADIUS_MAX_DISTANCE,
        .remember = message->remember,
        .with_details = message->with_details,
        .exact = message->exact,
        .approximate = message->approximate,
        .lease_ms = message->lease_ms,
        .payload = lk_from_wire(message->payload),
        .accept = (uint32_t)message->accept,
        .sketch = lk_from_wire(message->sketch),
    };
}

static bool write_result(const Lookalike__V1__ScoreRequest *request, const lk_score_result *result,
                         reserver *reserve, lk_output *output, lk_status *status) {
    lk_bytes id = lk_from_wire(request->id);
    size_t size = lk_score_reply_size(id, result);
    if (size > LK_MAX_RESPONSE_BYTES) {
        return lk_fail(status, LK_RESOURCE_EXHAUSTED, "response_too_large",
                       "the response would be more than 4 MiB; lower top_k");
    }
    uint8_t *at = reserve(output, size);
    if (at != NULL) {
        (void)lk_score_reply_pack(id, result, at);
    }
    return true;
}

/* An id that is not text is left out: a client would refuse the whole reply over it. */
static void write_error(const Lookalike__V1__ScoreRequest *request, const lk_status *status,
                        reserver *reserve, lk_output *output) {
    Lookalike__V1__Error error = LOOKALIKE__V1__ERROR__INIT;
    error.code = lk_wire_code(status->code);
    error.message = lk_to_wire(lk_bytes_of(status->message));
    error.reason = lk_to_wire(lk_bytes_of(status->reason));
    Lookalike__V1__ScoreResponse response = LOOKALIKE__V1__SCORE_RESPONSE__INIT;
    response.error = &error;
    if (request != NULL && request->id.len <= LK_MAX_RESPONSE_BYTES / 2 &&
        lk_bytes_are_text(lk_from_wire(request->id))) {
        response.id = request->id;
    }
    uint8_t *at = reserve(output, protobuf_c_message_get_packed_size(&response.base));
    if (at != NULL) {
        (void)protobuf_c_message_pack(&response.base, at);
    }
}

static void write_either(const Lookalike__V1__ScoreRequest *request, const lk_result *result,
                         reserver *reserve, lk_output *output) {
    lk_status status;
    if (result->status.code != LK_OK) {
        write_error(request, &result->status, reserve, output);
    } else if (!write_result(request, &result->score, reserve, output, &status)) {
        write_error(request, &status, reserve, output);
    }
}

static void ask_one(const lk_exchange *exchange, size_t index, lk_request *request) {
    (void)index;
    convert(exchange->message, request);
}

static void answer_unary(lk_exchange *exchange, size_t index, const lk_result *result,
                         lk_output *output) {
    (void)index;
    (void)write_result(exchange->message, &result->score, lk_output_reserve, output,
                       &output->failure);
}

const lk_handler lk_score_handler = {
    .request_type = &lookalike__v1__score_request__descriptor,
    .read = lk_score_request_read,
    .ask = ask_one,
    .answer = answer_unary,
};

static void answer_streamed(lk_exchange *exchange, size_t index, const lk_result *result,
                            lk_output *output) {
    (void)index;
    write_either(exchange->message, result, lk_output_reserve, output);
}

static void close_streamed(lk_exchange *exchange, const lk_workspace *workspace,
                           lk_output *output) {
    (void)workspace;
    if (exchange->refusal != NULL) {
        write_error(NULL, exchange->refusal, lk_output_reserve, output);
    }
}

const lk_handler lk_score_stream_handler = {
    .request_type = &lookalike__v1__score_request__descriptor,
    .survives_errors = true,
    .read = lk_score_request_read,
    .ask = ask_one,
    .answer = answer_streamed,
    .close = close_streamed,
};

static bool open_batch(lk_exchange *exchange, lk_status *status) {
    const Lookalike__V1__ScoreBatchesRequest *batch = exchange->message;
    exchange->job_count = batch->n_requests;
    return batch->n_requests <= LK_MAX_BATCH_REQUESTS ||
           lk_fail(status, LK_INVALID_ARGUMENT, "too_many_requests",
                   "the message has %zu requests; the most is %d", batch->n_requests,
                   LK_MAX_BATCH_REQUESTS);
}

static void ask_of_batch(const lk_exchange *exchange, size_t index, lk_request *request) {
    const Lookalike__V1__ScoreBatchesRequest *batch = exchange->message;
    convert(batch->requests[index], request);
}

static void answer_of_batch(lk_exchange *exchange, size_t index, const lk_result *result,
                            lk_output *output) {
    const Lookalike__V1__ScoreBatchesRequest *batch = exchange->message;
    write_either(batch->requests[index], result, lk_output_reserve_item, output);
}

/* Clients pair responses with requests by counting, so each request that can be read gets one. */
static void close_batch(lk_exchange *exchange, const lk_workspace *workspace, lk_output *output) {
    (void)workspace;
    const Lookalike__V1__ScoreBatchesRequest *batch = exchange->message;
    if (exchange->refusal != NULL && batch == NULL) {
        write_error(NULL, exchange->refusal, lk_output_reserve_item, output);
    }
    for (size_t i = 0; exchange->refusal != NULL && batch != NULL && i < batch->n_requests; i++) {
        write_error(batch->requests[i], exchange->refusal, lk_output_reserve_item, output);
    }
    lk_output_end_list(output);
}

const lk_handler lk_score_batches_handler = {
    .request_type = &lookalike__v1__score_batches_request__descriptor,
    .extra_bytes = (size_t)16 << 20,
    .too_many = "the message has too many requests; the most is 4096",
    .survives_errors = true,
    .read = lk_score_batch_read,
    .open = open_batch,
    .ask = ask_of_batch,
    .answer = answer_of_batch,
    .close = close_batch,
};
