#include "image/fields.h"
#include "image/formats.h"

#include <gif_lib.h>

typedef struct reader {
    lk_decoder *decoder;
    GifFileType *gif;
    size_t at;
    bool ran_out;
    int clear_index;
    lk_palette palette;
} reader;

static int supply(GifFileType *gif, GifByteType *into, int size) {
    reader *self = gif->UserData;
    if (!lk_holds(self->decoder->file, self->at, (size_t)size)) {
        self->ran_out = true;
        return 0;
    }
    memcpy(into, self->decoder->file.data + self->at, (size_t)size);
    self->at += (size_t)size;
    return size;
}

static bool fail(reader *self, int code) {
    if (self->ran_out) {
        return lk_decoder_cut_short(self->decoder);
    }
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM) {
        return lk_fail_memory(self->decoder->status);
    }
    const char *message = GifErrorString(code);
    return lk_decoder_corrupt(self->decoder, "%s", message ? message : "its frame is malformed");
}

static bool read_extension(reader *self) {
    int kind = 0;
    GifByteType *block = NULL;
    if (DGifGetExtension(self->gif, &kind, &block) == GIF_ERROR) {
        return fail(self, self->gif->Error);
    }
    /* A block starts with its length. */
    if (kind == GRAPHICS_EXT_FUNC_CODE && block && block[0] >= 4 && block[1] & 1) {
        self->clear_index = block[4];
    }
    while (block) {
        if (DGifGetExtensionNext(self->gif, &block) == GIF_ERROR) {
            return fail(self, self->gif->Error);
        }
    }
    return true;
}

static bool find_first_frame(reader *self) {
    for (;;) {
        GifRecordType type = UNDEFINED_RECORD_TYPE;
        /* Stray bytes between blocks are common, and are passed over. */
        if (DGifGetRecordType(self->gif, &type) == GIF_ERROR && self->ran_out) {
            return lk_decoder_cut_short(self->decoder);
        }
        if (type == IMAGE_DESC_RECORD_TYPE) {
            self->gif->Error = 0;
            return DGifGetImageDesc(self->gif) == GIF_OK || fail(self, self->gif->Error);
        }
        if (type == TERMINATE_RECORD_TYPE) {
            return lk_decoder_corrupt(self->decoder, "it has no frame");
        }
        if (type == EXTENSION_RECORD_TYPE && !read_extension(self)) {
            return false;
        }
    }
}

static void read_palette(reader *self) {
    const GifFileType *gif = self->gif;
    const ColorMapObject *map = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    lk_palette_reset(&self->palette);
    for (int index = 0; index < (map ? map->ColorCount : 256); index++) {
        uint8_t *entry = self->palette.entries[index];
        entry[0] = map ? map->Colors[index].Red : (uint8_t)index;
        entry[1] = map ? map->Colors[index].Green : (uint8_t)index;
        entry[2] = map ? map->Colors[index].Blue : (uint8_t)index;
    }
    if (self->clear_index >= 0) {
        self->palette.entries[self->clear_index][3] = 0;
    }
}

static bool read_line(reader *self, uint8_t *line) {
    return DGifGetLine(self->gif, line, self->gif->Image.Width) == GIF_OK ||
           fail(self, self->gif->Error);
}

static bool read_interlaced(reader *self, uint8_t *lines) {
    static const size_t starts[] = {0, 4, 2, 1};
    static const size_t steps[] = {8, 8, 4, 2};
    const GifImageDesc *frame = &self->gif->Image;
    for (size_t pass = 0; pass < 4; pass++) {
        for (size_t y = starts[pass]; y < (size_t)frame->Height; y += steps[pass]) {
            if (!read_line(self, lines + y * (size_t)frame->Width)) {
                return false;
            }
        }
    }
    return true;
}

static bool push_rows(reader *self, const lk_plan *plan) {
    const GifImageDesc *frame = &self->gif->Image;
    size_t top = (size_t)frame->Top;
    size_t width = (size_t)frame->Width;
    uint8_t *row = self->decoder->workspace;
    uint8_t *lines = row + plan->width;
    if (frame->Interlace && !read_interlaced(self, lines)) {
        return false;
    }
    for (size_t y = 0; y < plan->height; y++) {
        bool inside = y >= top && y - top < (size_t)frame->Height;
        memset(row, self->clear_index < 0 ? 0 : self->clear_index, plan->width);
        if (inside && frame->Interlace) {
            memcpy(row + frame->Left, lines + (y - top) * width, width);
        } else if (inside && !read_line(self, row + frame->Left)) {
            return false;
        }
        lk_decoder_push(self->decoder, row);
    }
    return true;
}

/* Where the block at `at` ends, which may be past the end of the file. */
static size_t skip_block(lk_bytes file, size_t at) {
    if (file.data[at] == '!') {
        at += 2;
    } else if (file.data[at] == ',') {
        uint32_t flags = lk_holds(file, at, 10) ? file.data[at + 9] : 0;
        at += 11 + (flags & 0x80 ? 6U << (flags & 7) : 0);
    } else {
        return at + 1;
    }
    while (at < file.size && file.data[at] != 0) {
        at += 1U + file.data[at];
    }
    return at + 1;
}

/* Some encoders leave the trailer out, or write another byte for it. */
static bool later_frames_are_whole(lk_bytes file, size_t at) {
    size_t frame_end = at;
    while (at < file.size && file.data[at] != ';') {
        bool is_frame = file.data[at] == ',';
        at = skip_block(file, at);
        frame_end = is_frame ? at : frame_end;
    }
    return at < file.size || (at == file.size && at - frame_end <= 1);
}

static uint32_t larger(int first, int second) {
    return (uint32_t)(first > second ? first : second);
}

static bool read_frame(reader *self) {
    const GifImageDesc *frame = &self->gif->Image;
    if (frame->Width == 0 || frame->Height == 0) {
        return lk_decoder_corrupt(self->decoder, "its first frame is empty");
    }
    lk_plan plan = {
        .width = larger(self->gif->SWidth, frame->Left + frame->Width),
        .height = larger(self->gif->SHeight, frame->Top + frame->Height),
        .layout = {.colours = LK_PALETTE, .samples = 1, .bits = 8, .palette = &self->palette},
        .library_bytes = 32 * 1024};
    uint64_t area = (uint64_t)frame->Width * (uint64_t)frame->Height;
    plan.workspace_bytes = plan.width + (frame->Interlace ? area : 0);
    read_palette(self);
    return lk_decoder_admit(self->decoder, plan.width, plan.height, (lk_orientation){0}) &&
           lk_decoder_begin(self->decoder, &plan) && push_rows(self, &plan);
}

bool lk_read_gif(lk_decoder *decoder) {
    reader self = {.decoder = decoder, .clear_index = -1};
    int code = 0;
    self.gif = DGifOpen(&self, supply, &code);
    if (!self.gif) {
        return fail(&self, code);
    }
    bool sound = find_first_frame(&self) && read_frame(&self) &&
                 (later_frames_are_whole(decoder->file, self.at) || lk_decoder_cut_short(decoder));
    DGifCloseFile(self.gif, &code);
    return sound;
}
