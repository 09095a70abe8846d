/* Tells formats apart by their first bytes. */
#ifndef LOOKALIKE_IMAGE_FORMATS_H
#define LOOKALIKE_IMAGE_FORMATS_H

#include "image/decoder.h"
#include "image/survey.h"

typedef struct lk_format {
    const char *name;
    /* NULL if this program cannot decode it. */
    bool (*read)(lk_decoder *decoder);
    /* Reads the frames after the first (frames.h). NULL if the format has none. */
    bool (*read_rest)(lk_decoder *decoder);
    /* Fills in the facts (survey.h). False if the file may hold something that they do not show. */
    bool (*describe)(lk_survey *survey);
    /* What a build needs in order to read it, if anything would help. */
    const char *library;
    /* A file is of this format if it starts with the magic, if any, and passes the test, if any. */
    const char *magic;
    size_t magic_size;
    bool (*test)(lk_bytes start);
} lk_format;

/* NULL if the file is not a picture. */
const lk_format *lk_format_of(lk_bytes file);

/* Says what the file is instead, and returns false. */
bool lk_fail_not_image(lk_bytes file, lk_status *status);

bool lk_is_bmp(lk_bytes start);
bool lk_is_pnm(lk_bytes start);

bool lk_read_avif(lk_decoder *decoder);
bool lk_read_bmp(lk_decoder *decoder);
bool lk_read_gif(lk_decoder *decoder);
bool lk_read_heic(lk_decoder *decoder);
bool lk_read_jpeg(lk_decoder *decoder);
bool lk_read_png(lk_decoder *decoder);
bool lk_read_pnm(lk_decoder *decoder);
bool lk_read_tiff(lk_decoder *decoder);
bool lk_read_webp(lk_decoder *decoder);

bool lk_read_avif_rest(lk_decoder *decoder);
bool lk_read_gif_rest(lk_decoder *decoder);
bool lk_read_heic_rest(lk_decoder *decoder);
bool lk_read_jpeg_rest(lk_decoder *decoder);
bool lk_read_png_rest(lk_decoder *decoder);
bool lk_read_pnm_rest(lk_decoder *decoder);
bool lk_read_tiff_rest(lk_decoder *decoder);
bool lk_read_webp_rest(lk_decoder *decoder);

bool lk_describe_bmp(lk_survey *survey);
bool lk_describe_gif(lk_survey *survey);
bool lk_describe_heif(lk_survey *survey);
bool lk_describe_jpeg(lk_survey *survey);
bool lk_describe_png(lk_survey *survey);
bool lk_describe_pnm(lk_survey *survey);
bool lk_describe_tiff(lk_survey *survey);
bool lk_describe_webp(lk_survey *survey);

#endif
