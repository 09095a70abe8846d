/* What a subject holds, and how it is written as a sketch. */
#ifndef LOOKALIKE_VERIFY_SUBJECT_H
#define LOOKALIKE_VERIFY_SUBJECT_H

#include "verify/channel.h"
#include "verify/verify.h"

enum {
    LK_COARSE_CELLS = LK_COARSE_SIDE * LK_COARSE_SIDE,
    LK_COARSE_CHROMA_CELLS = LK_COARSE_CHROMA_SIDE * LK_COARSE_CHROMA_SIDE,
    LK_MAX_FINE_BYTES = LK_MAX_SKETCH_BYTES - LK_MAX_COARSE_BYTES,
    /* Of the luma of one fine level, and of all that a sketch has. */
    LK_MAX_LEVEL_PIXELS = 36000000,
    LK_MAX_SKETCH_PIXELS = 500000000,
};

/* Bits of a subject's flags. They are stored. */
enum {
    LK_HAS_CHROMA = 1,
    LK_HAS_DIGEST = 2,
    LK_SHOWS_COLOUR = 4,
    /* Some frame has no fine level. */
    LK_PARTIAL = 8,
    LK_HAS_ALPHA = 16,
    /* Its file had at most 256 colours. */
    LK_FROM_PALETTE = 32,
};

/* One frame or page in detail. */
typedef struct lk_fine_level {
    /* Of the frame itself. Its luma and alpha have been halved `halvings` times, and its chroma
     * once more. */
    uint32_t width;
    uint32_t height;
    uint32_t halvings;
    /* Of its luma, before any quantiser. A thumbnail's are not worked out. */
    bool is_page;
    uint8_t flatness;
    bool is_from_palette;
    /* The quantiser's finest step, if it has been through a sketch, and otherwise 0. */
    uint32_t step;
    /* Transparency is flattened on white. A grey picture has no chroma pixels, an opaque one no
     * alpha, and one that could not be decoded none at all. */
    lk_channel channels[LK_CHANNELS];
    bool owns_pixels;
} lk_fine_level;

typedef struct lk_subject_memory {
    lk_fine_level first;
    /* The same as a sketch would hold it, once a comparison has needed that. */
    lk_fine_level quantised;
    /* For a subject that was decoded from its picture: the coarse level, and the frames after the
     * first as a sketch holds them. */
    bool from_picture;
    lk_buffer later_frames;
    uint8_t digest[32];
    uint8_t chroma[2 * LK_COARSE_CHROMA_CELLS];
    uint8_t luma[LK_COARSE_CELLS];
} lk_subject_memory;

/* Whether the coarse level is the whole picture. */
static inline bool lk_is_thumbnail(const lk_subject *subject) {
    return subject->width == LK_COARSE_SIDE && subject->height == LK_COARSE_SIDE &&
           subject->frame_count == 1 && subject->chroma == NULL && !(subject->flags & LK_HAS_ALPHA);
}

static inline bool lk_has_channel(const lk_fine_level *level, size_t index) {
    return level->channels[index].pixels != NULL;
}

static inline bool lk_is_thumbnail_level(const lk_fine_level *level) {
    return level->width == LK_COARSE_SIDE && level->height == LK_COARSE_SIDE &&
           level->halvings == 0 && !lk_has_channel(level, LK_BLUE);
}

/* Sets the level's size and its channels' shapes, and leaves their pixels alone. */
void lk_fine_level_shape(lk_fine_level *level, uint32_t width, uint32_t height, uint32_t halvings);
void lk_fine_level_release(lk_fine_level *level);

/* Appends a level as a sketch holds it. */
bool lk_fine_level_write(const lk_fine_level *level, bool is_first, lk_buffer *fine,
                         lk_status *status);

/* Decodes the level that `fine` begins with, and moves past it. A damaged or missing one has no
 * pixels. */
bool lk_fine_level_read(lk_bytes *fine, lk_fine_level *level, lk_status *status);

/* The first frame, borrowed from the subject. Where there is no sound fine level it is the coarse
 * one, and the subject becomes LK_PARTIAL unless it is a thumbnail. */
bool lk_subject_first_frame(lk_subject *subject, lk_fine_level *level, lk_status *status);

/* The same for a subject that was decoded from its picture, but through a quantiser of this step.
 */
bool lk_subject_quantised_frame(lk_subject *subject, uint32_t step, lk_fine_level *level,
                                lk_status *status);

/* The other frames, for lk_fine_level_read. lk_subject_first_frame must have been called. */
lk_bytes lk_subject_later_frames(const lk_subject *subject);

#endif
