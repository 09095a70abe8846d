/* What the verifier's kernels work on. docs/verification.md defines the terms. */
#ifndef LOOKALIKE_KERNELS_PIXELS_H
#define LOOKALIKE_KERNELS_PIXELS_H

#include <stddef.h>
#include <stdint.h>

enum { LK_TAP_BITS = 14 };

/* A resampling filter along one axis. Output i is the weighted sum of `tap_count` inputs from
 * `starts[i]` on. Its weights add up to 2^LK_TAP_BITS. */
typedef struct lk_taps {
    size_t output_count;
    size_t tap_count;
    const uint32_t *starts;
    const int16_t *weights;
} lk_taps;

typedef struct lk_cell_difference {
    /* The sum of the squares of the differences, each less 1 for rounding. */
    uint32_t energy;
    uint32_t peak;
    /* The sum of the first's cells less that of the second's. */
    int32_t bias;
} lk_cell_difference;

#endif
