/* A socket that never blocks, and the protocol that is spoken on it. */
#ifndef LOOKALIKE_BENCH_LOAD_CONNECTION_H
#define LOOKALIKE_BENCH_LOAD_CONNECTION_H

#include "ledger.h"

/* The most that is gathered for one write, and taken in one read. */
enum { LOAD_CHUNK_BYTES = 256 * 1024 };

typedef struct load_protocol {
    /* Returns the state that the others are given. */
    void *(*open)(const load_options *options, load_ledger *ledger);
    void (*submit)(void *state, size_t stream, load_exchange *exchange);
    /* Adds what may be sent now to an empty buffer, stopping once it holds a chunk. */
    void (*produce)(void *state, load_buffer *output);
    /* Ends the exchanges whose answers these bytes complete. */
    void (*consume)(void *state, lk_bytes input);
} load_protocol;

extern const load_protocol LOAD_GRPC;
extern const load_protocol LOAD_HTTP;

typedef struct load_connection {
    const load_protocol *protocol;
    void *state;
    int socket;
    int poller;
    load_buffer output;
    bool awaits_room;
    /* What it had in flight, and what it is given from now on, stays unanswered. */
    bool lost;
} load_connection;

/* The poller's events for it carry its address. */
void load_connection_open(load_connection *self, const load_options *options, load_ledger *ledger,
                          int poller);

/* Writes all that it can, in as few calls as it can. */
void load_connection_flush(load_connection *self);

/* Acts on the poller's events. It may then have something to flush. */
void load_connection_serve(load_connection *self, uint32_t events);

#endif
