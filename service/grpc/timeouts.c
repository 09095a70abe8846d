/* Calls that their clients have left to hang. */
#include "service/grpc/call.h"

/* How long replies may go unread while other calls lack the memory that they hold. */
static const uint64_t UNREAD_MS = 5000;

static bool has_passed(uint64_t quiet_ms, uint64_t timeout_ms) {
    return timeout_ms != 0 && quiet_ms >= timeout_ms;
}

static bool judge(const lk_call *call, uint64_t quiet_ms, lk_status *status) {
    const lk_session *session = &call->session;
    const lk_service *service = session->workspace->service;
    const lk_options *options = service->options;
    lk_method_kind kind = lk_call_kind(call);
    if (session->deadline_ns != 0 && call->loop->now_ns >= session->deadline_ns) {
        return lk_fail(status, LK_DEADLINE_EXCEEDED, "deadline_exceeded",
                       "the call's deadline has passed");
    }

    if (kind != LK_DUPLEX && !call->progress.input_ended) {
        return !has_passed(quiet_ms, options->request_timeout_ms) ||
               lk_fail(status, LK_DEADLINE_EXCEEDED, "request_timeout",
                       "the request did not arrive whole in %zu ms, the server's --request-timeout",
                       options->request_timeout_ms);
    }
    if (call->progress.sending && quiet_ms >= UNREAD_MS &&
        !lk_memory_has_room(&service->memory, session->counted_bytes)) {
        return lk_fail(status, LK_UNAVAILABLE, "overloaded",
                       "the replies are not being read, and the server needs their memory");
    }
    bool awaits_client = call->progress.sending || lk_session_is_answered(session);
    return kind == LK_WATCH || !awaits_client || !has_passed(quiet_ms, options->idle_timeout_ms) ||
           lk_fail(status, LK_UNAVAILABLE, "idle",
                   "no message has moved for %zu ms, the server's --idle-timeout",
                   options->idle_timeout_ms);
}

void lk_call_check_time(lk_call *call) {
    lk_status status;
    if (call->progress.broken ||
        judge(call, (call->loop->now_ns - call->progress.moved_ns) / 1000000, &status)) {
        return;
    }
    if (call->session.output.failure.code == LK_OK && !call->progress.sent_status) {
        call->session.output.failure = status;
    }
    if (call->progress.sending) {
        /* A status would wait behind the replies. */
        (void)grpc_call_cancel_with_status(
            call->handle, (grpc_status_code)lk_wire_code(status.code), status.message, NULL);
    } else {
        lk_loop_defer(call);
    }
}
