/* One call on the gRPC core, driven by the thread that waits for it. */
#ifndef LOOKALIKE_CLIENT_RPC_H
#define LOOKALIKE_CLIENT_RPC_H

#include "connection.h"
#include "messages.h"

typedef struct lk_rpc {
    lk_client *client;
    grpc_completion_queue *queue;
    grpc_call *call;
    /* The batches that are out. Their addresses are the tags. */
    bool sending;
    bool receiving;
    bool asked_for_headers;
    /* `incoming` holds a message. The core sets that field before it reports the batch. */
    bool has_message;
    /* The server will send no more messages. */
    bool drained;
    /* It was cancelled, but the core holds its batches until a socket that is full takes what was
     * being written. It counts as drained, and what the core fills in must not be read. */
    bool stuck;
    gpr_timespec deadline;
    /* The longest wait for a batch; 0 for no limit. */
    uint64_t patience_ms;
    grpc_metadata authorization;
    grpc_byte_buffer *outgoing;
    grpc_byte_buffer *incoming;
    grpc_metadata_array headers;
    grpc_metadata_array trailers;
    grpc_status_code code;
    grpc_slice details;
    /* What lk_rpc_take gave last. */
    grpc_slice taken;
} lk_rpc;

/* The collection that the options name. Accepts NULL. */
lk_bytes lk_collection_of(const lk_call_options *call);

/* Makes a single call. The caller unrefs `*response`. */
bool lk_rpc_call(lk_client *client, const lk_call_options *call, const char *method,
                 const lk_outgoing *message, grpc_slice *response, lk_status *status);

/* Opens a stream, whose first step tells of a connection that failed. */
lk_rpc *lk_rpc_open(lk_client *client, const lk_call_options *call, const char *method,
                    lk_status *status);

/* Starts to send a message, while no other is `sending`. With `last`, no more will follow. */
bool lk_rpc_send(lk_rpc *rpc, const lk_outgoing *message, bool last, lk_status *status);

/* Lets a send or a receive complete, unless the stream is `drained`. Returns false if none did,
 * which happens only without `wait`. If it then `has_message`, take that first. */
bool lk_rpc_step(lk_rpc *rpc, bool wait);

/* The message, which lasts until the next is taken. */
lk_bytes lk_rpc_take(lk_rpc *rpc);

/* Once the stream is `drained`: whether it ended well. Call it once. */
bool lk_rpc_finish(lk_rpc *rpc, lk_status *status);

/* Tells the server that no more will be sent, and waits briefly for it to end the stream, so that
 * it is not counted as cancelled. */
void lk_rpc_take_leave(lk_rpc *rpc);

/* Cancels the call if it has not ended. One that is stuck gets a thread to wait for it. Accepts
 * NULL. */
void lk_rpc_close(lk_rpc *rpc);

lk_bytes lk_bytes_of_slice(const grpc_slice *slice);

#endif
