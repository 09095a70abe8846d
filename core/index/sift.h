/* Search of a view whose codes are not compared bit by bit: their owner ranks them. */
#ifndef LOOKALIKE_INDEX_SIFT_H
#define LOOKALIKE_INDEX_SIFT_H

#include "index/search.h"
#include "kernels/sheet.h"

/* The rank of a reference that the sieve does not pick. */
enum { LK_UNRANKED = 255 };

typedef struct lk_pick {
    uint16_t lane;
    uint16_t rank;
} lk_pick;

/* Picks among the lanes from `from` up to `end`, in rising order. Returns how many. `next` is a
 * hint: the block that is likely to follow. */
typedef size_t lk_sieve_function(const void *sieve, const lk_columns *block, const lk_columns *next,
                                 size_t from, size_t end, lk_pick *picks);

/* lk_view_search for one query, with ranks in place of distances. It ignores the query's codes. */
void lk_view_sift(const lk_view *view, uint64_t from, lk_query *query, lk_sieve_function *pick,
                  const void *sieve);

#endif
