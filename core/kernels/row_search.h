/* scan_rows, a row at a time. The vector levels use it for the rows that do not fill a vector. */
#ifndef LOOKALIKE_KERNELS_ROW_SEARCH_H
#define LOOKALIKE_KERNELS_ROW_SEARCH_H

#include "kernels/inline.h"
#include "kernels/ones.h"
#include "kernels/sheet.h"

LK_INLINE size_t scan_rows_of_width(const uint64_t *rows, size_t stride, size_t first, size_t count,
                                    const uint64_t *code, size_t code_words, uint32_t bound,
                                    uint32_t *distance) {
    for (size_t number = first; number < count; number++) {
        uint32_t differing = 0;
        LK_UNROLL
        for (size_t word = 0; word < code_words; word++) {
            differing += lk_count_ones(rows[number * stride + word] ^ code[word]);
        }
        if (differing <= bound) {
            *distance = differing;
            return number;
        }
    }
    return count;
}

LK_INLINE size_t scan_rows_from(const uint64_t *rows, size_t stride, size_t first, size_t count,
                                const uint64_t *code, size_t code_words, uint32_t bound,
                                uint32_t *distance) {
    if (code_words == 1) {
        return scan_rows_of_width(rows, stride, first, count, code, 1, bound, distance);
    }
    return scan_rows_of_width(rows, stride, first, count, code, LK_MAX_CODE_WORDS, bound, distance);
}

#endif
