#ifndef LOOKALIKE_SERVICE_GRPC_METHODS_H
#define LOOKALIKE_SERVICE_GRPC_METHODS_H

#include "service/session/handler.h"

typedef enum lk_method_kind {
    LK_UNARY,
    /* One request, and replies until it is answered. */
    LK_DOWNLOAD,
    /* One request, answered again when the server begins to shut down. */
    LK_WATCH,
    /* Requests and replies. */
    LK_DUPLEX,
} lk_method_kind;

typedef struct lk_method {
    const char *path;
    lk_method_kind kind;
    const lk_handler *handler;
} lk_method;

enum { LK_METHOD_COUNT = 17 };

/* The methods of one service lie together. */
extern const lk_method lk_methods[LK_METHOD_COUNT];

/* LK_METHOD_COUNT for NULL, an unknown method. */
static inline size_t lk_method_index(const lk_method *method) {
    return method != NULL ? (size_t)(method - lk_methods) : LK_METHOD_COUNT;
}

/* Probes cannot send a key, so these need none. */
bool lk_method_is_health(const lk_method *method);

/* Whether a service of this full name is served. */
bool lk_methods_have_service(lk_bytes name);

lk_bytes lk_method_service(const lk_method *method);

extern const lk_handler lk_health_check_handler;
extern const lk_handler lk_health_watch_handler;
extern const lk_handler lk_reflection_handler;

/* Writes NOT_SERVING, a watch's last word. */
void lk_health_write_draining(lk_output *output);

/* The `open` of a handler that answers in `close`, without the engine. */
bool lk_open_without_jobs(lk_exchange *exchange, lk_status *status);

#endif
