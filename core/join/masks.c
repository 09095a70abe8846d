#include "join/masks.h"

#include <math.h>
#include <string.h>

static size_t count_parts(uint32_t radius, uint32_t degree) {
    return radius / degree + 1;
}

/* The parts share the radius and one more as evenly as they can. */
static size_t degree_of_part(uint32_t radius, size_t parts, size_t part) {
    return (radius + parts - part) / parts;
}

lk_masks_size lk_masks_measure(size_t bit_count, uint32_t radius, uint32_t degree) {
    if (degree == 0) {
        return (lk_masks_size){1, 1};
    }
    size_t parts = count_parts(radius, degree);
    size_t larger_parts = (radius + 1) % parts;
    lk_masks_size size = {0};
    for (size_t is_larger = 0; is_larger <= (larger_parts > 0); is_larger++) {
        size_t own_degree = (radius + 1) / parts + is_larger;
        size_t vectors = ((size_t)1 << own_degree) - 1;
        size_t masks = vectors * (is_larger ? larger_parts : parts - larger_parts);
        double part_bits = (double)(bit_count * own_degree) / (radius + 1);
        size.masks += masks;
        size.agreements +=
            (double)masks * exp2(-part_bits * (double)(vectors + 1) / (double)(2 * vectors));
    }
    return size;
}

static size_t list_bits(const uint64_t *bits, size_t words, uint8_t *listed) {
    size_t count = 0;
    for (size_t word = 0; word < words; word++) {
        for (uint64_t left = bits[word]; left != 0; left &= left - 1) {
            listed[count++] = (uint8_t)(word * 64 + (size_t)__builtin_ctzll(left));
        }
    }
    return count;
}

/* Neighbouring bits of a hash go together, so they are dealt out in turn: a part takes as many
 * hands as its degree, from `first_hand` on. */
static void add_part(const uint8_t *listed, size_t bit_count, size_t hands, size_t first_hand,
                     size_t degree, lk_masks *cover) {
    unsigned vectors = (1U << degree) - 1;
    uint64_t(*masks)[LK_MAX_CODE_WORDS] = cover->masks + cover->count;
    memset(masks, 0, vectors * sizeof *masks);
    cover->count += vectors;
    unsigned own = 0;
    for (size_t hand = first_hand; hand < first_hand + degree; hand++) {
        for (size_t at = hand; at < bit_count; at += hands) {
            own = own < vectors ? own + 1 : 1;
            for (unsigned vector = 1; vector <= vectors; vector++) {
                masks[vector - 1][listed[at] / 64] |= (uint64_t)__builtin_parity(own & vector)
                                                      << listed[at] % 64;
            }
        }
    }
}

void lk_masks_make(const uint64_t *bits, size_t words, uint32_t radius, uint32_t degree,
                   lk_masks *cover) {
    if (degree == 0) {
        cover->count = 1;
        memset(cover->masks[0], 0, sizeof cover->masks[0]);
        return;
    }
    uint8_t listed[64 * LK_MAX_CODE_WORDS];
    size_t bit_count = list_bits(bits, words, listed);
    size_t parts = count_parts(radius, degree);
    cover->count = 0;
    for (size_t part = 0, hand = 0; part < parts; part++) {
        size_t own_degree = degree_of_part(radius, parts, part);
        add_part(listed, bit_count, radius + 1, hand, own_degree, cover);
        hand += own_degree;
    }
}
