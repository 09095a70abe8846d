#include "robust/patterns.h"

#include <pthread.h>
#include <string.h>

/* A wave is written as two hex digits: its number down, and across. Only mirroring across inverts a
 * pattern's first wave, and only mirroring down its second. */
static const uint8_t KEY_WAVES[LK_PATTERNS][LK_PATTERN_WAVES] = {
    {0x01, 0x10, 0x02, 0x12, 0x20, 0x21, 0x30, 0x31, 0x32, 0x40, 0x41, 0x42, 0x50, 0x51, 0x60, 0x61,
     0x70, 0x80},
    {0x41, 0x10, 0x01, 0x03, 0x04, 0x12, 0x14, 0x23, 0x34, 0x40, 0x42, 0x43, 0x50, 0x51, 0x52, 0x53,
     0x61, 0x81},
    {0x21, 0x32, 0x02, 0x13, 0x20, 0x24, 0x30, 0x31, 0x60, 0x62, 0x63, 0x70, 0x71, 0x72, 0x73, 0x80,
     0x82, 0x90},
    {0x01, 0x10, 0x04, 0x12, 0x13, 0x15, 0x21, 0x24, 0x25, 0x26, 0x31, 0x35, 0x40, 0x42, 0x51, 0x52,
     0x53, 0x62},
    {0x03, 0x30, 0x02, 0x05, 0x06, 0x14, 0x16, 0x20, 0x23, 0x32, 0x34, 0x41, 0x43, 0x45, 0x50, 0x54,
     0x60, 0x61},
};

static unsigned wave_of(size_t bit) {
    return lk_code_wave(bit / LK_FRONT_PAIRS, bit % LK_FRONT_PAIRS);
}

static uint8_t bit_of(unsigned wave) {
    uint8_t bit = 0;
    for (; wave_of(bit) != wave; bit++) {
    }
    return bit;
}

/* The finer a wave, the sooner an edit inverts it. */
static unsigned fineness_of(size_t pattern, size_t bit) {
    unsigned down = wave_of(bit) / 16 + 1;
    unsigned across = wave_of(bit) % 16 + 1;
    return down * down + (pattern < LK_UPRIGHT_PATTERNS ? 3 : 1) * across * across;
}

/* Of the two waves that could have each place, the coarser one that the key leaves. */
static uint64_t choose_filter(size_t pattern, const uint16_t *unkeyed) {
    uint64_t chosen = 0;
    for (size_t first = 0; first < LK_FRONT_PAIRS; first++) {
        size_t second = LK_FRONT_PAIRS + (first ^ 16);
        bool second_is_coarser = fineness_of(pattern, second) < fineness_of(pattern, first);
        size_t bit = !unkeyed[first] || (unkeyed[second] && second_is_coarser) ? second : first;
        chosen |= (uint64_t)(unkeyed[bit] != 0) << bit;
    }
    return chosen;
}

static uint32_t gather(uint64_t front, const uint8_t *bits, size_t count) {
    uint32_t gathered = 0;
    for (size_t i = 0; i < count; i++) {
        gathered |= (uint32_t)(front >> bits[i] & 1) << i;
    }
    return gathered;
}

static uint64_t unmirror(uint64_t front, const uint8_t *key_bits) {
    uint64_t code[2] = {front, front >> LK_FRONT_PAIRS};
    uint64_t turned[2];
    lk_code_turn(code, gather(front, key_bits, 2), turned);
    return lk_code_front(turned, false);
}

static void fill_pattern(lk_patterns *patterns, size_t pattern) {
    uint8_t key_bits[LK_PATTERN_WAVES];
    memset(patterns->unkeyed[pattern], 0xff, sizeof patterns->unkeyed[pattern]);
    for (size_t i = 0; i < LK_PATTERN_WAVES; i++) {
        key_bits[i] = bit_of(KEY_WAVES[pattern][i]);
        patterns->unkeyed[pattern][key_bits[i]] = 0;
    }
    patterns->filter_bits[pattern] = choose_filter(pattern, patterns->unkeyed[pattern]);
    for (size_t digit = 0; digit < 16; digit++) {
        for (uint64_t value = 0; value < 16; value++) {
            uint64_t front = unmirror(value << 4 * digit, key_bits);
            lk_extract *extract = &patterns->digits[digit][value];
            extract->keys[pattern] = (uint16_t)gather(front, key_bits + 2, LK_PATTERN_KEY_BITS);
            extract->filters[pattern] = lk_filter_of(patterns, pattern, front);
        }
    }
}

static lk_patterns filled;

static void fill(void) {
    for (size_t pattern = 0; pattern < LK_PATTERNS; pattern++) {
        fill_pattern(&filled, pattern);
    }
}

const lk_patterns *lk_patterns_get(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill);
    return &filled;
}
