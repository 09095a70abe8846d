#include "hash/algorithm.h"
#include "hash/estimator.h"
#include "hash/sampler.h"
#include "kernels/kernels.h"

#include <lookalike/hash.h>

static void reduce_thumbnail(const uint8_t *pixels, uint64_t *signature) {
    const lk_kernels *kernels = lk_kernels_brief();
    _Alignas(32) float samples[LK_THUMBNAIL_BYTES];
    kernels->luma_row(pixels, LK_THUMBNAIL_BYTES, 1, samples);
    kernels->pdq(samples, signature);
}

/* One is set: the sampler for a whole picture, or the estimator for a reduced one. */
typedef struct image_state {
    _Alignas(64) lk_sampler *sampler;
    lk_estimator *estimator;
} image_state;

static size_t image_memory(const lk_frame *frame) {
    size_t sampling = lk_sampler_memory(frame);
    size_t estimating = lk_estimator_memory(frame);
    return sizeof(image_state) + (sampling > estimating ? sampling : estimating);
}

static void begin_image(void *memory, const lk_frame *frame, void *result) {
    const lk_image_info *whole = &((const lk_reduction *)result)->whole;
    uint32_t width = frame->orientation.transpose ? whole->height : whole->width;
    uint32_t height = frame->orientation.transpose ? whole->width : whole->height;
    image_state *state = memory;
    if (width > frame->width) {
        *state = (image_state){.estimator = lk_estimator_begin(state + 1, frame, width, height)};
    } else {
        *state = (image_state){.sampler = lk_sampler_begin(state + 1, frame)};
    }
}

static void take_row(void *memory, const uint8_t *pixels) {
    image_state *state = memory;
    if (state->estimator != NULL) {
        lk_estimator_row(state->estimator, pixels);
    } else {
        lk_sampler_row(state->sampler, pixels);
    }
}

static void finish_image(void *memory, void *result) {
    const lk_kernels *kernels = lk_kernels_brief();
    image_state *state = memory;
    lk_reduction *reduction = result;
    _Alignas(32) float samples[LK_THUMBNAIL_BYTES];
    if (state->estimator != NULL) {
        lk_estimator_finish(state->estimator, samples);
    } else {
        lk_sampler_finish(state->sampler, samples);
    }
    kernels->pdq(samples, reduction->signature);
    reduction->quality = kernels->pdq_quality(samples);
}

/* Counted among 2.4 million pairs of unlike photographs. A PDQ hash has 128 ones, so distances
 * between pictures are even. Below the table too few pairs are seen, and the chance is taken to go
 * on falling as it does at its start. Past its end, a single reference is already wrong more than
 * 1% of the time. */
static double pair_chance(uint32_t threshold) {
    enum { FIRST = 90 / 2 };
    static const double BY_HALF_THRESHOLD[] = {7.12e-6, 1.97e-5, 4.44e-5, 1.03e-4, 2.37e-4,
                                               5.30e-4, 1.20e-3, 2.53e-3, 5.18e-3, 1.01e-2};
    size_t count = sizeof BY_HALF_THRESHOLD / sizeof BY_HALF_THRESHOLD[0];
    size_t half = threshold / 2;
    if (half >= FIRST) {
        return BY_HALF_THRESHOLD[half - FIRST < count ? half - FIRST : count - 1];
    }
    double chance = BY_HALF_THRESHOLD[0];
    for (; half < FIRST; half++) {
        chance *= BY_HALF_THRESHOLD[0] / BY_HALF_THRESHOLD[1];
    }
    return chance;
}

const lk_algorithm lk_pdq_algorithm = {
    .id = LK_ALGORITHM_PDQ,
    .name = "PDQ",
    .version = 1,
    .signature_words = LK_PDQ_WORDS,
    .shape = {.code_words = LK_PDQ_WORDS},
    .default_threshold = 31,
    .thumbnail_ns = 7000,
    .reduce_thumbnail = reduce_thumbnail,
    .reduce_image = {.least_side = 192,
                     .memory = image_memory,
                     .begin = begin_image,
                     .row = take_row,
                     .finish = finish_image},
    .wants_whole_size = true,
    .pair_chance = pair_chance,
};
