/* Pillow takes two sines from libm for each weight. A polynomial is many times faster, and is the
 * same everywhere. The two differ by about 1e-15, which rounding to 22 bits hides. */
#include "hash/lanczos.h"

#include "kernels/inline.h"
#include "kernels/picture.h"

#include <math.h>
#include <string.h>

/* Three outputs, or three inputs if those are longer, in 64ths of an input. */
static int64_t reach_of(uint32_t length) {
    return 6 * (int64_t)(length > LK_SMALL_SIDE ? length : LK_SMALL_SIDE);
}

size_t lk_lanczos_blocks(uint32_t length) {
    size_t taps = (size_t)(2 * reach_of(length) + 63) / 64;
    return lk_round_up(taps < length ? taps : length, LK_TAP_BLOCK) / LK_TAP_BLOCK;
}

/* sinc(t) sinc(t / 3), given u = pi t / 3. Taylor's series gives s = sin(u) / u, and then
 * sin(3 u) / (3 u) is s (1 - 4/3 u^2 s^2). */
LK_INLINE double lanczos(double angle) {
    static const double FACTORIALS[] = {1.0,
                                        6.0,
                                        120.0,
                                        5040.0,
                                        362880.0,
                                        39916800.0,
                                        6227020800.0,
                                        1307674368000.0,
                                        355687428096000.0,
                                        121645100408832000.0,
                                        51090942171709440000.0,
                                        25852016738884976640000.0,
                                        15511210043330985984000000.0,
                                        10888869450418352160768000000.0};
    double square = angle * angle;
    double sinc = 0;
    LK_UNROLL
    for (size_t term = sizeof FACTORIALS / sizeof *FACTORIALS; term > 0; term--) {
        sinc = 1 / FACTORIALS[term - 1] - square * sinc;
    }
    return sinc * sinc * (1 - 4.0 / 3 * square * (sinc * sinc));
}

/* Gives weights that add up to 2^22. `offset` is from the centre to the middle of the first input,
 * in the units of `reach`. */
static void find_weights(int64_t offset, int64_t reach, int32_t count, double *weights) {
    double start = (double)offset;
    double scale = M_PI / (double)reach;
    for (int32_t i = 0; i < count; i++) {
        weights[i] = lanczos((start + 64 * i) * scale);
    }
    double sum = 0;
    for (int32_t i = 0; i < count; i++) {
        sum += weights[i];
    }
    double factor = (1 << LK_WEIGHT_BITS) / sum;
    for (int32_t i = 0; i < count; i++) {
        weights[i] *= factor;
    }
}

static void set_weight(lk_tap_block *blocks, size_t tap, int32_t weight) {
    lk_tap_block *block = &blocks[tap / LK_TAP_BLOCK];
    block->low[tap % LK_TAP_BLOCK] = (int16_t)(weight & ((1 << LK_LOW_WEIGHT_BITS) - 1));
    block->high[tap % LK_TAP_BLOCK] = (int16_t)(weight >> LK_LOW_WEIGHT_BITS);
}

void lk_lanczos_fill(lk_filter *filter, uint32_t length, double *scratch, uint32_t *ends) {
    memset(filter->taps, 0, LK_SMALL_SIDE * filter->blocks * sizeof *filter->taps);
    int64_t reach = reach_of(length);
    /* The second half mirrors the first. */
    for (size_t output = 0; output < LK_SMALL_SIDE / 2; output++) {
        size_t mirrored = LK_SMALL_SIDE - 1 - output;
        int64_t centre = (2 * (int64_t)output + 1) * length;
        int64_t first = centre > reach ? (centre - reach + 32) / 64 : 0;
        int64_t end = (centre + reach + 32) / 64;
        end = end < length ? end : length;
        filter->first[output] = (uint32_t)first;
        filter->first[mirrored] = (uint32_t)(length - end);
        ends[output] = (uint32_t)end;
        ends[mirrored] = (uint32_t)(length - first);

        size_t count = (size_t)(end - first);
        find_weights(64 * first + 32 - centre, reach, (int32_t)count, scratch);
        for (size_t tap = 0; tap < count; tap++) {
            int32_t weight = (int32_t)(scratch[tap] + copysign(0.5, scratch[tap]));
            set_weight(filter->taps + output * filter->blocks, tap, weight);
            set_weight(filter->taps + mirrored * filter->blocks, count - 1 - tap, weight);
        }
    }
}
