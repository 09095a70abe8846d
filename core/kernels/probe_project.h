/* Sums of whole numbers, in vectors of LK_PROJECT_BYTES. The vector ports bound its speed. */
#ifndef LOOKALIKE_KERNELS_PROBE_PROJECT_H
#define LOOKALIKE_KERNELS_PROBE_PROJECT_H

#include "kernels/inline.h"
#include "kernels/levels.h"

typedef uint16_t shorts __attribute__((vector_size(LK_PROJECT_BYTES), may_alias));
typedef uint32_t doubles __attribute__((vector_size(LK_PROJECT_BYTES)));

static void project(const lk_factors *factors, const lk_line *lines, size_t depth,
                    lk_line *product) {
    for (size_t piece = 0; piece < sizeof(lk_line) / LK_PROJECT_BYTES; piece++) {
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

#endif
