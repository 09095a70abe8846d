/* The change of colour that a filter makes to a whole picture: brightness, contrast, gamma, tint
 * and saturation. Each of red, green and blue gains a quadratic in itself, and a share of the luma.
 */
#ifndef LOOKALIKE_VERIFY_FILTER_H
#define LOOKALIKE_VERIFY_FILTER_H

#include "verify/channel.h"

/* Red, green and blue, from 0 to 255. */
typedef struct lk_colour {
    float samples[3];
} lk_colour;

/* Zeroed, it changes nothing. */
typedef struct lk_colour_filter {
    float terms[3][4];
} lk_colour_filter;

lk_colour lk_colour_of(float luma, float blue, float red);
float lk_luma_of(lk_colour colour);

/* The greatest difference in any of the three. */
float lk_colour_distance(lk_colour first, lk_colour second);

/* Fits the filter that takes most of the colours `from` to those of `to`, by iteratively reweighted
 * least squares. */
lk_colour_filter lk_fit_filter(const lk_colour *from, const lk_colour *to, size_t count);

/* The mean distance that it leaves, with each capped so that a caption counts little. */
float lk_filter_error(const lk_colour_filter *filter, const lk_colour *from, const lk_colour *to,
                      size_t count);

lk_colour lk_filter_colour(const lk_colour_filter *filter, lk_colour colour);

/* Replaces the luma of three channels, with chroma at half size, by that of the filtered picture.
 */
void lk_filter_luma(const lk_colour_filter *filter, const lk_channel *channels);

#endif
