/* Reduces rows to the 64 x 64 samples of blurred luma that PDQ transforms. */
#ifndef LOOKALIKE_HASH_SAMPLER_H
#define LOOKALIKE_HASH_SAMPLER_H

#include "image/image.h"

typedef struct lk_sampler lk_sampler;

size_t lk_sampler_memory(const lk_frame *frame);

/* `memory` is aligned to 64 bytes. */
lk_sampler *lk_sampler_begin(void *memory, const lk_frame *frame);

/* Takes a row with the frame's channels. */
void lk_sampler_row(lk_sampler *sampler, const uint8_t *pixels);

/* Writes 64 x 64 samples, the way up that the picture is displayed. */
void lk_sampler_finish(lk_sampler *sampler, float *samples);

#endif
