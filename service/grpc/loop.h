/* A network thread: one completion queue, and the calls that it accepted. */
#ifndef LOOKALIKE_SERVICE_GRPC_LOOP_H
#define LOOKALIKE_SERVICE_GRPC_LOOP_H

#include "service/grpc/compat.h"
#include "service/grpc/gather.h"
#include "service/grpc/methods.h"

#include <pthread.h>

typedef struct lk_call lk_call;

typedef struct lk_loop {
    grpc_server *server;
    /* The core's handle for each of lk_methods; NULL for one that is not served. */
    void *const *registered;
    grpc_completion_queue *queue;
    /* Of the one call that waits for an unknown method. */
    grpc_call_details details;
    lk_workspace workspace;
    pthread_t thread;
    /* The same, as the thread itself saw it before it touched any call. */
    pthread_t self;

    /* Calls that are running or waiting to be accepted. Other threads watch it fall to 0. */
    atomic_size_t call_count;
    bool draining;
    /* It has refused a call for overload since its queue was last empty. */
    bool shedding;
    /* When the event in hand came. */
    uint64_t now_ns;
    lk_call *running;
    lk_call *spare;
    size_t spare_count;
    /* Since memory last went back to the system. */
    size_t freed_bytes;
    /* Streams to move on once the queue is empty, so that what arrived together is scored and
     * answered together. */
    lk_call *deferred;
    lk_gathering gathering;
    /* Turns of the loop since one of those was put off, and turns in a row without an event. */
    size_t deferring_events;
    size_t empty_looks;

    /* Streams to look at again shortly, as when the engine had no room for them. */
    lk_call *stalled;
} lk_loop;

static inline gpr_timespec lk_after_ms(int64_t milliseconds) {
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_millis(milliseconds, GPR_TIMESPAN));
}

/* Makes ready to accept calls of every method, and of unknown ones. */
bool lk_loop_listen(lk_loop *loop, lk_status *status);

/* The thread's function, which takes the loop. It returns when the queue has been shut down. */
void *lk_loop_run(void *argument);

/* Frees what a stopped loop holds, apart from its queue. */
void lk_loop_release(lk_loop *loop);

/* For calls: puts one on a list, unless it is there already. */
void lk_loop_defer(lk_call *call);
void lk_loop_stall(lk_call *call);

/* For calls: one has been accepted, or has nothing left outstanding. */
void lk_loop_add(lk_call *call);
void lk_loop_retire(lk_call *call);

#endif
