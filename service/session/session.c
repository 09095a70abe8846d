#include "service/session/session.h"

enum {
    /* What one call may have in flight: enough for one stream to fill every worker's batches, and
     * for thousands of writes to share a sync. */
    WINDOW_JOBS = 8192,
    WINDOW_REQUEST_BYTES = 32 * 1024 * 1024,
    WINDOW_ANSWER_BYTES = 16 * 1024 * 1024,
    /* Past this, the client is not reading. */
    WINDOW_OUTPUT_BYTES = 256 * 1024,
    JOBS_AT_ONCE = 128,
    /* Room for an exchange and a message's own struct, beside its bytes. */
    EXCHANGE_BYTES = 768,
    LARGEST_ARENA_BLOCK = 256 * 1024,
};

bool lk_session_init(lk_session *session, lk_workspace *workspace) {
    lk_status status;
    session->workspace = workspace;
    session->output.blocks = &workspace->blocks;
    session->stream = lk_stream_create(workspace->engine, &status);
    return session->stream != NULL;
}

void lk_session_release(lk_session *session) {
    lk_stream_destroy(session->stream);
}

void lk_session_begin(lk_session *session, const lk_handler *handler,
                      const lk_stream_options *options) {
    session->handler = handler;
    session->bulk = options->bulk;
    session->abandoned = false;
    session->output.failure.code = LK_OK;
    lk_stream_begin(session->stream, options);
}

static bool is_going_on(const lk_session *session) {
    return !session->abandoned && session->output.failure.code == LK_OK;
}

static bool can_write(const lk_session *session) {
    return is_going_on(session) && session->output.held_bytes < WINDOW_OUTPUT_BYTES;
}

bool lk_session_wants_input(const lk_session *session) {
    return can_write(session) && session->request_bytes < WINDOW_REQUEST_BYTES &&
           session->slot_count + session->unasked_jobs < WINDOW_JOBS &&
           session->slot_bytes < WINDOW_ANSWER_BYTES;
}

static lk_exchange *create_exchange(lk_session *session, size_t message_size) {
    size_t block_bytes = message_size + message_size / 16 + EXCHANGE_BYTES;
    lk_arena arena = {
        .blocks = &session->workspace->blocks,
        .block_bytes = block_bytes < LARGEST_ARENA_BLOCK ? block_bytes : LARGEST_ARENA_BLOCK,
        .most_bytes = 2 * message_size + 2 * LARGEST_ARENA_BLOCK + session->handler->extra_bytes};
    lk_exchange *exchange = lk_arena_take(&arena, sizeof *exchange);
    if (exchange == NULL) {
        lk_fail_memory(&session->output.failure);
        return NULL;
    }
    *exchange = (lk_exchange){.arena = arena};
    return exchange;
}

static void enqueue(lk_session *session, lk_exchange *exchange, const lk_status *refusal) {
    if (refusal != NULL) {
        exchange->arena.most_bytes = SIZE_MAX;
        lk_status *copy = lk_arena_take(&exchange->arena, sizeof *copy);
        if (copy == NULL) {
            lk_fail_memory(&session->output.failure);
        } else {
            *copy = *refusal;
        }
        exchange->refusal = copy;
        exchange->job_count = 0;
    }
    *(session->first != NULL ? &session->last->next : &session->first) = exchange;
    session->last = exchange;
    session->asking = session->asking != NULL ? session->asking : exchange;
    session->request_bytes += exchange->arena.held_bytes;
    session->unasked_jobs += exchange->job_count;
}

void lk_session_refuse(lk_session *session, const lk_status *status) {
    lk_exchange *exchange = create_exchange(session, 0);
    if (exchange != NULL) {
        enqueue(session, exchange, status);
    }
}

static bool open_exchange(const lk_handler *handler, lk_exchange *exchange, lk_bytes message,
                          lk_status *status) {
    exchange->message = lk_arena_unpack(&exchange->arena, handler->request_type, message);
    exchange->job_count = 1;
    if (exchange->message != NULL) {
        return handler->open == NULL || handler->open(exchange, status);
    }
    if (exchange->arena.out_of_memory) {
        return lk_fail_memory(status);
    }
    if (exchange->arena.over_limit) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "too_many_fields", "%s",
                       handler->too_many != NULL ? handler->too_many
                                                 : "the request has far more fields than its type");
    }
    return lk_fail(status, LK_INVALID_ARGUMENT, "bad_protobuf",
                   "the request is not a valid protobuf %s", handler->request_type->name);
}

void lk_session_receive(lk_session *session, lk_bytes message) {
    lk_exchange *exchange = create_exchange(session, message.size);
    if (exchange != NULL) {
        lk_status status;
        bool opened = open_exchange(session->handler, exchange, message, &status);
        enqueue(session, exchange, opened ? NULL : &status);
    }
}

void lk_session_collect(lk_session *session) {
    session->finished += lk_stream_collect(session->stream);
}

static void drop_first_slot(lk_session *session) {
    lk_slot *slot = session->first_slot;
    session->first_slot = slot->next;
    session->slot_count--;
    session->slot_bytes -= slot->bytes;
    session->finished--;
    lk_workspace_give_slot(session->workspace, slot);
}

static void drop_first_exchange(lk_session *session, size_t held_bytes) {
    lk_exchange *exchange = session->first;
    session->first = exchange->next;
    session->asking = session->asking != exchange ? session->asking : exchange->next;
    session->request_bytes -= held_bytes;
    session->unasked_jobs -= exchange->job_count - exchange->asked;
    lk_blocks_give(&session->workspace->blocks, exchange->arena.first);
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
    size_t held_bytes = exchange->arena.held_bytes;
    if (exchange->refusal != NULL && !session->handler->survives_errors) {
        session->output.failure = *exchange->refusal;
    } else if (session->handler->close != NULL) {
        session->handler->close(exchange, session->workspace, &session->output);
    }
    drop_first_exchange(session, held_bytes);
}

static void write_replies(lk_session *session) {
    while (session->first != NULL && can_write(session)) {
        lk_exchange *exchange = session->first;
        if (exchange->answered == exchange->job_count) {
            close_exchange(session, exchange);
        } else if (session->finished > 0) {
            answer_job(session, exchange);
        } else {
            break;
        }
    }
}

static bool has_room_for_job(const lk_session *session, size_t more_jobs, size_t more_bytes) {
    return session->slot_count + more_jobs < WINDOW_JOBS &&
           session->slot_bytes + more_bytes < WINDOW_ANSWER_BYTES;
}

/* Fills slots with the next jobs, without yet counting them as asked. */
static size_t gather(lk_session *session, lk_slot **slots) {
    lk_workspace *workspace = session->workspace;
    size_t count = 0;
    size_t bytes = 0;
    for (const lk_exchange *exchange = session->asking; exchange != NULL;
         exchange = exchange->next) {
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

static void count_as_asked(lk_session *session, lk_slot *slot) {
    while (session->asking->asked == session->asking->job_count) {
        session->asking = session->asking->next;
    }
    session->asking->asked++;
    session->unasked_jobs--;
    *(session->first_slot != NULL ? &session->last_slot->next : &session->first_slot) = slot;
    session->last_slot = slot;
    session->slot_count++;
    session->slot_bytes += slot->bytes;
}

/* The one way into the engine. Returns whether all that it offered was taken. */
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

static bool could_submit(const lk_session *session) {
    return session->unasked_jobs > 0 && can_write(session) && has_room_for_job(session, 0, 0);
}

void lk_session_advance(lk_session *session) {
    write_replies(session);
    while (could_submit(session) && admit(session)) {
    }
}

bool lk_session_is_busy(const lk_session *session) {
    return session->slot_count > session->finished;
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
}

void lk_session_end(lk_session *session) {
    while (session->first_slot != NULL) {
        drop_first_slot(session);
    }
    while (session->first != NULL) {
        drop_first_exchange(session, session->first->arena.held_bytes);
    }
    lk_output_clear(&session->output);
}
