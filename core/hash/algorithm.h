/* All that the rest of the library knows about a way of hashing pictures. */
#ifndef LOOKALIKE_HASH_ALGORITHM_H
#define LOOKALIKE_HASH_ALGORITHM_H

#include "image/image.h"
#include "index/index.h"

#include <lookalike/request.h>

enum { LK_MAX_SIGNATURE_WORDS = 128 };

/* The `result` of an algorithm's reducer. */
typedef struct lk_reduction {
    uint64_t *signature;
    uint32_t quality;
    /* For a reducer with `wants_whole_size`: the picture whose rows may come reduced. Zeroed where
     * they cannot. */
    lk_image_info whole;
} lk_reduction;

/* A signature is what is printed, exported and stored: 64-bit words, the first digits first. It
 * begins with the codes that it has as a reference. */
typedef struct lk_algorithm {
    lk_algorithm_id id;
    const char *name;
    /* Stored with each collection. A version's bits never change. */
    uint32_t version;
    size_t signature_words;
    lk_shape shape;
    uint32_t default_threshold;
    /* About how long reduce_thumbnail takes. */
    uint64_t thumbnail_ns;
    void (*reduce_thumbnail)(const uint8_t *pixels, uint64_t *signature);
    lk_reducer reduce_image;
    bool wants_whole_size;
    /* Fills in the shape's `query_codes`. NULL if the signature begins with them. */
    void (*query_codes)(const uint64_t *signature, uint64_t *codes);
    /* The measured chance that two unlike photographs are within `threshold` of each other. */
    double (*pair_chance)(uint32_t threshold);
} lk_algorithm;

extern const lk_algorithm lk_phash_algorithm;
extern const lk_algorithm lk_pdq_algorithm;

/* Takes an lk_algorithm_id, or 0 for the default. */
const lk_algorithm *lk_algorithm_find(uint32_t id, lk_status *status);

#endif
