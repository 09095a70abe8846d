/* A successful ScoreResponse, packed straight from the engine's result.
 *
 * protobuf-c walks a table of fields twice for each match, which took longer than searching 2,000
 * references. These give the bytes that it would, and a test holds them to that. */
#ifndef LOOKALIKE_SERVICE_HANDLERS_SCORE_REPLY_H
#define LOOKALIKE_SERVICE_HANDLERS_SCORE_REPLY_H

#include <lookalike/request.h>

size_t lk_score_reply_size(lk_bytes id, const lk_score_result *result);

/* Returns the end of what it wrote. */
uint8_t *lk_score_reply_pack(lk_bytes id, const lk_score_result *result, uint8_t *at);

#endif
