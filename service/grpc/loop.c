#include "service/grpc/call.h"
#include "service/grpc/cork.h"

#include <lookalike/clock.h>

#include <malloc.h>
#include <stdlib.h>
#include <time.h>

enum {
    /* Calls beyond those that are waited for queue inside the core, which costs more. But Debian's
     * build looks through everything that is waited for at each event. */
    WAITING_SCORE_CALLS = 8,
    WAITING_OTHER_CALLS = 2,
    MOST_SPARE_CALLS = 4096,
    /* A queue that never empties must not keep deferred calls waiting. */
    EVENTS_BETWEEN_FLUSHES = 3 * LK_MOST_GATHERED,
    /* The core can report nothing without having looked at its sockets, or after only one. */
    LOOKS_FOR_COMPANY = 2,

    RETRY_MS = 2,
    /* Waking for each call of a flood would cost the workers three times what refusing it does. */
    SHEDDING_PAUSE_NS = 3000000,
    /* Spare memory that goes unused for this many sweeps is freed. */
    SWEEPS_BETWEEN_AGINGS = 2,
    /* Once this much has been, it goes back to the system. */
    TRIM_BYTES = 1024 * 1024,
    SWEEP_MS = 1000,
};

static lk_call *take_call(lk_loop *loop) {
    lk_call *call = loop->spare;
    if (call == NULL) {
        return lk_call_create(loop);
    }
    loop->spare = call->next;
    loop->spare_count--;
    call->stale = false;
    return call;
}

/* `method` is NULL for unknown methods. */
static bool await_call(lk_loop *loop, const lk_method *method) {
    lk_call *call = take_call(loop);
    if (call != NULL) {
        atomic_fetch_add(&loop->call_count, 1);
        lk_call_await(call, method);
    }
    return call != NULL;
}

bool lk_loop_listen(lk_loop *loop, lk_status *status) {
    for (size_t i = 0; i <= LK_METHOD_COUNT; i++) {
        size_t count = i == 0 ? WAITING_SCORE_CALLS : i < LK_METHOD_COUNT ? WAITING_OTHER_CALLS : 1;
        while ((i == LK_METHOD_COUNT || loop->registered[i] != NULL) && count-- > 0) {
            if (!await_call(loop, i < LK_METHOD_COUNT ? &lk_methods[i] : NULL)) {
                return lk_fail_memory(status);
            }
        }
    }
    return true;
}

void lk_loop_add(lk_call *call) {
    lk_loop *loop = call->loop;
    call->previous = NULL;
    call->next = loop->running;
    if (call->next != NULL) {
        call->next->previous = call;
    }
    loop->running = call;
    /* Without memory for a successor, this call takes up the post again when it ends. */
    call->owes_post = !await_call(loop, call->method);
}

static void keep_or_destroy(lk_call *call) {
    lk_loop *loop = call->loop;
    if (loop->spare_count < MOST_SPARE_CALLS) {
        call->next = loop->spare;
        loop->spare = call;
        loop->spare_count++;
    } else {
        lk_call_destroy(call);
    }
    atomic_fetch_sub(&loop->call_count, 1);
}

void lk_loop_retire(lk_call *call) {
    *(call->previous != NULL ? &call->previous->next : &call->loop->running) = call->next;
    if (call->next != NULL) {
        call->next->previous = call->previous;
    }
    if (call->owes_post) {
        lk_call_await(call, call->method);
    } else {
        keep_or_destroy(call);
    }
}

void lk_loop_defer(lk_call *call) {
    if (!call->deferred) {
        call->deferred = true;
        call->next_deferred = call->loop->deferred;
        call->loop->deferred = call;
    }
}

void lk_loop_stall(lk_call *call) {
    if (!call->stalled) {
        call->stalled = true;
        call->next_stalled = call->loop->stalled;
        call->loop->stalled = call;
    }
}

static void flush_deferred(lk_loop *loop) {
    while (loop->deferred != NULL) {
        lk_call *call = loop->deferred;
        loop->deferred = call->next_deferred;
        call->deferred = false;
        if (!call->gathered) {
            lk_call_advance(call);
        }
    }
}

/* What is deferred first is moved on last. So those that have just had a turn go to the back, and
 * of the rest, those that have waited longest go first. */
static void retry_stalled(lk_loop *loop) {
    for (lk_call *call = loop->stalled; call != NULL; call = call->next_stalled) {
        if (call->session.had_turn) {
            call->session.had_turn = false;
            lk_loop_defer(call);
        }
    }
    for (; loop->stalled != NULL; loop->stalled = loop->stalled->next_stalled) {
        loop->stalled->stalled = false;
        lk_loop_defer(loop->stalled);
    }
}

/* The core fails the calls that are waited for when it shuts down, which is how a loop hears. */
static void stop_waiting(lk_call *call) {
    lk_loop *loop = call->loop;
    if (!loop->draining) {
        loop->draining = true;
        for (lk_call *running = loop->running; running != NULL; running = running->next) {
            lk_loop_defer(running);
        }
    }
    keep_or_destroy(call);
}

static bool has_deferred(const lk_loop *loop) {
    return loop->deferred != NULL || loop->gathering.count > 0 || lk_cork_is_holding();
}

static gpr_timespec wait_until(const lk_loop *loop, gpr_timespec sweep_at) {
    if (has_deferred(loop) || loop->shedding) {
        return gpr_inf_past(GPR_CLOCK_MONOTONIC);
    }
    return loop->stalled != NULL ? lk_after_ms(RETRY_MS) : sweep_at;
}

/* Returns the bytes that it freed. */
static size_t age_spare_calls(lk_loop *loop) {
    size_t before = loop->spare_count;
    for (lk_call **link = &loop->spare; *link != NULL;) {
        lk_call *call = *link;
        if (call->stale) {
            *link = call->next;
            loop->spare_count--;
            lk_call_destroy(call);
        } else {
            call->stale = true;
            link = &call->next;
        }
    }
    return (before - loop->spare_count) * sizeof(lk_call);
}

static void sweep(lk_loop *loop, size_t number) {
    for (lk_call *call = loop->running; call != NULL; call = call->next) {
        lk_call_check_time(call);
    }
    if (number % SWEEPS_BETWEEN_AGINGS == 0) {
        loop->freed_bytes += lk_workspace_age(&loop->workspace) + age_spare_calls(loop);
    }
    if (loop->freed_bytes >= TRIM_BYTES) {
        loop->freed_bytes = 0;
        (void)malloc_trim(0);
    }
}

static void take_event(grpc_event event) {
    uint8_t *tag = event.tag;
    if (*tag == LK_ACCEPTED && !event.success) {
        stop_waiting(lk_call_of_tag(tag));
    } else {
        lk_call_step(lk_call_of_tag(tag), (lk_step)*tag, event.success != 0);
    }
}

/* Moves on the calls that were put off, once no more events are at hand, or many have passed. */
static void flush_if_due(lk_loop *loop, bool found_nothing) {
    loop->empty_looks = found_nothing ? loop->empty_looks + 1 : 0;
    bool overdue = ++loop->deferring_events >= EVENTS_BETWEEN_FLUSHES;
    if (overdue || loop->empty_looks >= LOOKS_FOR_COMPANY) {
        lk_gathering_flush(&loop->gathering);
    }
    if (overdue || found_nothing) {
        lk_cork_release();
        flush_deferred(loop);
    }
    if (overdue || !has_deferred(loop)) {
        loop->deferring_events = 0;
    }
}

void *lk_loop_run(void *argument) {
    lk_loop *loop = argument;
    loop->self = pthread_self();
    uint64_t retry_at_ns = 0;
    uint64_t sweep_at_ns = 0;
    gpr_timespec sweep_at = lk_after_ms(0);
    for (size_t sweeps = 0;;) {
        grpc_event event =
            grpc_completion_queue_next(loop->queue, wait_until(loop, sweep_at), NULL);
        if (event.type == GRPC_QUEUE_SHUTDOWN) {
            return NULL;
        }
        loop->now_ns = lk_monotonic_ns();
        if (event.type == GRPC_OP_COMPLETE) {
            take_event(event);
        }
        if (loop->now_ns >= sweep_at_ns) {
            sweep_at_ns = loop->now_ns + SWEEP_MS * UINT64_C(1000000);
            sweep_at = lk_after_ms(SWEEP_MS);
            sweep(loop, ++sweeps);
        }
        if (loop->stalled != NULL && loop->now_ns >= retry_at_ns) {
            retry_at_ns = loop->now_ns + RETRY_MS * UINT64_C(1000000);
            retry_stalled(loop);
        }
        flush_if_due(loop, event.type == GRPC_QUEUE_TIMEOUT);
        if (event.type == GRPC_QUEUE_TIMEOUT && loop->shedding && !has_deferred(loop)) {
            loop->shedding = false;
            (void)nanosleep(&(struct timespec){.tv_nsec = SHEDDING_PAUSE_NS}, NULL);
        }
    }
}

void lk_loop_release(lk_loop *loop) {
    while (loop->spare != NULL) {
        lk_call_destroy(take_call(loop));
    }
    lk_workspace_trim(&loop->workspace);
}
