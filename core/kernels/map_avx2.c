#include <immintrin.h>

#define LK_MAP_WIDTH 8
#define LK_MAP_SIGNS(lanes) _mm256_movemask_ps((__m256)(lanes))
#include "kernels/map_kernels.h"

void lk_use_map_avx2(lk_kernels *kernels) {
    use_map_kernels(kernels);
}
