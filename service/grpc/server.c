#include "service/grpc/server.h"

#include "service/grpc/loop.h"
#include "service/session/session.h"

#include <lookalike/clock.h>
#include <lookalike/thread.h>

#include <stdlib.h>

enum {
    GRACE_MS = 10000,
    /* After the last call, for clients to read what they were sent and hang up. */
    LINGER_MS = 500,
    POLL_MS = 5,
    /* How far over the limit a message can be, and still get our own refusal. */
    BACKSTOP_BYTES = 64 * 1024 * 1024,
};

struct lk_server {
    grpc_server *core;
    grpc_completion_queue *shutdown_queue;
    void *registered[LK_METHOD_COUNT];
    atomic_bool draining;
    size_t loop_count;
    size_t started_count;
    lk_loop loops[];
};

const char *lk_server_grpc_version(void) {
    return grpc_version_string();
}

static grpc_arg setting(const char *key, int value) {
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

static grpc_server *create_core(size_t max_request_bytes) {
    grpc_arg settings[] = {
        /* With it, a second server would silently share the port. */
        setting(GRPC_ARG_ALLOW_REUSEPORT, 0),
        /* Only a backstop: our own check says more, and lets a stream go on. */
        setting(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, (int)max_request_bytes + BACKSTOP_BYTES),
        /* The core would inflate a message before it checked the size. */
        setting(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0),
        setting(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        setting(GRPC_ARG_ENABLE_CHANNELZ, 0),
    };
    return grpc_server_create(&(grpc_channel_args){sizeof settings / sizeof settings[0], settings},
                              NULL);
}

static bool bind_port(lk_server *server, lk_listener *listener, lk_status *status) {
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    int port = grpc_server_add_http2_port(server->core, listener->address, credentials);
    grpc_server_credentials_release(credentials);
    if (port == 0) {
        return lk_fail(status, LK_FAILED_PRECONDITION, "cannot_listen",
                       "cannot listen on %s: it is in use, or gRPC does not accept it",
                       listener->address);
    }
    lk_listener_set_port(listener, port);
    return true;
}

static bool start_loops(lk_server *server, lk_status *status) {
    while (server->started_count < server->loop_count) {
        lk_loop *loop = &server->loops[server->started_count];
        if (!lk_loop_listen(loop, status) ||
            !lk_thread_start(&loop->thread, "lk-network", lk_loop_run, loop, status)) {
            return false;
        }
        server->started_count++;
    }
    return true;
}

lk_server *lk_server_start(lk_engine *engine, lk_listener *listener, const lk_options *options,
                           lk_status *status) {
    size_t thread_count = options->network_threads;
    lk_server *server = calloc(1, sizeof *server + thread_count * sizeof(lk_loop));
    if (server == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    grpc_init();
    server->core = create_core(options->max_request_bytes);
    for (size_t i = 0; i < LK_METHOD_COUNT; i++) {
        server->registered[i] = grpc_server_register_method(
            server->core, lk_methods[i].path, NULL,
            lk_methods[i].kind == LK_DUPLEX ? GRPC_SRM_PAYLOAD_NONE
                                            : GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER,
            0);
    }
    server->shutdown_queue = grpc_completion_queue_create_for_next(NULL);
    server->loop_count = thread_count;
    for (size_t i = 0; i < thread_count; i++) {
        lk_loop *loop = &server->loops[i];
        loop->server = server->core;
        loop->registered = server->registered;
        loop->queue = grpc_completion_queue_create_for_next(NULL);
        loop->workspace = (lk_workspace){.engine = engine,
                                         .workers = options->workers,
                                         .max_request_bytes = options->max_request_bytes,
                                         .draining = &server->draining};
        grpc_server_register_completion_queue(server->core, loop->queue, NULL);
    }
    bool bound = bind_port(server, listener, status);
    grpc_server_start(server->core);
    if (!bound || !start_loops(server, status)) {
        lk_server_stop(server);
        return NULL;
    }
    return server;
}

static bool has_calls(const lk_server *server) {
    for (size_t i = 0; i < server->started_count; i++) {
        if (atomic_load(&server->loops[i].call_count) > 0) {
            return true;
        }
    }
    return false;
}

static void drain(lk_server *server) {
    atomic_store(&server->draining, true);
    grpc_server_shutdown_and_notify(server->core, server->shutdown_queue, server);
    uint64_t cancel_at_ms = lk_monotonic_ns() / 1000000 + GRACE_MS;
    bool cancelled = false;
    for (bool closed = false; !closed || has_calls(server);) {
        gpr_timespec soon =
            gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(POLL_MS, GPR_TIMESPAN));
        closed |=
            grpc_completion_queue_next(server->shutdown_queue, soon, NULL).type == GRPC_OP_COMPLETE;
        uint64_t now_ms = lk_monotonic_ns() / 1000000;
        if (!has_calls(server) && now_ms + LINGER_MS < cancel_at_ms) {
            cancel_at_ms = now_ms + LINGER_MS;
        }
        if (!closed && !cancelled && now_ms >= cancel_at_ms) {
            grpc_server_cancel_all_calls(server->core);
            cancelled = true;
        }
    }
}

void lk_server_stop(lk_server *server) {
    if (server == NULL) {
        return;
    }
    drain(server);
    grpc_server_destroy(server->core);
    for (size_t i = 0; i < server->loop_count; i++) {
        lk_loop *loop = &server->loops[i];
        grpc_completion_queue_shutdown(loop->queue);
        if (i < server->started_count) {
            pthread_join(loop->thread, NULL);
        } else {
            (void)lk_loop_run(loop);
        }
        grpc_completion_queue_destroy(loop->queue);
        lk_loop_release(loop);
    }
    grpc_completion_queue_shutdown(server->shutdown_queue);
    grpc_completion_queue_destroy(server->shutdown_queue);
    grpc_shutdown_blocking();
    free(server);
}
