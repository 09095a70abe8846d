#ifndef LOOKALIKE_HASH_ORIENT_H
#define LOOKALIKE_HASH_ORIENT_H

#include "image/image.h"

#include <string.h>

/* Copies a square of elements of `size` bytes, turning it the way up that it is displayed. */
static inline void lk_orient_square(const void *from, size_t side, size_t size,
                                    lk_orientation orientation, void *to) {
    if (!orientation.mirror_left_right && !orientation.mirror_top_bottom &&
        !orientation.transpose) {
        memcpy(to, from, side * side * size);
        return;
    }
    size_t across = orientation.transpose ? side : 1;
    size_t down = orientation.transpose ? 1 : side;
    for (size_t y = 0; y < side; y++) {
        size_t row = orientation.mirror_top_bottom ? side - 1 - y : y;
        for (size_t x = 0; x < side; x++) {
            size_t column = orientation.mirror_left_right ? side - 1 - x : x;
            memcpy((uint8_t *)to + (y * down + x * across) * size,
                   (const uint8_t *)from + (row * side + column) * size, size);
        }
    }
}

#endif
