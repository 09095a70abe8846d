/* Two box filters in turn make a triangle. Each reduced pixel gets the weight that the triangle
 * gives to all the pixels that it stands for, and the sums are exact. */
#include "hash/estimator.h"

#include "hash/carver.h"
#include "hash/orient.h"
#include "hash/pdq_axis.h"
#include "kernels/kernels.h"

/* A triangle may overlap the next, but never the one after. */
enum { OPEN_ROWS = 2 };

/* The weights of one sample along one axis, for the reduced pixels from `first` up to `end`. */
typedef struct triangle {
    size_t first;
    size_t end;
    uint32_t total;
    uint32_t *weights;
} triangle;

struct lk_estimator {
    const lk_kernels *kernels;
    lk_frame frame;
    triangle across[LK_SIDE];
    triangle down[LK_SIDE];
    size_t next_row;
    size_t sampled_rows;
    uint8_t *grey;
    uint32_t *sums[OPEN_ROWS];
    uint32_t *across_weights;
    uint32_t *down_weights;
    float *samples;
};

/* A triangle spans under a 64th of the axis and one more pixel, and may start inside a pixel. */
static size_t most_weights(size_t reduced_length) {
    return reduced_length / LK_SIDE + 3;
}

static lk_estimator lay_out(lk_carver *carver, const lk_frame *frame) {
    lk_estimator estimator = {.kernels = lk_kernels_brief(), .frame = *frame};
    lk_carve(carver, sizeof estimator);
    estimator.samples = lk_carve(carver, sizeof(float) * LK_SIDE * LK_SIDE);
    estimator.grey = lk_carve(carver, frame->width);
    for (size_t i = 0; i < OPEN_ROWS; i++) {
        estimator.sums[i] = lk_carve(carver, frame->width * sizeof(uint32_t));
    }
    estimator.across_weights =
        lk_carve(carver, LK_SIDE * most_weights(frame->width) * sizeof(uint32_t));
    estimator.down_weights =
        lk_carve(carver, LK_SIDE * most_weights(frame->height) * sizeof(uint32_t));
    return estimator;
}

size_t lk_estimator_memory(const lk_frame *frame) {
    lk_carver carver = {0};
    lay_out(&carver, frame);
    return carver.used;
}

static triangle make_triangle(const lk_pdq_axis *axis, size_t sample, unsigned scale_bits,
                              uint32_t *weights) {
    size_t peak = axis->places[sample] + 2 * axis->lead + 1 - axis->window;
    size_t first = peak < axis->window ? 0 : peak + 1 - axis->window;
    size_t end = peak + axis->window < axis->length ? peak + axis->window : axis->length;
    triangle made = {first >> scale_bits, ((end - 1) >> scale_bits) + 1, 0, weights};
    for (size_t i = first; i < end; i++) {
        uint32_t weight = (uint32_t)(axis->window - (i < peak ? peak - i : i - peak));
        weights[(i >> scale_bits) - made.first] += weight;
        made.total += weight;
    }
    return made;
}

static void make_triangles(size_t length, size_t reduced_length, bool mirrored, uint32_t *weights,
                           triangle *triangles) {
    lk_pdq_axis axis = lk_pdq_axis_of(length, mirrored);
    unsigned scale_bits = 0;
    while (reduced_length << scale_bits < length) {
        scale_bits++;
    }
    for (size_t i = 0; i < LK_SIDE; i++) {
        triangles[i] =
            make_triangle(&axis, i, scale_bits, weights + i * most_weights(reduced_length));
    }
}

lk_estimator *lk_estimator_begin(void *memory, const lk_frame *frame, uint32_t width,
                                 uint32_t height) {
    lk_carver carver = {.memory = memory};
    lk_estimator laid_out = lay_out(&carver, frame);
    lk_estimator *estimator = memset(memory, 0, carver.used);
    *estimator = laid_out;
    make_triangles(width, frame->width, frame->orientation.mirror_left_right,
                   estimator->across_weights, estimator->across);
    make_triangles(height, frame->height, frame->orientation.mirror_top_bottom,
                   estimator->down_weights, estimator->down);
    return estimator;
}

static void sample_row(lk_estimator *estimator, uint32_t *sums) {
    size_t y = estimator->sampled_rows++;
    for (size_t i = 0; i < LK_SIDE; i++) {
        const triangle *across = &estimator->across[i];
        int64_t sum = 0;
        for (size_t x = across->first; x < across->end; x++) {
            sum += (int64_t)sums[x] * across->weights[x - across->first];
        }
        double total = (double)across->total * estimator->down[y].total;
        estimator->samples[y * LK_SIDE + i] = (float)((double)sum / total);
    }
    memset(sums, 0, estimator->frame.width * sizeof *sums);
}

void lk_estimator_row(lk_estimator *estimator, const uint8_t *pixels) {
    size_t width = estimator->frame.width;
    if (estimator->frame.channels != 1) {
        estimator->kernels->grey_row(pixels, width, estimator->grey);
        pixels = estimator->grey;
    }
    size_t y = estimator->next_row++;
    for (size_t i = estimator->sampled_rows; i < LK_SIDE && estimator->down[i].first <= y; i++) {
        const triangle *down = &estimator->down[i];
        uint32_t *sums = estimator->sums[i % OPEN_ROWS];
        estimator->kernels->add_row(pixels, width, down->weights[y - down->first], sums);
        if (y + 1 == down->end) {
            sample_row(estimator, sums);
        }
    }
}

void lk_estimator_finish(lk_estimator *estimator, float *samples) {
    lk_orient_square(estimator->samples, LK_SIDE, sizeof(float), estimator->frame.orientation,
                     samples);
}
