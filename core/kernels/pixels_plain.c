/* The compiler vectorises these for SSE2 or NEON, so this is the NEON form too. */
#include "kernels/pixels_kernels.h"

void lk_use_pixels_plain(lk_kernels *kernels) {
    use_pixels_kernels(kernels);
}
