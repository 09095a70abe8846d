/* The kernels are built from small functions and loops of fixed length. Their arrays stay in
 * registers only if all of those are flattened. */
#ifndef LOOKALIKE_KERNELS_INLINE_H
#define LOOKALIKE_KERNELS_INLINE_H

#define LK_INLINE static inline __attribute__((always_inline))
#define LK_UNROLL _Pragma("GCC unroll 32")

#endif
