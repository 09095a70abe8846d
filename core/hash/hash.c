/* Hashing for callers that have no collection. */
#include "hash/signature.h"
#include "image/facts.h"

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

static void write_hash(const lk_algorithm *algorithm, const uint64_t *signature,
                       lk_hashed *hashed) {
    lk_signature_to_hex(signature, algorithm->signature_words, (uint8_t *)hashed->hash);
    hashed->hash[algorithm->signature_words * 16] = '\0';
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
    write_hash(algorithm, signature, hashed);
    return true;
}

static bool is_blank(void *result) {
    return ((const lk_reduction *)result)->quality < LK_LEAST_QUALITY;
}

bool lk_hash_first_detail(const lk_hash_options *options, lk_bytes file, lk_hashed *hashed,
                          lk_status *status) {
    const lk_algorithm *algorithm = lk_algorithm_find(options->algorithm, status);
    lk_picture picture = {.form = LK_PICTURE_IMAGE, .bytes = file};
    if (algorithm == NULL || !lk_hash_picture(options, picture, hashed, status)) {
        return false;
    }
    lk_image_facts facts;
    if (hashed->quality >= LK_LEAST_QUALITY ||
        !lk_image_read_facts(file, &facts, &(lk_status){0}) || facts.frame_count == 1) {
        return true;
    }
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    lk_reduction reduction = {.signature = signature};
    /* At full size, so that no reducer needs to be told each page's. */
    lk_reducer reducer = algorithm->reduce_image;
    reducer.least_side = LK_MAX_IMAGE_SIDE;
    bool whole = false;
    if (!lk_image_decode_frames(file, &options->limits, &reducer, &reduction, is_blank, &whole,
                                status)) {
        return false;
    }
    if (!is_blank(&reduction)) {
        write_hash(algorithm, signature, hashed);
        hashed->quality = reduction.quality;
    }
    return true;
}
