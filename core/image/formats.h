/* Tells formats apart by their first bytes. */
#ifndef LOOKALIKE_IMAGE_FORMATS_H
#define LOOKALIKE_IMAGE_FORMATS_H

#include "image/decoder.h"

typedef struct lk_format {
    const char *name;
    /* NULL if this program cannot decode it. */
    bool (*read)(lk_decoder *decoder);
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

#endif
