/* How the vector forms of pass_gate end. They list the lanes only after the whole block, so that no
 * mispredicted branch interrupts their gathers. */
#ifndef LOOKALIKE_KERNELS_GATE_LANES_H
#define LOOKALIKE_KERNELS_GATE_LANES_H

#include "kernels/inline.h"
#include "kernels/map.h"

/* A bit for each lane whose key is listed, and for each whose plain code is near. */
typedef struct lk_passed {
    uint64_t listed[LK_PLANE_WORDS];
    uint64_t near[LK_PLANE_WORDS];
} lk_passed;

LK_INLINE size_t lk_list_passed(const lk_passed *passed, const lk_columns *block, size_t from,
                                size_t end, uint16_t *lanes) {
    size_t count = 0;
    for (size_t word = 0; word < LK_PLANE_WORDS; word++) {
        uint64_t near = passed->near[word];
        for (uint64_t bits = passed->listed[word] | near; bits != 0; bits &= bits - 1) {
            size_t lane = word * 64 + (size_t)__builtin_ctzll(bits);
            __builtin_prefetch(block->rest[lane]);
            __builtin_prefetch(&block->rest[lane][1]);
            lanes[count] = (uint16_t)(lane + (near >> lane % 64 & 1) * LK_PLAINLY_NEAR);
            count += lane >= from && lane < end;
        }
    }
    return count;
}

#endif
