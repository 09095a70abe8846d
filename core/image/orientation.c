#include "image/orientation.h"

#include "image/fields.h"

enum { ORIENTATION_TAG = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4, ENTRY_BYTES = 12 };

lk_orientation lk_orientation_of_tag(uint32_t value) {
    return (lk_orientation){
        .mirror_left_right = value == 2 || value == 3 || value == 7 || value == 8,
        .mirror_top_bottom = value == 3 || value == 4 || value == 6 || value == 7,
        .transpose = value >= 5 && value <= 8,
    };
}

static uint32_t entry_value(const uint8_t *entry, bool big_endian) {
    uint32_t type = lk_field_16(entry + 2, big_endian);
    if (lk_field_32(entry + 4, big_endian) != 1) {
        return 0;
    }
    if (type == TYPE_SHORT) {
        return lk_field_16(entry + 8, big_endian);
    }
    return type == TYPE_LONG ? lk_field_32(entry + 8, big_endian) : 0;
}

/* Only the first directory counts: the second describes the thumbnail. */
static uint32_t find_tag(lk_bytes tiff) {
    bool big_endian = lk_has_at(tiff, 0, "MM\0*", 4);
    if (tiff.size < 8 || !(big_endian || lk_has_at(tiff, 0, "II*\0", 4))) {
        return 0;
    }
    uint64_t at = lk_field_32(tiff.data + 4, big_endian);
    if (!lk_holds(tiff, at, 2)) {
        return 0;
    }
    uint32_t entries = lk_field_16(tiff.data + at, big_endian);
    for (at += 2; entries > 0 && lk_holds(tiff, at, ENTRY_BYTES); entries--, at += ENTRY_BYTES) {
        if (lk_field_16(tiff.data + at, big_endian) == ORIENTATION_TAG) {
            return entry_value(tiff.data + at, big_endian);
        }
    }
    return 0;
}

lk_orientation lk_orientation_of_exif(lk_bytes exif) {
    while (lk_has_at(exif, 0, "Exif\0\0", 6)) {
        exif = (lk_bytes){exif.data + 6, exif.size - 6};
    }
    return lk_orientation_of_tag(find_tag(exif));
}

lk_frame lk_upright_frame(const lk_frame *frame) {
    bool transpose = frame->orientation.transpose;
    return (lk_frame){.width = transpose ? frame->height : frame->width,
                      .height = transpose ? frame->width : frame->height,
                      .channels = frame->channels};
}

void lk_upright_row(const lk_frame *frame, const uint8_t *pixels, uint32_t y, uint8_t *row) {
    lk_orientation turn = frame->orientation;
    ptrdiff_t across = frame->channels;
    ptrdiff_t down = across * frame->width;
    ptrdiff_t at = 0;
    if (turn.mirror_left_right) {
        at += across * (frame->width - 1);
        across = -across;
    }
    if (turn.mirror_top_bottom) {
        at += down * (frame->height - 1);
        down = -down;
    }
    at += (turn.transpose ? across : down) * y;
    ptrdiff_t step = turn.transpose ? down : across;
    for (uint32_t left = lk_upright_frame(frame).width; left > 0; left--, at += step) {
        for (uint32_t channel = 0; channel < frame->channels; channel++) {
            *row++ = pixels[at + channel];
        }
    }
}
