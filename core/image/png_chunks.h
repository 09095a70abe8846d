/* Walks a PNG file's chunks. libpng would not see one that follows the pixels until too late. */
#ifndef LOOKALIKE_IMAGE_PNG_CHUNKS_H
#define LOOKALIKE_IMAGE_PNG_CHUNKS_H

#include <lookalike/bytes.h>

enum { LK_PNG_SIGNATURE_BYTES = 8, LK_PNG_CHUNK_OVERHEAD = 12 };

/* Zeroed, it stands before the first chunk. */
typedef struct lk_png_chunk {
    /* The type lies in the 4 bytes before, and the checksum in the 4 after. */
    lk_bytes body;
    size_t end;
} lk_png_chunk;

/* False after IEND, and where the file ends inside a chunk. */
bool lk_png_next(lk_bytes file, lk_png_chunk *chunk);

bool lk_png_is(const lk_png_chunk *chunk, const char *type);

/* The body of the first chunk of a type. Its `data` is NULL if there is none. */
lk_bytes lk_png_find(lk_bytes file, const char *type);

/* An APNG's default picture counts even where it is no part of the animation. */
uint32_t lk_png_count_frames(lk_bytes file);

#endif
