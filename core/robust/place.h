/* Where one picture lies in another, by their robust hashes. Verification starts from this. */
#ifndef LOOKALIKE_ROBUST_PLACE_H
#define LOOKALIKE_ROBUST_PLACE_H

#include "robust/align.h"
#include "robust/code.h"
#include "robust/signature.h"

typedef struct lk_placement {
    /* What turns the reference the query's way: first the transposing, then the mirrorings. */
    unsigned symmetry;
    /* `affine` takes the query to the turned reference, or else the other way. On each axis a
     * whole picture runs from 0 to 1. */
    bool from_query;
    lk_affine affine;
} lk_placement;

/* Returns the distance. With LK_UNRELATED the placement means nothing. */
uint32_t lk_robust_place(const uint64_t *query, const uint64_t *reference, lk_placement *placement);

#endif
