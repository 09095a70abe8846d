/* Hashes a picture and its middle in one decode. */
#include "base/base.h"
#include "hash/internal.h"
#include "robust/robust.h"

enum { WHOLE, MIDDLE, PARTS };

lk_square lk_middle_of(uint32_t width, uint32_t height) {
    uint32_t shorter = width < height ? width : height;
    uint32_t side = shorter - shorter / 8;
    return (lk_square){(width - side) / 2, (height - side) / 2, side};
}

/* ---- A reducer that feeds two of the robust hash's ---- */

typedef struct splitter {
    void *parts[PARTS];
    lk_square middle;
    uint32_t channels;
    uint32_t rows;
} splitter;

static const lk_reducer *const ROBUST = &lk_robust_algorithm.reduce_image;

static lk_frame frame_of(lk_frame frame, size_t part) {
    if (part == MIDDLE) {
        frame.width = frame.height = lk_middle_of(frame.width, frame.height).side;
    }
    return frame;
}

static splitter lay_out(lk_bump_allocator *allocator, const lk_frame *frame) {
    splitter self = {.middle = lk_middle_of(frame->width, frame->height),
                     .channels = frame->channels};
    lk_bump(allocator, sizeof self);
    for (size_t part = 0; part < PARTS; part++) {
        lk_frame own = frame_of(*frame, part);
        self.parts[part] = lk_bump(allocator, ROBUST->memory(&own));
    }
    return self;
}

static size_t splitter_memory(const lk_frame *frame) {
    lk_bump_allocator allocator = {0};
    lay_out(&allocator, frame);
    return allocator.used;
}

static void splitter_begin(void *memory, const lk_frame *frame, void *reductions) {
    splitter *self = memory;
    *self = lay_out(&(lk_bump_allocator){.memory = memory}, frame);
    for (size_t part = 0; part < PARTS; part++) {
        lk_frame own = frame_of(*frame, part);
        ROBUST->begin(self->parts[part], &own, (lk_reduction *)reductions + part);
    }
}

static void splitter_row(void *memory, const uint8_t *pixels) {
    splitter *self = memory;
    ROBUST->row(self->parts[WHOLE], pixels);
    /* It wraps round above the middle. */
    if (self->rows++ - self->middle.top < self->middle.side) {
        ROBUST->row(self->parts[MIDDLE], pixels + (size_t)self->middle.left * self->channels);
    }
}

static void splitter_finish(void *memory, void *reductions) {
    for (size_t part = 0; part < PARTS; part++) {
        ROBUST->finish(((splitter *)memory)->parts[part], (lk_reduction *)reductions + part);
    }
}

/* ---- The task, whose argument is a decoding ---- */

typedef struct signed_parts {
    lk_image_info info;
    uint32_t qualities[PARTS];
    uint64_t signatures[PARTS][LK_ROBUST_WORDS];
} signed_parts;

static bool sign_parts(const lk_decode_input *input, void *result, lk_status *status) {
    signed_parts *image = result;
    const lk_reducer reducer = {.least_side = ROBUST->least_side,
                                .memory = splitter_memory,
                                .begin = splitter_begin,
                                .row = splitter_row,
                                .finish = splitter_finish};
    lk_reduction reductions[PARTS] = {{.signature = image->signatures[WHOLE]},
                                      {.signature = image->signatures[MIDDLE]}};
    bool done = lk_image_decode(input->file, input->arguments[0], input->limits, &reducer,
                                reductions, &image->info, status);
    image->qualities[WHOLE] = reductions[WHOLE].quality;
    image->qualities[MIDDLE] = reductions[MIDDLE].quality;
    return done;
}

static bool transfer_parts(lk_wire *wire, const lk_decode_input *input, void *result) {
    signed_parts *image = result;
    (void)input;
    return lk_transfer_info(wire, &image->info) && LK_TRANSFER(wire, image->qualities) &&
           image->qualities[WHOLE] <= 100 && image->qualities[MIDDLE] <= 100 &&
           LK_TRANSFER(wire, image->signatures);
}

const lk_decode_task lk_middle_signature_task = {LK_MIDDLE_SIGNATURE_TASK, sizeof(signed_parts),
                                                 .run = sign_parts, .transfer = transfer_parts};

bool lk_binary_hash_with_middle(const lk_hash_options *options, lk_bytes file,
                                lk_binary_hash *whole, lk_binary_hash *middle, lk_status *status) {
    signed_parts image;
    lk_decode_input input = {file, &options->limits, {lk_decoding_find(options->decoding, status)}};
    if (input.arguments[0] == 0 ||
        !lk_decode_task_run(&lk_middle_signature_task, &input, &image, status)) {
        return false;
    }
    for (size_t part = 0; part < PARTS; part++) {
        lk_binary_hash *hash = part == WHOLE ? whole : middle;
        lk_signature_to_bytes(image.signatures[part], LK_ROBUST_WORDS, hash->bytes);
        hash->size = sizeof image.signatures[part];
        hash->quality = image.qualities[part];
        hash->image = image.info;
    }
    return true;
}
