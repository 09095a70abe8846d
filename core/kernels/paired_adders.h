/* Adds 32 planes in 140 operations, where full adders take 155. Bits travel in pairs, as one of
 * them and whether the two differ, which saves each adder some of its exclusive ors. It is for
 * instruction sets whose operations have only two inputs.
 *
 * The including file first defines `lk_bits`. */
#ifndef LOOKALIKE_KERNELS_PAIRED_ADDERS_H
#define LOOKALIKE_KERNELS_PAIRED_ADDERS_H

#include "kernels/inline.h"

#include <stdint.h>
#include <string.h>

typedef struct lk_bit_pair {
    lk_bits first;
    lk_bits differ;
} lk_bit_pair;

LK_INLINE lk_bit_pair load_pair(const char *planes, const uint16_t *offsets) {
    lk_bits first;
    lk_bits second;
    memcpy(&first, planes + offsets[0], sizeof first);
    memcpy(&second, planes + offsets[1], sizeof second);
    return (lk_bit_pair){first, first ^ second};
}

/* The circuit known as MDFA: adds four bits to `sum`, and returns the two carries. Each carry is
 * first found as its difference from the sum between the two additions. */
LK_INLINE lk_bit_pair add_pairs(lk_bits *sum, lk_bit_pair a, lk_bit_pair b) {
    lk_bits between = *sum ^ a.differ;
    lk_bits first_carry = (a.first ^ *sum) | a.differ;
    lk_bits second_carry = (b.first ^ between) & ~b.differ;
    *sum = between ^ b.differ;
    return (lk_bit_pair){first_carry ^ between, first_carry ^ second_carry};
}

/* pair_N adds N planes to `sum`, and returns two carries that are each worth N / 2. */
LK_INLINE lk_bit_pair pair_4(lk_bits *sum, const char *planes, const uint16_t *offsets) {
    return add_pairs(&sum[0], load_pair(planes, offsets), load_pair(planes, offsets + 2));
}

LK_INLINE lk_bit_pair pair_8(lk_bits *sum, const char *planes, const uint16_t *offsets) {
    lk_bit_pair first = pair_4(sum, planes, offsets);
    return add_pairs(&sum[1], first, pair_4(sum, planes, offsets + 4));
}

LK_INLINE lk_bit_pair pair_16(lk_bits *sum, const char *planes, const uint16_t *offsets) {
    lk_bit_pair first = pair_8(sum, planes, offsets);
    return add_pairs(&sum[2], first, pair_8(sum, planes, offsets + 8));
}

/* Returns the carry that is worth 32. */
LK_INLINE lk_bits add_32(lk_bits *sum, const char *planes, const uint16_t *offsets) {
    lk_bit_pair first = pair_16(sum, planes, offsets);
    lk_bit_pair last = add_pairs(&sum[3], first, pair_16(sum, planes, offsets + 16));
    lk_bits carry = (sum[4] & last.differ) | (last.first & ~last.differ);
    sum[4] ^= last.differ;
    return carry;
}

#endif
