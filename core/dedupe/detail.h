/* How much detail and colour a picture really shows. Its file's headers cannot tell: a thumbnail
 * that was enlarged, or a poor JPEG that was saved again as PNG, claims more than its original. */
#ifndef LOOKALIKE_DEDUPE_DETAIL_H
#define LOOKALIKE_DEDUPE_DETAIL_H

#include <lookalike/image.h>

/* Raised when a measure changes, since the cache stores them. */
enum { LK_DETAIL_VERSION = 1 };

typedef struct lk_detail {
    /* About the bits that an 8 x 8 block of its luma needs. Blur and quantisation lower it. */
    float bits;
    /* The standard deviation of its chroma, in levels. A tint alone has little. */
    float colour;
} lk_detail;

/* Measures the first frame, at `scale` times its size. `colour` is 0 unless it is asked for. */
bool lk_measure_detail(lk_bytes file, const lk_image_limits *limits, double scale, bool with_colour,
                       lk_detail *detail, lk_status *status);

#endif
