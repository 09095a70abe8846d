#ifndef LOOKALIKE_SERVICE_ACCESS_DIGEST_H
#define LOOKALIKE_SERVICE_ACCESS_DIGEST_H

#include <lookalike/bytes.h>

typedef struct lk_digest {
    uint8_t bytes[32];
} lk_digest;

/* The SHA-256 of `first` and then `rest`. */
lk_digest lk_digest_of(const lk_digest *first, lk_bytes rest);

/* Takes the same time wherever they differ. */
bool lk_digest_equal(const lk_digest *left, const lk_digest *right);

#endif
