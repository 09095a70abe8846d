/* What the robust hash's kernels work on. docs/robust.md defines the terms. */
#ifndef LOOKALIKE_KERNELS_MAP_H
#define LOOKALIKE_KERNELS_MAP_H

#include "kernels/sheet.h"

enum {
    LK_MAP_SIDE = 32,
    LK_MAP_CELLS = LK_MAP_SIDE * LK_MAP_SIDE,
    LK_MAP_MARGIN = 2,
    LK_PADDED_SIDE = LK_MAP_SIDE + 2 * LK_MAP_MARGIN,
    /* A signature's first word holds the key in this many low bits, and the plain code above. */
    LK_KEY_BITS = 20,
};

typedef struct lk_map {
    _Alignas(32) float cells[LK_MAP_SIDE][LK_MAP_SIDE];
} lk_map;

/* A map with its edge cells repeated outwards. */
typedef struct lk_padded_map {
    float cells[LK_PADDED_SIDE][LK_PADDED_SIDE];
} lk_padded_map;

/* Takes (x, y) to (x[0] x + x[1] y + x[2], y[0] x + y[1] y + y[2]), in cells from the centre. */
typedef struct lk_affine {
    float x[3];
    float y[3];
} lk_affine;

/* 128 bits, each of which counts once for being in `strong` and again for being in `stronger`. */
typedef struct lk_weighted_code {
    uint64_t bits[2];
    uint64_t strong[2];
    uint64_t stronger[2];
} lk_weighted_code;

/* What lets a signature's first word through. */
typedef struct lk_gate {
    /* A bit for each key. */
    const uint64_t *keys;
    /* Or its plain code is at most `radius` bits from that of one of these words. */
    uint64_t words[LK_SIFT_GROUP];
    size_t count;
    uint32_t radius;
} lk_gate;

/* Added to the number of a lane that its plain code lets through. */
enum { LK_PLAINLY_NEAR = 0x8000 };

#endif
