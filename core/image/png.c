#include "image/fields.h"
#include "image/formats.h"
#include "image/png_chunks.h"
#include "image/png_whole.h"

#include <png.h>

typedef struct reader {
    lk_decoder *decoder;
    png_structp png;
    png_infop info;
    size_t at;
    lk_palette palette;
} reader;

static void fail(png_structp png, png_const_charp message) {
    reader *self = png_get_error_ptr(png);
    if (strcasestr(message, "memory")) {
        lk_fail_memory(self->decoder->status);
    } else {
        lk_decoder_corrupt(self->decoder, "%s", message);
    }
    png_longjmp(png, 1);
}

static void ignore(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static void supply(png_structp png, png_bytep into, size_t size) {
    reader *self = png_get_io_ptr(png);
    if (!lk_holds(self->decoder->file, self->at, size)) {
        lk_decoder_cut_short(self->decoder);
        png_longjmp(png, 1);
    }
    memcpy(into, self->decoder->file.data + self->at, size);
    self->at += size;
}

static bool later_frames_are_whole(lk_bytes file) {
    return !lk_png_find(file, "acTL").data || lk_png_find(file, "IEND").data;
}

static void read_palette(reader *self) {
    png_colorp colours = NULL;
    png_bytep alphas = NULL;
    int colour_count = 0;
    int alpha_count = 0;
    png_get_PLTE(self->png, self->info, &colours, &colour_count);
    png_get_tRNS(self->png, self->info, &alphas, &alpha_count, NULL);
    lk_palette_reset(&self->palette);
    for (int index = 0; index < colour_count; index++) {
        uint8_t *entry = self->palette.entries[index];
        entry[0] = colours[index].red;
        entry[1] = colours[index].green;
        entry[2] = colours[index].blue;
        entry[3] = index < alpha_count ? alphas[index] : 255;
    }
}

/* Whether one colour stands for transparency, so that libpng must add a channel. */
static bool has_clear_colour(const reader *self) {
    int type = png_get_color_type(self->png, self->info);
    return self->decoder->displayed && png_get_valid(self->png, self->info, PNG_INFO_tRNS) &&
           (type == PNG_COLOR_TYPE_GRAY || type == PNG_COLOR_TYPE_RGB);
}

static lk_layout choose_layout(reader *self) {
    bool expands = has_clear_colour(self);
    uint32_t bits = png_get_bit_depth(self->png, self->info);
    lk_layout layout = lk_byte_layout((uint32_t)png_get_channels(self->png, self->info) + expands);
    layout.bits = expands && bits < 8 ? 8 : bits;
    layout.big_endian = true;
    if (expands) {
        png_set_expand(self->png);
    }
    if (png_get_color_type(self->png, self->info) == PNG_COLOR_TYPE_PALETTE) {
        read_palette(self);
        layout.colours = LK_PALETTE;
        layout.palette = &self->palette;
    }
    return layout;
}

static bool read_rows(reader *self, lk_plan *plan) {
    lk_decoder *decoder = self->decoder;
    int passes = png_set_interlace_handling(self->png);
    size_t row_bytes = lk_row_bytes(&plan->layout, plan->width);
    /* No row of an interlaced picture is whole before the last pass. */
    size_t stride = passes > 1 ? row_bytes : 0;
    size_t whole_bytes =
        passes > 1 || has_clear_colour(self) ? 0 : lk_png_whole_bytes(decoder, plan);
    plan->workspace_bytes = whole_bytes ? whole_bytes : row_bytes + stride * plan->height;
    plan->library_bytes = 2 * row_bytes + 64 * 1024;
    if (!lk_decoder_begin(decoder, plan)) {
        return false;
    }
    /* libpng has read the length and the type of the first IDAT. */
    lk_bytes chunks = {decoder->file.data + self->at - 8, decoder->file.size - self->at + 8};
    if (whole_bytes && lk_png_push_whole(decoder, plan, chunks)) {
        return true;
    }
    png_read_update_info(self->png, self->info);
    for (int pass = 1; pass <= passes; pass++) {
        for (size_t y = 0; y < plan->height; y++) {
            png_read_row(self->png, decoder->workspace + y * stride, NULL);
            if (pass == passes) {
                lk_decoder_push(decoder, decoder->workspace + y * stride);
            }
        }
    }
    return true;
}

static bool read_picture(reader *self) {
    png_set_read_fn(self->png, self, supply);
    /* The limits on size are ours to apply. Of the ancillary chunks all but tRNS are skipped
     * unread, so their size does not matter. */
    png_set_user_limits(self->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(self->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_chunk_malloc_max(self->png, PNG_UINT_31_MAX);
    png_read_info(self->png, self->info);
    lk_plan plan = {.width = png_get_image_width(self->png, self->info),
                    .height = png_get_image_height(self->png, self->info)};
    if (!lk_decoder_admit(self->decoder, plan.width, plan.height,
                          lk_orientation_of_exif(lk_png_find(self->decoder->file, "eXIf")))) {
        return false;
    }
    plan.layout = choose_layout(self);
    return read_rows(self, &plan) &&
           (later_frames_are_whole(self->decoder->file) || lk_decoder_cut_short(self->decoder));
}

static bool read_or_escape(reader *self) {
    if (setjmp(png_jmpbuf(self->png))) {
        return false;
    }
    return read_picture(self);
}

bool lk_read_png(lk_decoder *decoder) {
    reader self = {.decoder = decoder};
    self.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &self, fail, ignore);
    self.info = self.png ? png_create_info_struct(self.png) : NULL;
    bool sound = self.info ? read_or_escape(&self) : lk_fail_memory(decoder->status);
    png_destroy_read_struct(&self.png, &self.info, NULL);
    return sound;
}
