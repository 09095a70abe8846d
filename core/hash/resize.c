/* Each row is narrowed, and added to the sums of the few rows of the result that weigh it. An axis
 * that is already 32 long needs no case of its own: its weights round to a single 1. */
#include "hash/resize.h"

#include "hash/carver.h"
#include "hash/lanczos.h"
#include "hash/orient.h"
#include "kernels/kernels.h"
#include "kernels/picture.h"

/* Pillow resizes a picture vertically first if it is more than this many times taller than wide. */
enum { TALL_RATIO = 100 };

struct lk_resizer {
    const lk_kernels *kernels;
    lk_frame frame;
    bool down_first;
    lk_filter across;
    lk_filter down;
    uint32_t down_ends[LK_SMALL_SIDE];
    uint32_t next_row;
    /* The first row of the result that still lacks input. */
    size_t first_open;
    /* A row, and then enough for the last output's taps. */
    uint8_t *grey;
    size_t sums_width;
    uint32_t *sums;
    double *scratch;
};

static lk_filter carve_filter(lk_carver *carver, uint32_t length) {
    lk_filter filter = {.blocks = lk_lanczos_blocks(length)};
    filter.taps = lk_carve(carver, LK_SMALL_SIDE * filter.blocks * sizeof *filter.taps);
    return filter;
}

static lk_resizer lay_out(lk_carver *carver, const lk_frame *frame) {
    lk_resizer resizer = {.kernels = lk_kernels_brief(),
                          .frame = *frame,
                          .down_first = frame->height > TALL_RATIO * frame->width};
    lk_carve(carver, sizeof resizer);
    resizer.across = carve_filter(carver, frame->width);
    resizer.down = carve_filter(carver, frame->height);
    size_t blocks = frame->width > frame->height ? resizer.across.blocks : resizer.down.blocks;
    resizer.scratch = lk_carve(carver, blocks * LK_TAP_BLOCK * sizeof(double));
    resizer.sums_width = resizer.down_first ? frame->width : LK_SMALL_SIDE;
    resizer.sums = lk_carve(carver, LK_SMALL_SIDE * resizer.sums_width * sizeof(uint32_t));
    resizer.grey = lk_carve(carver, frame->width + resizer.across.blocks * LK_TAP_BLOCK);
    return resizer;
}

size_t lk_resizer_memory(const lk_frame *frame) {
    lk_carver carver = {0};
    lay_out(&carver, frame);
    return carver.used;
}

lk_resizer *lk_resizer_begin(void *memory, const lk_frame *frame) {
    lk_resizer *resizer = memory;
    *resizer = lay_out(&(lk_carver){.memory = memory}, frame);
    uint32_t across_ends[LK_SMALL_SIDE];
    lk_lanczos_fill(&resizer->across, frame->width, resizer->scratch, across_ends);
    lk_lanczos_fill(&resizer->down, frame->height, resizer->scratch, resizer->down_ends);
    memset(resizer->sums, 0, LK_SMALL_SIDE * resizer->sums_width * sizeof(uint32_t));
    memset(resizer->grey + frame->width, 0, resizer->across.blocks * LK_TAP_BLOCK);
    return resizer;
}

static void add_down(lk_resizer *resizer, const uint8_t *row) {
    const lk_filter *down = &resizer->down;
    uint32_t y = resizer->next_row++;
    while (resizer->down_ends[resizer->first_open] <= y) {
        resizer->first_open++;
    }
    for (size_t output = resizer->first_open; output < LK_SMALL_SIDE && down->first[output] <= y;
         output++) {
        int32_t weight = lk_filter_weight(down, output, y - down->first[output]);
        resizer->kernels->add_row(row, resizer->sums_width, (uint32_t)weight,
                                  resizer->sums + output * resizer->sums_width);
    }
}

const uint8_t *lk_resizer_row(lk_resizer *resizer, const uint8_t *pixels) {
    if (resizer->frame.channels == 1) {
        memcpy(resizer->grey, pixels, resizer->frame.width);
    } else {
        resizer->kernels->grey_row(pixels, resizer->frame.width, resizer->grey);
    }
    if (resizer->down_first) {
        add_down(resizer, resizer->grey);
    } else {
        uint8_t narrow[LK_SMALL_SIDE];
        resizer->kernels->filter_row(resizer->grey, &resizer->across, narrow);
        add_down(resizer, narrow);
    }
    return resizer->grey;
}

static void round_sums(const uint32_t *restrict sums, size_t count, uint8_t *restrict pixels) {
    for (size_t i = 0; i < count; i++) {
        pixels[i] = lk_pixel_of_sum(sums[i]);
    }
}

void lk_resizer_finish(lk_resizer *resizer, uint8_t *small) {
    uint8_t unturned[LK_SMALL_SIDE * LK_SMALL_SIDE];
    if (resizer->down_first) {
        for (size_t y = 0; y < LK_SMALL_SIDE; y++) {
            round_sums(resizer->sums + y * resizer->sums_width, resizer->sums_width, resizer->grey);
            resizer->kernels->filter_row(resizer->grey, &resizer->across,
                                         unturned + y * LK_SMALL_SIDE);
        }
    } else {
        round_sums(resizer->sums, sizeof unturned, unturned);
    }
    lk_orient_square(unturned, LK_SMALL_SIDE, 1, resizer->frame.orientation, small);
}
