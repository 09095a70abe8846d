/* Animated PNG. Only a patched libpng knows it, so each frame is repacked as a file of its own. */
#include "image/fields.h"
#include "image/formats.h"
#include "image/frames.h"
#include "image/png_chunks.h"

#include <libdeflate.h>
#include <png.h>

enum { HEADER_BYTES = 13, CONTROL_BYTES = 26, SEQUENCE_BYTES = 4 };

typedef struct reader {
    lk_animation animation;
    lk_bytes header;
    lk_bytes palette;
    lk_bytes transparency;
    /* The frame's file, in the workspace, and how much of it libpng has read. */
    size_t size;
    size_t at;
} reader;

/* No frame's file is longer than the whole, unless that is mapped and has changed. */
static bool append(reader *self, const char *type, lk_bytes body) {
    if (self->size + LK_PNG_CHUNK_OVERHEAD + body.size > self->animation.workspace_bytes) {
        return false;
    }
    uint8_t *chunk = self->animation.workspace + self->size;
    png_save_uint_32(chunk, (uint32_t)body.size);
    memcpy(chunk + 4, type, 4);
    memcpy(chunk + 8, body.data, body.size);
    png_save_uint_32(chunk + 8 + body.size, libdeflate_crc32(0, chunk + 4, body.size + 4));
    self->size += LK_PNG_CHUNK_OVERHEAD + body.size;
    return true;
}

static bool is_intact(lk_bytes body) {
    return libdeflate_crc32(0, body.data - 4, body.size + 4) == lk_big_32(body.data + body.size);
}

/* Takes the data between the control chunk and the next one. */
static bool repack(reader *self, lk_bytes file, lk_png_chunk chunk, const lk_patch *patch) {
    uint8_t header[HEADER_BYTES];
    memcpy(header, self->header.data, sizeof header);
    png_save_uint_32(header, patch->width);
    png_save_uint_32(header + 4, patch->height);
    self->size = 0;
    self->at = 0;
    bool sound = append(self, "IHDR", (lk_bytes){header, sizeof header}) &&
                 (!self->palette.data || append(self, "PLTE", self->palette)) &&
                 (!self->transparency.data || append(self, "tRNS", self->transparency));
    while (sound && lk_png_next(file, &chunk) && !lk_png_is(&chunk, "fcTL")) {
        lk_bytes body = chunk.body;
        if (lk_png_is(&chunk, "IDAT")) {
            sound = append(self, "IDAT", body);
        } else if (lk_png_is(&chunk, "fdAT")) {
            sound = body.size >= SEQUENCE_BYTES && is_intact(body) &&
                    append(self, "IDAT",
                           (lk_bytes){body.data + SEQUENCE_BYTES, body.size - SEQUENCE_BYTES});
        }
    }
    return sound;
}

static void fail(png_structp png, png_const_charp message) {
    (void)message;
    png_longjmp(png, 1);
}

static void ignore(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static void supply(png_structp png, png_bytep into, size_t size) {
    reader *self = png_get_io_ptr(png);
    if (size > self->size - self->at) {
        png_longjmp(png, 1);
    }
    memcpy(into, self->animation.workspace + self->at, size);
    self->at += size;
}

static void read_rows(reader *self, png_structp png, png_infop info) {
    png_set_read_fn(png, self, supply);
    png_set_sig_bytes(png, LK_PNG_SIGNATURE_BYTES);
    png_set_chunk_malloc_max(png, PNG_UINT_31_MAX);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t stride = 4 * (size_t)png_get_image_width(png, info);
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < png_get_image_height(png, info); y++) {
            png_read_row(png, self->animation.pixels + y * stride, NULL);
        }
    }
}

static bool read_or_escape(reader *self, png_structp png, png_infop info) {
    if (setjmp(png_jmpbuf(png))) {
        return false;
    }
    read_rows(self, png, info);
    return true;
}

static bool read_patch(reader *self) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, fail, ignore);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool sound = info && read_or_escape(self, png, info);
    png_destroy_read_struct(&png, &info, NULL);
    return sound;
}

static bool add_frame(reader *self, lk_bytes file, lk_png_chunk control) {
    const uint8_t *fields = control.body.data;
    if (control.body.size != CONTROL_BYTES || !is_intact(control.body) ||
        fields[24] > LK_DISPOSE_RESTORE) {
        return false;
    }
    lk_patch patch = {.width = lk_big_32(fields + 4),
                      .height = lk_big_32(fields + 8),
                      .left = lk_big_32(fields + 12),
                      .top = lk_big_32(fields + 16),
                      .disposal = fields[24],
                      .blends = fields[25] != 0};
    return lk_animation_fits(&self->animation, &patch) && repack(self, file, control, &patch) &&
           read_patch(self) && lk_animation_add(&self->animation, &patch);
}

bool lk_read_png_rest(lk_decoder *decoder) {
    lk_bytes file = decoder->file;
    lk_bytes declared = lk_png_find(file, "acTL");
    if (lk_png_count_frames(file) == 1) {
        return declared.size < 4 || lk_big_32(declared.data) <= 1;
    }
    reader self = {.header = lk_png_find(file, "IHDR"),
                   .palette = lk_png_find(file, "PLTE"),
                   .transparency = lk_png_find(file, "tRNS")};
    if (self.header.size != HEADER_BYTES || declared.size < 4) {
        return false;
    }
    uint32_t width = lk_big_32(self.header.data);
    self.animation = (lk_animation){.width = width,
                                    .height = lk_big_32(self.header.data + 4),
                                    .workspace_bytes = file.size,
                                    .library_bytes = 16 * (uint64_t)width + 64 * 1024,
                                    .repeats_first = lk_png_find(file, "fcTL").data <
                                                     lk_png_find(file, "IDAT").data};
    if (!lk_animation_begin(&self.animation, decoder)) {
        return false;
    }
    uint32_t count = 0;
    for (lk_png_chunk chunk = {0}; lk_png_next(file, &chunk);) {
        if (lk_png_is(&chunk, "fcTL")) {
            if (!add_frame(&self, file, chunk)) {
                return false;
            }
            count++;
        }
    }
    return count >= lk_big_32(declared.data);
}
