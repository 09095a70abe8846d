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

#define LK_UNCUT ((lk_span){0.5F, LK_FRAME})

static inline bool lk_is_same_span(lk_span left, lk_span right) {
    return left.centre == right.centre && left.size == right.size;
}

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

/* The wave of a code's bit, as two hex digits: its number down, and across. */
static inline unsigned lk_code_wave(size_t half, size_t pair) {
    /* The first 64 pairs (i, j) with i < j, in rising order of (i + 1)^2 + (j + 1)^2 and then of i,
     * written as the hex digits i and j. */
    static const uint8_t PAIRS[LK_WAVE_PAIRS] = {
        0x01, 0x02, 0x12, 0x03, 0x13, 0x23, 0x04, 0x14, 0x24, 0x05, 0x15, 0x34, 0x25,
        0x06, 0x35, 0x16, 0x26, 0x45, 0x07, 0x36, 0x17, 0x27, 0x46, 0x37, 0x08, 0x18,
        0x56, 0x47, 0x28, 0x38, 0x57, 0x09, 0x19, 0x48, 0x29, 0x67, 0x39, 0x58, 0x0a,
        0x1a, 0x49, 0x2a, 0x68, 0x59, 0x3a, 0x0b, 0x78, 0x4a, 0x1b, 0x69, 0x2b, 0x5a,
        0x3b, 0x79, 0x4b, 0x6a, 0x5b, 0x89, 0x7a, 0x6b, 0x8a, 0x7b, 0x9a, 0x8b};
    return half == 0 ? PAIRS[pair] : PAIRS[pair] % 16U * 16 + PAIRS[pair] / 16U;
}

void lk_make_waves(lk_span span, float waves[LK_WAVES][LK_MAP_SIDE]);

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
