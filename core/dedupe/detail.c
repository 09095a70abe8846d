#include "dedupe/detail.h"

#include "verify/channel.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Blocks lie on JPEG's grid, where the terms that a JPEG has lost are zero. */
enum { SIDE = 8, MOST_BLOCKS = 32768 };

/* DCT terms well below this, in levels, count for nothing: rounding and dither make them. */
static const float FAINT = 4;

typedef struct measuring {
    /* That the picture is to be measured at. */
    double pixels;
    bool with_colour;
    lk_detail *detail;
    lk_status *status;
    bool is_measured;
} measuring;

typedef struct gathering {
    lk_frame frame;
    bool with_colour;
    uint32_t rows;
    /* Of blue and of red, less the luma. */
    int64_t sums[2];
    int64_t squares;
    uint8_t luma[];
} gathering;

/* Takes the DCT down the columns, and transposes the result. */
static void transform(const float cosines[SIDE][SIDE], float block[SIDE][SIDE]) {
    float terms[SIDE][SIDE] = {{0}};
    for (size_t term = 0; term < SIDE; term++) {
        for (size_t y = 0; y < SIDE; y++) {
            for (size_t x = 0; x < SIDE; x++) {
                terms[term][x] += cosines[term][y] * block[y][x];
            }
        }
    }
    for (size_t at = 0; at < SIDE * SIDE; at++) {
        block[at % SIDE][at / SIDE] = terms[at / SIDE][at % SIDE];
    }
}

static double bits_of_block(const float cosines[SIDE][SIDE], const uint8_t *pixels, size_t stride) {
    float block[SIDE][SIDE];
    for (size_t y = 0; y < SIDE; y++) {
        for (size_t x = 0; x < SIDE; x++) {
            block[y][x] = (float)pixels[y * stride + x] / FAINT;
        }
    }
    transform(cosines, block);
    transform(cosines, block);
    block[0][0] = 0;
    /* The terms share a bounded energy, which keeps this below 2^640. */
    double product = 1;
    for (size_t at = 0; at < SIDE * SIDE; at++) {
        product *= 1 + block[at / SIDE][at % SIDE] * block[at / SIDE][at % SIDE];
    }
    return log2(product) / 2;
}

static float bits_of(const lk_channel *luma) {
    float cosines[SIDE][SIDE];
    for (size_t term = 0; term < SIDE; term++) {
        for (size_t x = 0; x < SIDE; x++) {
            cosines[term][x] = (float)(cos(M_PI * (double)((2 * x + 1) * term) / (2 * SIDE)) *
                                       sqrt((term == 0 ? 1.0 : 2.0) / SIDE));
        }
    }
    size_t across = luma->width / SIDE;
    size_t count = across * (luma->height / SIDE);
    double bits = 0;
    size_t measured = 0;
    for (size_t at = 0; at < count; at += count / MOST_BLOCKS + 1, measured++) {
        const uint8_t *corner = luma->pixels + (at / across * luma->width + at % across) * SIDE;
        bits += bits_of_block(cosines, corner, luma->width);
    }
    return measured > 0 ? (float)(bits / (double)measured) : 0;
}

static size_t memory_of(const lk_frame *frame) {
    return sizeof(gathering) + (size_t)frame->width * frame->height;
}

static void begin(void *memory, const lk_frame *frame, void *result) {
    *(gathering *)memory =
        (gathering){.frame = *frame, .with_colour = ((const measuring *)result)->with_colour};
}

static void take_row(void *memory, const uint8_t *pixels) {
    gathering *gathered = memory;
    size_t width = gathered->frame.width;
    uint8_t *luma = gathered->luma + gathered->rows++ * width;
    if (gathered->frame.channels == 1) {
        memcpy(luma, pixels, width);
        return;
    }
    for (size_t x = 0; x < width; x++) {
        const uint8_t *pixel = pixels + 3 * x;
        luma[x] = (uint8_t)((77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2] + 128) >> 8);
    }
    for (size_t x = 0; gathered->with_colour && x < width; x++) {
        int64_t blue = pixels[3 * x + 2] - luma[x];
        int64_t red = pixels[3 * x] - luma[x];
        gathered->sums[0] += blue;
        gathered->sums[1] += red;
        gathered->squares += blue * blue + red * red;
    }
}

/* The smaller copy is the one allocation, and only lasts this call. */
static void finish(void *memory, void *result) {
    gathering *gathered = memory;
    measuring *wanted = result;
    lk_channel luma = lk_channel_shape(gathered->frame.width, gathered->frame.height, 0);
    luma.pixels = gathered->luma;
    double count = (double)lk_channel_size(&luma);
    double blue = (double)gathered->sums[0] / count;
    double red = (double)gathered->sums[1] / count;
    wanted->detail->colour =
        (float)sqrt(fmax((double)gathered->squares / count - blue * blue - red * red, 0));
    double scale = fmin(sqrt(wanted->pixels / count), 1);
    lk_channel small = lk_channel_shape((uint32_t)fmax(round(luma.width * scale), 1),
                                        (uint32_t)fmax(round(luma.height * scale), 1), 0);
    bool is_smaller = lk_channel_size(&small) < lk_channel_size(&luma);
    wanted->is_measured =
        !is_smaller || (lk_channel_allocate(&small, wanted->status) &&
                        lk_channel_resample(&luma, LK_CUBIC, &small, wanted->status));
    if (wanted->is_measured) {
        wanted->detail->bits = bits_of(is_smaller ? &small : &luma);
    }
    free(small.pixels);
}

bool lk_measure_detail(lk_bytes file, const lk_image_limits *limits, double scale, bool with_colour,
                       lk_detail *detail, lk_status *status) {
    lk_image_info info;
    if (!lk_image_probe(file, &info, status)) {
        return false;
    }
    measuring wanted = {.pixels = scale * scale * info.width * info.height,
                        .with_colour = with_colour,
                        .detail = detail,
                        .status = status};
    /* A JPEG is decoded at twice the size that is needed, since that reduction blurs. */
    lk_reducer reducer = {.least_side = (uint32_t)(2 * scale * fmin(info.width, info.height)) + 1,
                          .wants_colour = with_colour,
                          .memory = memory_of,
                          .begin = begin,
                          .row = take_row,
                          .finish = finish};
    return lk_image_decode(file, LK_DECODING_DISPLAYED, limits, &reducer, &wanted, NULL, status) &&
           wanted.is_measured;
}
