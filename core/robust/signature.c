#include "robust/signature.h"

#include "robust/code.h"

#include <string.h>

enum { CELL_BITS = 4, WORD_CELLS = 64 / CELL_BITS, CELL_ZERO = 8 };

static const lk_content WHOLE = {{0, 0}, {LK_SQUARE_SIDE, LK_SQUARE_SIDE}};

static void find_code(const lk_map *map, lk_window window, uint64_t *code) {
    lk_strip strip;
    lk_waves waves;
    lk_strip_of(map, window.down, false, &strip);
    lk_waves_of(&strip, window.across, &waves);
    lk_waves_above(&waves, 0, code);
}

/* It finds the copies that trimming treats differently. Its window lies off the middle, because in
 * a symmetric picture noise would decide the odd waves of a centred one. */
static uint64_t find_plain_code(const lk_map *whole) {
    enum { PAIRS = (64 - LK_KEY_BITS) / 2 };
    const uint64_t mask = (UINT64_C(1) << PAIRS) - 1;
    uint64_t code[2];
    find_code(whole, (lk_window){{0.47F, 0.86F}, {0.44F, 0.8F}}, code);
    return (code[0] & mask) | (code[1] & mask) << PAIRS;
}

static uint64_t find_flatness(const uint8_t *square, const lk_content *box) {
    uint32_t flat = 0;
    uint32_t all = 0;
    for (int y = box->start[LK_DOWN]; y < box->end[LK_DOWN] - 1; y++) {
        const uint8_t *row = square + (size_t)y * LK_SQUARE_SIDE;
        for (int x = box->start[LK_ACROSS]; x < box->end[LK_ACROSS] - 1; x++, all++) {
            flat += (uint32_t)(row[x] == row[x + 1]) & (row[x] == row[x + LK_SQUARE_SIDE]);
        }
    }
    return all > 0 ? 255 * flat / all : 0;
}

/* Returns a checksum of 24 bits. */
static uint32_t write_map(const lk_map *map, uint64_t *words) {
    const float *cells = (const float *)map->cells;
    uint64_t sum = 0;
    for (size_t word = 0; word < LK_MAP_CELLS / WORD_CELLS; word++) {
        words[word] = 0;
        for (size_t i = 0; i < WORD_CELLS; i++) {
            words[word] = words[word] << CELL_BITS | (uint64_t)((int)*cells++ + CELL_ZERO);
        }
        sum = (sum ^ words[word]) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum & 0xffffff;
}

void lk_robust_sign(const uint8_t *square, uint64_t *signature) {
    lk_content box = lk_square_trim(square);
    lk_map map;
    lk_square_map(square, &box, &map);
    signature[LK_BOX_WORD] =
        (uint64_t)box.start[LK_ACROSS] << 56 | (uint64_t)box.start[LK_DOWN] << 48 |
        (uint64_t)box.end[LK_ACROSS] << 40 | (uint64_t)box.end[LK_DOWN] << 32 |
        find_flatness(square, &box) << 24 | write_map(&map, signature + LK_MAP_WORD);
    find_code(&map, (lk_window){{0.5F, LK_FRAME}, {0.5F, LK_FRAME}}, signature + LK_FRAME_WORD);
    if (memcmp(&box, &WHOLE, sizeof box) != 0) {
        lk_square_map(square, &WHOLE, &map);
    }
    signature[LK_GATE_WORD] =
        find_plain_code(&map) << LK_KEY_BITS | lk_code_key(signature + LK_FRAME_WORD);
}

void lk_robust_read_map(const uint64_t *signature, lk_map *map) {
    float *cells = (float *)map->cells;
    for (size_t word = LK_MAP_WORD; word < LK_ROBUST_WORDS; word++) {
        for (int shift = 64 - CELL_BITS; shift >= 0; shift -= CELL_BITS) {
            *cells++ = (float)((int)(signature[word] >> shift & 0xf) - CELL_ZERO);
        }
    }
}

lk_content lk_robust_read_box(const uint64_t *signature) {
    uint64_t word = signature[LK_BOX_WORD];
    lk_content box = {{(uint8_t)(word >> 56), (uint8_t)(word >> 48)},
                      {(uint8_t)(word >> 40), (uint8_t)(word >> 32)}};
    for (int axis = LK_ACROSS; axis <= LK_DOWN; axis++) {
        if (box.end[axis] > LK_SQUARE_SIDE || box.end[axis] - box.start[axis] < LK_LEAST_BOX_SIDE) {
            return WHOLE;
        }
    }
    return box;
}
