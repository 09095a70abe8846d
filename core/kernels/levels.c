#include "kernels/levels.h"

#include <string.h>

const char *lk_level_name(lk_level level) {
    static const char *const names[LK_LEVEL_COUNT] = {"plain", "neon", "avx2", "avx512"};
    return names[level];
}

bool lk_level_available(lk_level level) {
#if defined(LK_BUILD_X86)
    /* The built-ins also ask, through XGETBV, whether the system saves the wide registers. */
    __builtin_cpu_init();
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("popcnt");
    if (level == LK_LEVEL_AVX2) {
        return avx2;
    }
    if (level == LK_LEVEL_AVX512) {
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    }
#elif defined(LK_BUILD_NEON)
    /* AArch64's calling convention requires NEON. */
    if (level == LK_LEVEL_NEON) {
        return true;
    }
#endif
    return level == LK_LEVEL_PLAIN;
}

bool lk_level_lowers_clock(lk_level level) {
#if defined(LK_BUILD_X86)
    /* Skylake, Cascade Lake and Cooper Lake do. VBMI came with their successors. */
    return level == LK_LEVEL_AVX512 && !__builtin_cpu_supports("avx512vbmi");
#else
    (void)level;
    return false;
#endif
}

bool lk_level_choose(const char *cap, lk_level *level, lk_status *status) {
    bool capped = cap != NULL && cap[0] != '\0';
    lk_level best = LK_LEVEL_PLAIN;
    for (lk_level next = LK_LEVEL_PLAIN; next < LK_LEVEL_COUNT; next++) {
        if (lk_level_available(next)) {
            best = next;
        }
        if (capped && strcmp(cap, lk_level_name(next)) == 0) {
            *level = best;
            return true;
        }
    }
    if (capped) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "unknown_kernel_level",
                       "LOOKALIKE_KERNELS is \"%.100s\"; it must be plain, avx2, avx512 or neon",
                       cap);
    }
    *level = best;
    return true;
}

static void use_level(lk_kernels *kernels, lk_level level) {
    switch (level) {
#if defined(LK_BUILD_X86)
    case LK_LEVEL_AVX2:
        lk_use_hash_avx2(kernels);
        lk_use_gate_avx2(kernels);
        lk_use_map_avx2(kernels);
        lk_use_pixels_avx2(kernels);
        lk_use_probe_avx2(kernels);
        lk_use_rows_avx2(kernels);
        lk_use_search_avx2(kernels);
        break;
    case LK_LEVEL_AVX512:
        lk_use_hash_avx512(kernels);
        lk_use_gate_avx512(kernels);
        lk_use_search_avx512(kernels);
        break;
#elif defined(LK_BUILD_NEON)
    case LK_LEVEL_NEON:
        lk_use_hash_neon(kernels);
        lk_use_rows_neon(kernels);
        lk_use_search_neon(kernels);
        break;
#endif
    default:
        lk_use_hash_plain(kernels);
        lk_use_gate_plain(kernels);
        lk_use_map_plain(kernels);
        lk_use_pixels_plain(kernels);
        lk_use_probe_plain(kernels);
        lk_use_rows_plain(kernels);
        lk_use_search_plain(kernels);
        break;
    }
}

void lk_kernels_fill(lk_kernels *kernels, lk_level level) {
    for (lk_level next = LK_LEVEL_PLAIN; next <= level; next++) {
        if (lk_level_available(next)) {
            use_level(kernels, next);
        }
    }
}
