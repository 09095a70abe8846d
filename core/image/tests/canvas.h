/* Decodes into memory, so that tests can look at the pixels. */
#ifndef LOOKALIKE_IMAGE_TESTS_CANVAS_H
#define LOOKALIKE_IMAGE_TESTS_CANVAS_H

#include "image/image.h"

typedef struct canvas {
    lk_frame frame;
    /* The rows as they were pushed. NULL after a failure; the caller frees them. */
    uint8_t *pixels;
    lk_image_info info;
    lk_status status;
} canvas;

/* Asks for colour at full size. Aborts if a decoder pushes the wrong number of rows. */
lk_reducer canvas_reducer(void);

canvas canvas_decode(lk_bytes file, lk_decoding decoding, const lk_image_limits *limits);

/* A sample of the picture as it is displayed. Grey answers for every channel. */
int canvas_sample(const canvas *picture, uint32_t x, uint32_t y, uint32_t channel);

/* For fuzzers: decodes both ways, and aborts if the answers break the interface's promises. */
void canvas_exercise(lk_bytes file);

#endif
