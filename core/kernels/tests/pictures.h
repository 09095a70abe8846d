/* Seeded 64 x 64 pictures. The known answers depend on every pixel that these draw. */
#ifndef LOOKALIKE_KERNELS_TESTS_PICTURES_H
#define LOOKALIKE_KERNELS_TESTS_PICTURES_H

#include <stdint.h>

enum { LK_PICTURE_BYTES = 64 * 64 };

typedef enum lk_pattern {
    LK_FLAT,
    LK_NOISE,
    /* Noise of so few grey levels that its quality is under the cap. */
    LK_GRAIN,
    /* Squares of 0 and 255, on which the resize overshoots and must clamp. */
    LK_EXTREMES,
    LK_STRIPES_ACROSS,
    LK_STRIPES_DOWN,
    LK_CHEQUERS,
    LK_SLOPE,
    LK_CLOUDS,
    LK_MIRRORED,
    LK_DISC,
    /* Equal to its own transpose. */
    LK_DIAGONAL,
    /* One pixel on a flat ground: coefficients lie very near each other. */
    LK_SPECK,
    LK_PATTERN_COUNT,
} lk_pattern;

void lk_draw_picture(lk_pattern pattern, uint64_t seed, uint8_t *pixels);

#endif
