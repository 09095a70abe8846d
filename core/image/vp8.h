#ifndef LOOKALIKE_IMAGE_VP8_H
#define LOOKALIKE_IMAGE_VP8_H

#include <lookalike/bytes.h>

/* The quantisation step of a lossy WebP picture, as that of a JPEG of about the same error. 0 if
 * `frame`, the body of a "VP8 " chunk, is no key frame. libwebp has no call that tells. */
double lk_vp8_step(lk_bytes frame);

#endif
