/* Hashes thumbnails, files and decoded pixels for the harness. Each returns 0 on failure. */
#include "exported.h"

#include "hash/algorithm.h"

#include <lookalike/hash.h>

#include <stdlib.h>
#include <string.h>

enum { REDUCER_ALIGNMENT = 64, RGB = 3 };

EXPORTED size_t bench_hash_digits(uint32_t algorithm);
EXPORTED int bench_hash_thumbnails(uint32_t algorithm, const uint8_t *thumbnails, size_t count,
                                   uint8_t *digits);
EXPORTED int bench_hash_file(const uint8_t *file, size_t size, uint8_t *digits);
EXPORTED int bench_pdq_of_pixels(const uint8_t *pixels, uint32_t width, uint32_t height,
                                 uint64_t *signature, uint32_t *quality);

size_t bench_hash_digits(uint32_t algorithm) {
    lk_algorithm_info info = {0};
    lk_status status = {0};
    return lk_algorithm_describe(algorithm, &info, &status) ? info.digits : 0;
}

static bool hash_one(uint32_t algorithm, lk_picture picture, uint8_t *digits) {
    lk_hashed hashed;
    lk_status status = {0};
    if (!lk_hash_picture(&(lk_hash_options){.algorithm = algorithm}, picture, &hashed, &status)) {
        return false;
    }
    memcpy(digits, hashed.hash, bench_hash_digits(algorithm));
    return true;
}

int bench_hash_thumbnails(uint32_t algorithm, const uint8_t *thumbnails, size_t count,
                          uint8_t *digits) {
    size_t length = bench_hash_digits(algorithm);
    for (size_t index = 0; index < count; index++) {
        lk_bytes pixels = {thumbnails + index * LK_THUMBNAIL_BYTES, LK_THUMBNAIL_BYTES};
        if (!hash_one(algorithm, (lk_picture){LK_PICTURE_THUMBNAIL, pixels},
                      digits + index * length)) {
            return 0;
        }
    }
    return 1;
}

int bench_hash_file(const uint8_t *file, size_t size, uint8_t *digits) {
    return hash_one(LK_ALGORITHM_PHASH, (lk_picture){LK_PICTURE_IMAGE, {file, size}}, digits);
}

int bench_pdq_of_pixels(const uint8_t *pixels, uint32_t width, uint32_t height, uint64_t *signature,
                        uint32_t *quality) {
    lk_status status = {0};
    const lk_algorithm *pdq = lk_algorithm_find(LK_ALGORITHM_PDQ, &status);
    if (!pdq) {
        return 0;
    }
    const lk_reducer *reducer = &pdq->reduce_image;
    lk_frame frame = {.width = width, .height = height, .channels = RGB};
    void *memory = NULL;
    if (posix_memalign(&memory, REDUCER_ALIGNMENT, reducer->memory(&frame)) != 0) {
        return 0;
    }
    lk_reduction reduction = {0};
    reduction.signature = signature;
    reducer->begin(memory, &frame, &reduction);
    for (size_t row = 0; row < height; row++) {
        reducer->row(memory, pixels + row * width * RGB);
    }
    reducer->finish(memory, &reduction);
    free(memory);
    *quality = reduction.quality;
    return 1;
}
