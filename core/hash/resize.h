/* Reduces grey rows to 32 x 32 exactly as Pillow's Lanczos resize does. */
#ifndef LOOKALIKE_HASH_RESIZE_H
#define LOOKALIKE_HASH_RESIZE_H

#include "image/image.h"

typedef struct lk_resizer lk_resizer;

/* The answer is a multiple of 64. */
size_t lk_resizer_memory(const lk_frame *frame);

/* `memory` is aligned to 64 bytes. */
lk_resizer *lk_resizer_begin(void *memory, const lk_frame *frame);

/* Takes a row with the frame's channels. Returns it in grey, valid until the next call. */
const uint8_t *lk_resizer_row(lk_resizer *resizer, const uint8_t *pixels);

/* Writes 32 x 32 pixels, the way up that the picture is displayed. */
void lk_resizer_finish(lk_resizer *resizer, uint8_t *small);

#endif
