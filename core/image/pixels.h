/* Turns a row as a file stores it into the grey or RGB bytes that a reducer takes. */
#ifndef LOOKALIKE_IMAGE_PIXELS_H
#define LOOKALIKE_IMAGE_PIXELS_H

#include <lookalike/bytes.h>

typedef enum lk_colours { LK_GREY, LK_PALETTE, LK_RGB, LK_CMYK } lk_colours;
typedef enum lk_alpha { LK_OPAQUE, LK_STRAIGHT_ALPHA, LK_PREMULTIPLIED_ALPHA } lk_alpha;
typedef enum lk_number { LK_UNSIGNED, LK_SIGNED, LK_FLOAT } lk_number;

typedef struct lk_palette {
    /* Red, green, blue and alpha. */
    uint8_t entries[256][4];
} lk_palette;

typedef struct lk_layout {
    lk_colours colours;
    /* In a pixel: the colours, then alpha if there is one, then any that are ignored. */
    uint32_t samples;
    /* 1, 2, 4, 8, 12, 16 or 32 in a sample. Those that split bytes start at the high bit. */
    uint32_t bits;
    lk_number number;
    bool big_endian;
    /* The colours run backwards: 0 is white in grey, and full ink in CMYK. */
    bool inverted;
    /* Not with CMYK. */
    lk_alpha alpha;
    const lk_palette *palette;
} lk_layout;

/* Sums over the pixels so far, in which an opaque pixel weighs 255. */
typedef struct lk_coverage {
    uint64_t whole;
    uint64_t visible;
    uint64_t light;
} lk_coverage;

typedef struct lk_converter {
    lk_layout layout;
    uint32_t width;
    /* Of the rows that come out: 1 or 3. */
    uint32_t channels;
    bool displayed;
    bool clear_entries;
    /* The grey that shows through transparency. */
    uint8_t ground;
    lk_coverage coverage;
    /* The last row's opacity, a byte in every `alpha_step`, if it was flattened. */
    const uint8_t *alpha;
    size_t alpha_step;
} lk_converter;

/* Makes every entry opaque black. */
void lk_palette_reset(lk_palette *palette);

/* The layout of plain bytes: 1 sample for grey, 2 with alpha, 3 for RGB, 4 with alpha. */
lk_layout lk_byte_layout(uint32_t samples);

size_t lk_row_bytes(const lk_layout *layout, uint32_t width);

/* Borrows the layout's palette. */
lk_converter lk_converter_of(const lk_layout *layout, uint32_t width, bool displayed,
                             uint8_t ground);

size_t lk_converter_scratch_bytes(const lk_converter *converter);

/* Returns `row` itself if it needs no change, and otherwise a place in `scratch`. */
const uint8_t *lk_convert_row(lk_converter *converter, const uint8_t *row, uint8_t *scratch);

#endif
