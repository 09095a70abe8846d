/* The frame header of RFC 6386, sections 9.2 to 9.6, as far as the quantiser. */
#include "image/vp8.h"

#include "image/fields.h"

enum { PLAIN_HEADER_BYTES = 10, SEGMENTS = 4, MAX_INDEX = 127 };

/* JPEG steps in one of VP8, at equal luma error on photographs. */
static const double JPEG_STEPS = 0.5;

/* The boolean decoder, for fields whose bits are all even odds. */
typedef struct decoder {
    lk_bytes data;
    size_t bits_read;
    uint32_t value;
    uint32_t range;
} decoder;

static void shift(decoder *self) {
    size_t at = self->bits_read / 8;
    uint32_t byte = at < self->data.size ? self->data.data[at] : 0;
    self->value = self->value << 1 | (byte >> (7 - self->bits_read++ % 8) & 1);
}

static int read_bits(decoder *self, int count) {
    int number = 0;
    for (; count > 0; count--) {
        uint32_t split = 1 + (self->range - 1) / 2;
        bool bit = self->value >= split;
        self->value -= bit ? split : 0;
        self->range = bit ? self->range - split : split;
        for (; self->range < 128; self->range *= 2) {
            shift(self);
        }
        number = 2 * number + bit;
    }
    return number;
}

static int read_optional_signed(decoder *self, int count) {
    if (!read_bits(self, 1)) {
        return 0;
    }
    int size = read_bits(self, count);
    return read_bits(self, 1) ? -size : size;
}

/* Returns whether the segments' indices replace the frame's, rather than add to it. */
static bool read_segments(decoder *self, int *indices) {
    bool has_map = read_bits(self, 1);
    bool absolute = false;
    if (read_bits(self, 1)) {
        absolute = read_bits(self, 1);
        for (size_t segment = 0; segment < SEGMENTS; segment++) {
            indices[segment] = read_optional_signed(self, 7);
        }
        for (size_t segment = 0; segment < SEGMENTS; segment++) {
            read_optional_signed(self, 6);
        }
    }
    for (size_t branch = 0; has_map && branch < SEGMENTS - 1; branch++) {
        read_bits(self, 8 * read_bits(self, 1));
    }
    return absolute;
}

static void skip_filter(decoder *self) {
    read_bits(self, 1 + 6 + 3);
    bool adjusted = read_bits(self, 1);
    size_t count = adjusted && read_bits(self, 1) ? 8 : 0;
    for (size_t delta = 0; delta < count; delta++) {
        read_optional_signed(self, 6);
    }
}

/* A curve through the RFC's table of luma AC steps. */
static double step_of(int index) {
    index = index < 0 ? 0 : index > MAX_INDEX ? MAX_INDEX : index;
    int excess = index > 54 ? index - 54 : 0;
    return 4 + index + 0.0287 * excess * excess;
}

double lk_vp8_step(lk_bytes frame) {
    if (frame.size <= PLAIN_HEADER_BYTES || !lk_has_at(frame, 3, "\x9d\x01\x2a", 3)) {
        return 0;
    }
    decoder self = {.data = {frame.data + PLAIN_HEADER_BYTES, frame.size - PLAIN_HEADER_BYTES},
                    .bits_read = 8,
                    .value = frame.data[PLAIN_HEADER_BYTES],
                    .range = 255};
    int indices[SEGMENTS] = {0};
    /* Colour space and clamping. */
    read_bits(&self, 2);
    bool absolute = read_bits(&self, 1) && read_segments(&self, indices);
    skip_filter(&self);
    /* Partitions. */
    read_bits(&self, 2);
    int base = read_bits(&self, 7);
    double sum = 0;
    for (size_t segment = 0; segment < SEGMENTS; segment++) {
        sum += step_of(indices[segment] + (absolute ? 0 : base));
    }
    return sum / SEGMENTS * JPEG_STEPS;
}
