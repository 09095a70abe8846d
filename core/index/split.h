/* Multi-index hashing: how a search by Hamming distance uses tables. A code is split into pieces,
 * each the key of a table, and a code near the query has a piece that is very near the query's. */
#ifndef LOOKALIKE_INDEX_SPLIT_H
#define LOOKALIKE_INDEX_SPLIT_H

#include "index/tables.h"

extern const lk_keying lk_split_keying;

enum { LK_MOST_STRETCHES = 32768 };

/* Where in a run the references near a query may be: a bit for each stretch of positions. */
typedef struct lk_leads {
    /* A stretch is 1 << shift positions, counted from the run's first. */
    uint32_t shift;
    size_t stretches;
    uint64_t bits[LK_MOST_STRETCHES / 64];
} lk_leads;

/* About how long lk_split_probe takes on evenly spread codes. UINT32_MAX or more for a radius that
 * is too large to think of. */
uint64_t lk_split_ns(lk_layout layout, uint64_t references, uint32_t radius);

/* Marks every stretch that holds a reference within `radius` of the code, and a few more. It adds
 * to `spent_ns` its own time and that of scanning those stretches, and gives up, returning false,
 * as soon as the sizes of the buckets show that this would pass `budget_ns`. */
bool lk_split_probe(const lk_run *run, size_t code_words, const uint64_t *code, uint32_t radius,
                    uint64_t budget_ns, lk_leads *leads, uint64_t *spent_ns);

#endif
