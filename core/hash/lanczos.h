/* The weights of Pillow's Lanczos resize, from any length to 32. */
#ifndef LOOKALIKE_HASH_LANCZOS_H
#define LOOKALIKE_HASH_LANCZOS_H

#include "kernels/rows.h"

/* The blocks that hold the weights of one output. */
size_t lk_lanczos_blocks(uint32_t length);

/* Fills in a filter whose `blocks` and `taps` are set. `scratch` has room for a double for each tap
 * of one output. Sets `ends[o]` to the input after the last that output o weighs; like `first`, it
 * never falls from one output to the next. */
void lk_lanczos_fill(lk_filter *filter, uint32_t length, double *scratch, uint32_t *ends);

#endif
