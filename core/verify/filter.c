#include "verify/filter.h"

#include "verify/linear.h"

#include <math.h>

enum { TERMS = 4 };

static inline float clip(float value) {
    value = value < 0 ? 0 : value;
    return value > 255 ? 255 : value;
}

static inline lk_colour colour_of(float luma, float blue, float red) {
    blue -= LK_NEUTRAL;
    red -= LK_NEUTRAL;
    return (lk_colour){{clip(luma + 1.402F * red), clip(luma - 0.344F * blue - 0.714F * red),
                        clip(luma + 1.772F * blue)}};
}

static inline float luma_of(lk_colour colour) {
    return 0.299F * colour.samples[0] + 0.587F * colour.samples[1] + 0.114F * colour.samples[2];
}

static inline void fill_terms(float sample, float luma, float *terms) {
    terms[0] = 1;
    terms[1] = sample / 128 - 1;
    terms[2] = terms[1] * terms[1];
    terms[3] = (luma - sample) / 128;
}

static inline lk_colour filter_colour(const lk_colour_filter *filter, lk_colour colour) {
    float luma = luma_of(colour);
    LK_UNROLL
    for (size_t i = 0; i < 3; i++) {
        const float *factors = filter->terms[i];
        float terms[TERMS];
        fill_terms(colour.samples[i], luma, terms);
        colour.samples[i] = clip(colour.samples[i] + factors[0] + factors[1] * terms[1] +
                                 factors[2] * terms[2] + factors[3] * terms[3]);
    }
    return colour;
}

lk_colour lk_colour_of(float luma, float blue, float red) {
    return colour_of(luma, blue, red);
}

float lk_luma_of(lk_colour colour) {
    return luma_of(colour);
}

lk_colour lk_filter_colour(const lk_colour_filter *filter, lk_colour colour) {
    return filter_colour(filter, colour);
}

float lk_colour_distance(lk_colour first, lk_colour second) {
    float most = 0;
    for (size_t i = 0; i < 3; i++) {
        float size = fabsf(first.samples[i] - second.samples[i]);
        most = size > most ? size : most;
    }
    return most;
}

/* `scale` is the error at which a colour counts a quarter, or 0 to count all alike. */
static void refit(const lk_colour *from, const lk_colour *to, size_t count, float scale,
                  lk_colour_filter *filter) {
    lk_least_squares fits[3] = {0};
    for (size_t at = 0; at < count; at++) {
        float error =
            scale > 0 ? lk_colour_distance(filter_colour(filter, from[at]), to[at]) / scale : 0;
        float weight = 1 / ((1 + error * error) * (1 + error * error));
        for (size_t i = 0; i < 3; i++) {
            float own[TERMS];
            float target = to[at].samples[i];
            fill_terms(from[at].samples[i], luma_of(from[at]), own);
            lk_terms terms = {own[0], own[1], own[2], own[3]};
            /* A clipped sample only bounds the curve. */
            lk_least_squares_add(&fits[i], TERMS, &terms, target - from[at].samples[i],
                                 target > 251 || target < 3 ? weight / 20 : weight);
        }
    }
    for (size_t i = 0; i < 3; i++) {
        lk_least_squares_solve(&fits[i], TERMS, 1e-4F * (float)count, filter->terms[i]);
    }
}

lk_colour_filter lk_fit_filter(const lk_colour *from, const lk_colour *to, size_t count) {
    static const float SCALES[] = {0, 22, 11, 7};
    lk_colour_filter filter = {0};
    for (size_t i = 0; i < sizeof SCALES / sizeof *SCALES; i++) {
        refit(from, to, count, SCALES[i], &filter);
    }
    return filter;
}

float lk_filter_error(const lk_colour_filter *filter, const lk_colour *from, const lk_colour *to,
                      size_t count) {
    const float most_error = 20;
    float sum = 0;
    for (size_t at = 0; at < count; at++) {
        float error = lk_colour_distance(filter_colour(filter, from[at]), to[at]);
        sum += error < most_error ? error : most_error;
    }
    return sum / (float)count;
}

/* Chroma is doubled first, which leaves a loop that the compiler vectorises. */
static void filter_row(const lk_colour_filter *restrict filter, const uint8_t *blue,
                       const uint8_t *red, size_t width, uint8_t *restrict luma) {
    enum { RUN = 64 };
    for (size_t start = 0; start < width; start += RUN) {
        size_t count = width - start < RUN ? width - start : RUN;
        float chromas[2][RUN];
        for (size_t x = 0; x < count; x++) {
            size_t at = (start + x) / 2;
            chromas[0][x] = blue[at];
            chromas[1][x] = red[at];
        }
        for (size_t x = 0; x < count; x++) {
            lk_colour colour = colour_of(luma[start + x], chromas[0][x], chromas[1][x]);
            luma[start + x] = (uint8_t)(int32_t)(luma_of(filter_colour(filter, colour)) + 0.49F);
        }
    }
}

void lk_filter_luma(const lk_colour_filter *filter, const lk_channel *channels) {
    size_t width = channels[LK_LUMA].width;
    for (size_t y = 0; y < channels[LK_LUMA].height; y++) {
        uint8_t *luma = channels[LK_LUMA].pixels + y * width;
        const uint8_t *blue = channels[LK_BLUE].pixels + y / 2 * channels[LK_BLUE].width;
        const uint8_t *red = channels[LK_RED].pixels + y / 2 * channels[LK_RED].width;
        filter_row(filter, blue, red, width, luma);
    }
}
