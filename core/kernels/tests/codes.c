#include "codes.h"

#include "check.h"

#include <string.h>

void lk_code_with_ones(uint64_t *code, size_t code_words, size_t ones, uint64_t *state) {
    memset(code, 0, code_words * sizeof *code);
    for (size_t left = code_words * 64; left > 0; left--) {
        if (lk_random(state) % left < ones) {
            code[(left - 1) / 64] |= (uint64_t)1 << (left - 1) % 64;
            ones--;
        }
    }
}

uint64_t *lk_make_codes(size_t code_words, size_t stride, size_t count, uint64_t *state) {
    size_t words = count > 0 ? (count - 1) * stride + code_words : 0;
    uint64_t *codes = lk_allocate(words * sizeof *codes);
    for (size_t i = 0; i < words; i++) {
        codes[i] = lk_random(state);
    }
    size_t shift = lk_random(state) % LK_LANES;
    for (size_t i = 0; i < count; i++) {
        /* An odd multiplier scatters them over the lanes. */
        size_t ones = (i * 37 + shift) % LK_LANES;
        if (ones <= code_words * 64) {
            lk_code_with_ones(codes + i * stride, code_words, ones, state);
        }
    }
    return codes;
}

uint32_t lk_model_distance(const uint64_t *a, const uint64_t *b, size_t code_words) {
    uint32_t distance = 0;
    for (size_t word = 0; word < code_words; word++) {
        for (uint64_t differing = a[word] ^ b[word]; differing != 0; differing &= differing - 1) {
            distance++;
        }
    }
    return distance;
}

bool lk_lane_is_set(const lk_plane *plane, size_t lane) {
    return plane->words[lane / 64] >> lane % 64 & 1;
}

uint32_t lk_lane_number(const lk_plane *planes, size_t count, size_t lane) {
    uint32_t number = 0;
    for (size_t place = 0; place < count; place++) {
        number |= (uint32_t)lk_lane_is_set(&planes[place], lane) << place;
    }
    return number;
}
