/* Hashing for callers that have no collection. */
#include "hash/signature.h"

_Static_assert(LK_MAX_SIGNATURE_WORDS * 16 <= LK_MAX_HASH_DIGITS, "a hash must fit in lk_hashed");

bool lk_algorithm_describe(uint32_t algorithm, lk_algorithm_info *info, lk_status *status) {
    const lk_algorithm *found = lk_algorithm_find(algorithm, status);
    if (found == NULL) {
        return false;
    }
    *info = (lk_algorithm_info){.name = found->name,
                                .version = found->version,
                                .digits = found->signature_words * 16,
                                .default_threshold = found->default_threshold};
    return true;
}

bool lk_hash_picture(const lk_hash_options *options, lk_picture picture, lk_hashed *hashed,
                     lk_status *status) {
    const lk_algorithm *algorithm = lk_algorithm_find(options->algorithm, status);
    if (algorithm == NULL) {
        return false;
    }
    if (options->decoding > LK_DECODING_COMPATIBLE) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_decoding",
                       "decoding %d is unknown; use DECODING_DISPLAYED or DECODING_COMPATIBLE",
                       (int)options->decoding);
    }
    lk_decoding decoding = options->decoding != 0 ? options->decoding : LK_DECODING_DISPLAYED;
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    hashed->image = (lk_image_info){0};
    bool made = picture.form == LK_PICTURE_IMAGE
                    ? lk_signature_of_image(algorithm, picture.bytes, decoding, &options->limits,
                                            signature, &hashed->quality, &hashed->image, status)
                    : lk_signature_of(algorithm, picture, decoding, &options->limits, signature,
                                      &hashed->quality, status);
    if (!made) {
        return false;
    }
    lk_signature_to_hex(signature, algorithm->signature_words, (uint8_t *)hashed->hash);
    hashed->hash[algorithm->signature_words * 16] = '\0';
    return true;
}
