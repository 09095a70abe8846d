/* What other parts use to hash pictures, besides the algorithms of algorithm.h. */
#ifndef LOOKALIKE_HASH_HASH_H
#define LOOKALIKE_HASH_HASH_H

#include "hash/algorithm.h"
#include "image/task.h"

#include <lookalike/hash.h>

/* ---- Signatures ---- */

/* A hash has three forms. Search works on its signature, which is 64-bit words. It is stored and
 * passed between parts as bytes. It is hex only on the wire, in text and in the public results. */

enum { LK_MAX_HASH_BYTES = LK_MAX_SIGNATURE_WORDS * 8 };

static inline bool lk_picture_is_hash(lk_picture picture) {
    return picture.form == LK_PICTURE_HASH || picture.form == LK_PICTURE_HASH_BYTES;
}

/* Checks a caller's choice: an lk_decoding, or 0 for the default. Returns 0 if it is unknown. */
lk_decoding lk_decoding_find(uint32_t decoding, lk_status *status);

/* Checks the picture, and hashes or parses it. `decoding` and `limits` matter only to an image
 * file. `quality` may be NULL, and so may `info`, which only a file fills. */
bool lk_signature_of(const lk_algorithm *algorithm, lk_picture picture, lk_decoding decoding,
                     const lk_image_limits *limits, uint64_t *signature, uint32_t *quality,
                     lk_image_info *info, lk_status *status);

/* The same for an image file, which it also describes. `info` may be NULL too. */
bool lk_signature_of_image(const lk_algorithm *algorithm, lk_bytes file, lk_decoding decoding,
                           const lk_image_limits *limits, uint64_t *signature, uint32_t *quality,
                           lk_image_info *info, lk_status *status);

/* The same for pixels, which get the hash of a lossless file of them. */
bool lk_signature_of_raster(const lk_algorithm *algorithm, const lk_raster *raster,
                            lk_decoding decoding, uint64_t *signature, uint32_t *quality,
                            lk_status *status);

/* Writes 16 lower-case digits for each word, with no terminator. */
void lk_signature_to_hex(const uint64_t *signature, size_t words, uint8_t *hex);

/* The bytes that the hex spells, 8 for each word. */
void lk_signature_to_bytes(const uint64_t *signature, size_t words, uint8_t *bytes);
void lk_signature_from_bytes(const uint8_t *bytes, size_t words, uint64_t *signature);

/* ---- Hashing without a collection ---- */

/* An lk_hashed whose hash is still bytes. */
typedef struct lk_binary_hash {
    uint8_t bytes[LK_MAX_HASH_BYTES];
    size_t size;
    uint32_t quality;
    lk_image_info image;
} lk_binary_hash;

/* These two are lk_hash_picture and lk_hash_first_detail, without the conversion to hex. */
bool lk_binary_hash_picture(const lk_hash_options *options, lk_picture picture,
                            lk_binary_hash *hash, lk_status *status);
bool lk_binary_hash_first_detail(const lk_hash_options *options, lk_bytes file,
                                 lk_binary_hash *hash, lk_status *status);

extern const lk_decode_task lk_signature_task;
extern const lk_decode_task lk_detail_signature_task;

/* ---- The middle ---- */

typedef struct lk_square {
    uint32_t left;
    uint32_t top;
    uint32_t side;
} lk_square;

/* What the usual training transform keeps of a picture: the centred square of 7/8 of its shorter
 * side. Of a long picture, such as a receipt, that is too little to match the whole one's hash. */
lk_square lk_middle_of(uint32_t width, uint32_t height);

/* The robust hashes of a file and of its middle, whatever algorithm the options name. */
bool lk_binary_hash_with_middle(const lk_hash_options *options, lk_bytes file,
                                lk_binary_hash *whole, lk_binary_hash *middle, lk_status *status);

extern const lk_decode_task lk_middle_signature_task;

/* ---- Area averaging ---- */

/* Reduces rows to a grey square by area: each output is the rounded mean of the part of the picture
 * that it covers, in integers. A picture smaller than the square is stretched by the same rule. */

typedef struct lk_shrinker lk_shrinker;

/* `side` is 64 or 128. The answer is a multiple of 64. */
size_t lk_shrinker_memory(const lk_frame *frame, size_t side);

/* `memory` is aligned to 64 bytes. */
lk_shrinker *lk_shrinker_begin(void *memory, const lk_frame *frame, size_t side);

/* Takes a row with the frame's channels. */
void lk_shrinker_row(lk_shrinker *shrinker, const uint8_t *pixels);

/* Writes side x side pixels, the way up that the picture is displayed. */
void lk_shrinker_finish(lk_shrinker *shrinker, uint8_t *square);

#endif
