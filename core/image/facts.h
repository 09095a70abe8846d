/* How much an image file holds, read without decoding its pixels. It tells whether one copy of a
 * picture can be dropped for another. */
#ifndef LOOKALIKE_IMAGE_FACTS_H
#define LOOKALIKE_IMAGE_FACTS_H

#include <lookalike/image.h>

/* What one file may hold more of than another. */
typedef enum lk_holding {
    LK_HOLDS_PIXELS = 1 << 0,
    LK_HOLDS_FRAMES = 1 << 1,
    /* Channels, bits in a sample, colours that a palette has no room for, or a colour profile. */
    LK_HOLDS_COLOUR = 1 << 2,
    LK_HOLDS_ALPHA = 1 << 3,
    LK_HOLDS_QUALITY = 1 << 4,
    /* Tags about the picture. Those on how it is stored, such as its orientation, do not count. */
    LK_HOLDS_EXIF = 1 << 5,
    /* XMP, IPTC, comments and PNG text. */
    LK_HOLDS_TEXT = 1 << 6,
    /* A motion photo's video, a gain map, a depth map, layers, raw sensor data, an animation's
       timing. */
    LK_HOLDS_EXTRAS = 1 << 7,
} lk_holding;

typedef enum lk_coding {
    LK_LOSSLESS,
    LK_LOSSY_JPEG,
    LK_LOSSY_WEBP,
    /* Such as HEIC and AVIF. Its quality is unknown. */
    LK_LOSSY_OTHER,
} lk_coding;

/* Raised when the facts of some file change, since caches store them. */
enum { LK_FACTS_VERSION = 3 };

/* Beyond this, the remaining items share one digest. */
enum { LK_MAX_FACT_ITEMS = 192 };

/* It has no pointers and no padding. Its first lk_image_facts_size bytes may be stored. */
typedef struct lk_image_facts {
    /* Over all pages. An animation counts its canvas once. */
    uint64_t pixels;
    /* Frames or pages: 1 or more. */
    uint32_t frame_count;
    /* As stored: 1 for grey, 3 for colour, 4 for CMYK. A caller that knows that the picture shows
     * no colour may set it to 1. */
    uint8_t channels;
    /* In a sample, or in a sample of the palette. */
    uint8_t bits;
    /* In a pixel's index into its palette. 0 without one. */
    uint8_t palette_bits;
    /* Whether it can be transparent. */
    uint8_t alpha;
    /* An lk_coding. */
    uint8_t coding;
    /* Pixels that share a chroma sample: 1 for 4:4:4, 4 for 4:2:0. */
    uint8_t subsampling;
    /* Typical quantisation steps of luma and chroma, in 16ths of a level, so less is better. 0
     * unless the coding is JPEG or lossy WebP. */
    uint16_t steps[2];
    /* A JPEG's step for each term of its luma, row by row, up to 255. Otherwise 0. */
    uint8_t luma_steps[64];
    uint16_t item_count;
    /* A digest of each EXIF tag, text and extra, in ascending order. */
    uint32_t items[LK_MAX_FACT_ITEMS];
} lk_image_facts;

static inline size_t lk_image_facts_size(const lk_image_facts *facts) {
    return offsetof(lk_image_facts, items) + facts->item_count * sizeof *facts->items;
}

/* Fails where lk_image_probe does. */
bool lk_image_read_facts(lk_bytes file, lk_image_facts *facts, lk_status *status);

/* For two files of the same picture: the bits of lk_holding for all that `other` has, or may have,
 * and `kept` lacks. With 0, dropping `other` loses nothing. Unknown quality counts as lacking, so
 * settle equal bytes first. */
uint32_t lk_image_lacks(const lk_image_facts *kept, const lk_image_facts *other);

#endif
