/* The half of a session that hands its jobs to the engine. */
#ifndef LOOKALIKE_SERVICE_SESSION_SUBMIT_H
#define LOOKALIKE_SERVICE_SESSION_SUBMIT_H

#include "service/session/session.h"

enum {
    /* Large image files may go on to this, until there is one for each worker and one to spare. */
    LK_WIDEST_REQUEST_BYTES = 128 * 1024 * 1024,
    /* Long enough for an overloaded queue to turn over several times. */
    LK_OVERLOAD_RETRY_MS = 50,
};

/* Whether the call goes on, and its client is reading. */
bool lk_session_can_write(const lk_session *session);

/* Whether it may have this much more in flight. */
bool lk_session_has_room(const lk_session *session, size_t more_jobs, size_t more_bytes);

bool lk_session_could_submit(const lk_session *session);

/* Readies `unpacker` for a job, and makes it if this is the first. A failure ends the call. */
bool lk_session_begin_unpacker(lk_session *session);

/* Submits the jobs that there is room for. */
void lk_session_submit(lk_session *session);

/* Ends the call, and asks its client to try again if the server was overloaded. */
void lk_session_fail(lk_session *session, const lk_status *status);

#endif
