/* The instruction sets that have kernels, and which of them this CPU runs. */
#ifndef LOOKALIKE_KERNELS_LEVELS_H
#define LOOKALIKE_KERNELS_LEVELS_H

#include "kernels/kernels.h"

#include <lookalike/status.h>

/* In order of register width, so that a cap means something on every architecture. */
typedef enum lk_level {
    LK_LEVEL_PLAIN,
    LK_LEVEL_NEON,
    LK_LEVEL_AVX2,
    LK_LEVEL_AVX512,
    LK_LEVEL_COUNT,
} lk_level;

const char *lk_level_name(lk_level level);

/* Whether this build has the level, and both the CPU and the operating system support it. */
bool lk_level_available(lk_level level);

/* Whether this CPU slows down for a while after it has run the level's instructions. */
bool lk_level_lowers_clock(lk_level level);

/* Sets `level` to the best available one at or below the one that `cap` names. NULL or "" is no
 * cap. An unknown name fails, and leaves `level` alone. */
bool lk_level_choose(const char *cap, lk_level *level, lk_status *status);

/* Fills `kernels` from each available level up to `level` in turn. */
void lk_kernels_fill(lk_kernels *kernels, lk_level level);

/* Each overwrites the entries of one job, and may run only if its level is available. */
void lk_use_hash_plain(lk_kernels *kernels);
void lk_use_hash_neon(lk_kernels *kernels);
void lk_use_hash_avx2(lk_kernels *kernels);
void lk_use_hash_avx512(lk_kernels *kernels);
void lk_use_rows_plain(lk_kernels *kernels);
void lk_use_rows_neon(lk_kernels *kernels);
void lk_use_rows_avx2(lk_kernels *kernels);
void lk_use_map_plain(lk_kernels *kernels);
void lk_use_map_avx2(lk_kernels *kernels);
void lk_use_pixels_plain(lk_kernels *kernels);
void lk_use_pixels_avx2(lk_kernels *kernels);
void lk_use_probe_plain(lk_kernels *kernels);
void lk_use_probe_avx2(lk_kernels *kernels);
void lk_use_gate_plain(lk_kernels *kernels);
void lk_use_gate_avx2(lk_kernels *kernels);
void lk_use_gate_avx512(lk_kernels *kernels);
void lk_use_search_plain(lk_kernels *kernels);
void lk_use_search_neon(lk_kernels *kernels);
void lk_use_search_avx2(lk_kernels *kernels);
void lk_use_search_avx512(lk_kernels *kernels);

#endif
