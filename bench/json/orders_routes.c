/* Takes the place of service/http/routes.c. */
#include "bench/json/orders_total.h"
#include "service/http/routes.h"

#include <inttypes.h>
#include <string.h>

const char *lk_route_methods(lk_route route) {
    (void)route;
    return "POST";
}

/* The door reads a body only for the route that scores, so this one goes by that name. */
void lk_route_admit(lk_door *door, const lk_preview *head, lk_admission *admission) {
    (void)door;
    const char *path = evhttp_uri_get_path(head->target);
    bool known = path != NULL && strcmp(path, "/orders") == 0;
    admission->decided = true;
    admission->route = known ? LK_ROUTE_SCORE : LK_ROUTE_OTHER;
    admission->kind = LK_BODY_JSON;
    if (!known) {
        lk_fail(&admission->refusal, LK_NOT_FOUND, "no_route", "the only route is POST /orders");
    } else if (strcmp(head->method, "POST") != 0) {
        lk_fail(&admission->refusal, LK_UNIMPLEMENTED, "bad_method", "/orders takes POST");
    }
}

/* As in the door, a reply of a fixed shape is written without a tree of values. */
static bool write_total(struct evbuffer *request, struct evbuffer *reply, lk_status *status) {
    lk_bytes text = {evbuffer_pullup(request, -1), evbuffer_get_length(request)};
    if (reply == NULL || (text.data == NULL && text.size > 0)) {
        return lk_fail_memory(status);
    }
    order_total total;
    return order_total_of(text, &total, status) &&
           (evbuffer_add_printf(reply, "{\"lines\":%zu,\"total_cents\":%" PRIu64 "}", total.lines,
                                total.cents) > 0 ||
            lk_fail_memory(status));
}

void lk_route_answer(lk_connection *connection) {
    if (connection->admission.refusal.code != LK_OK) {
        lk_connection_refuse(connection, &connection->admission.refusal, 0);
        return;
    }
    struct evbuffer *reply = evbuffer_new();
    lk_status status;
    if (write_total(evhttp_request_get_input_buffer(connection->request), reply, &status)) {
        lk_connection_reply(connection, (lk_reply){HTTP_OK, "application/json", reply, 0});
    } else {
        lk_connection_refuse(connection, &status, 0);
    }
    if (reply != NULL) {
        evbuffer_free(reply);
    }
}
