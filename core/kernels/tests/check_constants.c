/* Derives the literals of the pHash from their definitions. A slip in a last digit would change
 * too few hashes for pictures to show it. */
#include "check.h"

#include <math.h>

typedef double lk_point;
typedef double lk_points;

#include "kernels/dct.h"

static double sinc(double x) {
    return sin(M_PI * x) / (M_PI * x);
}

/* No input lies on an output's centre, so sinc never sees 0. */
static double lanczos(size_t output, size_t input) {
    double x = ((double)input + 0.5) / 2 - ((double)output + 0.5);
    return fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static bool check_weights(void) {
    for (size_t output = 0; output < LK_SMALL_SIDE; output++) {
        double sum = 0;
        for (size_t input = 0; input < LK_SIDE; input++) {
            sum += lanczos(output, input);
        }
        for (size_t input = 0; input < LK_SIDE; input++) {
            size_t tap = input > 2 * output ? input - 2 * output - 1 : 2 * output - input;
            long weight = tap < LK_TAPS ? lk_lanczos_weights(output)[tap] : 0;
            long expected = lround(ldexp(lanczos(output, input) / sum, 22));
            if (weight != expected) {
                return lk_mismatch("output %zu weighs input %zu by %ld, expected %ld", output,
                                   input, weight, expected);
            }
        }
    }
    return true;
}

static bool check_cosines(void) {
    for (size_t point = 0; point < LK_SMALL_SIDE; point++) {
        double impulse[LK_SMALL_SIDE] = {0};
        double terms[LK_TERMS];
        impulse[point] = 1;
        transform(impulse, terms);
        for (size_t term = 0; term < LK_TERMS; term++) {
            double expected = 2 * cos(M_PI * (double)(term * (2 * point + 1) % 128) / 64);
            if (fabs(terms[term] - expected) > 4e-15) {
                return lk_mismatch("term %zu of point %zu is %.17g, expected %.17g", term, point,
                                   terms[term], expected);
            }
        }
    }
    return true;
}

void lk_check_constants(void) {
    lk_report("phash", "the resize's weights equal their definition", check_weights());
    lk_report("phash", "the DCT equals its definition", check_cosines());
}
