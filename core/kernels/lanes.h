/* The base of the row kernels, which every level compiles from one source. Before it includes this,
 * a level defines WIDTH, a divisor of LK_BAND_ROWS; the types `words` and `floats`, of WIDTH lanes
 * of 32 bits; and these:
 *
 *   words load_bytes(const uint8_t *bytes)
 *   void store_bytes(uint8_t *bytes, words values)     for values up to 255
 *   words weigh_colours(const uint8_t *pixels, uint16_t red, uint16_t green, uint16_t blue)
 *                                                      green is under 65535, the others 32768
 *   floats to_floats(words values)                     for values under 2^31
 *   words to_words(floats values)                      the same; it truncates
 *   void transpose(const void *from, size_t from_stride, void *to, size_t to_stride)
 *                                                      WIDTH x WIDTH lanes; strides are in lanes
 *
 * None touches memory beyond its lanes, or needs it aligned. */
#ifndef LOOKALIKE_KERNELS_LANES_H
#define LOOKALIKE_KERNELS_LANES_H

#include "kernels/inline.h"

#include <string.h>

LK_INLINE words load_words(const uint32_t *from) {
    words values;
    memcpy(&values, from, sizeof values);
    return values;
}

LK_INLINE void store_words(uint32_t *to, words values) {
    memcpy(to, &values, sizeof values);
}

LK_INLINE floats load_floats(const float *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

LK_INLINE void store_floats(float *to, floats values) {
    memcpy(to, &values, sizeof values);
}

#endif
