/* Reduces rows to a grey square by area: each output is the rounded mean of the part of the picture
 * that it covers, in integers. A picture smaller than the square is stretched by the same rule. */
#ifndef LOOKALIKE_HASH_SHRINK_H
#define LOOKALIKE_HASH_SHRINK_H

#include "image/image.h"

typedef struct lk_shrinker lk_shrinker;

/* `side` is 64 or 128. The answer is a multiple of 64. */
size_t lk_shrinker_memory(const lk_frame *frame, size_t side);

/* `memory` is aligned to 64 bytes. */
lk_shrinker *lk_shrinker_begin(void *memory, const lk_frame *frame, size_t side);

/* Takes a row with the frame's channels. */
void lk_shrinker_row(lk_shrinker *shrinker, const uint8_t *pixels);

/* Writes side x side pixels, the way up that the picture is displayed. */
void lk_shrinker_finish(lk_shrinker *shrinker, uint8_t *square);

#endif
