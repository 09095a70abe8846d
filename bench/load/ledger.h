/* What became of each request that was sent. */
#ifndef LOOKALIKE_BENCH_LOAD_LEDGER_H
#define LOOKALIKE_BENCH_LOAD_LEDGER_H

#include "script.h"

/* The numbers are those of --samples. */
typedef enum load_outcome {
    LOAD_UNANSWERED,
    LOAD_ANSWERED,
    LOAD_REFUSED,
    LOAD_FAILED,
    LOAD_OUTCOMES,
} load_outcome;

typedef struct load_exchange {
    load_request *request;
    /* In whichever queue holds it. */
    struct load_exchange *next;
    uint64_t due_ns;
    uint64_t sent_ns;
    uint64_t answered_ns;
    /* Which stream of which connection: the connection varies fastest. */
    uint32_t lane;
    load_outcome outcome;
} load_exchange;

typedef struct load_queue {
    load_exchange *first;
    load_exchange *last;
} load_queue;

typedef struct load_ledger {
    load_script script;
    /* They never move. */
    load_exchange *exchanges;
    size_t count;
    size_t unanswered;
    /* Those that have ended since the caller last emptied this. */
    load_queue ended;
    bool reported_failure;
} load_ledger;

void load_queue_push(load_queue *self, load_exchange *exchange);

/* NULL if it is empty. */
load_exchange *load_queue_pop(load_queue *self);

load_ledger load_ledger_create(const load_options *options);

/* Takes the script's next request. */
load_exchange *load_ledger_begin(load_ledger *self, size_t lane, uint64_t due_ns);

/* `reply` is the answer, or else words for what went wrong. The exchange must be in no queue. */
void load_ledger_end(load_ledger *self, load_exchange *exchange, load_outcome outcome,
                     lk_bytes reply);

#endif
