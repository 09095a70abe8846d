/* A handler turns one kind of request message into the engine's requests, and their results into
 * replies. It never waits, and knows nothing of the door that the message came through. */
#ifndef LOOKALIKE_SERVICE_SESSION_HANDLER_H
#define LOOKALIKE_SERVICE_SESSION_HANDLER_H

#include "service/session/arena.h"
#include "service/session/output.h"
#include "service/session/workspace.h"

/* One request message, until its last reply has been written. It lives in its own arena. */
typedef struct lk_exchange {
    struct lk_exchange *next;
    lk_arena arena;
    /* What it counts for in its session's window. */
    size_t charged_bytes;
    /* Set until a worker has unpacked a large message. */
    struct lk_unpacking *unpacking;
    const lk_caller *caller;
    /* NULL if it could not be read. */
    const void *message;
    /* Why the message as a whole is refused; NULL if it is not. It then has no jobs. */
    const lk_status *refusal;
    size_t job_count;
    size_t asked;
    size_t answered;
    /* The handler's own. */
    void *converted;
    lk_cursor cursor;
} lk_exchange;

typedef struct lk_handler {
    const ProtobufCMessageDescriptor *request_type;
    /* How much more than twice its size a message may unpack to, and what to say of one that needs
     * more than that. */
    size_t extra_bytes;
    const char *too_many;
    /* Whether failures go to `answer` and `close`, to be told in replies. If not, they end the
     * call. */
    bool survives_errors;

    /* If not NULL, it is tried before protobuf-c. The bytes last as long as the arena. */
    const void *(*read)(lk_arena *arena, lk_bytes bytes);
    /* Sets `job_count`, or fails. Without it, a message is one job. */
    bool (*open)(lk_exchange *exchange, lk_status *status);
    /* Fills a zeroed request. It may be asked again for the same job. */
    void (*ask)(const lk_exchange *exchange, size_t index, lk_request *request);
    /* Called for each job in order. It may raise `job_count`. */
    void (*answer)(lk_exchange *exchange, size_t index, const lk_result *result, lk_output *output);
    /* Called after the last answer, if it is not NULL. */
    void (*close)(lk_exchange *exchange, const lk_workspace *workspace, lk_output *output);
} lk_handler;

static inline lk_bytes lk_from_wire(ProtobufCBinaryData field) {
    return (lk_bytes){field.data, field.len};
}

/* protobuf-c has no const fields, but packing only reads. */
static inline ProtobufCBinaryData lk_to_wire(lk_bytes bytes) {
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

#endif
