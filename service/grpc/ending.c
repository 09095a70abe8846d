/* Ends a call at shutdown, counts how it ended, and gives back what it held. */
#include "service/grpc/call.h"

#include <lookalike/clock.h>

enum {
    READING_NS = 200000000,
    /* The core lets a stream send 4 MiB ahead of what we read, and more over a long, fast link. */
    WINDOW_BYTES = 8 * 1024 * 1024,
};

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
void lk_call_end_if_draining(lk_call *call) {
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

void lk_call_count_status(const lk_call *call) {
    if (!may_be_cancelled(call)) {
        count_ending(call, call->session.output.failure.code);
    }
}

void lk_call_retire_if_over(lk_call *call) {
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
