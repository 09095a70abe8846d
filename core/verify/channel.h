/* One channel of a picture, a byte a pixel, and what is done to one at a time. */
#ifndef LOOKALIKE_VERIFY_CHANNEL_H
#define LOOKALIKE_VERIFY_CHANNEL_H

#include "image/image.h"

enum { LK_LUMA, LK_BLUE, LK_RED, LK_ALPHA, LK_CHANNELS, LK_COLOUR_CHANNELS = LK_ALPHA };

/* The chroma of grey, and the alpha of what is opaque. */
enum { LK_NEUTRAL = 128, LK_SOLID = 255 };

typedef struct lk_channel {
    uint8_t *pixels;
    uint32_t width;
    uint32_t height;
    /* How many pixels the picture spans, across and down. Halving an odd side leaves a last pixel
     * that it only partly covers. */
    float span[2];
} lk_channel;

/* The shape of a picture that has been halved so many times. It has no pixels yet. */
lk_channel lk_channel_shape(uint32_t width, uint32_t height, uint32_t halvings);

static inline size_t lk_channel_size(const lk_channel *channel) {
    return (size_t)channel->width * channel->height;
}

/* Gives it pixels, not initialised, which the caller frees. */
bool lk_channel_allocate(lk_channel *channel, lk_status *status);

/* The filters that programs resize with. The cubic is Catmull-Rom's, which Lanczos's is near.
 * Hamming's is near OpenCV's linear and area filters. */
typedef enum lk_resampling { LK_CUBIC, LK_TRIANGLE, LK_HAMMING, LK_BOX, LK_NEAREST } lk_resampling;

/* Fills the pixels of `to`. */
bool lk_channel_resample(const lk_channel *from, lk_resampling filter, const lk_channel *to,
                         lk_status *status);

/* Turns a channel that owns its pixels. */
bool lk_channel_turn(lk_channel *channel, lk_orientation orientation, lk_status *status);

/* How far any pixel is from `plain`: 0 if there are none. */
int lk_furthest_from(const lk_channel *channel, uint8_t plain);

/* Whether a picture's channels have more chroma than codecs add to grey. */
bool lk_shows_colour(const lk_channel *channels);

/* Whether it is mostly blank, with hard edges: a page, a screen or a drawing. */
bool lk_is_page(const lk_channel *luma);

/* Of the pixels that are unlike the first, the percentage within 1 of the next across and down. */
uint8_t lk_flatness(const lk_channel *luma);

#endif
