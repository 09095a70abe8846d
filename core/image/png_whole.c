#include "image/png_whole.h"

#include "image/fields.h"

#include <libdeflate.h>
#include <stdlib.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { MAX_WORKSPACE_BYTES = 16 << 20, CHUNK_OVERHEAD = 12, SLACK = 16 };
enum { FILTER_NONE, FILTER_SUB, FILTER_UP, FILTER_AVERAGE, FILTER_PAETH };

/* Holds the filtered rows, each after its filter's number; two finished rows; and the IDAT data. */
size_t lk_png_whole_bytes(const lk_decoder *decoder, const lk_plan *plan) {
    size_t row_bytes = lk_row_bytes(&plan->layout, plan->width);
    size_t bytes =
        (row_bytes + 1) * plan->height + 2 * (row_bytes + 2 * SLACK) + decoder->file.size;
    return bytes <= MAX_WORKSPACE_BYTES ? bytes : 0;
}

/* Returns no bytes if a chunk is cut or fails its check. */
static lk_bytes join_chunks(lk_bytes chunks, uint8_t *joined) {
    size_t total = 0;
    for (size_t at = 0; lk_has_at(chunks, at + 4, "IDAT", 4);) {
        const uint8_t *chunk = chunks.data + at;
        size_t size = lk_big_32(chunk);
        if (!lk_holds(chunks, at + CHUNK_OVERHEAD, size) ||
            libdeflate_crc32(0, chunk + 4, size + 4) != lk_big_32(chunk + 8 + size)) {
            return (lk_bytes){0};
        }
        memcpy(joined + total, chunk + 8, size);
        total += size;
        at += CHUNK_OVERHEAD + size;
    }
    return (lk_bytes){joined, total};
}

static bool inflate_all(lk_bytes data, uint8_t *out, size_t size) {
    struct libdeflate_decompressor *inflater = data.size ? libdeflate_alloc_decompressor() : NULL;
    if (!inflater) {
        return false;
    }
    enum libdeflate_result result =
        libdeflate_zlib_decompress(inflater, data.data, data.size, out, size, NULL);
    libdeflate_free_decompressor(inflater);
    return result == LIBDEFLATE_SUCCESS;
}

/* `above` and `out` have zeros before them, and all three may be overrun by SLACK bytes. */
typedef struct line {
    const uint8_t *filtered;
    const uint8_t *above;
    uint8_t *out;
    size_t size;
    size_t pixel_bytes;
} line;

static inline int paeth(int left, int up, int corner) {
    int from_left = abs(up - corner);
    int from_up = abs(left - corner);
    int from_corner = abs(left + up - 2 * corner);
    int other = from_up <= from_corner ? up : corner;
    return from_left <= from_up && from_left <= from_corner ? left : other;
}

/* `filter` is a constant at each call, so each gets a loop of its own. */
static inline void undo_by_bytes(line row, int filter) {
    const uint8_t *lefts = row.out - row.pixel_bytes;
    const uint8_t *corners = row.above - row.pixel_bytes;
    for (size_t at = 0; at < row.size; at++) {
        int guess = filter == FILTER_SUB       ? lefts[at]
                    : filter == FILTER_AVERAGE ? (lefts[at] + row.above[at]) / 2
                                               : paeth(lefts[at], row.above[at], corners[at]);
        row.out[at] = (uint8_t)(row.filtered[at] + guess);
    }
}

#ifdef __SSE2__
static inline __m128i load_pixel(const uint8_t *at) {
    return _mm_unpacklo_epi8(_mm_loadl_epi64((const __m128i *)at), _mm_setzero_si128());
}

static inline __m128i distance(__m128i first, __m128i second) {
    return _mm_max_epi16(_mm_sub_epi16(first, second), _mm_sub_epi16(second, first));
}

static inline __m128i choose(__m128i mask, __m128i set, __m128i unset) {
    return _mm_or_si128(_mm_and_si128(mask, set), _mm_andnot_si128(mask, unset));
}

static inline __m128i paeth_pixel(__m128i left, __m128i up, __m128i corner) {
    __m128i from_left = distance(up, corner);
    __m128i from_up = distance(left, corner);
    __m128i from_corner = distance(left, _mm_sub_epi16(_mm_add_epi16(corner, corner), up));
    __m128i other = choose(_mm_cmpgt_epi16(from_up, from_corner), corner, up);
    return choose(_mm_cmpgt_epi16(from_left, _mm_min_epi16(from_up, from_corner)), other, left);
}

/* Each pixel waits for the one before, so a vector holds one: a byte in each 16-bit lane. Spare
 * lanes write rubbish that the next pixel overwrites. */
static inline void undo(line row, int filter) {
    if (row.pixel_bytes == 1) {
        undo_by_bytes(row, filter);
        return;
    }
    __m128i left = _mm_setzero_si128();
    __m128i corner = left;
    for (size_t at = 0; at < row.size; at += row.pixel_bytes) {
        __m128i up = load_pixel(row.above + at);
        __m128i guess = filter == FILTER_SUB       ? left
                        : filter == FILTER_AVERAGE ? _mm_srli_epi16(_mm_add_epi16(left, up), 1)
                                                   : paeth_pixel(left, up, corner);
        left = _mm_add_epi8(load_pixel(row.filtered + at), guess);
        corner = up;
        _mm_storel_epi64((__m128i *)(row.out + at), _mm_packus_epi16(left, left));
    }
}
#else
static inline void undo(line row, int filter) {
    undo_by_bytes(row, filter);
}
#endif

static void undo_filter(line row, int filter) {
    switch (filter) {
    case FILTER_NONE:
        memcpy(row.out, row.filtered, row.size);
        break;
    case FILTER_SUB:
        undo(row, FILTER_SUB);
        break;
    case FILTER_UP:
        for (size_t at = 0; at < row.size; at++) {
            row.out[at] = (uint8_t)(row.filtered[at] + row.above[at]);
        }
        break;
    case FILTER_AVERAGE:
        undo(row, FILTER_AVERAGE);
        break;
    default:
        undo(row, FILTER_PAETH);
    }
}

bool lk_png_push_whole(lk_decoder *decoder, const lk_plan *plan, lk_bytes chunks) {
    size_t size = lk_row_bytes(&plan->layout, plan->width);
    size_t stride = size + 1;
    size_t padded = size + 2 * SLACK;
    uint8_t *filtered = decoder->workspace;
    uint8_t *finished = filtered + stride * plan->height;
    if (!inflate_all(join_chunks(chunks, finished + 2 * padded), filtered, stride * plan->height)) {
        return false;
    }
    for (size_t y = 0; y < plan->height; y++) {
        if (filtered[y * stride] > FILTER_PAETH) {
            return false;
        }
    }
    memset(finished, 0, 2 * padded);
    for (size_t y = 0; y < plan->height; y++) {
        line row = {.filtered = filtered + y * stride + 1,
                    .above = finished + SLACK + (y + 1) % 2 * padded,
                    .out = finished + SLACK + y % 2 * padded,
                    .size = size,
                    .pixel_bytes = lk_row_bytes(&plan->layout, 1)};
        undo_filter(row, filtered[y * stride]);
        lk_decoder_push(decoder, row.out);
    }
    return true;
}
