/* The guesses of the approximate search, and how many probes each is worth. */
#ifndef LOOKALIKE_ROBUST_PLAN_H
#define LOOKALIKE_ROBUST_PLAN_H

#include "kernels/probe.h"
#include "robust/patterns.h"

enum {
    LK_PLANNED_GUESSES = 117,
    LK_PLANNED_SPANS = 64,
    LK_MOST_FLIP_SETS = 32,
    /* They are summed in whole numbers: a wave's height for a strip, and for the other axis. */
    LK_STRIP_HEIGHT = 64,
    LK_WAVE_HEIGHT = 16,
};

/* A span's waves, in the cells from `first` up to `end`. */
typedef struct lk_sines {
    lk_line for_strips[LK_MAP_SIDE];
    lk_factors for_waves[LK_MAP_SIDE];
    size_t first;
    size_t end;
    lk_span span;
} lk_sines;

/* It is worked out on the map as it lies, or on the transposed map. */
typedef struct lk_planned_guess {
    bool transposed;
    const lk_sines *across;
    const lk_sines *down;
    /* If so, the upright patterns are tried lying down as well. */
    bool both_ways;
    /* For each pattern, up to LK_MOST_FLIP_SETS. */
    const uint8_t *probes;
} lk_planned_guess;

/* Neighbours share their `down` where they can, and so a strip. */
typedef struct lk_plan {
    size_t guess_count;
    lk_planned_guess guesses[LK_PLANNED_GUESSES];
    size_t span_count;
    lk_sines spans[LK_PLANNED_SPANS];
} lk_plan;

/* It is worked out once, by the first caller. */
const lk_plan *lk_plan_get(void);

#endif
