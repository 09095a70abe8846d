/* A stream's messages that are not fully answered, kept so that they can be sent again. */
#ifndef LOOKALIKE_CLIENT_BACKLOG_H
#define LOOKALIKE_CLIENT_BACKLOG_H

#include <grpc/slice.h>

#include <stdbool.h>

enum { LK_BACKLOG_MESSAGES = 1024, LK_BACKLOG_BYTES = 32 * 1024 * 1024 };

typedef struct lk_kept_message {
    grpc_slice bytes;
    size_t requests;
    size_t answered;
} lk_kept_message;

/* A zeroed one is empty. */
typedef struct lk_backlog {
    size_t first;
    size_t count;
    /* How many of them, from the first, the present call has been given. */
    size_t sent;
    size_t bytes;
    lk_kept_message ring[LK_BACKLOG_MESSAGES];
} lk_backlog;

/* An empty one has room for a message of any size. */
bool lk_backlog_has_room(const lk_backlog *backlog, size_t size);

/* Takes the slice over. */
void lk_backlog_add(lk_backlog *backlog, grpc_slice bytes, size_t requests);

/* Counts from the oldest. */
lk_kept_message *lk_backlog_at(lk_backlog *backlog, size_t place);

/* Counts an answer to the oldest message, which has been sent, and drops it after its last. */
void lk_backlog_note_answer(lk_backlog *backlog);

/* Makes ready for a new call, which is to get the unanswered requests and no others. */
void lk_backlog_rewind(lk_backlog *backlog);

void lk_backlog_release(lk_backlog *backlog);

#endif
