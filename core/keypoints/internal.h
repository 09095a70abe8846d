/* What the files of the keypoint algorithm share. */
#ifndef LOOKALIKE_KEYPOINTS_INTERNAL_H
#define LOOKALIKE_KEYPOINTS_INTERNAL_H

#include "hash/internal.h"
#include "keypoints/keypoints.h"

#include <endian.h>

/* Hashing a thumbnail takes no more, so it can be on the stack. */
enum { LK_THUMBNAIL_MEMORY = 320 * 1024 };

/* ---- The canvas (canvas.c) ---- */

/* The grey picture that features are found in, upright and at a standard size. */
typedef struct lk_canvas {
    const uint8_t *pixels;
    uint32_t width;
    uint32_t height;
} lk_canvas;

enum { LK_CANVAS_PIXELS = 448 * 448, LK_MAX_CANVAS_SIDE = 1024, LK_MOST_ENLARGING = 2 };

/* The shape of a picture's canvas. It has no pixels. */
lk_canvas lk_canvas_shape(const lk_frame *frame);

typedef struct lk_painter lk_painter;

size_t lk_painter_memory(const lk_frame *frame);

/* `memory` is aligned to 64 bytes, and holds the canvas at the end. */
lk_painter *lk_painter_begin(void *memory, const lk_frame *frame);

/* Takes a row of grey. */
void lk_painter_row(lk_painter *painter, const uint8_t *grey);

lk_canvas lk_painter_finish(lk_painter *painter);

/* ---- Detection (detect.c) ---- */

/* A blob of the scale space. */
typedef struct lk_blob {
    /* In the samples of its octave. */
    float x;
    float y;
    /* In levels from the first of its octave. */
    float level;
    /* The higher, the sooner it is kept. */
    float priority;
    uint32_t octave;
} lk_blob;

enum { LK_OCTAVE_LEVELS = 3, LK_MAX_OCTAVES = 5 };

typedef struct lk_scale_space {
    /* An octave has a level more at each end, to compare the others with. */
    lk_scale_level levels[LK_MAX_OCTAVES][LK_OCTAVE_LEVELS + 2];
    lk_blob *blobs;
    size_t blob_count;
} lk_scale_space;

size_t lk_scale_space_memory(const lk_canvas *canvas);

/* Builds it in `memory`, which is aligned to 64 bytes, and finds up to LK_MAX_FEATURES blobs. */
void lk_scale_space_build(lk_scale_space *space, const lk_canvas *canvas, void *memory);

/* ---- Features (features.c) ---- */

/* Writes the words of a signature that follow the robust hash's. */
void lk_write_features(const lk_canvas *canvas, const lk_scale_space *space, uint64_t *signature);

/* The readers accept any bits. */

static inline size_t lk_feature_count(uint64_t canvas_word) {
    size_t count = canvas_word & 0xffff;
    return count < LK_MAX_FEATURES ? count : LK_MAX_FEATURES;
}

/* A word of the signature whose rest a collection stores. */
static inline uint64_t lk_stored_word(const uint8_t *rest, size_t word) {
    uint64_t bits = 0;
    memcpy(&bits, rest + (word - LK_MAP_WORD) * sizeof bits, sizeof bits);
    return be64toh(bits);
}

lk_canvas lk_read_canvas(const uint64_t *signature);
lk_pose lk_read_pose(const uint64_t *signature, size_t feature);

/* Mirroring a patch inverts these bits of its descriptor, which include the first. */
#define LK_MIRRORED_BITS UINT64_C(0x8aa955554aaaaaaa)

enum { LK_FEATURE_KEY_BITS = 22, LK_WEAK_BITS = 3 };

/* A descriptor or its mirror image, whichever begins with 0, less that bit. Its key comes first. */
static inline uint64_t lk_canonical(uint64_t descriptor) {
    return (descriptor >> 63 ? descriptor ^ LK_MIRRORED_BITS : descriptor) << 1;
}

static inline uint32_t lk_feature_key(uint64_t canonical) {
    return (uint32_t)(canonical >> (64 - LK_FEATURE_KEY_BITS));
}

/* The descriptor with those of its weak bits inverted that `choice` has a bit for. */
uint64_t lk_read_variant(const uint64_t *signature, size_t feature, unsigned choice);

/* ---- Probes and votes (votes.c) ---- */

enum {
    LK_VARIANTS = 1 << LK_WEAK_BITS,
    LK_MAX_FEATURE_PROBES = LK_MAX_FEATURES * LK_VARIANTS,
    LK_PROBE_BUCKET_BITS = 13,
    LK_PROBE_BITMAP_BITS = 17,
    LK_NO_PROBE = UINT16_MAX,
};

/* Each variant of each feature of a query, in a chained hash table by key. */
typedef struct lk_feature_probes {
    size_t count;
    uint64_t canonical[LK_MAX_FEATURE_PROBES];
    /* A prefilter for the keys that it has. */
    uint64_t bitmap[(1 << LK_PROBE_BITMAP_BITS) / 64];
    uint16_t buckets[1 << LK_PROBE_BUCKET_BITS];
    /* A chain rises. */
    uint16_t next[LK_MAX_FEATURE_PROBES];
} lk_feature_probes;

void lk_feature_probes_fill(const uint64_t *signature, lk_feature_probes *probes);

/* The first probe with the key from `probe` on in its chain, or LK_NO_PROBE. */
static inline size_t lk_probe_with_key(const lk_feature_probes *probes, size_t probe,
                                       uint32_t key) {
    while (probe != LK_NO_PROBE && lk_feature_key(probes->canonical[probe]) != key) {
        probe = probes->next[probe];
    }
    return probe;
}

/* Fibonacci hashing. */
static inline uint32_t lk_spread_key(uint32_t key, int bits) {
    return key * 0x9e3779b1U >> (32 - bits);
}

/* Wrong for about one key in 30 that no probe has. */
static inline bool lk_may_be_probed(const lk_feature_probes *probes, uint32_t key) {
    uint32_t bit = lk_spread_key(key, LK_PROBE_BITMAP_BITS);
    return probes->bitmap[bit / 64] >> bit % 64 & 1;
}

static inline size_t lk_first_probe(const lk_feature_probes *probes, uint32_t key) {
    if (!lk_may_be_probed(probes, key)) {
        return LK_NO_PROBE;
    }
    return lk_probe_with_key(probes, probes->buckets[lk_spread_key(key, LK_PROBE_BUCKET_BITS)],
                             key);
}

extern const lk_key_scheme lk_feature_key_scheme;

lk_demand lk_features_vote(const lk_feature_probes *probes, const lk_view *view,
                           lk_signature_source source, uint64_t from, lk_ballot_box box);

/* ---- The geometric check (geometry.c) ---- */

typedef struct lk_feature_query {
    const uint64_t *signature;
    lk_feature_probes probes;
    lk_pose poses[LK_MAX_FEATURES];
} lk_feature_query;

/* The signature must outlast the query. */
void lk_feature_query_prepare(const uint64_t *signature, lk_feature_query *query);

/* Its strength grows with the pairs of features with one key that agree on a similarity transform,
 * and with how alike they are. `rest` is of a stored signature. */
lk_support lk_features_support(const lk_feature_query *query, const uint8_t *rest);

lk_likeness lk_features_compare(const lk_feature_query *query, const uint64_t *reference);

/* ---- Homographies (homography.c) ---- */

typedef struct lk_point {
    float x;
    float y;
} lk_point;

typedef struct lk_correspondence {
    lk_point from;
    lk_point to;
    float weight;
} lk_correspondence;

/* Row by row. */
typedef struct lk_homography {
    float terms[9];
} lk_homography;

/* Weighted least squares, in pixels. What the points leave open is as in a similarity transform
 * that does not mirror. False if they all lie in one place. */
bool lk_homography_fit(const lk_correspondence *pairs, size_t count, lk_homography *fitted);

/* Takes a pose's place and direction. False at or near the horizon. */
bool lk_homography_map(const lk_homography *homography, const lk_pose *pose, lk_pose *mapped);

#endif
