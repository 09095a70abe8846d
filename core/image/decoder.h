/* What the formats share. A format's reader calls lk_decoder_admit, then lk_decoder_begin, then
 * lk_decoder_push for each row, and returns false as soon as anything does. */
#ifndef LOOKALIKE_IMAGE_DECODER_H
#define LOOKALIKE_IMAGE_DECODER_H

#include "image/orientation.h"
#include "image/pixels.h"

typedef struct lk_decoder {
    lk_bytes file;
    /* If not NULL, it stands in for the file. */
    const lk_raster *raster;
    bool displayed;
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
    uint8_t ground;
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
    uint32_t frame_count;
    uint64_t pixels_left;
    bool stopped;
} lk_decoder;

/* The rows that a reader will push, and what producing them costs. */
typedef struct lk_plan {
    uint32_t width;
    uint32_t height;
    lk_layout layout;
    /* Pillow turns pictures of this format, so compatible decoding does too. */
    bool always_turned;
    uint64_t workspace_bytes;
    /* The most that the codec's library will allocate. */
    uint64_t library_bytes;
} lk_plan;

/* The reader of a decoder that has a raster. */
bool lk_read_raster(lk_decoder *decoder);

/* Checks the size at which the picture is stored. Also returns false, but leaves the status alone,
 * when only the header is wanted. */
bool lk_decoder_admit(lk_decoder *decoder, uint32_t width, uint32_t height,
                      lk_orientation orientation);

/* Waits for the budget, and sets `workspace`. lk_decoder_begin does it where a reader has not. */
bool lk_decoder_reserve(lk_decoder *decoder, const lk_plan *plan);

bool lk_decoder_begin(lk_decoder *decoder, const lk_plan *plan);

void lk_decoder_push(lk_decoder *decoder, const uint8_t *row);

/* Pushes every row of a picture that lies in memory. */
void lk_decoder_push_all(lk_decoder *decoder, const uint8_t *rows, size_t stride);

/* Takes one frame through the reducer. `read` is a reader, and is called again if the frame needs
 * another ground. The memory is kept, for frames of the same plan, until lk_decoder_release. */
bool lk_decoder_reduce(lk_decoder *decoder, bool (*read)(void *context), void *context);
void lk_decoder_release(lk_decoder *decoder);

/* Calls the reader of the file's format. `context` is the decoder. */
bool lk_decoder_read_file(void *context);

/* Each of these fills the status and returns false. */
bool lk_decoder_cut_short(lk_decoder *decoder);
__attribute__((format(printf, 2, 3))) bool lk_decoder_corrupt(lk_decoder *decoder,
                                                              const char *format, ...);
/* For a sound file that uses a part of its format that we do not read. */
__attribute__((format(printf, 2, 3))) bool lk_decoder_unsupported(lk_decoder *decoder,
                                                                  const char *format, ...);
bool lk_decoder_lacks(lk_decoder *decoder, const char *library);

#endif
