/* Operations on one channel of a picture: separable resampling, orientation, and the statistics
 * that tell a page from a photograph. */
#include "verify/internal.h"

#include "kernels/kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Rows are resampled across by transposing a band of this many, which stays in the cache. */
enum { BAND_ROWS = 64 };

/* About this many rows are enough to classify a picture. */
enum { SAMPLED_ROWS = 96 };

lk_channel lk_channel_shape(uint32_t width, uint32_t height, uint32_t halvings) {
    float cell = (float)(1U << halvings);
    return (lk_channel){.width = ((width - 1) >> halvings) + 1,
                        .height = ((height - 1) >> halvings) + 1,
                        .span = {(float)width / cell, (float)height / cell}};
}

bool lk_channel_allocate(lk_channel *channel, lk_status *status) {
    size_t size = lk_channel_size(channel);
    channel->pixels = malloc(size > 0 ? size : 1);
    return channel->pixels != NULL || lk_fail_memory(status);
}

static float weight_at(lk_resampling filter, double offset) {
    float t = fabsf((float)offset);
    if (filter == LK_BOX || filter == LK_NEAREST) {
        return offset > -0.5 && offset <= 0.5 ? 1 : 0;
    }
    if (filter == LK_TRIANGLE) {
        return t < 1 ? 1 - t : 0;
    }
    if (filter == LK_HAMMING) {
        /* Within 0.02 of the windowed sinc, and the same with every C library. */
        float bell = t < 1 ? 1 - t * t : 0;
        return bell * bell * bell * (0.3F + 0.7F * bell);
    }
    if (t < 1) {
        return (1.5F * t - 2.5F) * t * t + 1;
    }
    return t < 2 ? ((2.5F - 0.5F * t) * t - 4) * t + 2 : 0;
}

/* Rounds the running total, so that the weights add up exactly however many there are. */
static void fill_weights(lk_resampling filter, double first, double step, size_t count, float *sums,
                         int16_t *weights) {
    float total = 0;
    for (size_t i = 0; i < count; i++) {
        sums[i] = total += weight_at(filter, (first + (double)i) * step);
    }
    float scale = total > 0 ? (1 << LK_TAP_BITS) / total : 0;
    int32_t given = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t due = i + 1 < count ? (int32_t)(sums[i] * scale + 0.5F) : 1 << LK_TAP_BITS;
        weights[i] = (int16_t)(due - given);
        given = due;
    }
}

/* Returns the memory that the taps point into, or NULL. `ratio` is inputs per output. */
static void *make_taps(lk_resampling filter, size_t inputs, size_t outputs, double ratio,
                       lk_taps *taps) {
    double stretch = ratio > 1 && filter != LK_NEAREST ? ratio : 1;
    double reach = stretch * (filter == LK_CUBIC ? 2 : filter < LK_BOX ? 1 : 0.5);
    /* A box filter has a hard edge, so it needs a tap for an input that rounding moves across
     * it. */
    size_t count = (size_t)ceil(2 * reach) + (filter == LK_BOX);
    count = count < inputs ? count : inputs;
    uint32_t *starts =
        malloc(outputs * (sizeof(uint32_t) + count * sizeof(int16_t)) + count * sizeof(float));
    if (starts == NULL) {
        return NULL;
    }
    float *sums = (float *)(starts + outputs);
    int16_t *weights = (int16_t *)(sums + count);
    for (size_t i = 0; i < outputs; i++) {
        double centre = ((double)i + 0.5) * ratio - 0.5;
        centre = centre < (double)(inputs - 1) ? centre : (double)(inputs - 1);
        size_t start = centre < reach ? 0 : (size_t)(centre - reach) + (filter != LK_BOX);
        starts[i] = (uint32_t)(start + count <= inputs ? start : inputs - count);
        fill_weights(filter, starts[i] - centre, 1 / stretch, count, sums, weights + i * count);
    }
    *taps = (lk_taps){outputs, count, starts, weights};
    return starts;
}

static void resample_bands(const lk_channel *from, const lk_taps *across, const lk_taps *down,
                           uint8_t *band, uint8_t *turned, const lk_channel *to) {
    const lk_kernels *kernels = lk_kernels_brief();
    /* The kernels are slow on a band of few rows, so the last two share what is left. */
    for (size_t y = 0, rows = 0; y < to->height; y += rows) {
        size_t left = to->height - y;
        rows = left <= BAND_ROWS          ? left
               : left < 3 * BAND_ROWS / 2 ? left - BAND_ROWS / 2
                                          : BAND_ROWS;
        lk_taps part = {rows, down->tap_count, down->starts + y,
                        down->weights + y * down->tap_count};
        kernels->blend_rows(from->pixels, from->width, &part, band);
        kernels->transpose_pixels(band, from->width, rows, turned);
        kernels->blend_rows(turned, rows, across, band);
        kernels->transpose_pixels(band, rows, to->width, to->pixels + y * to->width);
    }
}

bool lk_channel_resample(const lk_channel *from, lk_resampling filter, const lk_channel *to,
                         lk_status *status) {
    lk_taps across;
    lk_taps down;
    void *across_memory =
        make_taps(filter, from->width, to->width, (double)from->span[0] / to->span[0], &across);
    void *down_memory =
        make_taps(filter, from->height, to->height, (double)from->span[1] / to->span[1], &down);
    size_t band_size = (size_t)BAND_ROWS * (from->width > to->width ? from->width : to->width);
    uint8_t *bands = malloc(2 * band_size);
    bool ready = across_memory != NULL && down_memory != NULL && bands != NULL;
    if (ready) {
        resample_bands(from, &across, &down, bands, bands + band_size, to);
    }
    free(bands);
    free(down_memory);
    free(across_memory);
    return ready || lk_fail_memory(status);
}

bool lk_channel_halve(const lk_channel *from, lk_channel *half, lk_status *status) {
    *half = lk_half_shape(from);
    if (!lk_channel_allocate(half, status)) {
        return false;
    }
    const lk_kernels *kernels = lk_kernels_brief();
    for (size_t y = 0; y < from->height; y += 2) {
        const uint8_t *upper = from->pixels + y * from->width;
        kernels->halve_rows(upper, y + 1 < from->height ? upper + from->width : upper, from->width,
                            half->pixels + y / 2 * half->width);
    }
    return true;
}

static void reverse(uint8_t *pixels, size_t count) {
    for (size_t i = 0; i < count / 2; i++) {
        uint8_t kept = pixels[i];
        pixels[i] = pixels[count - 1 - i];
        pixels[count - 1 - i] = kept;
    }
}

bool lk_channel_turn(lk_channel *channel, lk_orientation orientation, lk_status *status) {
    if (orientation.mirror_top_bottom) {
        reverse(channel->pixels, lk_channel_size(channel));
    }
    if (orientation.mirror_left_right != orientation.mirror_top_bottom) {
        for (size_t y = 0; y < channel->height; y++) {
            reverse(channel->pixels + y * channel->width, channel->width);
        }
    }
    if (!orientation.transpose) {
        return true;
    }
    lk_channel turned = {
        NULL, channel->height, channel->width, {channel->span[1], channel->span[0]}};
    if (!lk_channel_allocate(&turned, status)) {
        return false;
    }
    lk_kernels_brief()->transpose_pixels(channel->pixels, channel->width, channel->height,
                                         turned.pixels);
    free(channel->pixels);
    *channel = turned;
    return true;
}

int lk_furthest_from(const lk_channel *channel, uint8_t plain) {
    uint8_t least = plain;
    uint8_t most = plain;
    const uint8_t *pixels = channel->pixels;
    size_t count = pixels != NULL ? lk_channel_size(channel) : 0;
    for (size_t at = 0; at < count; at++) {
        least = pixels[at] < least ? pixels[at] : least;
        most = pixels[at] > most ? pixels[at] : most;
    }
    return most - plain > plain - least ? most - plain : plain - least;
}

bool lk_shows_colour(const lk_channel *channels) {
    enum { UNSEEN_CHROMA = 9 };
    return lk_furthest_from(&channels[LK_BLUE], LK_NEUTRAL) > UNSEEN_CHROMA ||
           lk_furthest_from(&channels[LK_RED], LK_NEUTRAL) > UNSEEN_CHROMA;
}

/* Samples runs of pixels along the rows. In a photograph, most of what is not blank is soft. */
bool lk_is_page(const lk_channel *luma) {
    enum { RUN = 16, BLANK_RANGE = 4, HARD_RANGE = 64 };
    size_t runs = 0;
    size_t blank = 0;
    size_t hard = 0;
    for (size_t y = 0; y < luma->height; y += (luma->height / SAMPLED_ROWS) | 1) {
        for (size_t x = 0; x + RUN <= luma->width; x += RUN, runs++) {
            const uint8_t *run = luma->pixels + y * luma->width + x;
            uint8_t least = UINT8_MAX;
            uint8_t most = 0;
            for (size_t i = 0; i < RUN; i++) {
                least = run[i] < least ? run[i] : least;
                most = run[i] > most ? run[i] : most;
            }
            blank += most - least <= BLANK_RANGE;
            hard += most - least >= HARD_RANGE;
        }
    }
    return 5 * blank >= 2 * runs && 3 * hard >= runs - blank && hard > 0;
}

uint8_t lk_flatness(const lk_channel *luma) {
    enum { NEAR_BACKGROUND = 6 };
    uint32_t foreground = 0;
    uint32_t flat = 0;
    uint8_t background = luma->pixels[0];
    size_t width = luma->width;
    for (size_t y = 0; y + 1 < luma->height; y += (luma->height / SAMPLED_ROWS) | 1) {
        const uint8_t *row = luma->pixels + y * width;
        /* A row's counts fit 16 bits, and narrow sums vectorise well. */
        uint16_t row_foreground = 0;
        uint16_t row_flat = 0;
        for (size_t x = 0; x + 1 < width; x++) {
            uint8_t counts = lk_apart(row[x], background) > NEAR_BACKGROUND;
            uint8_t steps = lk_apart(row[x + 1], row[x]) | lk_apart(row[x + width], row[x]);
            row_foreground += counts;
            row_flat += (uint8_t)(counts & (steps <= 1));
        }
        foreground += row_foreground;
        flat += row_flat;
    }
    return (uint8_t)(foreground > 0 ? UINT64_C(100) * flat / foreground : 100);
}
