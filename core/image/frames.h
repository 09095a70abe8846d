/* The frames and pages after a file's first. A format's `read_rest` hands each of them to one of
 * these functions, stops as soon as one returns false, and returns whether none was left. */
#ifndef LOOKALIKE_IMAGE_FRAMES_H
#define LOOKALIKE_IMAGE_FRAMES_H

#include "image/decoder.h"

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
    lk_plan plan;
    uint8_t *canvas;
    uint8_t *saved;
    lk_patch last;
} lk_animation;

/* Waits for the budget. The canvas starts transparent. */
bool lk_animation_begin(lk_animation *animation, lk_decoder *decoder);

/* A reader checks this before it decodes a patch. */
bool lk_animation_fits(const lk_animation *animation, const lk_patch *patch);

bool lk_animation_add(lk_animation *animation, const lk_patch *patch);

#endif
