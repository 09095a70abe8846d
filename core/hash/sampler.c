/* Rows flow through PDQ's four box filters: across, down, across, down. The rounding of a running
 * sum depends on all that it has passed, so no input can be skipped; but the third filter keeps
 * only the 64 columns that are sampled.
 *
 * Adding or subtracting 0 changes no bit, so a box runs off an edge over zeros. */
#include "hash/sampler.h"

#include "hash/carver.h"
#include "hash/orient.h"
#include "hash/pdq_axis.h"
#include "kernels/kernels.h"

#include <math.h>

/* PDQ takes a picture with a shorter side for blank. */
enum { LEAST_LENGTH = 5 };

/* A box filter down columns. */
typedef struct slider {
    size_t width;
    size_t step;
    /* The rows that are in the window, as a ring. */
    float *ring;
    float *sums;
} slider;

typedef struct band {
    float *rows;
    size_t count;
} band;

struct lk_sampler {
    const lk_kernels *kernels;
    lk_frame frame;
    lk_pdq_axis across;
    lk_pdq_axis down;
    lk_box box;
    band luma;
    slider first_down;
    band smooth;
    slider second_down;
    float *divisors;
    float *zeros;
    float *samples;
    size_t sampled_rows;
};

/* How many inputs are in the box that ends at `step`. Past the last output it is infinite, to leave
 * zeros. */
static float divisor_at(const lk_pdq_axis *along, size_t step) {
    if (step >= along->length + along->lead) {
        return INFINITY;
    }
    size_t end = step < along->length ? step + 1 : along->length;
    size_t start = step < along->window ? 0 : step + 1 - along->window;
    return (float)(uint32_t)(end - start);
}

static float *carve_floats(lk_carver *carver, size_t count) {
    return lk_carve(carver, count * sizeof(float));
}

static slider carve_slider(lk_carver *carver, size_t width, size_t window) {
    slider carved = {.width = width};
    carved.ring = carve_floats(carver, width * window);
    carved.sums = carve_floats(carver, width);
    return carved;
}

static lk_sampler lay_out(lk_carver *carver, const lk_frame *frame) {
    lk_sampler sampler = {
        .kernels = lk_kernels_brief(),
        .frame = *frame,
        .across = lk_pdq_axis_of(frame->width, frame->orientation.mirror_left_right),
        .down = lk_pdq_axis_of(frame->height, frame->orientation.mirror_top_bottom)};
    size_t outputs = lk_round_up(frame->width, LK_BAND_ROWS);
    size_t stride = lk_round_up(outputs + sampler.across.lead, LK_BAND_ROWS);
    lk_carve(carver, sizeof sampler);
    sampler.samples = carve_floats(carver, LK_SIDE * LK_SIDE);
    sampler.zeros = carve_floats(carver, outputs > LK_SIDE ? outputs : LK_SIDE);
    sampler.divisors = carve_floats(carver, stride);
    sampler.luma.rows = carve_floats(carver, LK_BAND_ROWS * stride);
    sampler.smooth.rows = carve_floats(carver, LK_BAND_ROWS * stride);
    sampler.first_down = carve_slider(carver, outputs, sampler.down.window);
    sampler.second_down = carve_slider(carver, LK_SIDE, sampler.down.window);
    sampler.box = (lk_box){
        .window = sampler.across.window,
        .lead = sampler.across.lead,
        .outputs = outputs,
        .stride = stride,
        .divisors = sampler.divisors,
        .scratch = carve_floats(carver, LK_BAND_ROWS * (sampler.across.window + stride)),
    };
    return sampler;
}

size_t lk_sampler_memory(const lk_frame *frame) {
    lk_carver carver = {0};
    lay_out(&carver, frame);
    return carver.used;
}

lk_sampler *lk_sampler_begin(void *memory, const lk_frame *frame) {
    lk_carver carver = {.memory = memory};
    lk_sampler laid_out = lay_out(&carver, frame);
    lk_sampler *sampler = memset(memory, 0, carver.used);
    *sampler = laid_out;
    for (size_t step = 0; step < sampler->box.stride; step++) {
        sampler->divisors[step] = divisor_at(&sampler->across, step);
    }
    return sampler;
}

/* Returns whether `means` is an output. */
static bool slide(const lk_sampler *sampler, slider *filter, const float *row, float *means) {
    size_t step = filter->step++;
    float *leaving = filter->ring + (uint32_t)step % (uint32_t)sampler->down.window * filter->width;
    sampler->kernels->slide_row(row, filter->width, divisor_at(&sampler->down, step), leaving,
                                filter->sums, means);
    return step >= sampler->down.lead;
}

static void filter_down_again(lk_sampler *sampler, const float *row) {
    _Alignas(32) float means[LK_SIDE];
    if (!slide(sampler, &sampler->second_down, row, means)) {
        return;
    }
    size_t output = sampler->second_down.step - 1 - sampler->down.lead;
    while (sampler->sampled_rows < LK_SIDE &&
           sampler->down.places[sampler->sampled_rows] == output) {
        memcpy(sampler->samples + sampler->sampled_rows++ * LK_SIDE, means, sizeof means);
    }
}

static void filter_across_again(lk_sampler *sampler) {
    _Alignas(32) float rows[LK_BAND_ROWS * LK_SIDE];
    sampler->kernels->sample_band(sampler->smooth.rows, &sampler->box, sampler->across.places,
                                  rows);
    for (size_t y = 0; y < sampler->smooth.count; y++) {
        filter_down_again(sampler, rows + y * LK_SIDE);
    }
    sampler->smooth.count = 0;
}

static void filter_down(lk_sampler *sampler, const float *row) {
    float *means = sampler->smooth.rows + sampler->smooth.count * sampler->box.stride;
    if (slide(sampler, &sampler->first_down, row, means) &&
        ++sampler->smooth.count == LK_BAND_ROWS) {
        filter_across_again(sampler);
    }
}

static void filter_across(lk_sampler *sampler) {
    sampler->kernels->smooth_band(sampler->luma.rows, &sampler->box);
    for (size_t y = 0; y < sampler->luma.count; y++) {
        filter_down(sampler, sampler->luma.rows + y * sampler->box.stride);
    }
    sampler->luma.count = 0;
}

static bool is_blank(const lk_frame *frame) {
    return frame->width < LEAST_LENGTH || frame->height < LEAST_LENGTH;
}

static bool is_unfiltered(const lk_frame *frame) {
    return frame->width == LK_SIDE && frame->height == LK_SIDE;
}

void lk_sampler_row(lk_sampler *sampler, const uint8_t *pixels) {
    const lk_frame *frame = &sampler->frame;
    if (is_unfiltered(frame)) {
        float *samples = sampler->samples + sampler->sampled_rows++ * LK_SIDE;
        sampler->kernels->luma_row(pixels, LK_SIDE, frame->channels, samples);
    } else if (!is_blank(frame)) {
        float *luma = sampler->luma.rows + sampler->luma.count * sampler->box.stride;
        sampler->kernels->luma_row(pixels, frame->width, frame->channels, luma);
        if (++sampler->luma.count == LK_BAND_ROWS) {
            filter_across(sampler);
        }
    }
}

static void drain(lk_sampler *sampler) {
    if (sampler->luma.count > 0) {
        filter_across(sampler);
    }
    for (size_t i = 0; i < sampler->down.lead; i++) {
        filter_down(sampler, sampler->zeros);
    }
    if (sampler->smooth.count > 0) {
        filter_across_again(sampler);
    }
    for (size_t i = 0; i < sampler->down.lead; i++) {
        filter_down_again(sampler, sampler->zeros);
    }
}

void lk_sampler_finish(lk_sampler *sampler, float *samples) {
    if (!is_unfiltered(&sampler->frame) && !is_blank(&sampler->frame)) {
        drain(sampler);
    }
    lk_orient_square(sampler->samples, LK_SIDE, sizeof(float), sampler->frame.orientation, samples);
}
