#include "service/grpc/call.h"

#include <lookalike/clock.h>

#include <stdlib.h>

enum {
    /* With this many in hand, waiting for more would only leave the workers idle. */
    JOBS_WORTH_SUBMITTING = 64,
    READING_NS = 200000000,
    /* The core lets a stream send 4 MiB ahead of what we read, and more over a long, fast link. */
    WINDOW_BYTES = 8 * 1024 * 1024,
};

lk_call *lk_call_create(lk_loop *loop) {
    lk_call *call = calloc(1, sizeof *call);
    if (call == NULL || !lk_session_init(&call->session, &loop->workspace)) {
        free(call);
        return NULL;
    }
    call->loop = loop;
    for (size_t step = 0; step < LK_STEP_COUNT; step++) {
        call->tags[step] = (uint8_t)step;
    }
    grpc_metadata_array_init(&call->metadata);
    return call;
}

void lk_call_destroy(lk_call *call) {
    grpc_metadata_array_destroy(&call->metadata);
    lk_session_release(&call->session);
    free(call);
}

static void on_ready(void *context) {
    lk_call *call = context;
    if (pthread_equal(pthread_self(), call->loop->self)) {
        call->progress.ready = true;
    } else {
        lk_call_wake(call);
    }
}

static uint64_t deadline_ns(gpr_timespec deadline) {
    enum { YEAR_SECONDS = 366 * 24 * 3600 };
    if (gpr_time_cmp(deadline, gpr_inf_future(deadline.clock_type)) == 0) {
        return 0;
    }
    gpr_timespec left = gpr_time_sub(deadline, gpr_now(deadline.clock_type));
    if (left.tv_sec > YEAR_SECONDS) {
        return 0;
    }
    return lk_monotonic_ns() +
           (left.tv_sec >= 0 ? (uint64_t)left.tv_sec * 1000000000U + (uint64_t)left.tv_nsec : 0);
}

static void refuse_unknown_method(lk_call *call) {
    grpc_call_details *details = &call->loop->details;
    size_t length = GRPC_SLICE_LENGTH(details->method);
    lk_session_begin(&call->session, NULL, NULL, &(lk_stream_options){0});
    lk_fail(&call->session.output.failure, LK_UNIMPLEMENTED, "unknown_method",
            "there is no method %.*s", (int)(length < 200 ? length : 200),
            (const char *)GRPC_SLICE_START_PTR(details->method));
    grpc_call_details_destroy(details);
    call->progress.input_ended = true;
}

static bool identify(const lk_call *call, lk_caller **caller, lk_status *status) {
    const lk_service *service = call->loop->workspace.service;
    if (service->access != NULL) {
        return lk_access_identify(service->access, lk_call_header(call, "authorization"), caller,
                                  status);
    }
    /* Browsers speak HTTP/2 only over TLS, and the core does not look at the content type. */
    return service->certificates == NULL || lk_call_header(call, "origin").size == 0 ||
           lk_fail(status, LK_PERMISSION_DENIED, "from_browser",
                   "the call has an origin header, as a web page's has; those need a server with "
                   "--keys");
}

/* Returns whether the call may go on. */
static bool on_accepted(lk_call *call) {
    lk_loop *loop = call->loop;
    if (call->method == NULL) {
        /* Before its successor takes over the details. */
        refuse_unknown_method(call);
    }
    lk_loop_add(call);
    lk_call_find_connection(call);
    call->progress.accepted_ns = call->progress.moved_ns = loop->now_ns;
    lk_tally_call_started(loop->workspace.tally, lk_method_index(call->method));
    if (call->method == NULL) {
        return false;
    }
    lk_caller *caller = NULL;
    lk_status refusal;
    bool known = lk_method_is_health(call->method) || identify(call, &caller, &refusal);
    lk_session_begin(&call->session, call->method->handler, caller,
                     &(lk_stream_options){.bulk = call->method->kind != LK_UNARY,
                                          .deadline_ns = deadline_ns(call->deadline),
                                          .ready = on_ready,
                                          .context = call});
    if (call->method->kind != LK_UNARY) {
        /* A stream may stay for hours, and this is most of a kilobyte. */
        grpc_metadata_array_destroy(&call->metadata);
        grpc_metadata_array_init(&call->metadata);
    }
    if (!known) {
        call->session.output.failure = refusal;
        call->progress.input_ended = true;
    }
    return known;
}

static void break_off(lk_call *call) {
    call->progress.broken = true;
    lk_session_abandon(&call->session);
}

static void receive_if_wanted(lk_call *call) {
    const lk_progress *progress = &call->progress;
    if (!progress->receiving && !progress->input_ended && !progress->sent_status &&
        !call->loop->draining && lk_session_wants_input(&call->session)) {
        lk_call_start_receive(call);
    }
}

/* Returns whether the call has been put off, to move on together with what is about to arrive. */
static bool put_off(lk_call *call) {
    lk_gathering *gathering = &call->loop->gathering;
    /* The core may hold a thousand more of a stream's messages. Other connections are read first.
     */
    if (lk_call_kind(call) == LK_UNARY ? lk_gathering_is_due(gathering)
                                       : call->session.unasked_jobs >= JOBS_WORTH_SUBMITTING) {
        lk_gather(gathering, call);
        return true;
    }
    receive_if_wanted(call);
    if (call->progress.receiving) {
        lk_loop_defer(call);
    }
    return call->progress.receiving;
}

/* Returns whether the call has been put off. */
static bool on_received(lk_call *call) {
    bool single = lk_call_kind(call) != LK_DUPLEX;
    lk_status *failure = &call->session.output.failure;
    call->progress.receiving = false;
    call->progress.read_all = single == (call->incoming != NULL);
    call->progress.input_ended = single || call->incoming == NULL;
    call->progress.moved_ns = call->loop->now_ns;
    if (call->incoming == NULL) {
        if (single && failure->code == LK_OK) {
            call->progress.lacks_request = true;
            lk_fail(failure, LK_INVALID_ARGUMENT, "no_request",
                    "the call ended without a request message");
        }
        return false;
    }
    lk_tally_message_received(call->loop->workspace.tally, lk_method_index(call->method));
    call->progress.end_at_ns = 0;
    lk_call_take_incoming(call);
    return put_off(call);
}

static void send_if_due(lk_call *call);

void lk_call_step(lk_call *call, lk_step step, bool succeeded) {
    switch (step) {
    case LK_ACCEPTED:
        /* The core could read a single request for us, but would wait for it without limit, and
         * before its key was checked. */
        if (on_accepted(call) && lk_call_kind(call) != LK_DUPLEX) {
            lk_call_start_receive(call);
            return;
        }
        break;
    case LK_RECEIVED:
        if (on_received(call)) {
            return;
        }
        break;
    case LK_SENT:
        call->progress.sending = false;
        call->progress.moved_ns = call->loop->now_ns;
        grpc_byte_buffer_destroy(call->outgoing);
        call->outgoing = NULL;
        free(call->trailers);
        call->trailers = NULL;
        if (!succeeded) {
            break_off(call);
        } else if (call->deferred || call->gathered) {
            /* Moving on at each reply would submit the stream's requests one by one. */
            send_if_due(call);
            return;
        }
        break;
    case LK_CLOSED:
        call->progress.awaiting_close = false;
        break_off(call);
        break;
    default:
        (void)atomic_load(&call->wakings);
        lk_session_collect(&call->session);
    }
    lk_call_advance(call);
}

/* The core closes a connection as soon as its last call ends. A client that is still sending is
 * then reset, and loses the replies that it has not read. */
static bool has_had_time_to_read(lk_call *call) {
    lk_progress *progress = &call->progress;
    if (progress->sending || call->session.output.first != NULL) {
        return false;
    }
    uint64_t now = lk_monotonic_ns();
    progress->end_at_ns = progress->end_at_ns != 0 ? progress->end_at_ns : now + READING_NS;
    if (now < progress->end_at_ns) {
        lk_loop_stall(call);
    }
    return now >= progress->end_at_ns;
}

/* A stream that is cut short must not look complete. One that the client has ended is answered. */
static void end_if_draining(lk_call *call) {
    lk_output *output = &call->session.output;
    bool watching = lk_call_kind(call) == LK_WATCH;
    bool endless = call->progress.input_ended ? watching : lk_call_kind(call) == LK_DUPLEX;
    if (!call->loop->draining || call->progress.broken || output->failure.code != LK_OK ||
        !lk_session_is_answered(&call->session) || !endless) {
        return;
    }
    if (watching) {
        lk_health_write_draining(output);
    } else if (!has_had_time_to_read(call)) {
        return;
    }
    lk_fail(&output->failure, LK_UNAVAILABLE, "shutting_down",
            "the server is shutting down; requests that have no response were not acted on");
}

static void count_ending(const lk_call *call, lk_code code) {
    lk_tally *tally = call->loop->workspace.tally;
    if (call->session.output.failure.code != LK_OK) {
        lk_tally_failure(tally, &call->session.output.failure);
        call->loop->shedding |= code == LK_UNAVAILABLE && call->session.output.retry_ms != 0;
    }
    lk_tally_call_ended(tally, lk_method_index(call->method), code,
                        lk_monotonic_ns() - call->progress.accepted_ns);
}

/* A call that is cancelled first looks like one whose client has ended its input. What follows from
 * that is counted only once the status is known to have gone. */
static bool may_be_cancelled(const lk_call *call) {
    return call->session.output.failure.code == LK_OK || call->progress.lacks_request;
}

static void send_if_due(lk_call *call) {
    const lk_progress *progress = &call->progress;
    const lk_output *output = &call->session.output;
    if (progress->sending || progress->sent_status || progress->broken) {
        return;
    }
    bool complete = output->failure.code != LK_OK ||
                    (progress->input_ended && lk_session_is_answered(&call->session) &&
                     lk_call_kind(call) != LK_WATCH);
    bool finishing = complete && (output->first == NULL || output->first->next == NULL);
    if (output->first != NULL) {
        lk_tally_message_sent(call->loop->workspace.tally, lk_method_index(call->method));
    }
    if (finishing && !may_be_cancelled(call)) {
        count_ending(call, output->failure.code);
    }
    if (output->first != NULL || finishing) {
        lk_call_start_send(call, finishing);
    }
}

static void retire_if_over(lk_call *call) {
    const lk_progress *progress = &call->progress;
    if ((!progress->sent_status && !progress->broken) || progress->receiving || progress->sending ||
        progress->awaiting_close || call->deferred || call->gathered || call->stalled ||
        lk_session_is_busy(&call->session)) {
        return;
    }
    bool uncounted = progress->sent_status && may_be_cancelled(call);
    if (uncounted && !call->cancelled) {
        count_ending(call, call->session.output.failure.code);
    } else if (uncounted || !progress->sent_status) {
        bool late = call->method != NULL &&
                    gpr_time_cmp(gpr_now(call->deadline.clock_type), call->deadline) >= 0;
        count_ending(call, late ? LK_DEADLINE_EXCEEDED : LK_CANCELLED);
    }
    if (!progress->read_all || (call->cancelled && lk_call_kind(call) == LK_DUPLEX)) {
        /* The core has dropped what it had of the call, and does not say how much. */
        size_t message_bytes = call->loop->workspace.service->options->max_request_bytes;
        lk_intake_settle(call->intake, message_bytes > WINDOW_BYTES ? message_bytes : WINDOW_BYTES);
    }
    lk_intake_leave(call->intake);
    lk_session_end(&call->session);
    lk_caller_release(call->session.caller);
    grpc_call_unref(call->handle);
    lk_loop_retire(call);
}

void lk_call_work(lk_call *call) {
    lk_session_advance(&call->session);
    while (call->progress.ready) {
        call->progress.ready = false;
        lk_session_collect(&call->session);
        lk_session_advance(&call->session);
    }
}

void lk_call_advance(lk_call *call) {
    const lk_progress *progress = &call->progress;
    const lk_session *session = &call->session;
    lk_call_work(call);

    end_if_draining(call);
    send_if_due(call);
    receive_if_wanted(call);
    /* A call that was answered on the spot has asked along with its status, and a cancellation
     * ends the wait for a message. Any other asks now, to hear of one while it has work left. */
    if (!progress->asked_for_close && !(progress->receiving && lk_session_is_answered(session))) {
        lk_call_start_await_close(call);
    }
    if (lk_session_is_stalled(session) && !progress->sending) {
        lk_loop_stall(call);
    }
    retire_if_over(call);
}
