#include "service/http/connection.h"
#include "service/http/reply.h"
#include "service/http/routes.h"

#include <lookalike/clock.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct header_list {
    const char *names[6];
    const char *values[6];
    size_t count;
    char length[sizeof "18446744073709551615"];
    char retry[sizeof "18446744073709551615"];
} header_list;

static void add(header_list *headers, const char *name, const char *value) {
    headers->names[headers->count] = name;
    headers->values[headers->count++] = value;
}

static void list_headers(const lk_connection *connection, lk_reply reply, header_list *headers) {
    (void)snprintf(headers->length, sizeof headers->length, "%zu",
                   reply.body != NULL ? evbuffer_get_length(reply.body) : 0);
    add(headers, "Content-Type", reply.content_type);
    add(headers, "Content-Length", headers->length);
    add(headers, "X-Content-Type-Options", "nosniff");
    if (reply.status == 401) {
        add(headers, "WWW-Authenticate", "Bearer realm=\"lookalike\"");
    } else if (reply.status == 405) {
        add(headers, "Allow", lk_route_methods(connection->admission.route));
    } else if (reply.status == 415) {
        add(headers, "Accept-Encoding", "identity");
    } else if (reply.status == 429 || reply.status == 503) {
        (void)snprintf(headers->retry, sizeof headers->retry, "%" PRIu64,
                       reply.retry_ms > 0 ? (reply.retry_ms + 999) / 1000 : 1);
        add(headers, "Retry-After", headers->retry);
    }
}

static void on_sent(struct evhttp_request *request, void *context) {
    (void)request;
    lk_connection *connection = context;
    lk_connection_forget_request(connection);
    lk_connection_enter(connection, LK_CONNECTION_IDLE);
    if (evbuffer_get_length(bufferevent_get_input(connection->stream)) > 0) {
        event_active(connection->nudge, 0, 0);
    }
}

static void send_and_go_on(lk_connection *connection, lk_reply reply, const header_list *headers) {
    struct evhttp_request *request = connection->request;
    for (size_t i = 0; i < headers->count; i++) {
        (void)evhttp_add_header(evhttp_request_get_output_headers(request), headers->names[i],
                                headers->values[i]);
    }
    lk_connection_enter(connection, LK_CONNECTION_WRITING);
    evhttp_request_set_on_complete_cb(request, on_sent, connection);
    evhttp_send_reply(request, reply.status, lk_http_phrase(reply.status), reply.body);
    lk_connection_hold_back(connection);
    lk_shortcut_read_next(connection->shortcut);
    lk_shortcut_write(connection->shortcut);
}

static void send_last(lk_connection *connection, lk_reply reply, const header_list *headers) {
    struct evbuffer *output = bufferevent_get_output(connection->stream);
    char date[sizeof "Thu, 01 Jan 1970 00:00:00 GMT"];
    (void)evutil_date_rfc1123(date, sizeof date, NULL);
    (void)evbuffer_add_printf(output, "HTTP/1.1 %d %s\r\n", reply.status,
                              lk_http_phrase(reply.status));
    for (size_t i = 0; i < headers->count; i++) {
        (void)evbuffer_add_printf(output, "%s: %s\r\n", headers->names[i], headers->values[i]);
    }
    (void)evbuffer_add_printf(output, "Date: %s\r\nConnection: close\r\n\r\n", date);
    if (reply.body != NULL) {
        (void)evbuffer_add_buffer(output, reply.body);
    }
    lk_connection_hang_up(connection);
}

static bool may_go_on(const lk_connection *connection, uint64_t now_ns) {
    const lk_service *service = connection->door->service;
    uint64_t oldest_ms = service->options->max_connection_age_ms;
    return connection->request != NULL && !atomic_load(&service->draining) &&
           (oldest_ms == 0 || (now_ns - connection->opened_ns) / 1000000 < oldest_ms);
}

/* The chunks that evhttp has taken of a request that is cut short go only with the connection. */
static void let_go_of_body(lk_connection *connection) {
    if (connection->request != NULL) {
        struct evbuffer *body = evhttp_request_get_input_buffer(connection->request);
        (void)evbuffer_drain(body, evbuffer_get_length(body));
    }
    if (connection->request != NULL || !connection->preview.chunked) {
        lk_connection_hold(connection, 0);
    }
}

void lk_connection_reply(lk_connection *connection, lk_reply reply) {
    uint64_t now_ns = lk_monotonic_ns();
    lk_tally_http(connection->door->workspace.tally, connection->admission.route, reply.status,
                  now_ns - connection->began_ns);
    header_list headers = {0};
    list_headers(connection, reply, &headers);
    reply.body = strcmp(connection->preview.method, "HEAD") != 0 ? reply.body : NULL;
    let_go_of_body(connection);
    if (reply.body != NULL) {
        lk_connection_hold(connection, connection->held_bytes + evbuffer_get_length(reply.body));
    }
    if (may_go_on(connection, now_ns)) {
        send_and_go_on(connection, reply, &headers);
    } else {
        send_last(connection, reply, &headers);
    }
}

void lk_connection_explain(lk_connection *connection, const lk_status *status, uint64_t retry_ms) {
    struct evbuffer *body = evbuffer_new();
    bool written = body != NULL && lk_http_write_failure(status, body);
    lk_connection_reply(connection, (lk_reply){lk_http_status_of(status), "application/json",
                                               written ? body : NULL, retry_ms});
    if (body != NULL) {
        evbuffer_free(body);
    }
}

void lk_connection_refuse(lk_connection *connection, const lk_status *status, uint64_t retry_ms) {
    lk_tally_failure(connection->door->workspace.tally, status);
    lk_connection_explain(connection, status, retry_ms);
}
