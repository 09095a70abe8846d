/* A first-order model of how two thumbnails differ: a small move and zoom (optical flow), a curve
 * of brightness and a blur, fitted at once. It settles most edited thumbnails in a hundredth of the
 * time that registering them takes. */
#ifndef LOOKALIKE_VERIFY_FLOW_H
#define LOOKALIKE_VERIFY_FLOW_H

#include "kernels/map.h"

typedef struct lk_flow {
    /* Takes the first to the second. On each axis a whole picture runs from 0 to 1. */
    lk_affine affine;
    /* What the model leaves: its energy over that of the slopes, and its peak in levels. */
    float misfit;
    float peak;
    /* As in lk_evidence. */
    float blur;
    float shift;
    float flatness;
} lk_flow;

/* Does not allocate. */
lk_flow lk_fit_flow(const uint8_t *first, const uint8_t *second);

#endif
