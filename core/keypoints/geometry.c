/* The geometric check. Each pair of features with one key proposes a similarity transform, as in
 * RANSAC with a sample of one. The best supported is grown into a homography by guided matching. */
#include "keypoints/internal.h"

#include <math.h>

enum {
    /* Between two descriptors that share a key, and between two that a homography pairs. */
    MOST_PAIR_BITS = 22,
    MOST_GUIDED_BITS = 24,
    LEAST_SUPPORT = 2,
    LEAST_INLIERS = 7,
    /* For one feature of the reference. */
    MOST_PAIRS_EACH = 3,
    MOST_PAIRS = MOST_PAIRS_EACH * LK_MAX_FEATURES,
    MOST_SEEDS = 24,
    /* A seed with this much support ends the search for one. */
    AMPLE_SUPPORT = 40,
    MOST_ROUNDS = 6,
    BANDS = 64,
    /* On each side of the grid that measures coverage. */
    CELLS = 4,
};

/* In errors: while the homography grows, and at the end. */
#define LOOSE_TOLERANCE 7.0F
#define TIGHT_TOLERANCE 3.5F
/* Few blobs are smaller than this many pixels. */
#define LEAST_SIZE 1.4F
#define LEAST_COVERED_AREA 0.15F

void lk_feature_query_prepare(const uint64_t *signature, lk_feature_query *query) {
    query->signature = signature;
    lk_feature_probes_fill(signature, &query->probes);
    for (size_t i = 0, count = lk_feature_count(signature[LK_CANVAS_WORD]); i < count; i++) {
        query->poses[i] = lk_read_pose(signature, i);
    }
}

/* A mirrored query has its y negated, so that no transform need mirror. */
static lk_pose query_pose(const lk_feature_query *query, size_t feature, bool mirrored) {
    lk_pose pose = query->poses[feature];
    return mirrored ? (lk_pose){pose.x, -pose.y, pose.size, pose.across, -pose.down} : pose;
}

static uint32_t bits_apart(const lk_feature_query *query, size_t feature, bool mirrored,
                           uint64_t descriptor) {
    return lk_count_ones(query->signature[LK_DESCRIPTOR_WORD + feature] ^ descriptor ^
                         (mirrored ? LK_MIRRORED_BITS : 0));
}

static float squared(float across, float down) {
    return across * across + down * down;
}

/* About how far a feature strays from its true place, in pixels. */
static float error_of(float size) {
    return 0.5F + 0.25F * size;
}

/* ---- Seeds ---- */

typedef struct pair {
    lk_point from;
    lk_point to;
    /* The complex factor that takes the one direction to the other. */
    lk_point factor;
    float error;
    int32_t mirrored;
} pair;

/* In columns, so that a seed is tested against several pairs at a time. */
typedef struct pairing {
    float from[2][MOST_PAIRS];
    float to[2][MOST_PAIRS];
    float factors[2][MOST_PAIRS];
    float errors[MOST_PAIRS];
    int32_t mirrored[MOST_PAIRS];
    /* The query's feature, and the bits in which the two descriptors differ. */
    uint16_t features[MOST_PAIRS];
    uint8_t bits[MOST_PAIRS];
    size_t count;
    pair seed;
    uint32_t support;
} pairing;

LK_INLINE pair pair_at(const pairing *found, size_t i) {
    return (pair){{found->from[0][i], found->from[1][i]},
                  {found->to[0][i], found->to[1][i]},
                  {found->factors[0][i], found->factors[1][i]},
                  found->errors[i],
                  found->mirrored[i]};
}

static void set_poses(pairing *found, size_t i, lk_pose from, lk_pose to) {
    float share = 1 / (from.size * from.size);
    found->from[0][i] = from.x;
    found->from[1][i] = from.y;
    found->to[0][i] = to.x;
    found->to[1][i] = to.y;
    found->factors[0][i] = (to.across * from.across + to.down * from.down) * share;
    found->factors[1][i] = (to.down * from.across - to.across * from.down) * share;
    found->errors[i] = error_of(to.size);
}

static void pair_feature(const lk_feature_query *query, const uint64_t *reference, size_t theirs,
                         pairing *found) {
    const lk_feature_probes *probes = &query->probes;
    uint64_t descriptor = reference[LK_DESCRIPTOR_WORD + theirs];
    uint32_t key = lk_feature_key(lk_canonical(descriptor));
    size_t end = found->count + MOST_PAIRS_EACH;
    for (size_t probe = lk_first_probe(probes, key); probe != LK_NO_PROBE && found->count < end;
         probe = lk_probe_with_key(probes, probes->next[probe], key)) {
        size_t ours = probe / LK_VARIANTS;
        bool mirrored =
            (lk_read_variant(query->signature, ours, probe % LK_VARIANTS) ^ descriptor) >> 63;
        uint32_t bits = bits_apart(query, ours, mirrored, descriptor);
        if (bits <= MOST_PAIR_BITS) {
            size_t added = found->count++;
            set_poses(found, added, query_pose(query, ours, mirrored),
                      lk_read_pose(reference, theirs));
            found->mirrored[added] = mirrored;
            found->features[added] = (uint16_t)ours;
            found->bits[added] = (uint8_t)bits;
        }
    }
}

/* The tolerances allow for a strong perspective: 45% in the factor, and 30% of the distance from
 * the seed. */
LK_INLINE bool agrees(pair seed, pair other) {
    lk_point factor = seed.factor;
    float across = other.from.x - seed.from.x;
    float down = other.from.y - seed.from.y;
    lk_point step = {factor.x * across - factor.y * down, factor.x * down + factor.y * across};
    float miss = squared(seed.to.x + step.x - other.to.x, seed.to.y + step.y - other.to.y);
    bool turns_alike = squared(other.factor.x - factor.x, other.factor.y - factor.y) <=
                       0.2F * squared(factor.x, factor.y);
    bool lands_near = miss <= 0.1F * squared(step.x, step.y) + 4 * squared(seed.error, other.error);
    return (seed.mirrored == other.mirrored) & turns_alike & lands_near;
}

/* The pairs with the nearest descriptors are tried. */
static void choose_seed(pairing *found) {
    uint32_t counts[65] = {0};
    for (size_t i = 0; i < found->count; i++) {
        counts[found->bits[i]]++;
    }
    size_t most_bits = 0;
    uint32_t ties = MOST_SEEDS;
    for (; most_bits < MOST_PAIR_BITS && counts[most_bits] < ties; most_bits++) {
        ties -= counts[most_bits];
    }
    for (size_t i = 0; i < found->count && found->support < AMPLE_SUPPORT; i++) {
        if (found->bits[i] > most_bits || (found->bits[i] == most_bits && ties == 0)) {
            continue;
        }
        ties -= found->bits[i] == most_bits;
        pair seed = pair_at(found, i);
        uint32_t support = 0;
        for (size_t other = 0; other < found->count; other++) {
            support += agrees(seed, pair_at(found, other));
        }
        if (support > found->support) {
            found->seed = seed;
            found->support = support;
        }
    }
}

/* The features of a reference that may have a probe's key. */
typedef struct suspects {
    uint16_t features[LK_MAX_FEATURES];
    size_t count;
} suspects;

/* Few are, and a branch on each would often be mispredicted. */
LK_INLINE size_t note_suspect(const lk_feature_query *query, uint64_t descriptor, size_t feature,
                              uint16_t *next) {
    *next = (uint16_t)feature;
    return lk_may_be_probed(&query->probes, lk_feature_key(lk_canonical(descriptor)));
}

/* Reads only the reference's canvas, and the words of the suspects. */
static bool seed_among(const lk_feature_query *query, const uint64_t *reference,
                       const suspects *listed, pairing *found) {
    found->count = found->support = 0;
    for (size_t i = 0; i < listed->count; i++) {
        pair_feature(query, reference, listed->features[i], found);
    }
    choose_seed(found);
    return found->support >= LEAST_SUPPORT;
}

static bool find_seed(const lk_feature_query *query, const uint64_t *reference, pairing *found) {
    suspects listed = {0};
    for (size_t i = 0, count = lk_feature_count(reference[LK_CANVAS_WORD]); i < count; i++) {
        listed.count += note_suspect(query, reference[LK_DESCRIPTOR_WORD + i], i,
                                     &listed.features[listed.count]);
    }
    return seed_among(query, reference, &listed, found);
}

lk_support lk_features_support(const lk_feature_query *query, const uint8_t *rest) {
    /* Only the words that will be read are converted. */
    uint64_t reference[LK_KEYPOINT_WORDS];
    reference[LK_CANVAS_WORD] = lk_stored_word(rest, LK_CANVAS_WORD);
    suspects listed = {0};
    for (size_t i = 0, count = lk_feature_count(reference[LK_CANVAS_WORD]); i < count; i++) {
        listed.count += note_suspect(query, lk_stored_word(rest, LK_DESCRIPTOR_WORD + i), i,
                                     &listed.features[listed.count]);
    }
    for (const uint16_t *each = listed.features; each < listed.features + listed.count; each++) {
        reference[LK_DESCRIPTOR_WORD + *each] = lk_stored_word(rest, LK_DESCRIPTOR_WORD + *each);
        reference[LK_POSE_WORD + *each / 2] = lk_stored_word(rest, LK_POSE_WORD + *each / 2U);
    }
    pairing found;
    lk_support support = {0};
    if (!seed_among(query, reference, &listed, &found)) {
        return support;
    }
    for (size_t i = 0; i < found.count; i++) {
        if (agrees(found.seed, pair_at(&found, i))) {
            support.strength += MOST_GUIDED_BITS - (uint32_t)found.bits[i];
            support.features[found.features[i] / 64] |= UINT64_C(1) << found.features[i] % 64;
        }
    }
    return support;
}

/* ---- Growing a homography ---- */

typedef struct alignment {
    const lk_kernels *kernels;
    const lk_feature_query *query;
    const uint64_t *reference;
    bool mirrored;
    lk_homography homography;
    /* The reference's features; and their numbers and poses by horizontal band. */
    lk_pose poses[LK_MAX_FEATURES];
    uint16_t by_band[LK_MAX_FEATURES];
    lk_pose_columns banded;
    uint16_t band_starts[BANDS + 2];
    float bands_per_pixel;
    /* The inliers, and which features of each side they are. */
    lk_correspondence inliers[MOST_PAIRS];
    size_t inlier_count;
    bool ours_match[LK_MAX_FEATURES];
    bool theirs_match[LK_MAX_FEATURES];
} alignment;

static size_t band_of(const alignment *fit, float y) {
    float band = y * fit->bands_per_pixel;
    return band < BANDS ? band > 0 ? (size_t)band : 0 : BANDS - 1;
}

/* A counting sort. */
static void read_reference(alignment *fit) {
    size_t count = lk_feature_count(fit->reference[LK_CANVAS_WORD]);
    fit->bands_per_pixel = BANDS / (float)lk_read_canvas(fit->reference).height;
    memset(&fit->banded, 0, sizeof fit->banded);
    memset(fit->band_starts, 0, sizeof fit->band_starts);
    for (size_t i = 0; i < count; i++) {
        fit->poses[i] = lk_read_pose(fit->reference, i);
        fit->band_starts[band_of(fit, fit->poses[i].y) + 2]++;
    }
    for (size_t band = 2; band < BANDS + 2; band++) {
        fit->band_starts[band] += fit->band_starts[band - 1];
    }
    for (size_t i = 0; i < count; i++) {
        const lk_pose *pose = &fit->poses[i];
        size_t at = fit->band_starts[band_of(fit, pose->y) + 1]++;
        fit->by_band[at] = (uint16_t)i;
        fit->banded.x[at] = pose->x;
        fit->banded.y[at] = pose->y;
        fit->banded.size[at] = pose->size;
        fit->banded.across[at] = pose->across;
        fit->banded.down[at] = pose->down;
    }
}

/* A Cauchy loss, for a pair that the last fit missed by the square root of `miss`. */
static float weight_of(float error, float miss) {
    return 1 / (error * error + 0.25F * miss);
}

/* Iteratively reweighted least squares, on the pairs that agree with the seed. */
static bool fit_seed(alignment *fit, const pairing *found) {
    enum { ITERATIONS = 3 };
    for (size_t iteration = 0; iteration < ITERATIONS; iteration++) {
        fit->inlier_count = 0;
        for (size_t i = 0; i < found->count; i++) {
            pair each = pair_at(found, i);
            lk_pose mapped = {each.to.x, each.to.y, 0, 0, 0};
            if (agrees(found->seed, each) &&
                (iteration == 0 ||
                 lk_homography_map(&fit->homography, &(lk_pose){each.from.x, each.from.y, 0, 0, 0},
                                   &mapped))) {
                float miss = squared(mapped.x - each.to.x, mapped.y - each.to.y);
                fit->inliers[fit->inlier_count++] =
                    (lk_correspondence){each.from, each.to, weight_of(each.error, miss)};
            }
        }
        if (!lk_homography_fit(fit->inliers, fit->inlier_count, &fit->homography)) {
            return false;
        }
    }
    return true;
}

/* Pairs a feature of the query with the most alike of those near where the homography takes it. */
static void match_feature(alignment *fit, size_t ours, float tolerance) {
    lk_pose from = query_pose(fit->query, ours, fit->mirrored);
    lk_pose mapped;
    if (!lk_homography_map(&fit->homography, &from, &mapped)) {
        return;
    }
    float reach = tolerance * error_of(mapped.size);
    if (mapped.y < -reach || (mapped.y - reach) * fit->bands_per_pixel > BANDS) {
        return;
    }
    uint16_t near[LK_MAX_FEATURES];
    size_t near_count = fit->kernels->list_near_poses(
        &fit->banded, fit->band_starts[band_of(fit, mapped.y - reach)],
        fit->band_starts[band_of(fit, mapped.y + reach) + 1], &mapped, reach, near);
    uint32_t least_bits = MOST_GUIDED_BITS + 1;
    size_t best = 0;
    for (size_t i = 0; i < near_count; i++) {
        size_t theirs = fit->by_band[near[i]];
        if (fit->theirs_match[theirs]) {
            continue;
        }
        uint32_t bits = bits_apart(fit->query, ours, fit->mirrored,
                                   fit->reference[LK_DESCRIPTOR_WORD + theirs]);
        best = bits < least_bits ? theirs : best;
        least_bits = bits < least_bits ? bits : least_bits;
    }
    if (least_bits <= MOST_GUIDED_BITS) {
        const lk_pose *to = &fit->poses[best];
        fit->ours_match[ours] = fit->theirs_match[best] = true;
        fit->inliers[fit->inlier_count++] = (lk_correspondence){
            {from.x, from.y},
            {to->x, to->y},
            weight_of(error_of(to->size), squared(to->x - mapped.x, to->y - mapped.y))};
    }
}

static bool match_and_fit(alignment *fit, float tolerance) {
    fit->inlier_count = 0;
    memset(fit->ours_match, 0, sizeof fit->ours_match);
    memset(fit->theirs_match, 0, sizeof fit->theirs_match);
    for (size_t i = 0; i < fit->query->probes.count / LK_VARIANTS; i++) {
        match_feature(fit, i, tolerance);
    }
    return lk_homography_fit(fit->inliers, fit->inlier_count, &fit->homography);
}

static bool align(const lk_feature_query *query, const uint64_t *reference, alignment *fit) {
    pairing found;
    if (!find_seed(query, reference, &found)) {
        return false;
    }
    fit->kernels = lk_kernels_brief();
    fit->query = query;
    fit->reference = reference;
    fit->mirrored = found.seed.mirrored;
    if (!fit_seed(fit, &found)) {
        return false;
    }
    read_reference(fit);
    for (size_t round = 0, before = 0; round < MOST_ROUNDS; round++) {
        if (!match_and_fit(fit, LOOSE_TOLERANCE)) {
            return false;
        }
        if (fit->inlier_count <= before + before / 8 || fit->inlier_count < LEAST_SUPPORT + 1) {
            break;
        }
        before = fit->inlier_count;
    }
    return match_and_fit(fit, TIGHT_TOLERANCE) && fit->inlier_count >= LEAST_INLIERS;
}

bool lk_keypoints_place(const uint64_t *first, const uint64_t *second,
                        lk_keypoint_placement *placement) {
    lk_feature_query query;
    alignment fit;
    lk_feature_query_prepare(first, &query);
    if (!align(&query, second, &fit)) {
        return false;
    }
    lk_canvas from = lk_read_canvas(first);
    lk_canvas to = lk_read_canvas(second);
    const float columns[3] = {(float)from.width, (fit.mirrored ? -1.0F : 1) * (float)from.height,
                              1};
    const float rows[3] = {(float)to.width, (float)to.height, 1};
    for (size_t i = 0; i < 9; i++) {
        placement->homography[i] = fit.homography.terms[i] * columns[i % 3] / rows[i / 3];
    }
    placement->inliers = (uint32_t)fit.inlier_count;
    return true;
}

/* ---- The distance ---- */

/* How well the inner picture, the one that the other shows at a smaller size, is matched. */
typedef struct coverage {
    /* The share of its features that are, and the share of its area where enough of them are. */
    float features;
    float area;
} coverage;

/* Only features that are large enough to be found in the outer picture count. There they are
 * `scale` times as large. */
static coverage coverage_of(const uint64_t *inner, const lk_pose *poses, const bool *matched,
                            float scale) {
    /* A cell has its full weight with this many features, and is covered if one in four matches. */
    enum { BUSY = 12, ENOUGH_ONE_IN = 4 };
    lk_canvas canvas = lk_read_canvas(inner);
    uint32_t features[CELLS * CELLS] = {0};
    uint32_t matches[CELLS * CELLS] = {0};
    for (size_t i = 0, count = lk_feature_count(inner[LK_CANVAS_WORD]); i < count; i++) {
        size_t cell = (size_t)(poses[i].y * CELLS / (float)canvas.height) * CELLS +
                      (size_t)(poses[i].x * CELLS / (float)canvas.width);
        features[cell] += matched[i] || poses[i].size * scale > LEAST_SIZE;
        matches[cell] += matched[i];
    }
    coverage found = {0};
    coverage whole = {0};
    for (size_t cell = 0; cell < (size_t)CELLS * CELLS; cell++) {
        float weight = fminf((float)features[cell], BUSY);
        float share = (float)matches[cell] / fmaxf((float)features[cell], 1);
        found = (coverage){found.features + (float)matches[cell],
                           found.area + weight * fminf(ENOUGH_ONE_IN * share, 1)};
        whole = (coverage){whole.features + (float)features[cell], whole.area + weight};
    }
    return (coverage){found.features / whole.features, found.area / whole.area};
}

/* `step` is where a unit step across goes, and `areas` the ratio of the pictures' areas in one
 * plane. */
static uint32_t differences_of(const alignment *fit, const lk_pose *step, float areas) {
    bool is_level = fabsf(step->down) < 0.02F * fabsf(step->across);
    return (fit->mirrored ? LK_MIRRORED : 0U) |
           (is_level && (fit->mirrored || step->across > 0) ? 0U : LK_TURNED) |
           (fabsf(areas - 1) > 0.05F ? LK_CROPPED : 0U);
}

/* Pages and drawings of one template agree all over, and so do two pictures in one frame, which the
 * robust hash can tell apart while it can align them. A small inset may be a logo. That leaves a
 * turned or cropped photograph as the only match that needs no verification. */
static bool is_sure(const uint64_t *inner, coverage covered, uint32_t differences, float areas) {
    enum { MOST_FLATNESS = 64 };
    return lk_robust_read_flatness(inner) <= MOST_FLATNESS && covered.area >= 0.9F &&
           covered.features >= 0.3F && (differences & (LK_TURNED | LK_CROPPED)) != 0 &&
           areas > 0.2F && areas < 5;
}

lk_likeness lk_features_compare(const lk_feature_query *query, const uint64_t *reference) {
    enum { HALF_STRONG_INLIERS = 32, NEAREST = 8, DOUBTFUL_RANGE = 40 };
    alignment fit;
    lk_pose step;
    if (!align(query, reference, &fit) ||
        !lk_homography_map(&fit.homography,
                           &(lk_pose){fit.inliers[0].from.x, fit.inliers[0].from.y, 1, 1, 0},
                           &step)) {
        return (lk_likeness){.distance = LK_UNRELATED};
    }
    lk_canvas ours = lk_read_canvas(query->signature);
    lk_canvas theirs = lk_read_canvas(reference);
    float areas = step.size * step.size * (float)(ours.width * ours.height) /
                  (float)(theirs.width * theirs.height);
    const uint64_t *inner = areas < 1 ? query->signature : reference;
    coverage covered = areas < 1 ? coverage_of(inner, query->poses, fit.ours_match, step.size)
                                 : coverage_of(inner, fit.poses, fit.theirs_match, 1 / step.size);
    if (covered.area < LEAST_COVERED_AREA) {
        return (lk_likeness){.distance = LK_UNRELATED};
    }
    float weakness = 1 - covered.area * (float)fit.inlier_count /
                             (float)(fit.inlier_count + HALF_STRONG_INLIERS);
    lk_likeness likeness = {.differences = differences_of(&fit, &step, areas)};
    likeness.is_doubtful = !is_sure(inner, covered, likeness.differences, areas);
    likeness.distance = likeness.is_doubtful
                            ? LK_ROBUST_THRESHOLD + 1 + (uint32_t)(DOUBTFUL_RANGE * weakness)
                            : NEAREST + (uint32_t)((LK_ROBUST_THRESHOLD - NEAREST) * weakness);
    return likeness;
}
