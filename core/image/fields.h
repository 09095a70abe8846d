/* Fields of file headers, at any alignment. */
#ifndef LOOKALIKE_IMAGE_FIELDS_H
#define LOOKALIKE_IMAGE_FIELDS_H

#include <lookalike/bytes.h>

#include <string.h>

static inline uint32_t lk_little_16(const uint8_t *at) {
    return at[0] | (uint32_t)at[1] << 8;
}

static inline uint32_t lk_little_32(const uint8_t *at) {
    return lk_little_16(at) | lk_little_16(at + 2) << 16;
}

static inline uint32_t lk_big_16(const uint8_t *at) {
    return (uint32_t)at[0] << 8 | at[1];
}

static inline uint32_t lk_big_32(const uint8_t *at) {
    return lk_big_16(at) << 16 | lk_big_16(at + 2);
}

static inline uint32_t lk_field_16(const uint8_t *at, bool big_endian) {
    return big_endian ? lk_big_16(at) : lk_little_16(at);
}

static inline uint32_t lk_field_32(const uint8_t *at, bool big_endian) {
    return big_endian ? lk_big_32(at) : lk_little_32(at);
}

static inline uint64_t lk_field_64(const uint8_t *at, bool big_endian) {
    uint64_t first = lk_field_32(at, big_endian);
    uint64_t second = lk_field_32(at + 4, big_endian);
    return big_endian ? first << 32 | second : second << 32 | first;
}

/* Whether `size` bytes from `offset` lie within `bytes`. */
static inline bool lk_holds(lk_bytes bytes, uint64_t offset, uint64_t size) {
    return offset <= bytes.size && size <= bytes.size - offset;
}

static inline bool lk_has_at(lk_bytes bytes, size_t offset, const char *mark, size_t size) {
    return lk_holds(bytes, offset, size) && memcmp(bytes.data + offset, mark, size) == 0;
}

#endif
