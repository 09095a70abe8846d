/* The robust hash's kernels on codes, and all of its others. */
#ifndef LOOKALIKE_KERNELS_ROBUST_TEMPLATE_H
#define LOOKALIKE_KERNELS_ROBUST_TEMPLATE_H

#include "kernels/alignment_template.h"
#include "kernels/window_template.h"

static uint32_t weigh_differences(const lk_weighted_code *code, const uint64_t *bits) {
    uint32_t weight = 0;
    for (size_t half = 0; half < 2; half++) {
        uint64_t differing = code->bits[half] ^ bits[half];
        weight += lk_count_ones(differing & code->strong[half]) +
                  lk_count_ones(differing & code->stronger[half]);
    }
    return weight;
}

static uint32_t mark_near_codes(const lk_weighted_code *code, const uint64_t (*others)[2],
                                uint32_t most_weight) {
    uint32_t marks = 0;
    LK_UNROLL
    for (size_t i = 0; i < 8; i++) {
        marks |= (uint32_t)(weigh_differences(code, others[i]) <= most_weight) << i;
    }
    return marks;
}

/* The projection is in integers. The vector ports bound its speed. */

enum { PROJECT_BYTES = 4 * LK_MAP_WIDTH };

typedef uint16_t shorts __attribute__((vector_size(PROJECT_BYTES), may_alias));
typedef uint32_t doubles __attribute__((vector_size(PROJECT_BYTES)));

static void project(const lk_factors *factors, const lk_line *lines, size_t depth,
                    lk_line *product) {
    for (size_t piece = 0; piece < sizeof(lk_line) / PROJECT_BYTES; piece++) {
        shorts sums[LK_PROJECTED_LINES] = {0};
        for (size_t k = 0; k < depth; k++) {
            shorts terms = ((const shorts *)&lines[k])[piece];
            LK_UNROLL
            for (size_t i = 0; i < LK_PROJECTED_LINES; i++) {
                sums[i] += terms * (shorts)((doubles){0} + factors[k].doubled[i]);
            }
        }
        LK_UNROLL
        for (size_t i = 0; i < LK_PROJECTED_LINES; i++) {
            ((shorts *)&product[i])[piece] = sums[i];
        }
    }
}

LK_INLINE void use_robust_kernels(lk_kernels *kernels) {
    use_window_kernels(kernels);
    use_alignment_kernels(kernels);
    kernels->project = project;
    kernels->weigh_differences = weigh_differences;
    kernels->mark_near_codes = mark_near_codes;
}

#endif
