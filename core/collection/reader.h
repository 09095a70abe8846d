/* One state of a collection at one moment: the published state, or the working one. */
#ifndef LOOKALIKE_COLLECTION_READER_H
#define LOOKALIKE_COLLECTION_READER_H

#include "collection/collection.h"

typedef struct lk_reader {
    lk_collection *collection;
    const lk_state *state;
    uint64_t now_ms;
    /* For the working state, the changes of the round being decided. NULL for a published one. */
    const lk_changes *changes;
    /* Set when a published state turned out to be older than the store or the ids. The read that
     * failed should be made again on a newer one. */
    bool outdated;
} lk_reader;

/* An lk_due_function, whose context is a reader. */
uint64_t lk_reader_due(void *reader, const lk_entry *entry);

bool lk_reader_expired(const lk_reader *reader, const lk_label *label);

/* Finds the reference with this id, expired or not. */
bool lk_reader_find(const lk_reader *reader, lk_bytes id, lk_entry *entry);

/* Finds it unless it has expired, or fails with LK_NOT_FOUND. */
bool lk_reader_require(const lk_reader *reader, lk_bytes id, lk_entry *entry, lk_status *status);

/* Appends the payload to `payload` unless that is NULL. */
bool lk_reader_details(lk_reader *reader, const lk_entry *entry, lk_details *details,
                       lk_buffer *payload, lk_status *status);

void lk_reader_signature(const lk_reader *reader, const lk_entry *entry, uint64_t *signature);

/* How many references have not expired. */
uint64_t lk_reader_count(lk_reader *reader);

/* Whether a state has been published since this one. */
bool lk_reader_superseded(const lk_reader *reader);

/* Whether one has been published that did more than append, and so may have taken hints away. */
bool lk_reader_revised(const lk_reader *reader);

#endif
