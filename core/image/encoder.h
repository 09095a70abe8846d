/* Writes JPEG files, for previews and sketches. */
#ifndef LOOKALIKE_IMAGE_ENCODER_H
#define LOOKALIKE_IMAGE_ENCODER_H

#include "base/buffer.h"
#include "image/image.h"

enum { LK_MAX_JPEG_SIDE = 65500 };

/* Appends the frame's pixels, turned the way that they are displayed. `steps` has the quantiser's
 * 64 steps, row by row, or is NULL for libjpeg's at quality 75. On failure `file` is unchanged. */
bool lk_jpeg_encode(const lk_frame *frame, const uint8_t *pixels, const unsigned *steps,
                    lk_buffer *file, lk_status *status);

#endif
