/* The C client of lookaliked. Build with `pkg-config --cflags --libs lookalike-client`.
 *
 * Requests and results mean what their namesakes mean in lookalike.proto.
 *
 * Threads.  One thread at a time may use a client and its streams. Give each thread its own.
 * Memory.   Nothing that is passed in is needed once the function has returned. What a result
 *           points to is the client's, and lasts until the next function that is given the client
 *           returns. What a callback is given lasts until it returns.
 * Errors.   A function that fails returns false or NULL, and fills `status`. Its `reason` lasts
 *           until the client is closed. It is the server's `lookalike-reason`, or one of these:
 *             unreachable        no connection could be made, or it broke (LK_UNAVAILABLE)
 *             deadline_exceeded  a timeout passed; the server may have done the work
 *             request_too_large  gRPC refused the request's size
 *             bad_response       the answer breaks the contract (LK_INTERNAL)
 *             bad_option         the options cannot be used (LK_INVALID_ARGUMENT)
 *             stopped            a callback returned false (LK_CANCELLED)
 *             no_reason          the error came without one, as from a proxy
 *           Nothing is sent twice, unless `wait_for_room` is set. After a broken connection, the
 *           next call makes a new one. */
#ifndef LOOKALIKE_CLIENT_H
#define LOOKALIKE_CLIENT_H

#ifdef __cplusplus
extern "C" {
#endif

#include <lookalike/request.h>

#define LK_DEFAULT_ADDRESS "127.0.0.1:50051"

typedef struct lk_client lk_client;

/* Zero gives each field its default. */
typedef struct lk_client_options {
    /* HOST:PORT or unix:PATH. Default LK_DEFAULT_ADDRESS. */
    const char *address;
    /* The deadline of a single call that sets none, and the longest that a stream waits for the
     * server to take or give anything. Default: no limit. */
    uint64_t timeout_ms;
    /* How long making a connection may take. Default 5,000. */
    uint64_t connect_timeout_ms;
    /* A single call that the server refuses as `overloaded` is made again, after a pause, for as
     * long as its deadline allows. A stream always waits for room. */
    bool wait_for_room;

    /* Use TLS. Setting any of the next four implies it. */
    bool tls;
    /* PEM text, not paths. The authorities to trust, in place of gRPC's own list; and this client's
     * certificate chain and private key, both or neither. */
    const char *tls_roots;
    const char *tls_certificate;
    const char *tls_key;
    /* The name that the server's certificate must have. Default: the host in `address`. */
    const char *tls_server_name;
    /* Sent with each call as `authorization: Bearer KEY`. Without TLS, it travels in the clear. */
    const char *bearer_key;

    /* Must be zero. Later options take their room from here. */
    uint64_t reserved[8];
} lk_client_options;

/* Zero gives each field its default, and so does NULL in place of the whole. */
typedef struct lk_call_options {
    /* Default: the collection "default". */
    const char *collection;
    /* The deadline, from now, of the call or of the whole stream. The server is told of it. */
    uint64_t timeout_ms;

    /* Must be zero. */
    uint64_t reserved[4];
} lk_call_options;

/* Does not connect: the first call does. `options` may be NULL. */
lk_client *lk_client_open(const lk_client_options *options, lk_status *status);

/* Close its streams first. Accepts NULL. */
void lk_client_close(lk_client *client);

/* Scoring */

bool lk_client_score(lk_client *client, const lk_call_options *call,
                     const lk_score_request *request, lk_score_result *result, lk_status *status);

typedef struct lk_score_stream lk_score_stream;

typedef struct lk_score_answer {
    /* How many requests were sent on the stream before this one. */
    uint64_t index;
    /* Empty if the server could not read it. */
    lk_bytes id;
    /* A bad request fails here, and the stream goes on. */
    lk_status status;
    /* Zeroed unless the status's code is LK_OK. */
    lk_score_result result;
} lk_score_answer;

/* Called once for each request, in order, from within lk_score_stream_send and
 * lk_score_stream_wait. It must not use its own stream. */
typedef void (*lk_score_callback)(void *context, const lk_score_answer *answer);

/* Opens a ScoreStream, on which each request is a message. A server that cannot be reached fails
 * either this or the first send or wait. */
lk_score_stream *lk_client_score_stream(lk_client *client, const lk_call_options *call,
                                        lk_score_callback callback, void *context,
                                        lk_status *status);

/* Opens a ScoreBatches stream, on which requests that are sent together share messages. This is the
 * fastest way to score many. */
lk_score_stream *lk_client_score_batches(lk_client *client, const lk_call_options *call,
                                         lk_score_callback callback, void *context,
                                         lk_status *status);

/* Sends any number of requests without waiting for their answers. It waits while the server takes
 * no more, and reads answers meanwhile, so it cannot deadlock and holds one message at a time.
 *
 * Once this or lk_score_stream_wait has failed, the stream is over, and both fail again alike.
 * Requests without an answer may or may not have been carried out. */
bool lk_score_stream_send(lk_score_stream *stream, const lk_score_request *requests, size_t count,
                          lk_status *status);

/* Waits until at most `unanswered` requests lack an answer: 0 waits for all. More may be sent
 * afterwards. */
bool lk_score_stream_wait(lk_score_stream *stream, size_t unanswered, lk_status *status);

/* Cancels what has not been answered, and makes no more callbacks. Accepts NULL. */
void lk_score_stream_close(lk_score_stream *stream);

/* Collections. Each acts on the call's collection. `summary` may be NULL. */

bool lk_client_create_collection(lk_client *client, const lk_call_options *call,
                                 const lk_settings *settings, lk_collection_summary *summary,
                                 lk_status *status);

bool lk_client_get_collection(lk_client *client, const lk_call_options *call,
                              lk_collection_summary *summary, lk_status *status);

/* Replaces the threshold and both limits, also those that `settings` leaves zero. */
bool lk_client_update_collection(lk_client *client, const lk_call_options *call,
                                 const lk_settings *settings, lk_collection_summary *summary,
                                 lk_status *status);

bool lk_client_delete_collection(lk_client *client, const lk_call_options *call, lk_status *status);

/* Returns false to stop. It may use the client. */
typedef bool (*lk_collection_callback)(void *context, const lk_collection_summary *summary);

/* Calls back for every collection, in byte order of their names. */
bool lk_client_list_collections(lk_client *client, const lk_call_options *call,
                                lk_collection_callback callback, void *context, lk_status *status);

/* References */

/* Stores all or none, of at most LK_MAX_PUT_REFERENCES. `total`, which may be NULL, is set to how
 * many the collection then holds. */
bool lk_client_put_references(lk_client *client, const lk_call_options *call,
                              const lk_reference *references, size_t count, uint64_t *total,
                              lk_status *status);

bool lk_client_get_reference(lk_client *client, const lk_call_options *call, lk_bytes id,
                             lk_reference *reference, lk_status *status);

bool lk_client_set_payload(lk_client *client, const lk_call_options *call, lk_bytes id,
                           lk_bytes payload, lk_status *status);

/* Takes at most LK_MAX_DELETE_IDS. `deleted`, which may be NULL, is set to how many existed. */
bool lk_client_delete_references(lk_client *client, const lk_call_options *call,
                                 const lk_bytes *ids, size_t count, uint64_t *deleted,
                                 lk_status *status);

/* Returns false to stop. It may use the client. */
typedef bool (*lk_reference_callback)(void *context, const lk_reference *reference);

/* Calls back for every reference, oldest first. It is a stream, and holds one message at a time. */
bool lk_client_export_references(lk_client *client, const lk_call_options *call,
                                 lk_reference_callback callback, void *context, lk_status *status);

#ifdef __cplusplus
}
#endif

#endif
