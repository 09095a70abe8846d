#include "hash/algorithm.h"
#include "kernels/kernels.h"

#include <lookalike/hash.h>

uint64_t lk_phash(const uint8_t *thumbnail) {
    return lk_kernels_brief()->phash(thumbnail);
}

uint32_t lk_quality(const uint8_t *thumbnail) {
    return lk_kernels_brief()->quality(thumbnail);
}

static void reduce_thumbnail(const uint8_t *pixels, uint64_t *signature) {
    signature[0] = lk_phash(pixels);
}

/* From `bench/run wrong-matches`. A pHash has 32 ones, so distances between pictures are even.
 * Past the end of the table, a single reference is already wrong more than 1% of the time. */
static double pair_chance(uint32_t threshold) {
    static const double BY_HALF_THRESHOLD[] = {2.15e-10, 1.28e-9, 7.61e-9, 4.53e-8,
                                               2.7e-7,   1.61e-6, 9.56e-6, 5.69e-5,
                                               3.08e-4,  1.54e-3, 6.47e-3, 2.26e-2};
    size_t count = sizeof BY_HALF_THRESHOLD / sizeof BY_HALF_THRESHOLD[0];
    return BY_HALF_THRESHOLD[threshold / 2 < count ? threshold / 2 : count - 1];
}

const lk_algorithm lk_phash_algorithm = {
    .id = LK_ALGORITHM_PHASH,
    .name = "pHash",
    .version = 1,
    .signature_words = 1,
    .shape = {.code_words = 1, .reference_codes = 1, .query_codes = 1},
    .default_threshold = 6,
    .thumbnail_ns = 2500,
    .reduce_thumbnail = reduce_thumbnail,
    .pair_chance = pair_chance,
};
