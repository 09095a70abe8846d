/* What one round of deciding did to a collection, on its way to the store.
 *
 * Changes borrow their bytes from the jobs that made them, which are not completed before
 * lk_changes_end. */
#ifndef LOOKALIKE_COLLECTION_CHANGES_H
#define LOOKALIKE_COLLECTION_CHANGES_H

#include "collection/collection.h"

typedef struct lk_insertion {
    lk_stored_reference reference;
    uint64_t id_hash;
    /* False once the same round has removed it, and taken its hint out of the ids. */
    bool hinted;
} lk_insertion;

typedef struct lk_removal {
    lk_id_hint hint;
    /* Its hint is still there, for readers of the published state. */
    bool hinted;
    bool has_digest;
    bool has_sketch;
    uint32_t fingerprint;
} lk_removal;

typedef struct lk_new_payload {
    uint64_t position;
    lk_bytes payload;
} lk_new_payload;

struct lk_changes {
    lk_collection *collection;
    uint64_t epoch;
    /* The state that they lead to. */
    lk_state state;
    /* Arrays. The insertions have consecutive positions. */
    lk_buffer insertions;
    lk_buffer payloads;
    lk_buffer removals;
    bool rules_changed;
    /* A request has removed a sketch, and is not answered before that has been erased. */
    bool erases;
    lk_changes *older;
    lk_changes *newer;
};

/* Lets readers of the working state find the changes until they are in the store. */
void lk_changes_add_pending(lk_changes *changes);

/* Whether the store has anything to write. */
bool lk_changes_need_store(const lk_changes *changes);

/* Whether they rest on changes that failed, or their collection is gone. */
bool lk_changes_are_void(const lk_changes *changes);

/* Within a transaction of the collection's store. */
bool lk_changes_write(const lk_changes *changes, lk_status *status);

/* Publishes them if they were committed. If not, it voids those decided since, and the working
 * state will return to the published one. Either way it frees them. */
void lk_changes_end(lk_changes *changes, bool committed);

/* Frees changes that were never pending, and takes back their ids. Accepts NULL. */
void lk_changes_discard(lk_changes *changes);

/* lk_store_read as it will be once `newest`, which may be NULL, and the pending changes have been
 * committed. */
bool lk_changes_read(lk_collection *collection, const lk_changes *newest, uint64_t position,
                     lk_details *details, lk_buffer *payload, lk_status *status);

/* Shows `visit` the reference at `position`, if it is in `newest`, which may be NULL, or pending in
 * this epoch. Returns whether it was. Any thread may call it. */
bool lk_changes_visit(lk_collection *collection, const lk_changes *newest, uint64_t epoch,
                      uint64_t position,
                      void (*visit)(void *context, const lk_stored_reference *reference),
                      void *context);

/* Takes the hints of a reference out of the collection's tables. */
void lk_removal_unhint(lk_collection *collection, const lk_removal *removal);

/* The insertion at `position`, or NULL. */
lk_insertion *lk_changes_insertion(const lk_changes *changes, uint64_t position);

#endif
