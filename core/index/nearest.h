/* While a search runs, a query's `nearest` is a heap with the farthest on top. */
#ifndef LOOKALIKE_INDEX_NEAREST_H
#define LOOKALIKE_INDEX_NEAREST_H

#include "index/search.h"

/* Turns the sorted list into a heap. */
void lk_nearest_begin(lk_query *query);

/* Keeps a neighbour that is nearer than the farthest, or for which there is room. */
void lk_nearest_keep(lk_query *query, lk_neighbour neighbour);

/* Turns the heap into a sorted list. */
void lk_nearest_end(lk_query *query);

#endif
