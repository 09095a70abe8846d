/* The operations on one collection, scoring aside. Each failure goes to the answer's status,
 * except those that end an edit. */
#ifndef LOOKALIKE_COLLECTION_OPERATIONS_H
#define LOOKALIKE_COLLECTION_OPERATIONS_H

#include "collection/answer.h"
#include "collection/edit.h"

/* What preparing makes of a put. It starts zeroed, and keeps its buffers between uses. */
typedef struct lk_put_work {
    /* The caller sets it, to under 4 GiB. A few kilobytes of image can make a sketch of megabytes.
     */
    size_t most_sketch_bytes;
    /* How many references have been prepared. */
    size_t prepared;
    bool with_sketches;
    /* It has pictures, and made no sketches because the collection stored none. */
    bool lacks_sketches;
    lk_buffer records;
    lk_buffer sketches;
} lk_put_work;

/* Checks, hashes and sketches a put's next references. It stops before a second image file. */
bool lk_put_prepare(lk_collection *collection, const lk_request *request, lk_put_work *work,
                    lk_status *status);

/* Prepares all of it again, with sketches, after a turn that ended in LK_TURN_UNVERIFIED. */
void lk_put_sketch(lk_collection *collection, const lk_request *request, lk_put_work *work,
                   lk_status *status);

lk_turn lk_put_decide(lk_edit *edit, const lk_request *request, const lk_put_work *work,
                      lk_answer *answer);

/* Checks any other request, as far as that needs no state. */
bool lk_operation_check(const lk_request *request, lk_status *status);

void lk_operation_write(lk_edit *edit, const lk_request *request, lk_answer *answer);

/* Sets the reader's `outdated` if it must be done again. */
void lk_operation_read(lk_reader *reader, const lk_request *request, lk_answer *answer);

/* To describe collections: reset the answer, add each, and finish. */
bool lk_summaries_add(lk_reader *reader, lk_answer *answer);
void lk_summaries_finish(lk_answer *answer);

#endif
