/* Estimates PDQ's 64 x 64 samples of a picture from a copy that its decoder has reduced.
 *
 * Hashing the copy as a picture of its own would move the samples by up to a pixel of the copy, and
 * change tens of bits. This takes them where they lie in the whole picture. */
#ifndef LOOKALIKE_HASH_ESTIMATOR_H
#define LOOKALIKE_HASH_ESTIMATOR_H

#include "image/image.h"

typedef struct lk_estimator lk_estimator;

size_t lk_estimator_memory(const lk_frame *frame);

/* The whole picture is `width` x `height` before it is turned, and neither is over 65,535. The
 * frame is that divided by 2, 4 or 8 and rounded up, and has no side under 128. `memory` is aligned
 * to 64 bytes. */
lk_estimator *lk_estimator_begin(void *memory, const lk_frame *frame, uint32_t width,
                                 uint32_t height);

/* Takes a row with the frame's channels. */
void lk_estimator_row(lk_estimator *estimator, const uint8_t *pixels);

/* Writes 64 x 64 samples, the way up that the picture is displayed. */
void lk_estimator_finish(lk_estimator *estimator, float *samples);

#endif
