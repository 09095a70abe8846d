#include "service/session/session.h"

enum {
    /* What one call may have in flight: enough for one stream to fill every worker's batches, and
     * for thousands of writes to share a sync. */
    WINDOW_JOBS = 8192,
    WINDOW_REQUEST_BYTES = 32 * 1024 * 1024,
    /* Large image files may go on to this, until there is one for each worker and one to spare. */
    WIDEST_REQUEST_BYTES = 128 * 1024 * 1024,
    WINDOW_ANSWER_BYTES = 16 * 1024 * 1024,
    /* Past this, the client is not reading. */
    WINDOW_OUTPUT_BYTES = 256 * 1024,
    JOBS_AT_ONCE = 128,
};

enum { STREAM_READY = 1, UNPACKER_READY = 2 };

bool lk_session_init(lk_session *session, lk_workspace *workspace) {
    lk_status status;
    session->workspace = workspace;
    session->output.blocks = &workspace->blocks;
    session->stream = lk_stream_create(workspace->engine, &status);
    session->unpacker = lk_stream_create(workspace->engine, &status);
    if (session->stream == NULL || session->unpacker == NULL) {
        lk_session_release(session);
        return false;
    }
    return true;
}

void lk_session_release(lk_session *session) {
    lk_stream_destroy(session->stream);
    lk_stream_destroy(session->unpacker);
}

static void announce(lk_session *session, unsigned stream) {
    atomic_fetch_or(&session->ready_streams, stream);
    session->ready(session->context);
}

static void on_stream_ready(void *session) {
    announce(session, STREAM_READY);
}

static void on_unpacker_ready(void *session) {
    announce(session, UNPACKER_READY);
}

void lk_session_begin(lk_session *session, const lk_handler *handler,
                      const lk_stream_options *options) {
    session->handler = handler;
    session->bulk = options->bulk;
    session->abandoned = false;
    session->output.failure.code = LK_OK;
    session->ready = options->ready;
    session->context = options->context;
    lk_stream_options own = {options->bulk, options->deadline_ns, on_stream_ready, session};
    lk_stream_begin(session->stream, &own);
    own.ready = on_unpacker_ready;
    lk_stream_begin(session->unpacker, &own);
}

static bool is_going_on(const lk_session *session) {
    return !session->abandoned && session->output.failure.code == LK_OK;
}

static bool can_write(const lk_session *session) {
    return is_going_on(session) && session->output.held_bytes < WINDOW_OUTPUT_BYTES;
}

bool lk_session_wants_input(const lk_session *session) {
    bool few = session->exchange_count <= session->workspace->workers;
    return can_write(session) &&
           session->request_bytes < (few ? WIDEST_REQUEST_BYTES : WINDOW_REQUEST_BYTES) &&
           session->slot_count + session->unasked_jobs < WINDOW_JOBS &&
           session->slot_bytes < WINDOW_ANSWER_BYTES;
}

static void enqueue(lk_session *session, lk_exchange *exchange) {
    if (exchange == NULL) {
        lk_fail_memory(&session->output.failure);
        return;
    }
    *(session->first != NULL ? &session->last->next : &session->first) = exchange;
    session->last = exchange;
    session->asking = session->asking != NULL ? session->asking : exchange;
    session->exchange_count++;
    session->request_bytes += exchange->charged_bytes;
    session->unasked_jobs += exchange->job_count;
}

void lk_session_refuse(lk_session *session, const lk_status *status) {
    enqueue(session, lk_exchange_refuse(&session->workspace->blocks, status));
}

void lk_session_receive(lk_session *session, lk_parcel message) {
    enqueue(session, lk_exchange_open(&session->workspace->blocks, session->handler, message));
}

static void finish_unpacking(lk_session *session) {
    lk_exchange *exchange = session->asking;
    const lk_status *status = &lk_job_result(session->unpack_slot->job)->status;
    if (status->code == LK_OK) {
        session->request_bytes -= exchange->charged_bytes;
        lk_exchange_finish_unpack(exchange);
        session->request_bytes += exchange->charged_bytes;
        session->unasked_jobs = session->unasked_jobs - 1 + exchange->job_count;
    } else if (is_going_on(session)) {
        session->output.failure = *status;
    }
    lk_workspace_give_slot(session->workspace, session->unpack_slot);
    session->unpack_slot = NULL;
}

/* One stream for each `ready`, even if both have jobs: the session then stays busy until the last
 * thread has finished telling it. */
void lk_session_collect(lk_session *session) {
    if (atomic_load(&session->ready_streams) & STREAM_READY) {
        atomic_fetch_and(&session->ready_streams, ~(unsigned)STREAM_READY);
        session->finished += lk_stream_collect(session->stream);
    } else {
        atomic_fetch_and(&session->ready_streams, ~(unsigned)UNPACKER_READY);
        (void)lk_stream_collect(session->unpacker);
        finish_unpacking(session);
    }
}

static void drop_first_slot(lk_session *session) {
    lk_slot *slot = session->first_slot;
    session->first_slot = slot->next;
    session->slot_count--;
    session->slot_bytes -= slot->bytes;
    session->finished--;
    lk_workspace_give_slot(session->workspace, slot);
}

static void drop_first_exchange(lk_session *session) {
    lk_exchange *exchange = session->first;
    session->first = exchange->next;
    session->asking = session->asking != exchange ? session->asking : exchange->next;
    session->exchange_count--;
    session->request_bytes -= exchange->charged_bytes;
    session->unasked_jobs -= exchange->job_count - exchange->asked;
    lk_exchange_destroy(exchange);
}

static void answer_job(lk_session *session, lk_exchange *exchange) {
    const lk_result *result = lk_job_result(session->first_slot->job);
    size_t job_count = exchange->job_count;
    if (result->status.code == LK_OK || session->handler->survives_errors) {
        session->handler->answer(exchange, exchange->answered, result, &session->output);
    } else {
        session->output.failure = result->status;
    }
    exchange->answered++;
    drop_first_slot(session);
    if (exchange->job_count > job_count) {
        session->unasked_jobs += exchange->job_count - job_count;
        session->asking = exchange;
    }
}

static void close_exchange(lk_session *session, lk_exchange *exchange) {
    if (exchange->refusal != NULL && !session->handler->survives_errors) {
        session->output.failure = *exchange->refusal;
    } else if (session->handler->close != NULL) {
        session->handler->close(exchange, session->workspace, &session->output);
    }
    drop_first_exchange(session);
}

static void write_replies(lk_session *session) {
    while (session->first != NULL && can_write(session)) {
        lk_exchange *exchange = session->first;
        if (exchange->answered == exchange->job_count) {
            close_exchange(session, exchange);
        } else if (session->finished == 0) {
            break;
        } else {
            answer_job(session, exchange);
        }
    }
}

static bool has_room_for_job(const lk_session *session, size_t more_jobs, size_t more_bytes) {
    return session->slot_count + more_jobs < WINDOW_JOBS &&
           session->slot_bytes + more_bytes < WINDOW_ANSWER_BYTES;
}

/* Fills slots with the next jobs, without yet counting them as asked. A message that is still
 * packed stops it, since its jobs must go before those of later ones. */
static size_t gather(lk_session *session, lk_slot **slots) {
    lk_workspace *workspace = session->workspace;
    size_t count = 0;
    size_t bytes = 0;
    for (const lk_exchange *exchange = session->asking;
         exchange != NULL && exchange->unpacking == NULL; exchange = exchange->next) {
        for (size_t index = exchange->asked; index < exchange->job_count; index++) {
            if (count == JOBS_AT_ONCE || !has_room_for_job(session, count, bytes)) {
                return count;
            }
            lk_slot *slot = lk_workspace_take_slot(workspace);
            if (slot == NULL) {
                lk_fail_memory(&session->output.failure);
                return count;
            }
            lk_request *request = lk_job_request(slot->job);
            session->handler->ask(exchange, index, request);
            slot->bytes = session->bulk ? lk_engine_answer_bytes(workspace->engine, request) : 0;
            bytes += slot->bytes;
            slots[count++] = slot;
        }
    }
    return count;
}

/* There must be an unasked job. */
static lk_exchange *next_to_ask(lk_session *session) {
    while (session->asking->asked == session->asking->job_count) {
        session->asking = session->asking->next;
    }
    return session->asking;
}

static void count_as_asked(lk_session *session, lk_slot *slot) {
    next_to_ask(session)->asked++;
    session->unasked_jobs--;
    *(session->first_slot != NULL ? &session->last_slot->next : &session->first_slot) = slot;
    session->last_slot = slot;
    session->slot_count++;
    session->slot_bytes += slot->bytes;
}

/* Returns whether all that it offered was taken. */
static bool admit(lk_session *session) {
    lk_slot *slots[JOBS_AT_ONCE];
    lk_job *jobs[JOBS_AT_ONCE];
    size_t count = gather(session, slots);
    if (count == 0) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        jobs[i] = slots[i]->job;
    }
    lk_status refusal;
    size_t accepted = lk_stream_submit(session->stream, jobs, count, &refusal);
    for (size_t i = 0; i < count; i++) {
        if (i < accepted) {
            count_as_asked(session, slots[i]);
        } else {
            lk_workspace_give_slot(session->workspace, slots[i]);
        }
    }
    if (accepted < count && !session->bulk) {
        session->output.failure = refusal;
    }
    return accepted == count;
}

static void start_unpacking(lk_session *session) {
    /* A message can grow many times as it is unpacked. */
    if (session->request_bytes >= WIDEST_REQUEST_BYTES && session->asking != session->first) {
        return;
    }
    lk_slot *slot = lk_workspace_take_slot(session->workspace);
    if (slot == NULL) {
        lk_fail_memory(&session->output.failure);
        return;
    }
    lk_exchange_ask_unpack(session->asking, lk_job_request(slot->job));
    lk_status refusal;
    if (lk_stream_submit(session->unpacker, &slot->job, 1, &refusal) == 1) {
        session->unpack_slot = slot;
        return;
    }
    lk_workspace_give_slot(session->workspace, slot);
    if (!session->bulk) {
        session->output.failure = refusal;
    }
}

static bool could_submit(const lk_session *session) {
    return session->unasked_jobs > 0 && session->unpack_slot == NULL && can_write(session) &&
           has_room_for_job(session, 0, 0);
}

void lk_session_advance(lk_session *session) {
    write_replies(session);
    while (could_submit(session)) {
        if (next_to_ask(session)->unpacking != NULL) {
            start_unpacking(session);
            return;
        }
        if (!admit(session)) {
            return;
        }
    }
}

bool lk_session_is_busy(const lk_session *session) {
    return session->slot_count > session->finished || session->unpack_slot != NULL;
}

bool lk_session_is_stalled(const lk_session *session) {
    return could_submit(session) && !lk_session_is_busy(session);
}

bool lk_session_is_answered(const lk_session *session) {
    return session->first == NULL;
}

void lk_session_abandon(lk_session *session) {
    session->abandoned = true;
    lk_stream_cancel(session->stream);
    lk_stream_cancel(session->unpacker);
}

void lk_session_end(lk_session *session) {
    while (session->first_slot != NULL) {
        drop_first_slot(session);
    }
    while (session->first != NULL) {
        drop_first_exchange(session);
    }
    lk_output_clear(&session->output);
}
