/* The loops that take the time, in the best form that this CPU runs. Every form gives the same
 * bits. Kernels never allocate, lock or log. */
#ifndef LOOKALIKE_KERNELS_KERNELS_H
#define LOOKALIKE_KERNELS_KERNELS_H

#include "kernels/map.h"
#include "kernels/pixels.h"
#include "kernels/probe.h"
#include "kernels/rows.h"
#include "kernels/sheet.h"

typedef struct lk_kernels {
    /* The pHash of 64 x 64 grey pixels, at any alignment. */
    uint64_t (*phash)(const uint8_t *pixels);

    /* How much detail 64 x 64 grey pixels have, 0 to 100. */
    uint32_t (*quality)(const uint8_t *pixels);

    /* Pillow's grey of `count` pixels of red, green and blue. */
    void (*grey_row)(const uint8_t *pixels, size_t count, uint8_t *grey);

    /* Adds `weight` times each pixel to its sum, modulo 2^32. */
    void (*add_row)(const uint8_t *pixels, size_t count, uint32_t weight, uint32_t *sums);

    /* Writes a row of rounded means by area for each row of a band. `scratch` is a second band. */
    void (*average_band)(const uint32_t *band, const lk_averaging *averaging, uint32_t *scratch,
                         uint8_t *means);

    /* Resizes a row to 32 pixels. It reads under every tap, even where the weight is 0. */
    void (*filter_row)(const uint8_t *pixels, const lk_filter *filter, uint8_t *narrow);

    /* PDQ's luma of `count` pixels of 1 or 3 channels. */
    void (*luma_row)(const uint8_t *pixels, size_t count, size_t channels, float *luma);

    /* Replaces the start of each row of a band by the box's outputs. */
    void (*smooth_band)(float *band, const lk_box *box);

    /* Writes the box's outputs at 64 `places`, for each row of a band. */
    void (*sample_band)(const float *band, const lk_box *box, const uint32_t *places,
                        float *samples);

    /* One step of running means down `count` columns, a multiple of LK_BAND_ROWS: adds `entering`
     * to the sums, subtracts `leaving`, and then keeps `entering` in its place. */
    void (*slide_row)(const float *entering, size_t count, float divisor, float *leaving,
                      float *sums, float *means);

    /* The PDQ hash of 64 x 64 samples, the first digits first. */
    void (*pdq)(const float *samples, uint64_t *hash);

    /* The quality of 64 x 64 samples. */
    uint32_t (*pdq_quality)(const float *samples);

    /* A matrix product, each sum in rising order. `rows` is a multiple of 4, `columns` of 16. */
    void (*multiply)(const float *left, size_t left_stride, size_t rows, size_t depth,
                     const float *right, size_t columns, float *product);

    /* For each cell, the weighted mean of d / (|d| + softness) over its differences d from those
     * around it. */
    void (*contrast)(const lk_map *means, float softness, lk_map *contrasts);

    /* Bit i is set if the i-th of 64 values is above `level`. */
    uint64_t (*mark_above)(const float *values, float level);

    /* Samples the map where `affine` takes each cell, and marks with 1 those that fall inside. */
    void (*warp)(const lk_padded_map *map, const lk_affine *affine, lk_map *samples,
                 lk_map *inside);

    /* Lists the lanes, from `from` up to `end`, whose first words the gate lets through, and
     * returns how many. `next` is the block to fetch meanwhile. */
    size_t (*pass_gate)(const lk_columns *block, const lk_columns *next, size_t from, size_t end,
                        const lk_gate *gate, uint16_t *lanes);

    /* The weight of the code's bits that differ from these two words. */
    uint32_t (*weigh_differences)(const lk_weighted_code *code, const uint64_t *bits);

    /* Line i of the product is the sum, over `depth` lines, of each times its i-th factor. */
    void (*project)(const lk_factors *factors, const lk_line *lines, size_t depth,
                    lk_line *product);

    /* Marks which of LK_CODE_BITS waves are above 0, strong and stronger, and leaves their sizes in
     * their place. That of a negative one is 1 too small. */
    void (*weigh_waves)(int16_t *waves, lk_weighted_code *code);

    /* Lists the places of the `count` least of LK_FRONT_BITS sizes, least first, passing over those
     * whose mask is all ones. Sizes count as equal in steps of 8, and from 8,176 up. */
    void (*list_least)(const int16_t *first_half, const int16_t *second_half, const uint16_t *masks,
                       size_t count, uint8_t *places);

    /* The first of `count` pairs of words whose second word passes the test, or `count`. There are
     * fewer than 2^31. */
    size_t (*find_passing)(const uint32_t *pairs, size_t count, const lk_filter_test *test);

    /* The same for many short stretches that lie far apart: it sets the `passing` of each. */
    void (*mark_passing)(lk_stretch *stretches, size_t count);

    /* Looks through `count` sheets, `stride` planes apart, for the first that has a lane at most
     * `bound` bits from the probe. Returns its number, with those lanes in `within` and the
     * distance of every lane in `distances`; or returns `count`. `bound` is at most the width of
     * a code. */
    size_t (*scan_sheets)(const lk_plane *sheets, size_t stride, size_t count,
                          const lk_probe *probe, uint32_t bound, lk_plane *within,
                          lk_distances *distances);

    /* Tries 1 to LK_MOST_SCREENS screens of one width on a sheet. Bit i of the result says whether
     * any lane is within the bound of screen i. Meanwhile it brings the sheet `later` into the
     * cache. */
    uint64_t (*screen_sheet)(const lk_plane *sheet, const lk_plane *later, const lk_screen *screens,
                             size_t count);

    /* Moves the lanes with the least distance out of `remaining` into `nearest`, and returns that
     * distance. Returns UINT32_MAX if `remaining` is empty. */
    uint32_t (*take_nearest)(const lk_distances *distances, lk_plane *remaining, lk_plane *nearest);

    /* Looks through `count` plain codes, `stride` words apart, for the first that is at most
     * `bound` bits from `code`. Returns its number and sets `distance`; or returns `count`. */
    size_t (*scan_rows)(const uint64_t *rows, size_t stride, size_t count, const uint64_t *code,
                        size_t code_words, uint32_t bound, uint32_t *distance);

    /* JPEG's luma and two chromas of `count` pixels of red, green and blue. */
    void (*split_colours)(const uint8_t *pixels, size_t count, uint8_t *luma, uint8_t *blue,
                          uint8_t *red);

    /* The means of 2 x 2 pixels of two rows of `count`. An odd last column counts twice. */
    void (*halve_rows)(const uint8_t *upper, const uint8_t *lower, size_t count, uint8_t *half);

    /* Resamples rows of `width` pixels down the picture. */
    void (*blend_rows)(const uint8_t *pixels, size_t width, const lk_taps *taps, uint8_t *blends);

    void (*transpose_pixels)(const uint8_t *pixels, size_t width, size_t height, uint8_t *turned);

    /* `count` is a multiple of 32, and at most 4,096. */
    lk_cell_difference (*compare_cells)(const uint8_t *first, const uint8_t *second, size_t count);

    /* Fills a tile for each 8 x 8 pixels, row by row. Edge pixels are repeated to fill the last. */
    void (*compare_tiles)(const uint8_t *first, const uint8_t *second, size_t width, size_t height,
                          lk_tile *tiles);

    /* Fills the moments of a row of `count` tiles of `side`, which is 4 or 8. `first` and `second`
     * point to its top left pixel, and have LK_MOMENTS_MARGIN more on every side. */
    void (*measure_tiles)(const uint8_t *first, const uint8_t *second, size_t stride, size_t side,
                          size_t count, lk_moments *moments);

    /* Takes two thumbnails. */
    void (*expand_flow)(const uint8_t *first, const uint8_t *second, lk_flow_terms *terms);

    /* The greatest size of the difference less each term times its factor. */
    float (*flow_residual)(const lk_flow_terms *terms, const float *factors);
} lk_kernels;

/* The pHash of 32 x 32 grey pixels. It runs once for a whole image file, so it has one form. */
uint64_t lk_phash_of_small(const uint8_t *small);

/* The table for this CPU, capped by LOOKALIKE_KERNELS. It is filled once, by the first caller. */
const lk_kernels *lk_kernels_get(void);

/* The table for a few microseconds of work. Where AVX-512 lowers the clock, it would cost whatever
 * the core runs next more than it saves, so there this one stops at AVX2. */
const lk_kernels *lk_kernels_brief(void);

/* Says whether this thread is in a run of such work that is long enough to repay the lower clock.
 * Meanwhile its lk_kernels_brief is lk_kernels_get. */
void lk_kernels_sustain(bool sustained);

#endif
