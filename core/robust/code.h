/* Codes: the signs of the low sine waves in a window of a map.
 *
 * The waves come in pairs, (i, j) and (j, i), one in each half of a code. So a transposed picture's
 * code has its halves exchanged, and a mirrored one's has its odd waves inverted. */
#ifndef LOOKALIKE_ROBUST_CODE_H
#define LOOKALIKE_ROBUST_CODE_H

#include "kernels/map.h"

#include <stdbool.h>
#include <stddef.h>

enum { LK_WAVES = 12, LK_WAVE_PAIRS = 64, LK_KEY_PAIRS = 11 };

/* The eight ways to mirror and turn are the sums of these. Transposing comes first. */
enum { LK_MIRROR_ACROSS = 1, LK_MIRROR_DOWN = 2, LK_TRANSPOSE = 4, LK_SYMMETRIES = 8 };

/* A reference's code is that of this share of each side of its map, about the middle: small enough
 * that most crops keep all of it. */
#define LK_FRAME 0.66F

/* On one axis, in shares of the map's side. It may reach outside the map. */
typedef struct lk_span {
    float centre;
    float size;
} lk_span;

typedef struct lk_window {
    lk_span across;
    lk_span down;
} lk_window;

/* A map's waves along one axis, for each cell of the other. Windows that have that span in common
 * share it. The rows are padded to whole vectors. */
typedef struct lk_strip {
    bool along_rows;
    float waves[LK_MAP_SIDE][16];
} lk_strip;

typedef struct lk_waves {
    float halves[2][LK_WAVE_PAIRS];
} lk_waves;

/* `span` runs down the map, or across it if `along_rows`. */
void lk_strip_of(const lk_map *map, lk_span span, bool along_rows, lk_strip *strip);

/* `span` is that of the other axis. */
void lk_waves_of(const lk_strip *strip, lk_span span, lk_waves *waves);

/* Bit i of a half is set if its i-th value is above `level`. */
void lk_waves_above(const lk_waves *waves, float level, uint64_t *code);

/* Which pairs (i, j), with i < j, have an odd i, and which an odd j. */
#define LK_ODD_LOWER UINT64_C(0x653958b16698cc94)
#define LK_ODD_HIGHER UINT64_C(0xab77291dc8b65639)

static inline void lk_code_turn(const uint64_t *code, unsigned symmetry, uint64_t *turned) {
    uint64_t across = symmetry & LK_MIRROR_ACROSS ? UINT64_MAX : 0;
    uint64_t down = symmetry & LK_MIRROR_DOWN ? UINT64_MAX : 0;
    size_t first = symmetry & LK_TRANSPOSE ? 1 : 0;
    turned[0] = code[first] ^ (across & LK_ODD_HIGHER) ^ (down & LK_ODD_LOWER);
    turned[1] = code[1 - first] ^ (across & LK_ODD_LOWER) ^ (down & LK_ODD_HIGHER);
}

/* The first LK_KEY_PAIRS bits of each half, side by side. */
static inline uint32_t lk_code_head(const uint64_t *code) {
    const uint64_t mask = (1U << LK_KEY_PAIRS) - 1;
    return (uint32_t)((code[0] & mask) | (code[1] & mask) << LK_KEY_PAIRS);
}

/* Mirrors a head until both of its halves start with 0. The result of an exclusive or of heads is
 * the exclusive or of their results. */
static inline uint32_t lk_head_unmirror(uint32_t head) {
    const uint32_t across = lk_code_head((const uint64_t[]){LK_ODD_HIGHER, LK_ODD_LOWER});
    const uint32_t down = lk_code_head((const uint64_t[]){LK_ODD_LOWER, LK_ODD_HIGHER});
    return head ^ (across & -(head & 1)) ^ (down & -(head >> LK_KEY_PAIRS & 1));
}

/* The mirrorings that lk_head_unmirror applies. */
static inline unsigned lk_head_mirrorings(uint32_t head) {
    return (head & 1) * LK_MIRROR_ACROSS | (head >> LK_KEY_PAIRS & 1) * LK_MIRROR_DOWN;
}

/* LK_TRANSPOSE if the key of an unmirrored head has its halves exchanged, or else 0. */
static inline unsigned lk_key_transposing(uint32_t head) {
    return head % (1U << LK_KEY_PAIRS) > head >> LK_KEY_PAIRS ? LK_TRANSPOSE : 0;
}

/* LK_KEY_BITS that are the same for all eight symmetries: the halves of an unmirrored head, without
 * their zeros, the lesser above the greater. */
static inline uint32_t lk_unmirrored_key(uint32_t head) {
    uint32_t first = (head & ((1U << LK_KEY_PAIRS) - 1)) >> 1;
    uint32_t second = head >> (LK_KEY_PAIRS + 1);
    uint32_t lesser = first < second ? first : second;
    return lesser << (LK_KEY_PAIRS - 1) | (first ^ second ^ lesser);
}

static inline uint32_t lk_code_key(const uint64_t *code) {
    return lk_unmirrored_key(lk_head_unmirror(lk_code_head(code)));
}

#endif
