#include "rpc.h"

#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/support/time.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { LEAVE_MS = 1000, CANCEL_MS = 100, FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 1000 };

lk_bytes lk_bytes_of_slice(const grpc_slice *slice) {
    return (lk_bytes){GRPC_SLICE_START_PTR(*slice), GRPC_SLICE_LENGTH(*slice)};
}

lk_bytes lk_collection_of(const lk_call_options *call) {
    return lk_bytes_of(call != NULL && call->collection != NULL ? call->collection : "");
}

static gpr_timespec deadline_in(uint64_t ms) {
    /* Some 30,000 years, beyond which gRPC's sums could overflow. */
    if (ms == 0 || ms > UINT64_C(1) << 50) {
        return gpr_inf_future(GPR_CLOCK_MONOTONIC);
    }
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_millis((int64_t)ms, GPR_TIMESPAN));
}

static gpr_timespec deadline_of(const lk_call_options *call, uint64_t default_timeout_ms) {
    return deadline_in(call != NULL && call->timeout_ms ? call->timeout_ms : default_timeout_ms);
}

static lk_rpc *create(lk_client *client, const lk_call_options *call, const char *method,
                      gpr_timespec deadline, lk_status *status) {
    if (call != NULL && !lk_check_reserved(call->reserved, sizeof call->reserved, status)) {
        return NULL;
    }
    lk_rpc *rpc = malloc(sizeof *rpc);
    if (rpc == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    *rpc = (lk_rpc){.client = client, .deadline = deadline};
    rpc->queue = grpc_completion_queue_create_for_next(NULL);
    rpc->call =
        grpc_channel_create_call(client->channel, NULL, GRPC_PROPAGATE_DEFAULTS, rpc->queue,
                                 grpc_slice_from_static_string(method), NULL, deadline, NULL);
    return rpc;
}

static void start(lk_rpc *rpc, const grpc_op *operations, size_t count, bool *tag) {
    *tag = true;
    /* The core refuses a batch only when this file has lost track of the call. */
    if (grpc_call_start_batch(rpc->call, operations, count, tag, NULL) != GRPC_CALL_OK) {
        abort();
    }
}

/* Returns false if no batch has completed by the deadline. */
static bool complete(lk_rpc *rpc, gpr_timespec deadline) {
    grpc_event event = grpc_completion_queue_next(rpc->queue, deadline, NULL);
    if (event.type != GRPC_OP_COMPLETE) {
        return false;
    }
    *(bool *)event.tag = false;
    if (event.tag == &rpc->receiving) {
        rpc->has_message = rpc->incoming != NULL;
        rpc->drained = !rpc->has_message;
    } else {
        /* A send that failed has ended the call, and receiving will tell why. */
        grpc_byte_buffer_destroy(rpc->outgoing);
        rpc->outgoing = NULL;
    }
    return true;
}

static void await(lk_rpc *rpc) {
    if (complete(rpc, gpr_time_min(rpc->deadline, deadline_in(rpc->patience_ms)))) {
        return;
    }
    rpc->deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
    grpc_call_cancel_with_status(rpc->call, GRPC_STATUS_DEADLINE_EXCEEDED, "silence", NULL);
    if (!complete(rpc, deadline_in(CANCEL_MS))) {
        rpc->stuck = rpc->drained = true;
    }
}

static void await_all(lk_rpc *rpc) {
    while (!rpc->stuck && (rpc->sending || rpc->receiving)) {
        await(rpc);
    }
}

static grpc_op send_headers(lk_rpc *rpc) {
    grpc_op operation = {.op = GRPC_OP_SEND_INITIAL_METADATA};
    if (rpc->client->authorization != NULL) {
        rpc->authorization.key = grpc_slice_from_static_string("authorization");
        rpc->authorization.value = grpc_slice_from_copied_string(rpc->client->authorization);
        operation.data.send_initial_metadata.count = 1;
        operation.data.send_initial_metadata.metadata = &rpc->authorization;
    }
    return operation;
}

static grpc_op send_message(lk_rpc *rpc) {
    return (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {rpc->outgoing}};
}

static grpc_op receive_headers(lk_rpc *rpc) {
    return (grpc_op){.op = GRPC_OP_RECV_INITIAL_METADATA,
                     .data.recv_initial_metadata = {&rpc->headers}};
}

static grpc_op receive_message(lk_rpc *rpc) {
    return (grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&rpc->incoming}};
}

static grpc_op receive_status(lk_rpc *rpc) {
    return (grpc_op){
        .op = GRPC_OP_RECV_STATUS_ON_CLIENT,
        .data.recv_status_on_client = {&rpc->trailers, &rpc->code, &rpc->details, NULL}};
}

static bool encode(lk_rpc *rpc, const lk_outgoing *message, lk_status *status) {
    size_t size = 0;
    if (!lk_measure_message(message, &size) || size > INT32_MAX) {
        return lk_fail(status, LK_RESOURCE_EXHAUSTED, "request_too_large",
                       "the request is %zu bytes; gRPC carries less than 2 GiB", size);
    }
    grpc_slice slice = grpc_slice_malloc(size);
    lk_encode_message(message, GRPC_SLICE_START_PTR(slice), size);
    rpc->outgoing = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return true;
}

static bool check_status(lk_rpc *rpc, lk_status *status) {
    if (rpc->stuck) {
        return lk_fail_remotely(rpc->client, GRPC_STATUS_DEADLINE_EXCEEDED, (lk_bytes){0},
                                (lk_bytes){0}, status);
    }
    if (rpc->code == GRPC_STATUS_OK) {
        return true;
    }
    lk_bytes reason = {0};
    for (size_t i = 0; i < rpc->trailers.count; i++) {
        if (grpc_slice_str_cmp(rpc->trailers.metadata[i].key, "lookalike-reason") == 0) {
            reason = lk_bytes_of_slice(&rpc->trailers.metadata[i].value);
        }
    }
    return lk_fail_remotely(rpc->client, (int32_t)rpc->code, reason,
                            lk_bytes_of_slice(&rpc->details), status);
}

lk_bytes lk_rpc_take(lk_rpc *rpc) {
    grpc_slice_unref(rpc->taken);
    const grpc_slice_buffer *slices = &rpc->incoming->data.raw.slice_buffer;
    if (slices->count == 1) {
        rpc->taken = grpc_slice_ref(slices->slices[0]);
    } else {
        grpc_byte_buffer_reader reader;
        (void)grpc_byte_buffer_reader_init(&reader, rpc->incoming);
        rpc->taken = grpc_byte_buffer_reader_readall(&reader);
        grpc_byte_buffer_reader_destroy(&reader);
    }
    grpc_byte_buffer_destroy(rpc->incoming);
    rpc->incoming = NULL;
    rpc->has_message = false;
    return lk_bytes_of_slice(&rpc->taken);
}

static bool call_once(lk_client *client, const lk_call_options *call, const char *method,
                      gpr_timespec deadline, const lk_outgoing *message, grpc_slice *response,
                      lk_status *status) {
    lk_rpc *rpc = create(client, call, method, deadline, status);
    bool done = rpc != NULL && encode(rpc, message, status);
    if (done) {
        grpc_op operations[] = {
            send_headers(rpc),    send_message(rpc),    {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
            receive_headers(rpc), receive_message(rpc), receive_status(rpc)};
        start(rpc, operations, sizeof operations / sizeof *operations, &rpc->receiving);
        await_all(rpc);
        done = check_status(rpc, status) && (!rpc->drained || lk_fail_response(client, status));
    }
    if (done) {
        (void)lk_rpc_take(rpc);
        *response = grpc_slice_ref(rpc->taken);
    }
    lk_rpc_close(rpc);
    return done;
}

bool lk_rpc_call(lk_client *client, const lk_call_options *call, const char *method,
                 const lk_outgoing *message, grpc_slice *response, lk_status *status) {
    gpr_timespec deadline = deadline_of(call, client->timeout_ms);
    uint64_t pause_ms = FIRST_PAUSE_MS;
    lk_status failure = {0};
    while (!call_once(client, call, method, deadline, message, response, &failure)) {
        gpr_timespec next_try = deadline_in(pause_ms);
        /* A call that was refused for want of room has changed nothing. */
        if (!client->waits_for_room || strcmp(failure.reason, "overloaded") != 0 ||
            gpr_time_cmp(next_try, deadline) >= 0) {
            *status = failure;
            return false;
        }
        gpr_sleep_until(next_try);
        pause_ms = 2 * pause_ms < LONGEST_PAUSE_MS ? 2 * pause_ms : LONGEST_PAUSE_MS;
    }
    return true;
}

lk_rpc *lk_rpc_open(lk_client *client, const lk_call_options *call, const char *method,
                    lk_status *status) {
    lk_rpc *rpc = create(client, call, method, deadline_of(call, 0), status);
    if (rpc == NULL) {
        return NULL;
    }
    rpc->patience_ms = client->timeout_ms;
    grpc_op headers = send_headers(rpc);
    start(rpc, &headers, 1, &rpc->sending);
    await_all(rpc);
    if (rpc->stuck) {
        (void)check_status(rpc, status);
        lk_rpc_close(rpc);
        return NULL;
    }
    return rpc;
}

bool lk_rpc_send(lk_rpc *rpc, const lk_outgoing *message, bool last, lk_status *status) {
    if (!encode(rpc, message, status)) {
        return false;
    }
    grpc_op operations[] = {send_message(rpc), {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}};
    start(rpc, operations, last ? 2 : 1, &rpc->sending);
    return true;
}

bool lk_rpc_step(lk_rpc *rpc, bool wait) {
    if (!rpc->receiving) {
        grpc_op operations[] = {receive_message(rpc), receive_headers(rpc)};
        start(rpc, operations, rpc->asked_for_headers ? 1 : 2, &rpc->receiving);
        rpc->asked_for_headers = true;
    }
    if (!wait) {
        return complete(rpc, gpr_inf_past(GPR_CLOCK_MONOTONIC));
    }
    await(rpc);
    return true;
}

/* Asking for the status any earlier would let the core drop the messages that precede an error. */
bool lk_rpc_finish(lk_rpc *rpc, lk_status *status) {
    if (!rpc->stuck) {
        grpc_op operation = receive_status(rpc);
        start(rpc, &operation, 1, &rpc->receiving);
        await_all(rpc);
    }
    return check_status(rpc, status);
}

void lk_rpc_take_leave(lk_rpc *rpc) {
    rpc->patience_ms = LEAVE_MS;
    while (rpc->sending) {
        await(rpc);
        if (rpc->stuck) {
            return;
        }
    }
    start(rpc, &(grpc_op){.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}, 1, &rpc->sending);
    while (!rpc->drained && !rpc->has_message) {
        (void)lk_rpc_step(rpc, true);
    }
    if (rpc->drained) {
        lk_status ignored;
        (void)lk_rpc_finish(rpc, &ignored);
    }
}

static void destroy(lk_rpc *rpc) {
    while (rpc->sending || rpc->receiving) {
        (void)complete(rpc, gpr_inf_future(GPR_CLOCK_MONOTONIC));
    }
    grpc_byte_buffer_destroy(rpc->outgoing);
    grpc_byte_buffer_destroy(rpc->incoming);
    grpc_metadata_array_destroy(&rpc->headers);
    grpc_metadata_array_destroy(&rpc->trailers);
    grpc_slice_unref(rpc->details);
    grpc_slice_unref(rpc->taken);
    /* This cancels a call whose status has not been received. */
    grpc_call_unref(rpc->call);
    grpc_slice_unref(rpc->authorization.value);
    grpc_completion_queue_shutdown(rpc->queue);
    grpc_completion_queue_destroy(rpc->queue);
    free(rpc);
}

static void *destroy_later(void *rpc) {
    destroy(rpc);
    grpc_shutdown();
    return NULL;
}

void lk_rpc_close(lk_rpc *rpc) {
    if (rpc == NULL) {
        return;
    }
    if (rpc->sending || rpc->receiving) {
        rpc->deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
        grpc_call_cancel(rpc->call, NULL);
        await_all(rpc);
    }
    if (!rpc->stuck) {
        destroy(rpc);
        return;
    }
    /* The client may be closed before the socket takes the rest, or breaks. */
    grpc_init();
    pthread_t thread;
    if (pthread_create(&thread, NULL, destroy_later, rpc) == 0) {
        pthread_detach(thread);
    } else {
        (void)destroy_later(rpc);
    }
}
