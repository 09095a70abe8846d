#include "image/orientation.h"

#include "base/buffer.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef LOOKALIKE_HAVE_JPEG
#include <jpeglib.h>

enum { QUALITY = 75, OUTPUT_STEP = 4096 };

typedef struct preview {
    uint32_t side;
    /* Of `pixels`, which are not yet turned. */
    lk_frame frame;
    /* Room for side x side in colour, and a row more. */
    uint8_t *pixels;
} preview;

/* Averages by area. Along an axis a source pixel is as long as the preview has pixels, and a
 * preview pixel as long as the source has, so that every overlap is a whole number. */
typedef struct averager {
    lk_frame source;
    const preview *target;
    uint8_t *next_row;
    /* How much of the preview row's height is in the sums. */
    uint32_t filled;
    uint32_t sums[];
} averager;

static size_t averager_memory(const lk_frame *frame) {
    return sizeof(averager) + sizeof(uint32_t) * frame->width * frame->channels;
}

static uint32_t fit(uint32_t length, uint32_t longest, uint32_t side) {
    uint64_t fitted = longest <= side ? length : ((uint64_t)length * side + longest / 2) / longest;
    return fitted ? (uint32_t)fitted : 1;
}

static void averager_begin(void *memory, const lk_frame *frame, void *result) {
    averager *self = memset(memory, 0, averager_memory(frame));
    preview *target = result;
    uint32_t longest = frame->width > frame->height ? frame->width : frame->height;
    target->frame = *frame;
    target->frame.width = fit(frame->width, longest, target->side);
    target->frame.height = fit(frame->height, longest, target->side);
    self->source = *frame;
    self->target = target;
    self->next_row = target->pixels;
}

static void average_across(averager *self, size_t channel) {
    size_t channels = self->source.channels;
    uint32_t width = self->target->frame.width;
    uint64_t area = (uint64_t)self->source.width * self->source.height;
    uint8_t *out = self->next_row + channel;
    uint64_t total = 0;
    uint32_t room = self->source.width;
    for (size_t x = 0; x < self->source.width; x++) {
        uint64_t sum = self->sums[x * channels + channel];
        if (width < room) {
            total += sum * width;
            room -= width;
            continue;
        }
        *out = (uint8_t)((total + sum * room + area / 2) / area);
        out += channels;
        total = sum * (width - room);
        room = self->source.width - (width - room);
    }
}

static void averager_row(void *memory, const uint8_t *pixels) {
    averager *self = memory;
    size_t count = (size_t)self->source.width * self->source.channels;
    uint32_t height = self->target->frame.height;
    uint32_t room = self->source.height - self->filled;
    uint32_t weight = height < room ? height : room;
    for (size_t index = 0; index < count; index++) {
        self->sums[index] += pixels[index] * weight;
    }
    self->filled += weight;
    if (weight < room) {
        return;
    }
    for (size_t channel = 0; channel < self->source.channels; channel++) {
        average_across(self, channel);
    }
    self->next_row += (size_t)self->target->frame.width * self->source.channels;
    uint32_t rest = height - weight;
    for (size_t index = 0; index < count; index++) {
        self->sums[index] = pixels[index] * rest;
    }
    self->filled = rest;
}

static void averager_finish(void *memory, void *result) {
    (void)memory;
    (void)result;
}

typedef struct encoder {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    jmp_buf escape;
    lk_buffer output;
} encoder;

static void escape(j_common_ptr jpeg) {
    longjmp(((encoder *)jpeg->client_data)->escape, 1);
}

static boolean grow_output(j_compress_ptr jpeg) {
    encoder *self = jpeg->client_data;
    self->destination.next_output_byte = lk_buffer_extend(&self->output, OUTPUT_STEP);
    self->destination.free_in_buffer = OUTPUT_STEP;
    if (!self->destination.next_output_byte) {
        longjmp(self->escape, 1);
    }
    return TRUE;
}

static void start_output(j_compress_ptr jpeg) {
    grow_output(jpeg);
}

static void end_output(j_compress_ptr jpeg) {
    encoder *self = jpeg->client_data;
    self->output.size -= self->destination.free_in_buffer;
}

static void compress_rows(encoder *self, const preview *picture) {
    struct jpeg_compress_struct *jpeg = &self->jpeg;
    lk_frame upright = lk_upright_frame(&picture->frame);
    jpeg_create_compress(jpeg);
    jpeg->dest = &self->destination;
    jpeg->image_width = upright.width;
    jpeg->image_height = upright.height;
    jpeg->input_components = (int)upright.channels;
    jpeg->in_color_space = upright.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, QUALITY, TRUE);
    jpeg->optimize_coding = TRUE;
    jpeg_start_compress(jpeg, TRUE);
    JSAMPROW row = picture->pixels + (size_t)picture->side * picture->side * 3;
    for (uint32_t y = 0; y < upright.height; y++) {
        lk_upright_row(&picture->frame, picture->pixels, y, row);
        jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
}

static bool compress_or_escape(encoder *self, const preview *picture) {
    if (setjmp(self->escape)) {
        return false;
    }
    compress_rows(self, picture);
    return true;
}

static bool encode(const preview *picture, uint8_t **jpeg, size_t *size, lk_status *status) {
    encoder self = {.destination = {.init_destination = start_output,
                                    .empty_output_buffer = grow_output,
                                    .term_destination = end_output}};
    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = escape;
    bool done = compress_or_escape(&self, picture);
    jpeg_destroy_compress(&self.jpeg);
    if (!done) {
        lk_buffer_release(&self.output);
        return lk_fail_memory(status);
    }
    *jpeg = self.output.data;
    *size = self.output.size;
    return true;
}

bool lk_image_preview(lk_bytes file, const lk_image_limits *limits, uint32_t side, uint8_t **jpeg,
                      size_t *size, lk_status *status) {
    if (side == 0 || side > LK_MAX_PREVIEW_SIDE) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "preview_side",
                       "the side of a preview is %" PRIu32 "; it must be 1 to %d", side,
                       LK_MAX_PREVIEW_SIDE);
    }
    preview picture = {.side = side, .pixels = malloc((size_t)side * (side + 1) * 3)};
    if (!picture.pixels) {
        return lk_fail_memory(status);
    }
    const lk_reducer reducer = {.least_side = side,
                                .wants_colour = true,
                                .memory = averager_memory,
                                .begin = averager_begin,
                                .row = averager_row,
                                .finish = averager_finish};
    bool done =
        lk_image_decode(file, LK_DECODING_DISPLAYED, limits, &reducer, &picture, NULL, status) &&
        encode(&picture, jpeg, size, status);
    free(picture.pixels);
    return done;
}

#else

bool lk_image_preview(lk_bytes file, const lk_image_limits *limits, uint32_t side, uint8_t **jpeg,
                      size_t *size, lk_status *status) {
    (void)file, (void)limits, (void)side, (void)jpeg, (void)size;
    return lk_fail(status, LK_INVALID_ARGUMENT, "image_codec_missing",
                   "this program lacks JPEG support, which previews need");
}

#endif
