/* What the readers of the image formats share. */
#ifndef LOOKALIKE_IMAGE_INTERNAL_H
#define LOOKALIKE_IMAGE_INTERNAL_H

#include "image/image.h"

#include <lookalike/bytes.h>

/* ---- TIFF directories (exif.c) ---- */

/* Image file directories: the lists of tags that TIFF, EXIF and MPF are made of. */

typedef struct lk_directory {
    /* From the TIFF header on, which is where offsets count from. */
    lk_bytes tiff;
    bool big_endian;
    /* BigTIFF. */
    bool wide;
    uint64_t at;
    /* The entries that lie within `tiff`: none if the directory is missing. */
    uint64_t count;
    /* Whether all of it lies within `tiff`. If so, `next` is the next one's place, or 0. */
    bool whole;
    uint64_t next;
} lk_directory;

typedef enum lk_tag_type {
    LK_TAG_SHORT = 3,
    LK_TAG_LONG = 4,
    LK_TAG_RATIONAL = 5,
    LK_TAG_SIGNED_RATIONAL = 10,
} lk_tag_type;

typedef struct lk_tag {
    uint32_t id;
    uint32_t type;
    /* Of one number. A rational is two numbers. */
    uint32_t number_bytes;
    bool big_endian;
    /* Empty if the tag is missing, of an unknown type, or lies past the end. */
    lk_bytes value;
} lk_tag;

lk_directory lk_directory_first(lk_bytes tiff);

/* The same for an EXIF block, with or without its "Exif" prefix. */
lk_directory lk_directory_of_exif(lk_bytes exif);

/* Another directory of the same file. */
lk_directory lk_directory_at(const lk_directory *other, uint64_t at);

lk_tag lk_directory_tag(const lk_directory *directory, uint64_t index);
lk_tag lk_directory_find(const lk_directory *directory, uint32_t id);

/* 0 if the tag has no such number. */
uint64_t lk_tag_number(lk_tag tag, size_t index);

/* Whether a TIFF file holds a camera's sensor data, as DNG, NEF and ARW files do. */
bool lk_is_raw_tiff(lk_bytes file);

/* ---- Pixel conversion (pixels.c) ---- */

/* Turns a row as a file stores it into the grey or RGB bytes that a reducer takes. */

typedef enum lk_colours { LK_GREY, LK_PALETTE, LK_RGB, LK_CMYK } lk_colours;
typedef enum lk_alpha { LK_OPAQUE, LK_STRAIGHT_ALPHA, LK_PREMULTIPLIED_ALPHA } lk_alpha;

typedef struct lk_palette {
    /* Red, green, blue and alpha. */
    uint8_t entries[256][4];
} lk_palette;

typedef struct lk_pixel_layout {
    lk_colours colours;
    /* In a pixel: the colours, then alpha if there is one, then any that are ignored. */
    uint32_t samples;
    /* 1, 2, 4, 8, 12, 16, 32 or 64 in a sample. Those that split bytes start at the high bit. */
    uint32_t bits;
    lk_number number;
    bool big_endian;
    /* The colours run backwards: 0 is white in grey, and full ink in CMYK. */
    bool inverted;
    /* Not with CMYK. */
    lk_alpha alpha;
    const lk_palette *palette;
} lk_pixel_layout;

/* The values of black and white in deep samples. Zeroed, it is the whole range of their type, or 0
 * to 1 for floats. */
typedef struct lk_scale {
    double black;
    double white;
} lk_scale;

/* What the deep samples so far have spanned. It includes 0. */
typedef struct lk_range {
    double least;
    double most;
    /* Of floats: how many are above 0, and how many of those are far above 1. */
    uint64_t lit;
    uint64_t overexposed;
} lk_range;

/* Sums over the pixels so far, in which an opaque pixel weighs 255. */
typedef struct lk_coverage {
    uint64_t whole;
    uint64_t visible;
    uint64_t light;
} lk_coverage;

typedef struct lk_converter {
    lk_pixel_layout layout;
    uint32_t width;
    /* Of the rows that come out: 1 or 3. */
    uint32_t channels;
    bool displayed;
    bool clear_entries;
    /* The grey that shows through transparency. */
    uint8_t background;
    lk_coverage coverage;
    lk_scale scale;
    lk_range range;
    /* The last row's opacity, a byte in every `alpha_step`, if it was flattened. */
    const uint8_t *alpha;
    size_t alpha_step;
} lk_converter;

/* Makes every entry opaque black. */
void lk_palette_reset(lk_palette *palette);

/* The layout of plain bytes: 1 sample for grey, 2 with alpha, 3 for RGB, 4 with alpha. */
lk_pixel_layout lk_byte_layout(uint32_t samples);

size_t lk_row_bytes(const lk_pixel_layout *layout, uint32_t width);

/* Borrows the layout's palette. */
lk_converter lk_converter_of(const lk_pixel_layout *layout, uint32_t width, bool displayed,
                             uint8_t background, lk_scale scale);

size_t lk_converter_scratch_bytes(const lk_converter *converter);

/* Returns `row` itself if it needs no change, and otherwise a place in `scratch`. */
const uint8_t *lk_convert_row(lk_converter *converter, const uint8_t *row, uint8_t *scratch);

/* ---- Deep samples (range.c) ---- */

/* Writes a byte for each sample of a row whose samples have 16 bits or more, and widens the
 * converter's range. */
void lk_narrow_row(lk_converter *converter, const uint8_t *row, uint8_t *out);

/* The scale that suits the rows so far. */
lk_scale lk_fitting_scale(const lk_converter *converter);

/* ---- The decoder (decoder.c) ---- */

/* What the formats share. A format's reader calls lk_decoder_admit, then lk_decoder_begin, then
 * lk_decoder_push for each row, and returns false as soon as anything does. */

typedef struct lk_decoder {
    lk_bytes file;
    /* If not NULL, it stands in for the file. */
    const lk_raster *raster;
    bool displayed;
    /* Of a damaged picture: how many of the last rows were made up. */
    uint32_t missing_rows;
    lk_image_limits limits;
    /* NULL when only the header is wanted. */
    const lk_reducer *reducer;
    void *result;
    lk_status *status;
    lk_image_info info;
    /* The reader's own memory, from lk_decoder_begin on. Aligned to 64 bytes, not initialised. */
    uint8_t *workspace;

    /* The rest is not for readers. */
    bool admitted;
    uint8_t background;
    lk_scale scale;
    lk_frame frame;
    /* The frame as the reducer gets it. */
    lk_frame reduced;
    lk_converter converter;
    uint32_t rows_pushed;
    size_t bytes_taken;
    uint8_t *memory;
    size_t memory_bytes;
    uint8_t *reducer_memory;
    uint8_t *scratch;
    /* The whole picture, if it must be turned before the reducer sees it. */
    uint8_t *held;
    /* Only where every frame is wanted. */
    bool (*more)(void *result);
    /* Reads `file` by its format. It takes the decoder. */
    bool (*read_file)(void *context);
    uint32_t frame_count;
    uint64_t pixels_left;
    bool stopped;
} lk_decoder;

/* The rows that a reader will push, and what producing them costs. */
typedef struct lk_decode_plan {
    uint32_t width;
    uint32_t height;
    lk_pixel_layout layout;
    /* Pillow turns pictures of this format, so compatible decoding does too. */
    bool always_turned;
    uint64_t workspace_bytes;
    /* The most that the codec's library will allocate. */
    uint64_t library_bytes;
} lk_decode_plan;

/* Checks the size at which the picture is stored. Also returns false, but leaves the status alone,
 * when only the header is wanted. */
bool lk_decoder_admit(lk_decoder *decoder, uint32_t width, uint32_t height,
                      lk_orientation orientation);

/* Waits for the budget, and sets `workspace`. lk_decoder_begin does it where a reader has not. */
bool lk_decoder_reserve(lk_decoder *decoder, const lk_decode_plan *plan);

/* For work that must be done before there is a plan. lk_decoder_release must follow it. */
bool lk_decoder_reserve_library(lk_decoder *decoder, uint64_t bytes);

bool lk_decoder_begin(lk_decoder *decoder, const lk_decode_plan *plan);

void lk_decoder_push(lk_decoder *decoder, const uint8_t *row);

/* Pushes every row of a picture that lies in memory. */
void lk_decoder_push_all(lk_decoder *decoder, const uint8_t *rows, size_t stride);

/* Takes one frame through the reducer. `read` is a reader, and is called again if the frame needs
 * another scale or background. The memory is kept, for frames of the same plan, until
 * lk_decoder_release. */
bool lk_decoder_reduce(lk_decoder *decoder, bool (*read)(void *context), void *context);
void lk_decoder_release(lk_decoder *decoder);

/* Each of these fills the status and returns false. */
bool lk_decoder_cut_short(lk_decoder *decoder);
__attribute__((format(printf, 2, 3))) bool lk_decoder_corrupt(lk_decoder *decoder,
                                                              const char *format, ...);
/* For a valid file that uses a part of its format that we do not read. */
__attribute__((format(printf, 2, 3))) bool lk_decoder_unsupported(lk_decoder *decoder,
                                                                  const char *format, ...);
bool lk_decoder_lacks(lk_decoder *decoder, const char *library);

/* ---- Further frames (frames.c) ---- */

/* The frames and pages after a file's first. A format's `read_rest` hands each of them to one of
 * these functions, stops as soon as one returns false, and returns whether none was left. */

/* `read` does what a format's reader does for a first page, and may be called twice. */
bool lk_frames_add_page(lk_decoder *decoder, bool (*read)(void *context), void *context);

/* For a page that is an image file of its own, inside the decoder's. */
bool lk_frames_add_file(lk_decoder *decoder, lk_bytes file);

/* What becomes of a patch's rectangle before the next patch is drawn. */
typedef enum lk_disposal { LK_DISPOSE_KEEP, LK_DISPOSE_CLEAR, LK_DISPOSE_RESTORE } lk_disposal;

/* The rectangle of the canvas that one frame draws. */
typedef struct lk_patch {
    uint32_t left;
    uint32_t top;
    uint32_t width;
    uint32_t height;
    /* Whether the canvas shows through its transparent pixels. */
    bool blends;
    lk_disposal disposal;
} lk_patch;

typedef struct lk_animation {
    /* The reader sets these before lk_animation_begin. */
    uint32_t width;
    uint32_t height;
    uint64_t workspace_bytes;
    uint64_t library_bytes;
    /* The first patch makes the frame that has been decoded already, so it is only drawn. */
    bool repeats_first;

    /* Where the reader puts a patch: rows of straight RGBA with no gaps, at most a canvas. */
    uint8_t *pixels;
    uint8_t *workspace;

    /* The rest is not for readers. */
    lk_decoder *decoder;
    lk_decode_plan plan;
    uint8_t *canvas;
    uint8_t *saved;
    lk_patch last;
} lk_animation;

/* Waits for the budget. The canvas starts transparent. */
bool lk_animation_begin(lk_animation *animation, lk_decoder *decoder);

/* A reader checks this before it decodes a patch. */
bool lk_animation_fits(const lk_animation *animation, const lk_patch *patch);

bool lk_animation_add(lk_animation *animation, const lk_patch *patch);

/* ---- Facts (facts.c) ---- */

/* A survey collects a file's facts while its format's `describe` walks it. The header has been
 * probed, and the facts start as those of one lossless, opaque frame of 8-bit colour. */

typedef struct lk_survey {
    lk_bytes file;
    lk_image_facts *facts;

    /* The rest is not for formats. Tags may point at the same bytes, so their reading is bounded.
     */
    uint64_t bytes_left;
    uint64_t overflow;
    uint64_t timing;
} lk_survey;

lk_survey lk_survey_begin(lk_bytes file, const lk_image_info *info, lk_image_facts *facts);

/* `complete` is false if the file may hold something that the facts do not show. */
void lk_survey_finish(lk_survey *survey, bool complete);

/* `colours` are red, green and blue. Call it for each palette; the largest is recorded. */
void lk_survey_palette(lk_survey *survey, lk_bytes colours, size_t entry_bytes);

/* With or without its "Exif" prefix. */
void lk_survey_exif(lk_survey *survey, lk_bytes exif);

/* The tags of a TIFF page, and of the EXIF and GPS directories that it points to. */
void lk_survey_tags(lk_survey *survey, const lk_directory *directory);

/* XMP, IPTC or a comment. */
void lk_survey_text(lk_survey *survey, lk_bytes text);

/* An ICC profile, or its start. */
void lk_survey_profile(lk_survey *survey, lk_bytes profile);

void lk_survey_extra(lk_survey *survey, lk_bytes extra);

/* Called for each frame of an animation, in order. */
void lk_survey_delay(lk_survey *survey, uint32_t milliseconds);

/* Whatever follows the picture, which ends at `end`. */
void lk_survey_trailer(lk_survey *survey, uint64_t end);

/* `step` is in levels of an orthonormal transform, as JPEG's are. `plane` is 0 for luma. */
void lk_survey_step(lk_survey *survey, size_t plane, double step);

/* ---- The formats ---- */

/* Each format's entries in the table of image.c. */

bool lk_is_bmp(lk_bytes start);
bool lk_is_pnm(lk_bytes start);

/* Each is called once, and returns whether the library is installed. */
bool lk_load_heif(void);
bool lk_load_jpeg2000(void);
bool lk_load_jxl(void);
bool lk_load_raw(void);
bool lk_load_tiff(void);

/* For a JPEG file inside the decoder's, which says how to turn it. */
bool lk_read_jpeg_inside(lk_decoder *decoder, lk_bytes jpeg, lk_orientation orientation);

bool lk_read_avif(lk_decoder *decoder);
bool lk_read_bmp(lk_decoder *decoder);
bool lk_read_gif(lk_decoder *decoder);
bool lk_read_heic(lk_decoder *decoder);
bool lk_read_jpeg(lk_decoder *decoder);
bool lk_read_jpeg2000(lk_decoder *decoder);
bool lk_read_jxl(lk_decoder *decoder);
bool lk_read_png(lk_decoder *decoder);
bool lk_read_pnm(lk_decoder *decoder);
bool lk_read_raw(lk_decoder *decoder);
bool lk_read_tiff(lk_decoder *decoder);
bool lk_read_webp(lk_decoder *decoder);

bool lk_read_avif_rest(lk_decoder *decoder);
bool lk_read_gif_rest(lk_decoder *decoder);
bool lk_read_heic_rest(lk_decoder *decoder);
bool lk_read_jpeg_rest(lk_decoder *decoder);
bool lk_read_jpeg2000_rest(lk_decoder *decoder);
bool lk_read_jxl_rest(lk_decoder *decoder);
bool lk_read_png_rest(lk_decoder *decoder);
bool lk_read_pnm_rest(lk_decoder *decoder);
bool lk_read_raw_rest(lk_decoder *decoder);
bool lk_read_tiff_rest(lk_decoder *decoder);
bool lk_read_webp_rest(lk_decoder *decoder);

bool lk_describe_bmp(lk_survey *survey);
bool lk_describe_gif(lk_survey *survey);
bool lk_describe_heif(lk_survey *survey);
bool lk_describe_jpeg(lk_survey *survey);
bool lk_describe_jpeg2000(lk_survey *survey);
bool lk_describe_jxl(lk_survey *survey);
bool lk_describe_png(lk_survey *survey);
bool lk_describe_pnm(lk_survey *survey);
bool lk_describe_raw(lk_survey *survey);
bool lk_describe_tiff(lk_survey *survey);
bool lk_describe_webp(lk_survey *survey);

#endif
