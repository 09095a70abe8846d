#include "service/grpc/server.h"

#include "service/grpc/credentials.h"
#include "service/grpc/loop.h"
#include "service/grpc/settings.h"

#include <lookalike/clock.h>
#include <lookalike/thread.h>

#include <stdlib.h>

enum {

    /* After the last call, for clients to read what they were sent and hang up. */
    LINGER_MS = 500,
    POLL_MS = 5,
};

struct lk_server {
    grpc_server *core;
    grpc_completion_queue *shutdown_queue;
    void *registered[LK_METHOD_COUNT];

    size_t loop_count;
    size_t started_count;
    lk_loop loops[];
};

const char *lk_server_grpc_version(void) {
    return grpc_version_string();
}

static bool bind_port(lk_server *server, lk_listener *listener, lk_certificates *certificates,
                      lk_status *status) {
    grpc_server_credentials *credentials = lk_server_credentials(certificates);
    if (credentials == NULL) {
        return lk_fail_memory(status);
    }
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

static bool start_loops(lk_server *server, lk_service *service, lk_status *status) {
    while (server->started_count < server->loop_count) {
        lk_loop *loop = &server->loops[server->started_count];
        if (!lk_workspace_init(&loop->workspace, service)) {
            return lk_fail_memory(status);
        }
        if (!lk_loop_listen(loop, status) ||
            !lk_thread_start(&loop->thread, "lk-network", lk_loop_run, loop, status)) {
            return false;
        }
        server->started_count++;
    }
    return true;
}

lk_server *lk_server_start(lk_service *service, lk_server_role role, lk_listener *listener,
                           lk_status *status) {
    size_t thread_count = role == LK_SERVES_ALL ? service->options->network_threads : 1;
    lk_server *server = calloc(1, sizeof *server + thread_count * sizeof(lk_loop));
    if (server == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    lk_grpc_init();
    server->core = lk_core_server_create(service->options);
    for (size_t i = 0; i < LK_METHOD_COUNT; i++) {
        if (role == LK_SERVES_ALL || lk_method_is_health(&lk_methods[i])) {
            server->registered[i] = grpc_server_register_method(server->core, lk_methods[i].path,
                                                                NULL, GRPC_SRM_PAYLOAD_NONE, 0);
        }
    }
    server->shutdown_queue = grpc_completion_queue_create_for_next(NULL);
    server->loop_count = thread_count;
    for (size_t i = 0; i < thread_count; i++) {
        lk_loop *loop = &server->loops[i];
        loop->server = server->core;
        loop->registered = server->registered;
        loop->queue = grpc_completion_queue_create_for_next(NULL);
        loop->workspace.service = service;
        grpc_server_register_completion_queue(server->core, loop->queue, NULL);
    }
    bool bound =
        bind_port(server, listener, role == LK_SERVES_ALL ? service->certificates : NULL, status);
    grpc_server_start(server->core);
    if (!bound || !start_loops(server, service, status)) {
        lk_server_stop(server, 0);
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

static void drain(lk_server *server, uint64_t deadline_ns) {
    grpc_server_shutdown_and_notify(server->core, server->shutdown_queue, server);
    uint64_t cancel_at_ms = deadline_ns / 1000000;
    bool cancelled = false;
    for (bool closed = false; !closed || has_calls(server);) {
        closed |=
            grpc_completion_queue_next(server->shutdown_queue, lk_after_ms(POLL_MS), NULL).type ==
            GRPC_OP_COMPLETE;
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

void lk_server_stop(lk_server *server, uint64_t deadline_ns) {
    if (server == NULL) {
        return;
    }
    drain(server, deadline_ns);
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
