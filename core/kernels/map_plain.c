/* Four floats are what every x86-64 and AArch64 CPU has, so this is the NEON form too. */
#define LK_MAP_WIDTH 4
#define LK_MAP_SIGNS(lanes) signs_of(lanes)

typedef int comparison __attribute__((vector_size(16)));

static inline int signs_of(comparison lanes) {
    lanes &= (comparison){1, 2, 4, 8};
    return lanes[0] | lanes[1] | lanes[2] | lanes[3];
}

#include "kernels/map_kernels.h"

void lk_use_map_plain(lk_kernels *kernels) {
    use_map_kernels(kernels);
}
