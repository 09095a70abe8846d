/* The least that a server on the gRPC core can do: receive each request, and send fixed bytes.
 * One thread, one completion queue, one batch of operations a message. A signal ends it. */
#include "grpc_core.h"
#include "service/grpc/compat.h"

#include <stdio.h>

/* How many calls of each method it is ready for at the start. More slots are made as needed. */
enum { SLOTS = 256, METHODS = 3 };

typedef struct method {
    const char *path;
    bool streams;
    lk_bytes response;
    void *handle;
    size_t free_slots;
} method;

typedef enum step { ACCEPTING, RECEIVING, GREETING, FINISHING } step;

typedef struct slot {
    method *method;
    step step;
    bool sent_headers;
    int cancelled;
    grpc_call *call;
    gpr_timespec deadline;
    grpc_metadata_array metadata;
    grpc_byte_buffer *request;
    grpc_byte_buffer *response;
} slot;

static void await_call(grpc_server *server, grpc_completion_queue *queue, slot *self) {
    self->step = ACCEPTING;
    self->sent_headers = false;
    self->metadata.count = 0;
    self->method->free_slots++;
    grpc_call_error error = grpc_server_request_registered_call(
        server, self->method->handle, &self->call, &self->deadline, &self->metadata,
        self->method->streams ? NULL : &self->request, queue, queue, self);
    if (error != GRPC_CALL_OK) {
        bench_die("cannot accept calls: %s", grpc_call_error_to_string(error));
    }
}

static void add_slot(grpc_server *server, grpc_completion_queue *queue, method *owner) {
    slot *added = bench_allocate(1, sizeof *added);
    added->method = owner;
    await_call(server, queue, added);
}

static void note_accepted(grpc_server *server, grpc_completion_queue *queue, slot *self) {
    if (--self->method->free_slots == 0) {
        add_slot(server, queue, self->method);
    }
    if (self->method->streams) {
        grpc_metadata_array_destroy(&self->metadata);
        grpc_metadata_array_init(&self->metadata);
    }
}

static void release(grpc_byte_buffer **message) {
    grpc_byte_buffer_destroy(*message);
    *message = NULL;
}

/* Answers the request in hand, if any, then reads on or ends the call. */
static void advance(slot *self) {
    grpc_op batch[4];
    size_t count = 0;
    bool reads_on = self->method->streams && (self->request || self->step != RECEIVING);
    /* A stream's first answer goes alone, so that one that then idles holds only a read. */
    bool greets = reads_on && self->request && !self->sent_headers;

    if (!self->sent_headers && (self->request || !reads_on)) {
        batch[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
        self->sent_headers = true;
    }
    if (self->request) {
        release(&self->request);
        self->response = bench_message(self->method->response);
        batch[count++] =
            (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = self->response};
    }
    if (greets) {
        self->step = GREETING;
        bench_start(self->call, batch, count, self);
        return;
    }
    if (reads_on) {
        batch[count++] =
            (grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &self->request};
    } else {
        batch[count++] = (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER};
        batch[count++] = (grpc_op){.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                                   .data.recv_close_on_server.cancelled = &self->cancelled};
    }
    self->step = reads_on ? RECEIVING : FINISHING;
    bench_start(self->call, batch, count, self);
}

static grpc_server *create_server(void) {
    /* Whatever makes lookaliked's transport cheaper must be set here too. */
    grpc_resource_quota *quota = grpc_resource_quota_create("requests");
    grpc_resource_quota_resize(quota, (size_t)1 << 30);
    grpc_arg settings[] = {
        {.type = GRPC_ARG_POINTER,
         .key = (char *)GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
        bench_setting(GRPC_ARG_MAX_CONCURRENT_STREAMS, 1024),
        bench_setting(GRPC_ARG_ALLOW_REUSEPORT, 0),
        bench_setting(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0),
        bench_setting(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        bench_setting(GRPC_ARG_ENABLE_CHANNELZ, 0),
        bench_setting(GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, LK_READ_BUFFER_BYTES),

    };
    grpc_channel_args arguments = {sizeof settings / sizeof *settings, settings};
    return grpc_server_create(&arguments, NULL);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        bench_die("usage: bare_server RESPONSE_FILE BATCH_RESPONSE_FILE");
    }
    lk_bytes response = bench_read_file(argv[1]);
    method methods[METHODS] = {
        {"/lookalike.v1.Scorer/Score", false, response, NULL, 0},
        {"/lookalike.v1.Scorer/ScoreStream", true, response, NULL, 0},
        {"/lookalike.v1.Scorer/ScoreBatches", true, bench_read_file(argv[2]), NULL, 0},
    };

    lk_grpc_init();
    grpc_server *server = create_server();
    grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);
    grpc_server_register_completion_queue(server, queue, NULL);
    for (method *each = methods; each < methods + METHODS; each++) {
        each->handle = grpc_server_register_method(
            server, each->path, NULL,
            each->streams ? GRPC_SRM_PAYLOAD_NONE : GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER, 0);
    }
    int port = grpc_server_add_http2_port(server, "127.0.0.1:0",
                                          grpc_insecure_server_credentials_create());
    if (port == 0) {
        bench_die("cannot listen on 127.0.0.1");
    }
    grpc_server_start(server);

    for (size_t index = 0; index < METHODS * SLOTS; index++) {
        add_slot(server, queue, &methods[index / SLOTS]);
    }
    fprintf(stderr, "gRPC core %s, listening on 127.0.0.1:%d\n", grpc_version_string(), port);

    for (;;) {
        slot *self =
            grpc_completion_queue_next(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL).tag;
        release(&self->response);
        if (self->step == ACCEPTING) {
            note_accepted(server, queue, self);
        }
        if (self->step == FINISHING) {
            grpc_call_unref(self->call);
            await_call(server, queue, self);
        } else {
            advance(self);
        }
    }
}
