/* How much detail and colour two copies of a picture really show. Their headers cannot tell: a copy
 * that was enlarged, or saved again at a higher quality, claims more than its original.
 *
 * Each copy is predicted from the other, by the filters that programs resize with, and compared in
 * DCT terms. One that was made from the other differs from that by its own quantisation alone. */
#ifndef LOOKALIKE_DEDUPE_DETAIL_H
#define LOOKALIKE_DEDUPE_DETAIL_H

#include "image/facts.h"
#include "image/image.h"

/* Raised when a measure changes, since the cache stores them. */
enum { LK_DETAIL_VERSION = 3 };

/* The first frame of a file, as it is stored. */
typedef struct lk_luma {
    /* The caller frees these. */
    uint8_t *pixels;
    lk_frame frame;
    /* How far saving it can have moved each DCT term of a block, in levels. */
    float noise[64];
    /* As in lk_detail. */
    float colour;
    /* Of the pixels of all frames, if all could be decoded. */
    uint32_t checksum;
    bool is_whole;
} lk_luma;

typedef struct lk_detail {
    /* About the bits that an 8 x 8 block of its luma needs. Blur and quantisation lower it. */
    float bits;
    /* The same of the other copy, at this one's size. */
    float others_bits;
    /* The bits of its terms that the other does not predict, as a share of `bits`. */
    float unexplained;
    /* The same, of only those that are stronger than predicted. */
    float surplus;
    /* The standard deviation of its chroma, in levels. A tint alone has little. */
    float colour;
    /* Whether the two have equal pixels in every frame, at 8 bits a sample. */
    uint32_t is_equal;
} lk_detail;

bool lk_luma_decode(lk_bytes file, const lk_image_facts *facts, const lk_image_limits *limits,
                    lk_luma *luma, lk_status *status);

/* Measures `own` against `other`. With `is_turned`, that may also be mirrored or turned. */
bool lk_measure_detail(const lk_luma *own, const lk_luma *other, bool is_turned, lk_detail *detail,
                       lk_status *status);

#endif
