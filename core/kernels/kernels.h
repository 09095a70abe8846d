/* The loops that take the time, in the best form that this CPU runs. Every form gives the same
 * bits. Kernels never allocate, lock or log. */
#ifndef LOOKALIKE_KERNELS_KERNELS_H
#define LOOKALIKE_KERNELS_KERNELS_H

#include "kernels/sheet.h"

typedef struct lk_kernels {
    /* The pHash of 64 x 64 grey pixels, at any alignment. */
    uint64_t (*phash)(const uint8_t *pixels);

    /* How much detail 64 x 64 grey pixels have, 0 to 100. */
    uint32_t (*quality)(const uint8_t *pixels);

    /* Looks through `count` sheets, `stride` planes apart, for the first that has a lane at most
     * `bound` bits from the probe. Returns its number, with those lanes in `within` and the
     * distance of every lane in `distances`; or returns `count`. `bound` is at most the width of
     * a code. */
    size_t (*scan_sheets)(const lk_plane *sheets, size_t stride, size_t count,
                          const lk_probe *probe, uint32_t bound, lk_plane *within,
                          lk_distances *distances);

    /* Moves the lanes with the least distance out of `remaining` into `nearest`, and returns that
     * distance. Returns UINT32_MAX if `remaining` is empty. */
    uint32_t (*take_nearest)(const lk_distances *distances, lk_plane *remaining, lk_plane *nearest);

    /* Looks through `count` plain codes, `stride` words apart, for the first that is at most
     * `bound` bits from `code`. Returns its number and sets `distance`; or returns `count`. */
    size_t (*scan_rows)(const uint64_t *rows, size_t stride, size_t count, const uint64_t *code,
                        size_t code_words, uint32_t bound, uint32_t *distance);
} lk_kernels;

/* The table for this CPU, capped by LOOKALIKE_KERNELS. It is filled once, by the first caller. */
const lk_kernels *lk_kernels_get(void);

/* The table for a few microseconds of work. Where AVX-512 lowers the clock, it would cost whatever
 * the core runs next more than it saves, so there this one stops at AVX2. */
const lk_kernels *lk_kernels_brief(void);

#endif
