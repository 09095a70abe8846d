/* The verifier, for the parts of the library that hold many pictures.
 *
 * A sketch is a coarse level of a few kilobytes, followed by fine levels. The coarse level alone
 * ranks candidates and rejects most wrong ones, and is all that a thumbnail has.
 * docs/definitions/verification.md defines the method and the format. */
#ifndef LOOKALIKE_VERIFY_VERIFY_H
#define LOOKALIKE_VERIFY_VERIFY_H

#include "base/base.h"
#include "image/task.h"

#include <lookalike/verify.h>

enum { LK_COARSE_SIDE = 64, LK_COARSE_CHROMA_SIDE = 16, LK_MAX_COARSE_BYTES = 4672 };

/* Raised whenever a pair's grade can change, so that cached grades are not used. */
enum { LK_VERIFIER_VERSION = 4 };

/* ---- Sketches ---- */

/* Checks the framing of a sketch that came from outside. Its fine levels are not decoded. */
bool lk_sketch_check(lk_bytes sketch, lk_status *status);

/* The coarse level: the start of a checked sketch, at most LK_MAX_COARSE_BYTES of it. */
lk_bytes lk_sketch_coarse(lk_bytes sketch);

/* lk_sketch_check for a coarse level that is read alone. */
bool lk_coarse_is_valid(lk_bytes coarse);

/* ---- Subjects ---- */

/* Fetches the fine levels, which are the rest of a sketch. They must outlast the subject. */
typedef struct lk_fine_source {
    bool (*fetch)(void *context, lk_bytes *fine, lk_status *status);
    void *context;
} lk_fine_source;

/* A picture that is open for verification. It caches what comparisons decode, so one thread at a
 * time uses it, and a query is opened once for all its candidates. It may be moved. A zeroed one
 * may be closed. Only core/verify reads the fields. */
typedef struct lk_subject {
    uint32_t width;
    uint32_t height;
    uint32_t frame_count;
    uint32_t flags;
    /* The coarse level. `chroma` is NULL for a grey picture, and `digest` where it is unknown. */
    const uint8_t *luma;
    const uint8_t *chroma;
    const uint8_t *digest;
    lk_bytes fine;
    size_t fine_size;
    lk_fine_source source;
    struct lk_subject_memory *memory;
} lk_subject;

/* These three borrow what they are given until the subject is closed, and do not allocate. The
 * sketch or its coarse level must have been checked. */
void lk_subject_of_thumbnail(lk_subject *subject, const uint8_t *pixels);
void lk_subject_of_sketch(lk_subject *subject, lk_bytes sketch);
void lk_subject_of_coarse(lk_subject *subject, lk_bytes coarse, lk_fine_source source);

/* These two decode, and borrow nothing. `digest` is the file's SHA-256, or NULL to have it worked
 * out. The subject holds about two bytes for each pixel of a frame: 8 MB at most for a photograph,
 * and 64 MB for a very large page. On failure there is nothing to close. */
bool lk_subject_of_image(lk_subject *subject, lk_bytes file, const uint8_t *digest,
                         const lk_image_limits *limits, lk_status *status);
bool lk_subject_of_raster(lk_subject *subject, const lk_raster *raster, lk_status *status);

/* They decode an image file, and one channel of a sketch. */
extern const lk_decode_task lk_subject_task;
extern const lk_decode_task lk_channel_task;

/* Frees what it holds, and zeroes it. */
void lk_subject_close(lk_subject *subject);

/* Appends the subject's sketch, or only its coarse level for ranking. */
bool lk_subject_sketch(lk_subject *subject, lk_buffer *sketch, lk_status *status);
bool lk_subject_coarse(const lk_subject *subject, lk_buffer *coarse, lk_status *status);

/* Whether it shows any colour, in whatever format it was stored. */
bool lk_subject_has_colour(const lk_subject *subject);

/* ---- Comparing ---- */

typedef struct lk_coarse_match {
    /* Ranks candidates: the least is the likeliest copy. It means nothing on its own. */
    uint32_t distance;
    /* If false, lk_verify would not grade the two the same. */
    bool may_be_same;
    /* Both are at most 64 pixels a side, at one scale, and on white: pages, products or icons, of
     * which distinct ones can differ by no more than a codec's noise. */
    bool are_tiny_graphics;
} lk_coarse_match;

/* Compares the coarse levels without aligning them, in about 0.2 us once they are in the CPU's
 * cache. */
lk_coarse_match lk_compare_coarse(const lk_subject *first, const lk_subject *second);

/* Whether the two are the same picture. It is lk_verify without the expensive part, which tells
 * edited from similar. */
bool lk_verify_same(lk_subject *first, lk_subject *second, bool *same, lk_status *status);

bool lk_are_thumbnails(const lk_subject *first, const lk_subject *second);

/* Grades two thumbnails as lk_verify does, in a few microseconds. Returns false if they are not the
 * same and the grade needs lk_verify, which takes a few hundred. */
bool lk_verify_thumbnails(lk_subject *first, lk_subject *second, lk_comparison *comparison);

/* Grades the two. A fine level that cannot be decoded counts as a difference, so verifying fails
 * only for lack of memory or when a fetch does. */
bool lk_verify(lk_subject *first, lk_subject *second, lk_comparison *comparison, lk_status *status);

/* The two pictures' keypoint signatures. One that is NULL is made from the pixels, if it is needed,
 * which takes about a millisecond. */
typedef struct lk_keypoint_pair {
    const uint64_t *signatures[2];
} lk_keypoint_pair;

/* Pictures are verified as displayed, so compatible hashes, which ignore orientation, are left out.
 */
static inline lk_keypoint_pair lk_keypoint_pair_of(const uint64_t *first, const uint64_t *second,
                                                   bool are_compatible) {
    return are_compatible ? (lk_keypoint_pair){0} : (lk_keypoint_pair){{first, second}};
}

/* As lk_verify, but also aligns the two by their keypoints, unless `keypoints` is NULL. */
bool lk_verify_with_keypoints(lk_subject *first, lk_subject *second,
                              const lk_keypoint_pair *keypoints, lk_comparison *comparison,
                              lk_status *status);

#endif
