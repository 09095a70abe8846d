/* The keypoint algorithm's entry in the registry. It runs the robust hash beside its features, in
 * hashing and in matching. */
#include "keypoints/internal.h"
#include "robust/internal.h"

#include <lookalike/hash.h>

/* ---- Hashing ---- */

typedef struct image_state {
    const lk_kernels *kernels;
    lk_frame frame;
    uint8_t *grey;
    void *robust;
    lk_painter *painter;
    void *scale_space;
} image_state;

static lk_frame in_grey(lk_frame frame) {
    frame.channels = 1;
    return frame;
}

static image_state lay_out(lk_bump_allocator *allocator, const lk_frame *frame) {
    image_state state = {.kernels = lk_kernels_brief(), .frame = *frame};
    lk_frame grey = in_grey(*frame);
    lk_canvas canvas = lk_canvas_shape(frame);
    lk_bump(allocator, sizeof state);
    state.grey = lk_bump(allocator, frame->width);
    state.robust = lk_bump(allocator, lk_robust_algorithm.reduce_image.memory(&grey));
    state.painter = lk_bump(allocator, lk_painter_memory(frame));
    state.scale_space = lk_bump(allocator, lk_scale_space_memory(&canvas));
    return state;
}

static size_t image_memory(const lk_frame *frame) {
    lk_bump_allocator allocator = {0};
    lay_out(&allocator, frame);
    return allocator.used;
}

static void begin_image(void *memory, const lk_frame *frame, void *result) {
    image_state *state = memory;
    lk_frame grey = in_grey(*frame);
    *state = lay_out(&(lk_bump_allocator){.memory = memory}, frame);
    lk_robust_algorithm.reduce_image.begin(state->robust, &grey, result);
    lk_painter_begin(state->painter, frame);
}

static void take_row(void *memory, const uint8_t *pixels) {
    image_state *state = memory;
    if (state->frame.channels != 1) {
        state->kernels->grey_row(pixels, state->frame.width, state->grey);
        pixels = state->grey;
    }
    lk_robust_algorithm.reduce_image.row(state->robust, pixels);
    lk_painter_row(state->painter, pixels);
}

static void finish_image(void *memory, void *result) {
    image_state *state = memory;
    lk_robust_algorithm.reduce_image.finish(state->robust, result);
    lk_canvas canvas = lk_painter_finish(state->painter);
    lk_scale_space space;
    lk_scale_space_build(&space, &canvas, state->scale_space);
    lk_write_features(&canvas, &space, ((lk_reduction *)result)->signature);
}

static void reduce_thumbnail(const uint8_t *pixels, uint64_t *signature) {
    enum { SIDE = 64 };
    _Alignas(64) uint8_t memory[LK_THUMBNAIL_MEMORY];
    lk_reduction reduction = {.signature = signature};
    begin_image(memory, &(lk_frame){.width = SIDE, .height = SIDE, .channels = 1}, &reduction);
    for (size_t y = 0; y < SIDE; y++) {
        take_row(memory, pixels + y * SIDE);
    }
    finish_image(memory, &reduction);
}

/* ---- Matching ---- */

/* The robust matcher is given the same address, for its own part. */
typedef struct prepared_query {
    lk_robust_query robust;
    lk_feature_query features;
} prepared_query;

static const lk_feature_query *features_of(const void *prepared) {
    return &((const prepared_query *)prepared)->features;
}

static void prepare(const uint64_t *signature, void *prepared) {
    lk_robust_algorithm.matcher->prepare(signature, prepared);
    lk_feature_query_prepare(signature, &((prepared_query *)prepared)->features);
}

static lk_demand vote(const void *prepared, const lk_view *view, lk_signature_source source,
                      uint64_t from, lk_ballot_box box) {
    return lk_features_vote(&features_of(prepared)->probes, view, source, from, box);
}

static lk_support support(const void *prepared, const uint8_t *rest) {
    return lk_features_support(features_of(prepared), rest);
}

static lk_likeness compare(void *prepared, const uint64_t *reference) {
    const lk_feature_query *query = features_of(prepared);
    lk_likeness whole = lk_robust_algorithm.matcher->compare(prepared, reference);
    if (whole.distance <= LK_ROBUST_THRESHOLD) {
        /* Only the same signature is at distance 0. */
        whole.distance += whole.distance == 0 && memcmp(query->signature, reference,
                                                        LK_KEYPOINT_WORDS * sizeof *reference) != 0;
        return whole;
    }
    lk_likeness local = lk_features_compare(query, reference);
    lk_likeness nearer = local.distance < whole.distance ? local : whole;
    nearer.is_doubtful =
        nearer.distance > LK_ROBUST_THRESHOLD && (local.is_doubtful || whole.is_doubtful);
    return nearer;
}

static const lk_voter VOTER = {.vote = vote, .support = support};

static const lk_matcher MATCHER = {
    .prepared_bytes = sizeof(prepared_query),
    .query_ns = 900000,
    .prepare = prepare,
    .prefilter = lk_robust_prefilter,
    .estimator = &lk_robust_estimator,
    .voter = &VOTER,
    .compare = compare,
};

static double pair_chance(uint32_t threshold) {
    return lk_robust_algorithm.pair_chance(threshold);
}

const lk_algorithm lk_keypoints_algorithm = {
    .id = LK_ALGORITHM_KEYPOINTS,
    .keyword = "keypoints",
    .name = "keypoints",
    .noun = "keypoint hash",
    .version = 1,
    .signature_words = LK_KEYPOINT_WORDS,
    .shape = {.code_words = LK_MAP_WORD, .prefiltered = true, .key_scheme = &lk_feature_key_scheme},
    .default_threshold = LK_ROBUST_THRESHOLD,
    .default_accept = LK_GRADE_EDITED,
    .thumbnail_ns = 300000,
    .reduce_thumbnail = reduce_thumbnail,
    .reduce_image = {.least_side = 336,
                     .memory = image_memory,
                     .begin = begin_image,
                     .row = take_row,
                     .finish = finish_image},
    .matcher = &MATCHER,
    .pair_chance = pair_chance,
};
