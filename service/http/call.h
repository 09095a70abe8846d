/* A request to /v1/score on its way through the engine. */
#ifndef LOOKALIKE_SERVICE_HTTP_CALL_H
#define LOOKALIKE_SERVICE_HTTP_CALL_H

#include "service/http/connection.h"

typedef struct lk_http_call lk_http_call;

/* Takes the body of the connection's request, and replies now or later. Until it has, it is the
 * connection's `call`. */
void lk_http_call_start(lk_connection *connection);

/* Cancels its jobs. When they are back, it drops the connection. */
void lk_http_call_abandon(lk_http_call *call);

/* Frees the calls and the memory that have been spare since it was last called, so twice frees all.
 * Returns how many bytes. */
size_t lk_http_calls_age(lk_door *door);

#endif
