/* Perceptual hashes of thumbnails. */
#ifndef LOOKALIKE_HASH_H
#define LOOKALIKE_HASH_H

#include <stdint.h>

/* A thumbnail is 64 x 64 grey pixels, one byte each, row by row. */
enum { LK_THUMBNAIL_BYTES = 4096 };

/* The pHash that Python's imagehash gives; printed as "%016" PRIx64, it has the same digits. */
uint64_t lk_phash(const uint8_t *thumbnail);

/* How much detail a thumbnail has, 0 to 100. */
uint32_t lk_quality(const uint8_t *thumbnail);

#endif
