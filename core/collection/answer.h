/* A result, and the memory that it points into. */
#ifndef LOOKALIKE_COLLECTION_ANSWER_H
#define LOOKALIKE_COLLECTION_ANSWER_H

#include "base/buffer.h"

#include <lookalike/request.h>

/* `text` moves as it grows. So a writer first appends every field's bytes and notes their sizes
 * alone, then claims the fields in the same order. */
typedef struct lk_answer {
    lk_result result;
    /* The result's array of matches, references or collections. */
    lk_buffer items;
    lk_buffer text;
    size_t claimed;
} lk_answer;

static inline void lk_answer_reset(lk_answer *answer) {
    answer->items.size = 0;
    answer->text.size = 0;
    answer->claimed = 0;
}

/* For work that is about to be tried again, or whose failure turned out not to matter. */
static inline void lk_answer_forget_failure(lk_answer *answer) {
    answer->result.status.code = LK_OK;
    answer->result.status.reason = NULL;
    answer->result.status.message[0] = '\0';
}

static inline bool lk_answer_write(lk_answer *answer, lk_bytes *field, lk_bytes bytes) {
    *field = (lk_bytes){NULL, bytes.size};
    return lk_buffer_append(&answer->text, bytes.data, bytes.size) ||
           lk_fail_memory(&answer->result.status);
}

static inline void lk_answer_claim(lk_answer *answer, lk_bytes *field) {
    field->data = field->size > 0 ? answer->text.data + answer->claimed : NULL;
    answer->claimed += field->size;
}

/* Room for one more item, not initialised. */
static inline void *lk_answer_item(lk_answer *answer, size_t size) {
    void *item = lk_buffer_extend(&answer->items, size);
    if (item == NULL) {
        lk_fail_memory(&answer->result.status);
    }
    return item;
}

#endif
