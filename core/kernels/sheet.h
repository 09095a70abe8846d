/* A sheet holds one code of each of 512 references as bit planes, so that a kernel works on many
 * references at once. A code is `code_words` 64-bit words: 1 or 4. */
#ifndef LOOKALIKE_KERNELS_SHEET_H
#define LOOKALIKE_KERNELS_SHEET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LK_LANES = 512,
    LK_PLANE_WORDS = LK_LANES / 64,
    LK_MAX_CODE_WORDS = 4,
    /* Enough for a distance of 256. */
    LK_DISTANCE_PLANES = 9,
};

/* One bit of each lane: lane i is bit i % 64 of word i / 64. */
typedef struct lk_plane {
    _Alignas(64) uint64_t words[LK_PLANE_WORDS];
} lk_plane;

/* A number for each lane, least significant plane first. */
typedef struct lk_distances {
    lk_plane planes[LK_DISTANCE_PLANES];
} lk_distances;

/* The most queries that share a pass over sifted codes. */
enum { LK_SIFT_GROUP = 4 };

/* The other form of a block, for codes that are sifted. Most are turned away by their first word,
 * so those lie together. */
typedef struct lk_columns {
    _Alignas(64) uint64_t first[LK_LANES];
    uint64_t rest[LK_LANES][LK_MAX_CODE_WORDS - 1];
} lk_columns;

/* A query code, prepared for scanning sheets. Only the kernels look inside. */
typedef struct lk_probe {
    /* In bytes from the start of a sheet: the planes where the query has its rarer bit value, then
     * the blank plane, up to half the width of a code. */
    uint16_t plane_offsets[LK_MAX_CODE_WORDS * 32];
    uint32_t code_words;
    uint32_t rare_count;
    bool ones_are_rare;
} lk_probe;

enum { LK_MOST_SCREENS = 64 };

/* A probe and a bound, prepared for screening. Only the kernels look inside. */
typedef struct lk_screen {
    const lk_probe *probe;
    /* Each has all its bits alike. */
    uint64_t inverted_limit[LK_DISTANCE_PLANES];
    uint64_t invert;
} lk_screen;

/* How many planes a sheet takes. */
size_t lk_sheet_planes(size_t code_words);

/* Fills a sheet from `count` <= LK_LANES codes that lie `stride` words apart. The lanes past
 * `count` hold the code 0. */
void lk_sheet_pack(lk_plane *sheet, size_t code_words, const uint64_t *codes, size_t stride,
                   size_t count);

/* The reverse of lk_sheet_pack, for all LK_LANES lanes. */
void lk_sheet_unpack(const lk_plane *sheet, size_t code_words, uint64_t *codes, size_t stride);

/* Reads the code of one lane. */
void lk_sheet_read(const lk_plane *sheet, size_t code_words, size_t lane, uint64_t *code);

void lk_probe_init(lk_probe *probe, const uint64_t *code, size_t code_words);

/* `bound` is at most the width of a code. */
void lk_screen_init(lk_screen *screen, const lk_probe *probe, uint32_t bound);

#endif
