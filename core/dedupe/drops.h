/* Works out which duplicates can be deleted with no picture lost. */
#ifndef LOOKALIKE_DEDUPE_DROPS_H
#define LOOKALIKE_DEDUPE_DROPS_H

#include "dedupe/ledger.h"

/* It starts zeroed. */
typedef struct lk_drops {
    /* The files on disk that must stay, by any name. */
    lk_map guarded;
    struct lk_drop_entry *first;
    struct lk_drop_entry *last;
    struct lk_drop_entry *next;
    bool is_checked;
} lk_drops;

/* These two are false when out of memory. */
bool lk_drops_guard(lk_drops *drops, const lk_file *file);
bool lk_drops_note(lk_drops *drops, const lk_case *judged, bool has_against);

/* Only once every file has been guarded or noted. NULL at the end. */
const char *lk_drops_next(lk_drops *drops);

void lk_drops_release(lk_drops *drops);

#endif
