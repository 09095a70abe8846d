/* The operations on one collection, scoring aside. Each failure goes to the answer's status,
 * except those that end an edit. */
#ifndef LOOKALIKE_COLLECTION_OPERATIONS_H
#define LOOKALIKE_COLLECTION_OPERATIONS_H

#include "collection/answer.h"
#include "collection/edit.h"

/* Checks and hashes a put's references from `*prepared` on, and counts them there. It stops before
 * a second image file. `scratch` carries the results to the next call, and to lk_operation_write.
 */
bool lk_put_prepare(const lk_collection *collection, const lk_image_limits *limits,
                    const lk_request *request, size_t *prepared, lk_buffer *scratch,
                    lk_status *status);

/* Checks any other request, as far as that needs no state. */
bool lk_operation_check(const lk_request *request, lk_status *status);

void lk_operation_write(lk_edit *edit, const lk_request *request, lk_answer *answer,
                        const lk_buffer *scratch);

/* Sets the reader's `outdated` if it must be done again. */
void lk_operation_read(lk_reader *reader, const lk_request *request, lk_answer *answer);

/* To describe collections: reset the answer, add each, and finish. */
bool lk_summaries_add(lk_reader *reader, lk_answer *answer);
void lk_summaries_finish(lk_answer *answer);

#endif
