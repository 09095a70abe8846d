/* The keys of the plain code, which find a copy that was trimmed differently. */
#ifndef LOOKALIKE_ROBUST_PLAIN_KEYS_H
#define LOOKALIKE_ROBUST_PLAIN_KEYS_H

#include "robust/probes.h"

enum {
    LK_PLAIN_PAIRS = (64 - LK_KEY_BITS) / 2,
    LK_PLAIN_FILTER_BITS = 2 * LK_PLAIN_PAIRS - LK_PATTERN_KEY_BITS,
    /* Plain codes fit if they are this near. */
    LK_PROBED_PLAIN_RADIUS = 6,
};

/* The first or the second byte of each half is the key, and the rest is the filter. */
static inline lk_keyed lk_plain_key(const uint64_t *code, size_t which) {
    lk_keyed keyed = {LK_PATTERNS, 0};
    for (size_t half = 0; half < 2; half++) {
        uint32_t bits = (uint32_t)(code[LK_GATE_WORD] >> (LK_KEY_BITS + half * LK_PLAIN_PAIRS)) %
                        (1U << LK_PLAIN_PAIRS);
        keyed.key = keyed.key << 8 | (bits >> 8 * which & 0xff);
        keyed.filter = keyed.filter << (LK_PLAIN_PAIRS - 8) | bits >> 16 << 8 |
                       (bits >> 8 * (1 - which) & 0xff);
    }
    return keyed;
}

#endif
