#include "ledger.h"

#include "../support.h"

#include <lookalike/clock.h>

/* Pages that are never touched cost nothing. */
enum { MOST_EXCHANGES = 20000000 };

void load_queue_push(load_queue *self, load_exchange *exchange) {
    exchange->next = NULL;
    *(self->first ? &self->last->next : &self->first) = exchange;
    self->last = exchange;
}

load_exchange *load_queue_pop(load_queue *self) {
    load_exchange *first = self->first;
    if (first) {
        self->first = first->next;
    }
    return first;
}

load_ledger load_ledger_create(const load_options *options) {
    return (load_ledger){
        .script = load_script_read(options),
        .exchanges = bench_allocate(MOST_EXCHANGES, sizeof(load_exchange)),
    };
}

load_exchange *load_ledger_begin(load_ledger *self, size_t lane, uint64_t due_ns) {
    if (self->count == MOST_EXCHANGES) {
        bench_die("a run holds at most %d requests; make it shorter", MOST_EXCHANGES);
    }
    load_exchange *exchange = &self->exchanges[self->count];
    *exchange = (load_exchange){
        .request = &self->script.requests[self->count % self->script.count],
        .due_ns = due_ns,
        .sent_ns = due_ns,
        .lane = (uint32_t)lane,
    };
    self->count++;
    self->unanswered++;
    return exchange;
}

void load_ledger_end(load_ledger *self, load_exchange *exchange, load_outcome outcome,
                     lk_bytes reply) {
    exchange->answered_ns = lk_monotonic_ns();
    exchange->outcome = outcome;
    self->unanswered--;
    load_queue_push(&self->ended, exchange);
    if (outcome == LOAD_ANSWERED) {
        load_request_note_reply(exchange->request, reply);
    } else if (outcome == LOAD_FAILED && !self->reported_failure) {
        self->reported_failure = true;
        fprintf(stderr, "the first failure: %.*s\n", (int)reply.size, (const char *)reply.data);
    }
}
