#include "service/access/digest.h"

/* The EVP interface that replaces these calls allocates and locks for each digest. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/crypto.h>
#include <openssl/sha.h>

lk_digest lk_digest_of(const lk_digest *first, lk_bytes rest) {
    lk_digest digest;
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, first->bytes, sizeof first->bytes);
    SHA256_Update(&context, rest.data, rest.size);
    SHA256_Final(digest.bytes, &context);
    return digest;
}

bool lk_digest_equal(const lk_digest *left, const lk_digest *right) {
    return CRYPTO_memcmp(left->bytes, right->bytes, sizeof left->bytes) == 0;
}
