/* The keypoint algorithm, for the verifier. Its signature is the robust hash's, followed by local
 * features. docs/definitions/keypoints.md defines the terms. */
#ifndef LOOKALIKE_KEYPOINTS_KEYPOINTS_H
#define LOOKALIKE_KEYPOINTS_KEYPOINTS_H

#include "robust/robust.h"

enum {
    /* The canvas's width and height, and the number of features. */
    LK_CANVAS_WORD = LK_ROBUST_WORDS,
    /* For each feature: 64 bits, then 32, then 16. */
    LK_DESCRIPTOR_WORD = LK_CANVAS_WORD + 1,
    LK_POSE_WORD = LK_DESCRIPTOR_WORD + LK_MAX_FEATURES,
    LK_WEAK_WORD = LK_POSE_WORD + LK_MAX_FEATURES / 2,
    LK_KEYPOINT_WORDS = LK_WEAK_WORD + LK_MAX_FEATURES / 4,
};

/* Where one picture lies in another, by their features. */
typedef struct lk_keypoint_placement {
    /* Row by row. It takes (x, y, 1) of the first picture to the second, and may mirror. On each
     * axis a whole picture runs from 0 to 1. The third coordinate is positive where they match. */
    float homography[9];
    /* The features that agree with it. */
    uint32_t inliers;
} lk_keypoint_placement;

/* False if too few features agree on any placement. Accepts any bits, and does not allocate. */
bool lk_keypoints_place(const uint64_t *first, const uint64_t *second,
                        lk_keypoint_placement *placement);

#endif
