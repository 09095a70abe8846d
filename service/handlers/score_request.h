/* Reads score requests where they lie, since protobuf-c would copy each picture. Only the usual
 * encoding is read: for anything else these return NULL, and protobuf-c judges it. */
#ifndef LOOKALIKE_SERVICE_HANDLERS_SCORE_REQUEST_H
#define LOOKALIKE_SERVICE_HANDLERS_SCORE_REQUEST_H

#include "service/session/arena.h"

enum { LK_MAX_BATCH_REQUESTS = 4096 };

/* A ScoreRequest, and a ScoreBatchesRequest. They point into `bytes`. */
const void *lk_score_request_read(lk_arena *arena, lk_bytes bytes);
const void *lk_score_batch_read(lk_arena *arena, lk_bytes bytes);

#endif
