/* Works out which duplicates can be deleted with nothing lost. */
#ifndef LOOKALIKE_DEDUPE_DROPS_H
#define LOOKALIKE_DEDUPE_DROPS_H

#include "dedupe/ledger.h"

/* It starts zeroed, but for the first three. */
typedef struct lk_drops {
    lk_catalog *catalog;
    /* The loosest lk_grade that may be dropped. */
    uint32_t accept;
    bool has_against;
    /* The files on disk that must stay, by any name. */
    lk_map guarded;
    lk_buffer duplicates;
    /* NULL until they are decided. */
    lk_drop *decided;
    size_t count;
} lk_drops;

/* These two are false when out of memory. `number` counts the findings. */
bool lk_drops_guard(lk_drops *drops, const lk_file *file);
bool lk_drops_note(lk_drops *drops, const lk_case *judged, uint64_t number);

/* Fills `decided`, once every file has been guarded or noted. Called again, it only looks for files
 * that have changed. */
bool lk_drops_decide(lk_drops *drops, lk_status *status);

void lk_drops_release(lk_drops *drops);

#endif
