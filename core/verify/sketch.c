/* Reads and writes sketches, the stored form of a subject. docs/definitions/verification.md defines
 * the format. */
#include "image/image.h"
#include "verify/internal.h"

#include <lookalike/hash.h>

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* "LKS" and the version. */
enum { MAGIC = 0x01534b4c, VERSION_SHIFT = 24 };

/* Both headers are little-endian words of 32 bits. */
enum { MAGIC_WORD, FLAGS, WIDTH, HEIGHT, FRAME_COUNT, FINE_SIZE, HEADER_WORDS };
enum {
    LEVEL_WIDTH,
    LEVEL_HEIGHT,
    HALVINGS,
    KIND,
    STEP,
    FILE_SIZES,
    LEVEL_WORDS = FILE_SIZES + LK_CHANNELS
};
enum { HEADER_BYTES = 4 * HEADER_WORDS, LEVEL_BYTES = 4 * LEVEL_WORDS };

enum {
    KNOWN_FLAGS = LK_DAMAGE_FLAGS | LK_HAS_CHROMA | LK_HAS_DIGEST | LK_SHOWS_COLOUR | LK_PARTIAL |
                  LK_HAS_ALPHA | LK_FROM_PALETTE
};
enum {
    CHROMA_BYTES = 2 * LK_COARSE_CHROMA_CELLS,
    FINEST_STEP = 4,
    PAGE_STEP = 11,
    PHOTOGRAPH_STEP = 12,
    COARSEST_STEP = 32
};

_Static_assert(HEADER_BYTES + LK_SHA256_BYTES + CHROMA_BYTES + LK_COARSE_CELLS <=
                   LK_MAX_COARSE_BYTES,
               "a coarse level must fit its limit");

static uint32_t word_at(const uint8_t *header, size_t word) {
    return lk_field_32(header + 4 * word, false);
}

static void set_word(uint8_t *header, size_t word, size_t value) {
    uint32_t little = htole32((uint32_t)value);
    memcpy(header + 4 * word, &little, sizeof little);
}

static bool append(lk_buffer *buffer, const void *data, size_t size, lk_status *status) {
    return lk_buffer_append(buffer, data, size) || lk_fail_memory(status);
}

/* ---- Fine levels ---- */

void lk_fine_level_shape(lk_fine_level *level, uint32_t width, uint32_t height, uint32_t halvings) {
    level->width = width;
    level->height = height;
    level->halvings = halvings;
    for (size_t i = 0; i < LK_CHANNELS; i++) {
        uint8_t *pixels = level->channels[i].pixels;
        level->channels[i] = lk_channel_shape(width, height, halvings + lk_extra_halvings(i));
        level->channels[i].pixels = pixels;
    }
}

void lk_fine_level_release(lk_fine_level *level) {
    for (size_t i = 0; level->owns_pixels && i < LK_CHANNELS; i++) {
        free(level->channels[i].pixels);
    }
    *level = (lk_fine_level){0};
}

/* A small picture can afford a finer quantiser, and has fewer pixels to show a difference in. */
static uint32_t step_for(const lk_fine_level *level, bool is_first) {
    size_t pixels = lk_channel_size(&level->channels[LK_LUMA]);
    uint32_t step = FINEST_STEP;
    uint32_t most = level->is_page ? PAGE_STEP : PHOTOGRAPH_STEP;
    while (step < most && (size_t)step * step * (is_first ? 2200 : 400) < pixels) {
        step++;
    }
    return step;
}

/* Comparing blurs the highest frequencies away, so they are quantised coarsely. */
static void fill_steps(uint32_t step, unsigned *steps) {
    static const unsigned SIXTEENTHS[8] = {16, 16, 17, 19, 22, 28, 38, 56};
    for (size_t i = 0; i < 64; i++) {
        steps[i] = (step * SIXTEENTHS[i / 8] * SIXTEENTHS[i % 8] + 128) / 256;
    }
}

static bool write_level(const lk_fine_level *level, uint32_t step, lk_buffer *fine,
                        lk_status *status) {
    uint8_t header[LEVEL_BYTES] = {0};
    set_word(header, LEVEL_WIDTH, level->width);
    set_word(header, LEVEL_HEIGHT, level->height);
    set_word(header, HALVINGS, level->halvings);
    set_word(header, KIND,
             (size_t)level->flatness << 8 | (size_t)level->is_from_palette << 1 | level->is_page);
    set_word(header, STEP, step);
    size_t start = fine->size;
    if (!append(fine, header, sizeof header, status)) {
        return false;
    }
    unsigned steps[64];
    fill_steps(step, steps);
    for (size_t i = 0; i < LK_CHANNELS; i++) {
        const lk_channel *channel = &level->channels[i];
        lk_frame frame = {.width = channel->width, .height = channel->height, .channels = 1};
        size_t before = fine->size;
        if (channel->pixels != NULL &&
            !lk_jpeg_encode(&frame, channel->pixels, steps, fine, status)) {
            return false;
        }
        set_word(fine->data + start, FILE_SIZES + i, fine->size - before);
    }
    return true;
}

bool lk_fine_level_write(const lk_fine_level *level, bool is_first, lk_buffer *fine,
                         lk_status *status) {
    return write_level(level, step_for(level, is_first), fine, status);
}

static bool is_side(uint32_t side) {
    return side >= 1 && side <= LK_MAX_IMAGE_SIDE;
}

bool lk_fine_level_fits(uint32_t width, uint32_t height, uint32_t halvings) {
    if (!is_side(width) || !is_side(height) || halvings > 16) {
        return false;
    }
    lk_channel luma = lk_channel_shape(width, height, halvings);
    return lk_channel_size(&luma) <= LK_MAX_LEVEL_PIXELS && luma.width <= LK_MAX_JPEG_SIDE &&
           luma.height <= LK_MAX_JPEG_SIDE;
}

/* Takes a level's header and files off the front of `fine`. False if they are not valid. */
static bool take_level(lk_bytes *fine, lk_fine_level *level, lk_bytes *files) {
    if (fine->size < LEVEL_BYTES) {
        return false;
    }
    const uint8_t *header = fine->data;
    size_t end = LEVEL_BYTES;
    for (size_t i = 0; i < LK_CHANNELS; i++) {
        files[i] = (lk_bytes){header + end, word_at(header, FILE_SIZES + i)};
        if (files[i].size > fine->size - end) {
            return false;
        }
        end += files[i].size;
    }
    uint32_t width = word_at(header, LEVEL_WIDTH);
    uint32_t height = word_at(header, LEVEL_HEIGHT);
    if (!lk_fine_level_fits(width, height, word_at(header, HALVINGS)) ||
        word_at(header, STEP) < FINEST_STEP || word_at(header, STEP) > COARSEST_STEP ||
        files[LK_LUMA].size == 0 || (files[LK_BLUE].size == 0) != (files[LK_RED].size == 0)) {
        return false;
    }
    *level = (lk_fine_level){.owns_pixels = true};
    lk_fine_level_shape(level, width, height, word_at(header, HALVINGS));
    level->is_page = word_at(header, KIND) & 1;
    level->is_from_palette = word_at(header, KIND) & 2;
    level->flatness = (uint8_t)(word_at(header, KIND) >> 8);
    level->step = word_at(header, STEP);
    *fine = (lk_bytes){header + end, fine->size - end};
    return true;
}

typedef struct copier {
    /* NULL unless the file is whole, and of the channel's shape. */
    uint8_t *next_row;
    size_t width;
} copier;

static size_t copier_memory(const lk_frame *frame) {
    (void)frame;
    return sizeof(copier);
}

static void copier_begin(void *memory, const lk_frame *frame, void *result) {
    const lk_channel *channel = result;
    bool fits =
        frame->width == channel->width && frame->height == channel->height && frame->channels == 1;
    *(copier *)memory = (copier){fits ? channel->pixels : NULL, channel->width};
}

static void copier_row(void *memory, const uint8_t *pixels) {
    copier *self = memory;
    if (self->next_row != NULL) {
        memcpy(self->next_row, pixels, self->width);
        self->next_row += self->width;
    }
}

/* Rows that were made up would be compared as if they were the picture's. */
static void copier_damage(void *memory, uint32_t missing_rows) {
    (void)missing_rows;
    ((copier *)memory)->next_row = NULL;
}

static void copier_finish(void *memory, void *result) {
    if (((copier *)memory)->next_row == NULL) {
        ((lk_channel *)result)->width = 0;
    }
}

/* The arguments are the channel's width and height. Its width becomes 0 if the file is not
 * such a channel. */
static bool copy_channel(const lk_decode_input *input, void *result, lk_status *status) {
    static const lk_reducer COPIER = {.memory = copier_memory,
                                      .begin = copier_begin,
                                      .row = copier_row,
                                      .finish = copier_finish,
                                      .damage = copier_damage};
    lk_channel *channel = result;
    *channel = lk_channel_shape(input->arguments[0], input->arguments[1], 0);
    return lk_channel_allocate(channel, status) &&
           lk_image_decode(input->file, LK_DECODING_COMPATIBLE, input->limits, &COPIER, channel,
                           NULL, status) &&
           (channel->width != 0 || lk_fail(status, LK_INVALID_ARGUMENT, "image_corrupt",
                                           "a channel of a sketch is damaged"));
}

static bool transfer_channel(lk_wire *wire, const lk_decode_input *input, void *result) {
    return lk_transfer_block(wire, &((lk_channel *)result)->pixels,
                             (size_t)input->arguments[0] * input->arguments[1]);
}

static void release_channel(void *result) {
    free(((lk_channel *)result)->pixels);
}

const lk_decode_task lk_channel_task = {LK_CHANNEL_TASK, sizeof(lk_channel), copy_channel,
                                        transfer_channel, release_channel};

/* Leaves the cause of a failure in `status`, unless the file is not a JPEG. */
static bool decode_channel(lk_bytes file, lk_channel *channel, lk_status *status) {
    const char *format = lk_image_format(file);
    lk_image_limits limits = {.max_pixels = lk_channel_size(channel)};
    lk_decode_input input = {file, &limits, {channel->width, channel->height}};
    lk_channel decoded;
    if (format == NULL || strcmp(format, "JPEG") != 0 ||
        !lk_decode_task_run(&lk_channel_task, &input, &decoded, status)) {
        return false;
    }
    channel->pixels = decoded.pixels;
    return true;
}

bool lk_fine_level_read(lk_bytes *fine, lk_fine_level *level, lk_status *status) {
    *level = (lk_fine_level){0};
    lk_bytes files[LK_CHANNELS];
    lk_status cause = {0};
    bool valid = take_level(fine, level, files);
    for (size_t i = 0; valid && i < LK_CHANNELS; i++) {
        valid = files[i].size == 0 || decode_channel(files[i], &level->channels[i], &cause);
    }
    if (!valid) {
        lk_fine_level_release(level);
    }
    /* A fault of the level must not fail the requests that meet it as a candidate. */
    if (cause.code == LK_OK || cause.code == LK_INVALID_ARGUMENT ||
        strcmp(cause.reason, "image_over_budget") == 0) {
        return true;
    }
    *status = cause;
    return false;
}

/* ---- Whole sketches ---- */

static size_t coarse_size(uint32_t flags) {
    return HEADER_BYTES + (flags & LK_HAS_DIGEST ? LK_SHA256_BYTES : 0U) +
           (flags & LK_HAS_CHROMA ? CHROMA_BYTES : 0U) + LK_COARSE_CELLS;
}

lk_bytes lk_sketch_coarse(lk_bytes sketch) {
    return (lk_bytes){sketch.data, coarse_size(word_at(sketch.data, FLAGS))};
}

void lk_subject_of_coarse(lk_subject *subject, lk_bytes coarse, lk_fine_source source) {
    uint32_t flags = word_at(coarse.data, FLAGS);
    const uint8_t *luma = coarse.data + coarse_size(flags) - LK_COARSE_CELLS;
    *subject = (lk_subject){.width = word_at(coarse.data, WIDTH),
                            .height = word_at(coarse.data, HEIGHT),
                            .frame_count = word_at(coarse.data, FRAME_COUNT),
                            .flags = flags,
                            .luma = luma,
                            .chroma = flags & LK_HAS_CHROMA ? luma - CHROMA_BYTES : NULL,
                            .digest = flags & LK_HAS_DIGEST ? coarse.data + HEADER_BYTES : NULL,
                            .fine_size = word_at(coarse.data, FINE_SIZE),
                            .source = source};
}

void lk_subject_of_sketch(lk_subject *subject, lk_bytes sketch) {
    lk_bytes coarse = lk_sketch_coarse(sketch);
    lk_subject_of_coarse(subject, coarse, (lk_fine_source){0});
    subject->fine = (lk_bytes){sketch.data + coarse.size, sketch.size - coarse.size};
}

bool lk_coarse_is_valid(lk_bytes coarse) {
    return coarse.size >= HEADER_BYTES && word_at(coarse.data, MAGIC_WORD) == MAGIC &&
           word_at(coarse.data, FLAGS) <= KNOWN_FLAGS &&
           lk_sketch_coarse(coarse).size == coarse.size && is_side(word_at(coarse.data, WIDTH)) &&
           is_side(word_at(coarse.data, HEIGHT)) && word_at(coarse.data, FRAME_COUNT) > 0;
}

/* `fine` holds the levels that follow the first `count`, which have `pixels`. */
static bool has_valid_levels(const lk_subject *subject, lk_bytes fine, uint32_t count,
                             uint64_t pixels) {
    for (; fine.size > 0; count++) {
        lk_fine_level level;
        lk_bytes files[LK_CHANNELS];
        if (!take_level(&fine, &level, files) ||
            (count == 0 && (level.width != subject->width || level.height != subject->height))) {
            return false;
        }
        pixels += lk_channel_size(&level.channels[LK_LUMA]);
    }
    bool may_lack_some = (subject->flags & LK_PARTIAL) || lk_is_thumbnail(subject);
    return pixels <= LK_MAX_SKETCH_PIXELS &&
           (may_lack_some ? count <= subject->frame_count : count == subject->frame_count);
}

bool lk_later_frames_are_valid(const lk_subject *subject) {
    return has_valid_levels(subject, lk_subject_later_frames(subject), 1,
                            lk_channel_size(&subject->memory->first.channels[LK_LUMA]));
}

bool lk_sketch_check(lk_bytes sketch, lk_status *status) {
    if (sketch.size > LK_MAX_SKETCH_BYTES) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_sketch",
                       "sketch is %zu bytes; the limit is %d", sketch.size, LK_MAX_SKETCH_BYTES);
    }
    uint32_t magic = sketch.size >= HEADER_BYTES ? word_at(sketch.data, MAGIC_WORD) : 0;
    if ((magic ^ MAGIC) << (32 - VERSION_SHIFT) != 0) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_sketch",
                       "sketch is not one that Lookalike made. To send a picture, use the image "
                       "field");
    }
    if (magic != MAGIC) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_sketch",
                       "sketch is of version %u; this program reads version %d",
                       magic >> VERSION_SHIFT, MAGIC >> VERSION_SHIFT);
    }
    uint32_t flags = word_at(sketch.data, FLAGS);
    size_t size = coarse_size(flags) + word_at(sketch.data, FINE_SIZE);
    if (sketch.size != size) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_sketch",
                       "sketch is %zu bytes, but its header says %zu", sketch.size, size);
    }
    lk_subject subject;
    lk_subject_of_sketch(&subject, sketch);
    return (lk_coarse_is_valid(lk_sketch_coarse(sketch)) &&
            has_valid_levels(&subject, subject.fine, 0, 0)) ||
           lk_fail(status, LK_INVALID_ARGUMENT, "bad_sketch",
                   "sketch is damaged: its levels do not fit its header");
}

bool lk_subject_coarse(const lk_subject *subject, lk_buffer *coarse, lk_status *status) {
    uint8_t header[HEADER_BYTES];
    set_word(header, MAGIC_WORD, MAGIC);
    set_word(header, FLAGS, subject->flags);
    set_word(header, WIDTH, subject->width);
    set_word(header, HEIGHT, subject->height);
    set_word(header, FRAME_COUNT, subject->frame_count);
    set_word(header, FINE_SIZE, subject->fine_size);
    return append(coarse, header, sizeof header, status) &&
           (subject->digest == NULL || append(coarse, subject->digest, LK_SHA256_BYTES, status)) &&
           (subject->chroma == NULL || append(coarse, subject->chroma, CHROMA_BYTES, status)) &&
           append(coarse, subject->luma, LK_COARSE_CELLS, status);
}

static bool fetch_fine(lk_subject *subject, lk_status *status) {
    return subject->fine.size > 0 || subject->fine_size == 0 || subject->source.fetch == NULL ||
           subject->source.fetch(subject->source.context, &subject->fine, status);
}

static bool append_fine(lk_subject *subject, lk_buffer *sketch, lk_status *status) {
    const lk_subject_memory *memory = subject->memory;
    if (lk_is_thumbnail(subject)) {
        return true;
    }
    if (memory == NULL || !memory->from_picture) {
        return fetch_fine(subject, status) &&
               append(sketch, subject->fine.data, subject->fine.size, status);
    }
    return lk_fine_level_write(&memory->first, true, sketch, status) &&
           append(sketch, memory->later_frames.data, memory->later_frames.size, status);
}

/* The size of as many whole levels as a sketch has room for. */
static size_t fitting_size(lk_bytes fine) {
    lk_fine_level level;
    lk_bytes files[LK_CHANNELS];
    lk_bytes rest = {fine.data, fine.size < LK_MAX_FINE_BYTES ? fine.size : LK_MAX_FINE_BYTES};
    while (take_level(&rest, &level, files)) {
    }
    return (size_t)(rest.data - fine.data);
}

bool lk_subject_sketch(lk_subject *subject, lk_buffer *sketch, lk_status *status) {
    size_t start = sketch->size;
    size_t fine_start = start + coarse_size(subject->flags);
    if (!lk_subject_coarse(subject, sketch, status) || !append_fine(subject, sketch, status)) {
        sketch->size = start;
        return false;
    }
    lk_bytes fine = {sketch->data + fine_start, sketch->size - fine_start};
    if (fine.size > LK_MAX_FINE_BYTES) {
        sketch->size = fine_start + fitting_size(fine);
        set_word(sketch->data + start, FLAGS, subject->flags | LK_PARTIAL);
    }
    set_word(sketch->data + start, FINE_SIZE, sketch->size - fine_start);
    return true;
}

static bool decode_first_frame(lk_subject *subject, lk_status *status) {
    if (!fetch_fine(subject, status)) {
        return false;
    }
    lk_subject_memory *memory = calloc(1, sizeof *memory);
    lk_bytes fine = subject->fine;
    if (memory == NULL) {
        lk_fail_memory(status);
        return false;
    }
    if (!lk_fine_level_read(&fine, &memory->first, status)) {
        free(memory);
        return false;
    }
    subject->memory = memory;
    return true;
}

bool lk_subject_first_frame(lk_subject *subject, lk_fine_level *level, lk_status *status) {
    if (!lk_is_thumbnail(subject)) {
        if (subject->memory == NULL && !decode_first_frame(subject, status)) {
            return false;
        }
        *level = subject->memory->first;
        level->owns_pixels = false;
        if (lk_has_channel(level, LK_LUMA)) {
            return true;
        }
        subject->flags |= LK_PARTIAL;
    }
    *level = (lk_fine_level){0};
    lk_fine_level_shape(level, LK_COARSE_SIDE, LK_COARSE_SIDE, 0);
    level->channels[LK_LUMA].pixels = (uint8_t *)subject->luma;
    for (size_t i = 0; subject->chroma != NULL && i < 2; i++) {
        lk_channel *channel = &level->channels[LK_BLUE + i];
        *channel = lk_channel_shape(LK_COARSE_CHROMA_SIDE, LK_COARSE_CHROMA_SIDE, 0);
        channel->pixels = (uint8_t *)subject->chroma + i * LK_COARSE_CHROMA_CELLS;
    }
    return true;
}

bool lk_subject_quantised_frame(lk_subject *subject, uint32_t step, lk_fine_level *level,
                                lk_status *status) {
    lk_fine_level *quantised = &subject->memory->quantised;
    if (quantised->step != step) {
        lk_buffer fine = {0};
        lk_fine_level_release(quantised);
        bool done = write_level(&subject->memory->first, step, &fine, status) &&
                    lk_fine_level_read(&(lk_bytes){fine.data, fine.size}, quantised, status);
        lk_buffer_release(&fine);
        if (!done) {
            return false;
        }
    }
    *level = *quantised;
    level->owns_pixels = false;
    return true;
}

lk_bytes lk_subject_later_frames(const lk_subject *subject) {
    const lk_subject_memory *memory = subject->memory;
    if (memory != NULL && memory->from_picture) {
        return (lk_bytes){memory->later_frames.data, memory->later_frames.size};
    }
    lk_fine_level level;
    lk_bytes files[LK_CHANNELS];
    lk_bytes fine = subject->fine;
    return take_level(&fine, &level, files) ? fine : (lk_bytes){0};
}
