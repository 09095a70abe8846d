/* The making of one run, in steps of some tens of microseconds. */
#ifndef LOOKALIKE_INDEX_BUILD_H
#define LOOKALIKE_INDEX_BUILD_H

#include "index/tables.h"

typedef struct lk_build lk_build;

/* The live references of a view from `first` up to `end`, which is under 2^32 further on. */
typedef struct lk_extent {
    uint64_t first;
    uint64_t end;
    uint64_t references;
} lk_extent;

uint64_t lk_build_ns(const lk_view *view, uint64_t references);
size_t lk_build_bytes(const lk_view *view, uint64_t references);

/* NULL when out of memory. */
lk_build *lk_build_begin(const lk_view *view, lk_extent extent);

/* Accepts NULL. */
void lk_build_destroy(lk_build *build);

/* A build holds no view, so one that is left unfinished keeps no removed reference in memory. It
 * can go on from any view that is as new as the last one it read. */
bool lk_build_can_read(const lk_build *build, const lk_view *view);

/* Returns about how many nanoseconds it took. */
uint64_t lk_build_step(lk_build *build, const lk_view *view);

/* The run, which the build holds; or NULL if there are steps left. */
lk_run *lk_build_result(const lk_build *build);

void lk_run_release(lk_run *run);

#endif
