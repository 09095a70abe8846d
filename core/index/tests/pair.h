#ifndef LOOKALIKE_INDEX_TESTS_PAIR_H
#define LOOKALIKE_INDEX_TESTS_PAIR_H

#include "index/tests/model.h"

/* An index and its model, changed together. */
typedef struct pair {
    lk_view *index;
    model model;
    size_t capacity;
    uint64_t seed;
    uint64_t now;
} pair;

pair create_pair(lk_shape shape, size_t capacity, uint64_t seed);
pair copy_pair(const pair *source);
void release_pair(pair *both);

uint64_t below(pair *both, uint64_t limit);

void append(pair *both, size_t count);
void change_at_random(pair *both);

/* Asserts that they hold the same and find the same. Returns what the searches reported. */
lk_demand check(pair *both, size_t queries);

/* Makes tables worth having for a few hundred references. */
void favour_tables(const lk_view *view);

#define FOR_SHAPE(test, shape)                                                                     \
    { #test " " #shape, test, NULL, NULL, (void *)&(shape) }

#endif
