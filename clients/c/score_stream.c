#include "rpc.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_BATCH_REQUESTS = 4096,
    /* Enough to spread the cost of a message thin, and far below any server's limit. */
    MOST_BATCH_BYTES = 512 * 1024,
    /* More than a request's tags, lengths and numbers. */
    REQUEST_OVERHEAD_BYTES = 64,
    MOST_UNANSWERED_MESSAGES = 1024,
};

struct lk_score_stream {
    lk_rpc *rpc;
    bool batched;
    char *collection;
    lk_score_callback callback;
    void *context;
    lk_status failure;

    uint64_t sent;
    uint64_t answered;
    /* A ring, for the messages that are not fully answered: the index of each one's first request,
     * and then `sent`. */
    uint64_t starts[MOST_UNANSWERED_MESSAGES + 1];
    uint64_t messages_sent;
    uint64_t messages_answered;

    lk_match matches[LK_MAX_TOP_K];
};

static uint64_t *start_of(lk_score_stream *stream, uint64_t message) {
    return &stream->starts[message % (MOST_UNANSWERED_MESSAGES + 1)];
}

/* A message that the server cannot read gets one response for all of its requests. */
static bool refuses_message(const lk_response *response) {
    static const char *const REASONS[] = {"request_too_large", "too_many_fields", "bad_protobuf",
                                          "out_of_memory"};
    if (!response->failed || !response->alone || response->id.size > 0) {
        return false;
    }
    for (size_t i = 0; i < sizeof REASONS / sizeof *REASONS; i++) {
        if (lk_bytes_equal(response->reason, lk_bytes_of(REASONS[i]))) {
            return true;
        }
    }
    return false;
}

static bool deliver(void *context, const lk_response *response) {
    lk_score_stream *stream = context;
    if (stream->answered == stream->sent) {
        return false;
    }
    lk_score_answer answer = {.id = response->id};
    if (response->failed) {
        lk_fail_remotely(stream->rpc->client, response->code, response->reason, response->message,
                         &answer.status);
    } else {
        answer.result = response->result;
    }
    uint64_t end = *start_of(stream, stream->messages_answered + 1);
    bool for_all = stream->answered == *start_of(stream, stream->messages_answered) &&
                   refuses_message(response);
    do {
        answer.index = stream->answered++;
        stream->callback(stream->context, &answer);
    } while (for_all && stream->answered < end);
    stream->messages_answered += stream->answered == end;
    return true;
}

static bool deliver_message(lk_score_stream *stream, lk_bytes message) {
    if (stream->batched) {
        return lk_decode_responses(message, stream->matches, deliver, stream);
    }
    lk_response response;
    return lk_decode_response(message, stream->matches, &response) && deliver(stream, &response);
}

/* Returns false if nothing happened, or if the stream has now failed. */
static bool step(lk_score_stream *stream, bool wait) {
    lk_rpc *rpc = stream->rpc;
    if (stream->failure.code != LK_OK || !lk_rpc_step(rpc, wait)) {
        return false;
    }
    if (rpc->drained) {
        /* The server may not end the stream before the client has. */
        return lk_rpc_finish(rpc, &stream->failure) &&
               lk_fail_response(rpc->client, &stream->failure);
    }
    return !rpc->has_message || deliver_message(stream, lk_rpc_take(rpc)) ||
           lk_fail_response(rpc->client, &stream->failure);
}

static bool report(const lk_score_stream *stream, lk_status *status) {
    if (stream->failure.code != LK_OK) {
        *status = stream->failure;
    }
    return stream->failure.code == LK_OK;
}

static lk_score_stream *open_stream(lk_client *client, const lk_call_options *call, bool batched,
                                    lk_score_callback callback, void *context, lk_status *status) {
    lk_score_stream *stream = calloc(1, sizeof *stream);
    char *collection = strdup((const char *)lk_collection_of(call).data);
    if (stream == NULL || collection == NULL) {
        free(stream);
        free(collection);
        lk_fail_memory(status);
        return NULL;
    }
    stream->batched = batched;
    stream->collection = collection;
    stream->callback = callback;
    stream->context = context;
    const char *method =
        batched ? "/lookalike.v1.Scorer/ScoreBatches" : "/lookalike.v1.Scorer/ScoreStream";
    stream->rpc = lk_rpc_open(client, call, method, &stream->failure);
    if (stream->rpc != NULL) {
        (void)step(stream, false);
    }
    if (!report(stream, status)) {
        lk_score_stream_close(stream);
        return NULL;
    }
    return stream;
}

lk_score_stream *lk_client_score_stream(lk_client *client, const lk_call_options *call,
                                        lk_score_callback callback, void *context,
                                        lk_status *status) {
    return open_stream(client, call, false, callback, context, status);
}

lk_score_stream *lk_client_score_batches(lk_client *client, const lk_call_options *call,
                                         lk_score_callback callback, void *context,
                                         lk_status *status) {
    return open_stream(client, call, true, callback, context, status);
}

/* A request that is large goes alone, so that the server's refusal of it costs no other. */
static size_t count_for_batch(const lk_score_request *requests, size_t count, lk_bytes collection) {
    size_t bytes = 0;
    size_t taken = 0;
    for (; taken < count && taken < MOST_BATCH_REQUESTS; taken++) {
        const lk_score_request *request = &requests[taken];
        bytes += request->id.size + request->picture.bytes.size + request->payload.size +
                 collection.size + REQUEST_OVERHEAD_BYTES;
        if (bytes > MOST_BATCH_BYTES && taken > 0) {
            break;
        }
    }
    return taken;
}

static bool has_room(const lk_score_stream *stream) {
    return !stream->rpc->sending &&
           stream->messages_sent - stream->messages_answered < MOST_UNANSWERED_MESSAGES;
}

/* Returns how many of the requests it sent: 0 if the stream has failed. */
static size_t send_message(lk_score_stream *stream, const lk_score_request *requests,
                           size_t count) {
    while (!has_room(stream) && step(stream, true)) {
    }
    lk_outgoing message = {
        .request = {LK_SCORE, lk_bytes_of(stream->collection), .score = requests[0]},
        .batch = stream->batched ? requests : NULL};
    message.batch_count =
        stream->batched ? count_for_batch(requests, count, message.request.collection) : 1;
    if (stream->failure.code != LK_OK ||
        !lk_rpc_send(stream->rpc, &message, false, &stream->failure)) {
        return 0;
    }
    stream->sent += message.batch_count;
    *start_of(stream, ++stream->messages_sent) = stream->sent;
    return message.batch_count;
}

bool lk_score_stream_send(lk_score_stream *stream, const lk_score_request *requests, size_t count,
                          lk_status *status) {
    for (size_t at = 0; at < count && stream->failure.code == LK_OK;) {
        at += send_message(stream, requests + at, count - at);
    }
    while (step(stream, false)) {
    }
    return report(stream, status);
}

bool lk_score_stream_wait(lk_score_stream *stream, size_t unanswered, lk_status *status) {
    while (stream->sent - stream->answered > unanswered && step(stream, true)) {
    }
    return report(stream, status);
}

void lk_score_stream_close(lk_score_stream *stream) {
    if (stream == NULL) {
        return;
    }
    if (stream->failure.code == LK_OK && stream->answered == stream->sent) {
        lk_rpc_take_leave(stream->rpc);
    }
    lk_rpc_close(stream->rpc);
    free(stream->collection);
    free(stream);
}
