/* The robust hash's signature, which docs/robust.md defines. Its bits never change. */
#ifndef LOOKALIKE_ROBUST_SIGNATURE_H
#define LOOKALIKE_ROBUST_SIGNATURE_H

#include "kernels/map.h"

enum {
    /* Every picture is first reduced to a grey square of this side. */
    LK_SQUARE_SIDE = 128,
    LK_LEAST_BOX_SIDE = 16,

    /* The plain code and the key. */
    LK_GATE_WORD = 0,
    /* Two words. */
    LK_FRAME_WORD = 1,
    /* The box, its flatness, and a checksum of the map. */
    LK_BOX_WORD = 3,
    LK_MAP_WORD = 4,
    LK_ROBUST_WORDS = LK_MAP_WORD + LK_MAP_CELLS / 16,
};

enum { LK_ACROSS, LK_DOWN };

/* A part of the square. On each axis it runs from `start` up to `end`. */
typedef struct lk_content {
    int start[2];
    int end[2];
} lk_content;

/* What is left when plain borders are cut away. */
lk_content lk_square_trim(const uint8_t *square);

/* Each cell is a whole number from -7 to 7: how much lighter it is than those around it. */
void lk_square_map(const uint8_t *square, const lk_content *box, lk_map *map);

void lk_robust_sign(const uint8_t *square, uint64_t *signature);

/* How much of the box is of one grey, from 0 to 255: little in a photograph, and much in a drawing,
 * a page or a screen. */
static inline uint32_t lk_robust_read_flatness(const uint64_t *signature) {
    return signature[LK_BOX_WORD] >> 24 & 0xff;
}

static inline int lk_robust_read_level(const uint64_t *signature, size_t x, size_t y) {
    return (int)(signature[LK_MAP_WORD + 2 * y + x / 16] >> (60 - x % 16 * 4) & 0xf) - 8;
}

/* These two accept any bits. */
void lk_robust_read_map(const uint64_t *signature, lk_map *map);
lk_content lk_robust_read_box(const uint64_t *signature);

#endif
