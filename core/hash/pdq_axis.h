/* Where PDQ blurs and samples along one axis of a picture. */
#ifndef LOOKALIKE_HASH_PDQ_AXIS_H
#define LOOKALIKE_HASH_PDQ_AXIS_H

#include "kernels/picture.h"

#include <stdbool.h>

/* Output i of a box filter is the mean of the `window` inputs that end at i + lead. */
typedef struct lk_pdq_axis {
    size_t length;
    size_t window;
    size_t lead;
    uint32_t places[LK_SIDE];
} lk_pdq_axis;

/* A window of even length is lopsided, and so is the rounding of the places. Both are mirrored
 * where the picture will be, so that only the rounding of the sums shows how it was stored. */
static inline lk_pdq_axis lk_pdq_axis_of(size_t length, bool mirrored) {
    lk_pdq_axis axis = {.length = length, .window = (length + 127) / 128};
    axis.lead = (axis.window - mirrored) / 2;
    for (size_t i = 0; i < LK_SIDE; i++) {
        axis.places[i] = (uint32_t)(((2 * i + 1) * length - mirrored) / 128);
    }
    return axis;
}

#endif
