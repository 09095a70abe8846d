/* TIFF, through libtiff, which is loaded when a file first needs it. */
#include "image/internal.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <tiffio.h>

#define FUNCTIONS(EACH)                                                                            \
    EACH(TIFFClientOpenExt)                                                                        \
    EACH(TIFFClose)                                                                                \
    EACH(TIFFComputeStrip)                                                                         \
    EACH(TIFFComputeTile)                                                                          \
    EACH(TIFFCurrentDirOffset)                                                                     \
    EACH(TIFFGetField)                                                                             \
    EACH(TIFFGetFieldDefaulted)                                                                    \
    EACH(TIFFGetStrileByteCount)                                                                   \
    EACH(TIFFGetStrileOffset)                                                                      \
    EACH(TIFFIsCODECConfigured)                                                                    \
    EACH(TIFFIsTiled)                                                                              \
    EACH(TIFFNumberOfStrips)                                                                       \
    EACH(TIFFNumberOfTiles)                                                                        \
    EACH(TIFFOpenOptionsAlloc)                                                                     \
    EACH(TIFFOpenOptionsFree)                                                                      \
    EACH(TIFFOpenOptionsSetErrorHandlerExtR)                                                       \
    EACH(TIFFOpenOptionsSetWarningHandlerExtR)                                                     \
    EACH(TIFFRGBAImageBegin)                                                                       \
    EACH(TIFFRGBAImageEnd)                                                                         \
    EACH(TIFFRGBAImageGet)                                                                         \
    EACH(TIFFReadEncodedStrip)                                                                     \
    EACH(TIFFReadEncodedTile)                                                                      \
    EACH(TIFFReadScanline)                                                                         \
    EACH(TIFFScanlineSize)                                                                         \
    EACH(TIFFSetField)                                                                             \
    EACH(TIFFSetSubDirectory)

/* Filled once. */
static struct { FUNCTIONS(LK_FUNCTION_SLOT) } library;

bool lk_load_tiff(void) {
    const lk_symbol symbols[] = {FUNCTIONS(LK_FUNCTION_SYMBOL)};
    return lk_load_library(LOOKALIKE_TIFF_FILE, symbols, sizeof symbols / sizeof *symbols);
}

enum { MAX_SAMPLES = 16, MAX_CHECKED_PAGES = 1 << 16, REFUSAL_BYTES = 1024 };
enum { MAX_TILE_SIDE = 1 << 20, MAX_PADDING_PIXELS = 1 << 28, MAX_REREAD_BYTES = 1 << 28 };

typedef struct reader {
    lk_decoder *decoder;
    TIFF *tiff;
    uint64_t at;
    bool ran_out;
    /* Warnings about tags are ignored; warnings about pixels are errors. */
    bool in_pixels;
    char error[160];
    lk_decode_plan plan;
    lk_palette palette;
    /* A block is a tile or a strip. */
    bool tiled;
    uint32_t block_width;
    uint32_t block_height;
    /* More than 1 if each sample of a pixel lies in a block of its own. */
    uint32_t planes;
    /* Where the directory lies of a page after the first. */
    uint64_t page_at;
    uint64_t bytes_read;
} reader;

static tmsize_t supply(thandle_t handle, void *into, tmsize_t size) {
    reader *self = handle;
    if (!lk_holds(self->decoder->file, self->at, (uint64_t)size)) {
        self->ran_out = true;
        return 0;
    }
    memcpy(into, self->decoder->file.data + self->at, (size_t)size);
    self->at += (uint64_t)size;
    self->bytes_read += (uint64_t)size;
    return size;
}

static tmsize_t refuse_write(thandle_t handle, void *bytes, tmsize_t size) {
    (void)handle, (void)bytes, (void)size;
    return -1;
}

static toff_t file_size(thandle_t handle) {
    return ((reader *)handle)->decoder->file.size;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    reader *self = handle;
    self->at = offset + (whence == SEEK_CUR ? self->at : whence == SEEK_END ? file_size(self) : 0);
    return self->at;
}

static int close_file(thandle_t handle) {
    (void)handle;
    return 0;
}

/* Returning 1 keeps libtiff from printing. */
__attribute__((format(printf, 4, 0))) static int
note_error(TIFF *tiff, void *handle, const char *module, const char *format, va_list arguments) {
    (void)tiff, (void)module;
    reader *self = handle;
    if (!self->error[0]) {
        (void)vsnprintf(self->error, sizeof self->error, format, arguments);
    }
    return 1;
}

/* The JPEG and fax codecs only warn of damage. */
__attribute__((format(printf, 4, 0))) static int
note_warning(TIFF *tiff, void *handle, const char *module, const char *format, va_list arguments) {
    (void)tiff;
    reader *self = handle;
    if (!self->in_pixels || self->error[0] || !module ||
        (strcmp(module, "JPEGLib") != 0 && strncmp(module, "Fax", 3) != 0)) {
        return 1;
    }
    (void)vsnprintf(self->error, sizeof self->error, format, arguments);
    if (strstr(self->error, "extraneous")) {
        self->error[0] = 0;
    }
    return 1;
}

static bool check(reader *self, bool succeeded) {
    if (succeeded && !self->error[0]) {
        return true;
    }
    if (self->ran_out) {
        return lk_decoder_cut_short(self->decoder);
    }
    return lk_decoder_corrupt(self->decoder, "%s",
                              self->error[0] ? self->error : "it cannot be decoded");
}

static uint32_t short_tag(const reader *self, uint32_t tag) {
    uint16_t value = 0;
    library.TIFFGetFieldDefaulted(self->tiff, tag, &value);
    return value;
}

static uint32_t long_tag(const reader *self, uint32_t tag) {
    uint32_t value = 0;
    library.TIFFGetFieldDefaulted(self->tiff, tag, &value);
    return value;
}

/* Tiles far larger than the picture would cost time that the limit on pixels does not see. */
static bool blocks_are_plausible(const reader *self) {
    uint64_t across = self->block_width;
    uint64_t down = self->block_height;
    uint64_t width = self->plan.width;
    uint64_t height = self->plan.height;
    return across - 1 < MAX_TILE_SIDE && down - 1 < MAX_TILE_SIDE &&
           (width + across) * (height + down) <= 4 * width * height + MAX_PADDING_PIXELS;
}

/* Adds what the current page's blocks cost the library to `bytes`: the largest as it is stored, and
 * where all of them lie. */
static bool blocks_are_present(const reader *self, uint64_t *bytes) {
    uint32_t count = library.TIFFIsTiled(self->tiff) ? library.TIFFNumberOfTiles(self->tiff)
                                                     : library.TIFFNumberOfStrips(self->tiff);
    uint64_t largest = 0;
    for (uint32_t block = 0; block < count; block++) {
        uint64_t size = library.TIFFGetStrileByteCount(self->tiff, block);
        if (!lk_holds(self->decoder->file, library.TIFFGetStrileOffset(self->tiff, block), size)) {
            return lk_decoder_cut_short(self->decoder);
        }
        largest = size > largest ? size : largest;
    }
    *bytes += largest + 16 * (uint64_t)count;
    return true;
}

static bool measure_blocks(reader *self) {
    lk_decode_plan *plan = &self->plan;
    self->tiled = library.TIFFIsTiled(self->tiff);
    self->block_width = self->tiled ? long_tag(self, TIFFTAG_TILEWIDTH) : plan->width;
    self->block_height = long_tag(self, self->tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    if (!self->tiled && self->block_height > plan->height) {
        self->block_height = plan->height;
    }
    if (!blocks_are_plausible(self)) {
        return lk_decoder_corrupt(self->decoder, "its blocks are %" PRIu32 " x %" PRIu32,
                                  self->block_width, self->block_height);
    }
    /* The codec's tables and rows. */
    plan->library_bytes = 128 * (uint64_t)self->block_width + 256 * 1024;
    return blocks_are_present(self, &plan->library_bytes);
}

static bool read_palette(reader *self) {
    uint16_t *maps[3] = {NULL};
    if (self->plan.layout.bits > 8 ||
        !library.TIFFGetField(self->tiff, TIFFTAG_COLORMAP, &maps[0], &maps[1], &maps[2])) {
        return false;
    }
    lk_palette_reset(&self->palette);
    for (size_t index = 0; index < 1U << self->plan.layout.bits; index++) {
        for (size_t channel = 0; channel < 3; channel++) {
            self->palette.entries[index][channel] = (uint8_t)(maps[channel][index] >> 8);
        }
    }
    self->plan.layout.palette = &self->palette;
    return true;
}

/* Returns the samples that the colours take, or 0 if libtiff must convert them. */
static uint32_t choose_colours(reader *self) {
    lk_pixel_layout *layout = &self->plan.layout;
    switch (short_tag(self, TIFFTAG_PHOTOMETRIC)) {
    case PHOTOMETRIC_MINISWHITE:
        /* Pillow overlooks it in deep samples. */
        layout->inverted = self->decoder->displayed || layout->bits <= 8;
        return 1;
    case PHOTOMETRIC_MINISBLACK:
        return 1;
    case PHOTOMETRIC_PALETTE:
        layout->colours = LK_PALETTE;
        return read_palette(self) ? 1 : 0;
    case PHOTOMETRIC_SEPARATED:
        layout->colours = LK_CMYK;
        return 4;
    case PHOTOMETRIC_RGB:
        layout->colours = LK_RGB;
        return 3;
    case PHOTOMETRIC_YCBCR:
        if (layout->samples == 1) {
            return 1;
        }
        layout->colours = LK_RGB;
        bool converts = short_tag(self, TIFFTAG_COMPRESSION) == COMPRESSION_JPEG &&
                        self->planes == 1 &&
                        library.TIFFSetField(self->tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
        return converts ? 3 : 0;
    default:
        return 0;
    }
}

static lk_alpha choose_alpha(const reader *self) {
    uint16_t count = 0;
    uint16_t *kinds = NULL;
    library.TIFFGetFieldDefaulted(self->tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (count == 0 || kinds[0] == EXTRASAMPLE_UNSPECIFIED) {
        return LK_OPAQUE;
    }
    return kinds[0] == EXTRASAMPLE_ASSOCALPHA ? LK_PREMULTIPLIED_ALPHA : LK_STRAIGHT_ALPHA;
}

/* False if the samples are not of a kind that lk_pixel_layout describes. */
static bool choose_layout(reader *self) {
    lk_pixel_layout *layout = &self->plan.layout;
    uint32_t bits = short_tag(self, TIFFTAG_BITSPERSAMPLE);
    uint32_t format = short_tag(self, TIFFTAG_SAMPLEFORMAT);
    *layout = (lk_pixel_layout){.samples = short_tag(self, TIFFTAG_SAMPLESPERPIXEL),
                                .bits = bits,
                                .number = format == SAMPLEFORMAT_IEEEFP ? LK_FLOAT
                                          : format == SAMPLEFORMAT_INT  ? LK_SIGNED
                                                                        : LK_UNSIGNED,
                                .big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__};
    bool separate = short_tag(self, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    self->planes = separate ? layout->samples : 1;
    bool whole_bytes = bits == 8 || bits == 16 || bits == 32 || bits == 64;
    bool packed = (bits == 1 || bits == 2 || bits == 4 || bits == 12) && self->planes == 1 &&
                  (!self->tiled || self->block_width * bits % 8 == 0);
    if (!(whole_bytes || packed) || (layout->number == LK_FLOAT && bits < 16) ||
        format > SAMPLEFORMAT_VOID) {
        return false;
    }
    uint32_t colour_samples = choose_colours(self);
    if (layout->samples > colour_samples && layout->colours != LK_CMYK) {
        layout->alpha = choose_alpha(self);
    }
    return colour_samples > 0 && layout->samples >= colour_samples;
}

static bool read_scanlines(reader *self) {
    lk_decoder *decoder = self->decoder;
    tmsize_t size = library.TIFFScanlineSize(self->tiff);
    if (size < (tmsize_t)lk_row_bytes(&self->plan.layout, self->plan.width)) {
        return check(self, false);
    }
    self->plan.workspace_bytes = (uint64_t)size;
    if (!lk_decoder_begin(decoder, &self->plan)) {
        return false;
    }
    memset(decoder->workspace, 0, (size_t)size);
    for (uint32_t y = 0; y < self->plan.height; y++) {
        if (!check(self, library.TIFFReadScanline(self->tiff, decoder->workspace, y, 0) > 0)) {
            return false;
        }
        lk_decoder_push(decoder, decoder->workspace);
    }
    return true;
}

/* Rows of blocks side by side, with their planes interleaved. */
typedef struct band {
    uint32_t top;
    uint32_t height;
    size_t stride;
    uint8_t *rows;
    size_t block_stride;
    uint8_t *block;
} band;

static bool read_block(reader *self, const band *into, uint32_t left, uint16_t plane) {
    TIFF *tiff = self->tiff;
    tmsize_t size =
        (tmsize_t)(into->block_stride * (self->tiled ? self->block_height : into->height));
    tmsize_t got =
        self->tiled
            ? library.TIFFReadEncodedTile(
                  tiff, library.TIFFComputeTile(tiff, left, into->top, 0, plane), into->block, size)
            : library.TIFFReadEncodedStrip(tiff, library.TIFFComputeStrip(tiff, into->top, plane),
                                           into->block, size);
    if (!check(self, got == size)) {
        return false;
    }
    size_t sample_bytes = self->plan.layout.bits / 8;
    uint8_t *start = into->rows + lk_row_bytes(&self->plan.layout, left) + plane * sample_bytes;
    for (size_t y = 0; y < into->height; y++) {
        const uint8_t *from = into->block + y * into->block_stride;
        uint8_t *to = start + y * into->stride;
        if (self->planes == 1) {
            memcpy(to, from, into->block_stride);
            continue;
        }
        for (size_t at = 0; at < into->block_stride; at += sample_bytes) {
            memcpy(to + at * self->planes, from + at, sample_bytes);
        }
    }
    return true;
}

static uint32_t band_height(const reader *self, uint32_t top) {
    uint32_t rest = self->plan.height - top;
    return rest < self->block_height ? rest : self->block_height;
}

static bool read_bands(reader *self) {
    lk_decode_plan *plan = &self->plan;
    size_t block_row_bytes = lk_row_bytes(&plan->layout, self->block_width);
    uint32_t across = (plan->width + self->block_width - 1) / self->block_width;
    band part = {.stride = block_row_bytes * across,
                 .block_stride = block_row_bytes / self->planes};
    size_t block_bytes = part.block_stride * self->block_height;
    plan->workspace_bytes = block_bytes + part.stride * band_height(self, 0);
    if (!lk_decoder_begin(self->decoder, plan)) {
        return false;
    }
    part.block = memset(self->decoder->workspace, 0, block_bytes);
    part.rows = part.block + block_bytes;
    for (; part.top < plan->height; part.top += part.height) {
        part.height = band_height(self, part.top);
        for (uint32_t index = 0; index < across * self->planes; index++) {
            if (!read_block(self, &part, index / self->planes * self->block_width,
                            (uint16_t)(index % self->planes))) {
                return false;
            }
        }
        for (size_t y = 0; y < part.height; y++) {
            lk_decoder_push(self->decoder, part.rows + y * part.stride);
        }
    }
    return true;
}

static bool push_converted(reader *self, TIFFRGBAImage *image) {
    uint32_t width = self->plan.width;
    uint32_t *raster = (uint32_t *)self->decoder->workspace;
    for (uint32_t top = 0; top < self->plan.height; top += self->block_height) {
        uint32_t height = band_height(self, top);
        image->row_offset = (int)top;
        if (!check(self, library.TIFFRGBAImageGet(image, raster, width, height))) {
            return false;
        }
        for (size_t at = 0; at < (size_t)width * height; at++) {
            raster[at] = htole32(raster[at]);
        }
        for (size_t y = 0; y < height; y++) {
            lk_decoder_push(self->decoder, (const uint8_t *)(raster + y * width));
        }
    }
    return true;
}

/* For subsampled YCbCr, old-style JPEG, L*a*b* and the like. */
static bool read_converted(reader *self) {
    lk_decode_plan *plan = &self->plan;
    char message[REFUSAL_BYTES] = "";
    TIFFRGBAImage image;
    if (!library.TIFFRGBAImageBegin(&image, self->tiff, 1, message)) {
        return lk_decoder_unsupported(self->decoder, "%s", message);
    }
    image.req_orientation = image.orientation;
    plan->library_bytes +=
        lk_row_bytes(&plan->layout, self->block_width) * (self->block_height + 4) * 4 / 3;
    plan->layout = (lk_pixel_layout){.colours = LK_RGB, .samples = 4, .bits = 8};
    plan->workspace_bytes = 4 * (uint64_t)plan->width * band_height(self, 0);
    bool ok = lk_decoder_begin(self->decoder, plan) && push_converted(self, &image);
    library.TIFFRGBAImageEnd(&image);
    return ok;
}

/* These codecs hold a whole block, or a window that may be as large. */
static bool holds_blocks(uint32_t compression) {
    return compression == COMPRESSION_WEBP || compression == COMPRESSION_LERC ||
           compression == COMPRESSION_LZMA || compression == COMPRESSION_ZSTD;
}

static bool read_picture(reader *self) {
    lk_decoder *decoder = self->decoder;
    lk_decode_plan *plan = &self->plan;
    self->error[0] = 0;
    self->in_pixels = true;
    plan->width = long_tag(self, TIFFTAG_IMAGEWIDTH);
    plan->height = long_tag(self, TIFFTAG_IMAGELENGTH);
    plan->always_turned = true;
    if (!lk_decoder_admit(decoder, plan->width, plan->height,
                          lk_orientation_of_tag(short_tag(self, TIFFTAG_ORIENTATION))) ||
        !measure_blocks(self)) {
        return false;
    }
    uint32_t compression = short_tag(self, TIFFTAG_COMPRESSION);
    uint32_t samples = short_tag(self, TIFFTAG_SAMPLESPERPIXEL);
    if (!library.TIFFIsCODECConfigured((uint16_t)compression) || samples > MAX_SAMPLES) {
        return lk_decoder_unsupported(
            decoder, "%" PRIu32 " samples a pixel with compression %" PRIu32, samples, compression);
    }
    bool direct = choose_layout(self);
    if (holds_blocks(compression)) {
        plan->library_bytes +=
            3 * lk_row_bytes(&plan->layout, self->block_width) * self->block_height;
    }
    if (!direct) {
        return read_converted(self);
    }
    /* Some codecs decode only whole strips. */
    bool by_rows = !self->tiled && self->planes == 1 && compression != COMPRESSION_JBIG &&
                   compression != COMPRESSION_WEBP;
    return by_rows ? read_scanlines(self) : read_bands(self);
}

/* Follows the links from the directory at `at` to the last one, without the cost of having libtiff
 * read each. Returns 0 if one lies past the end of the file. */
static uint64_t find_last_page(lk_bytes file, uint64_t at) {
    lk_directory first = lk_directory_first(file);
    for (size_t page = 0;; page++) {
        lk_directory directory = lk_directory_at(&first, at);
        if (!directory.whole || !lk_holds(file, at, 8)) {
            return 0;
        }
        if (directory.next == 0 || page == MAX_CHECKED_PAGES) {
            return at;
        }
        at = directory.next;
    }
}

static bool later_pages_are_whole(reader *self) {
    uint64_t first = library.TIFFCurrentDirOffset(self->tiff);
    uint64_t last = find_last_page(self->decoder->file, first);
    if (last == first) {
        return true;
    }
    bool is_read = last != 0 && library.TIFFSetSubDirectory(self->tiff, last);
    if (last == 0 || self->ran_out) {
        return lk_decoder_cut_short(self->decoder);
    }
    return !is_read || blocks_are_present(self, &(uint64_t){0});
}

static bool open_file(reader *self) {
    lk_decoder *decoder = self->decoder;
    if (!lk_require_library(LK_LIBRARY_TIFF)) {
        return lk_decoder_lacks(decoder, LOOKALIKE_TIFF_FILE " to be installed");
    }
    TIFFOpenOptions *options = library.TIFFOpenOptionsAlloc();
    if (!options) {
        return lk_fail_memory(decoder->status);
    }
    library.TIFFOpenOptionsSetErrorHandlerExtR(options, note_error, self);
    library.TIFFOpenOptionsSetWarningHandlerExtR(options, note_warning, self);
    self->tiff = library.TIFFClientOpenExt("TIFF", "rm", self, supply, refuse_write, seek,
                                           close_file, file_size, NULL, NULL, options);
    library.TIFFOpenOptionsFree(options);
    return self->tiff || check(self, false);
}

bool lk_read_tiff(lk_decoder *decoder) {
    reader self = {.decoder = decoder};
    if (!open_file(&self)) {
        return false;
    }
    /* libtiff goes on without a tag that lies past the end, even if that is the palette. */
    bool ok = self.ran_out ? lk_decoder_cut_short(decoder)
                           : read_picture(&self) && later_pages_are_whole(&self);
    library.TIFFClose(self.tiff);
    return ok;
}

/* ---- Further pages ---- */

/* A TIFF file's pages, found without the cost of having libtiff read each directory. */

typedef struct page_walk {
    lk_directory page;
    /* Whether the file has a picture that the walk has not given or cannot reach. */
    bool left_out;
    bool has_masks;
    /* Directories do not overlap, so a chain with more entries than this has a loop. */
    uint64_t entries_left;
} page_walk;

static uint64_t number(const lk_directory *page, uint32_t id) {
    return lk_tag_number(lk_directory_find(page, id), 0);
}

static uint64_t pixels_of(const lk_directory *page) {
    return (uint64_t)(uint32_t)number(page, TIFFTAG_IMAGEWIDTH) *
           (uint32_t)number(page, TIFFTAG_IMAGELENGTH);
}

static bool is_reduced(const lk_directory *page) {
    return number(page, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE ||
           number(page, TIFFTAG_OSUBFILETYPE) == OFILETYPE_REDUCEDIMAGE;
}

/* In a raw file the page is only a preview, and the picture is in a directory below it. */
static bool hides_picture(const lk_directory *page) {
    return is_reduced(page) && number(page, TIFFTAG_SUBIFD) != 0;
}

static page_walk first_page(lk_bytes file) {
    lk_directory first = lk_directory_first(file);
    return (page_walk){.page = first,
                       .left_out = !first.whole || hides_picture(&first),
                       .entries_left = file.size / 12};
}

/* Passes over masks, thumbnails and other reduced copies. False after the last page. */
static bool next_page(page_walk *pages) {
    /* Some writers call every page reduced. */
    uint64_t full_pixels = is_reduced(&pages->page) ? 0 : pixels_of(&pages->page);
    for (lk_directory next = pages->page; next.next != 0;) {
        uint64_t from = next.at;
        next = lk_directory_at(&next, next.next);
        if (!next.whole || next.at == from || next.count >= pages->entries_left) {
            pages->left_out = true;
            return false;
        }
        pages->entries_left -= next.count + 1;
        bool is_mask = number(&next, TIFFTAG_SUBFILETYPE) & FILETYPE_MASK;
        pages->has_masks |= is_mask;
        /* EXIF's thumbnail is a JPEG file, and its directory gives no size. */
        bool is_thumbnail = pixels_of(&next) == 0 && number(&next, TIFFTAG_JPEGIFOFFSET) != 0;
        if (!is_mask && !is_thumbnail && !(is_reduced(&next) && pixels_of(&next) < full_pixels)) {
            pages->page = next;
            pages->left_out |= hides_picture(&next);
            return true;
        }
    }
    return false;
}

static bool read_page(void *context) {
    reader *self = context;
    self->in_pixels = false;
    self->plan = (lk_decode_plan){0};
    /* Pages that all point at one large tag would cost time that the limit on pixels does not see.
     */
    return self->bytes_read <= MAX_REREAD_BYTES + 4 * self->decoder->file.size &&
           library.TIFFSetSubDirectory(self->tiff, self->page_at) && !self->ran_out &&
           read_picture(self);
}

bool lk_read_tiff_rest(lk_decoder *decoder) {
    page_walk pages = first_page(decoder->file);
    reader self = {.decoder = decoder};
    bool whole = true;
    while (whole && next_page(&pages)) {
        self.page_at = pages.page.at;
        whole = (self.tiff || open_file(&self)) && lk_frames_add_page(decoder, read_page, &self);
    }
    if (self.tiff) {
        library.TIFFClose(self.tiff);
    }
    return whole && !pages.left_out;
}

/* ---- Facts ---- */

static bool is_lossless(uint64_t compression) {
    return compression <= COMPRESSION_LZW || compression == COMPRESSION_ADOBE_DEFLATE ||
           compression == COMPRESSION_DEFLATE || compression == COMPRESSION_PACKBITS ||
           compression == COMPRESSION_JBIG || compression == COMPRESSION_LZMA ||
           compression == COMPRESSION_ZSTD;
}

static uint8_t larger(uint8_t known, uint64_t found) {
    return found <= known ? known : found < UINT8_MAX ? (uint8_t)found : UINT8_MAX;
}

/* A file counts as having the highest colour depth and the lowest quality of its pages. False if
 * the page has content that the facts do not show. */
static bool describe_page(lk_survey *survey, const lk_directory *page, uint8_t *palette_bits) {
    lk_image_facts *facts = survey->facts;
    uint64_t colours = number(page, TIFFTAG_PHOTOMETRIC);
    uint64_t samples = number(page, TIFFTAG_SAMPLESPERPIXEL);
    uint64_t bits = number(page, TIFFTAG_BITSPERSAMPLE);
    bool indexed = colours == PHOTOMETRIC_PALETTE;
    uint64_t stored = colours == PHOTOMETRIC_SEPARATED                    ? 4
                      : colours <= PHOTOMETRIC_MINISBLACK || samples <= 2 ? 1
                                                                          : 3;
    bool alpha = number(page, TIFFTAG_EXTRASAMPLES) != EXTRASAMPLE_UNSPECIFIED;
    facts->frame_count++;
    facts->pixels += pixels_of(page);
    facts->channels = larger(facts->channels, indexed ? 3 : stored);
    facts->bits = larger(facts->bits, indexed ? 8 : bits);
    facts->alpha |= alpha;
    *palette_bits = larger(*palette_bits, indexed ? bits : UINT8_MAX);
    if (!is_lossless(number(page, TIFFTAG_COMPRESSION))) {
        facts->coding = LK_LOSSY_OTHER;
    }
    lk_survey_tags(survey, page);
    return samples <= stored + alpha && number(page, TIFFTAG_SUBIFD) == 0;
}

bool lk_describe_tiff(lk_survey *survey) {
    page_walk pages = first_page(survey->file);
    uint8_t palette_bits = 0;
    bool complete = true;
    *survey->facts = (lk_image_facts){.bits = 1, .subsampling = 1};
    do {
        complete &= describe_page(survey, &pages.page, &palette_bits);
    } while (next_page(&pages));
    survey->facts->palette_bits = palette_bits <= 8 ? palette_bits : 0;
    return complete && !pages.left_out && !pages.has_masks;
}
