/* From a message's bytes to an exchange that is ready to be asked for its jobs. */
#ifndef LOOKALIKE_SERVICE_SESSION_EXCHANGE_H
#define LOOKALIKE_SERVICE_SESSION_EXCHANGE_H

#include "service/session/handler.h"

/* A message as a door holds it. */
typedef struct lk_parcel {
    size_t size;
    /* The bytes, if they lie in one piece; otherwise NULL. */
    const uint8_t *bytes;
    /* May be called on another thread. */
    void (*copy)(void *handle, uint8_t *destination);
    void (*release)(void *handle);
    void *handle;
} lk_parcel;

/* Takes over the parcel. A large one would keep this thread too long, so the exchange then has
 * `unpacking` set, and one job, which unpacks it. NULL when out of memory. */
lk_exchange *lk_exchange_open(lk_blocks *blocks, const lk_handler *handler, lk_parcel parcel);

/* An exchange for a message that could not be read. NULL when out of memory. */
lk_exchange *lk_exchange_refuse(lk_blocks *blocks, const lk_status *status);

/* Fills the request of the job that unpacks. */
void lk_exchange_ask_unpack(const lk_exchange *exchange, lk_request *request);

/* Once that job has run, gives the exchange its real jobs. */
void lk_exchange_finish_unpack(lk_exchange *exchange);

void lk_exchange_destroy(lk_exchange *exchange);

#endif
