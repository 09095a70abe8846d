/* A handler for each method of the contract. */
#ifndef LOOKALIKE_SERVICE_HANDLERS_HANDLERS_H
#define LOOKALIKE_SERVICE_HANDLERS_HANDLERS_H

#include "service/session/handler.h"

extern const lk_handler lk_score_handler;
extern const lk_handler lk_score_stream_handler;
extern const lk_handler lk_score_batches_handler;

extern const lk_handler lk_create_collection_handler;
extern const lk_handler lk_get_collection_handler;
extern const lk_handler lk_update_collection_handler;
extern const lk_handler lk_list_collections_handler;
extern const lk_handler lk_delete_collection_handler;

extern const lk_handler lk_put_references_handler;
extern const lk_handler lk_get_reference_handler;
extern const lk_handler lk_set_payload_handler;
extern const lk_handler lk_delete_references_handler;
extern const lk_handler lk_export_references_handler;

/* The `answer` of a method whose response has no fields. */
void lk_answer_empty(lk_exchange *exchange, size_t index, const lk_result *result,
                     lk_output *output);

#endif
