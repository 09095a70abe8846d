/* Lays one map over another, and measures what then differs. */
#ifndef LOOKALIKE_ROBUST_ALIGN_H
#define LOOKALIKE_ROBUST_ALIGN_H

#include "kernels/map.h"

#include <stdbool.h>

enum { LK_UNRELATED = 256 };

/* The moving map, as seen from each cell of the fixed one. */
typedef struct lk_overlay {
    lk_map samples;
    /* 1 where the two overlap, and 0 elsewhere. */
    lk_map inside;
} lk_overlay;

/* Improves `affine`, which takes the fixed map's cells to their places in the moving one. False if
 * it strays further than any edit that the hash is meant to find. */
bool lk_align(const lk_map *fixed, const lk_map *moving, lk_affine *affine, lk_overlay *overlay);

/* The energy of the difference over that of the two maps, under `affine` as it is: about 1 for
 * unlike pictures, and for those that do not overlap. */
float lk_unaligned_share(const lk_map *fixed, const lk_map *moving, const lk_affine *affine);

/* 0 to LK_UNRELATED. `flatness` is the lesser of the two signatures'. */
uint32_t lk_overlay_distance(const lk_map *fixed, const lk_overlay *overlay, uint32_t flatness);

#endif
