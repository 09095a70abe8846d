/* The operations on one collection, scoring aside. Each failure goes to the answer's status,
 * except those that end an edit. */
#ifndef LOOKALIKE_COLLECTION_OPERATIONS_H
#define LOOKALIKE_COLLECTION_OPERATIONS_H

#include "collection/answer.h"
#include "collection/edit.h"

/* Checks a request, and does what needs no state. `scratch` carries that to lk_operation_write. */
bool lk_operation_prepare(const lk_collection *collection, const lk_request *request,
                          lk_answer *answer, lk_buffer *scratch);

void lk_operation_write(lk_edit *edit, const lk_request *request, lk_answer *answer,
                        const lk_buffer *scratch);

/* Sets the reader's `outdated` if it must be done again. */
void lk_operation_read(lk_reader *reader, const lk_request *request, lk_answer *answer);

/* To describe collections: reset the answer, add each, and finish. */
bool lk_summaries_add(lk_reader *reader, lk_answer *answer);
void lk_summaries_finish(lk_answer *answer);

#endif
