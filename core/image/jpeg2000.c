/* JPEG 2000, as a JP2 file or a bare codestream, through OpenJPEG, which is loaded when a file
 * first needs it. */
#include "image/internal.h"

#include <math.h>
#include <openjpeg.h>
#include <stdio.h>

#define FUNCTIONS(EACH)                                                                            \
    EACH(opj_codec_set_threads)                                                                    \
    EACH(opj_create_decompress)                                                                    \
    EACH(opj_decode)                                                                               \
    EACH(opj_destroy_codec)                                                                        \
    EACH(opj_image_destroy)                                                                        \
    EACH(opj_read_header)                                                                          \
    EACH(opj_set_default_decoder_parameters)                                                       \
    EACH(opj_set_error_handler)                                                                    \
    EACH(opj_setup_decoder)                                                                        \
    EACH(opj_stream_create)                                                                        \
    EACH(opj_stream_destroy)                                                                       \
    EACH(opj_stream_set_read_function)                                                             \
    EACH(opj_stream_set_seek_function)                                                             \
    EACH(opj_stream_set_skip_function)                                                             \
    EACH(opj_stream_set_user_data)                                                                 \
    EACH(opj_stream_set_user_data_length)

/* Filled once. */
static struct { FUNCTIONS(LK_FUNCTION_SLOT) } library;

bool lk_load_jpeg2000(void) {
    const lk_symbol symbols[] = {FUNCTIONS(LK_FUNCTION_SYMBOL)};
    return lk_load_library(LOOKALIKE_JPEG2000_FILE, symbols, sizeof symbols / sizeof *symbols);
}

enum { MAX_SAMPLES = 4, MAX_HALVINGS = 3, STREAM_BYTES = 64 * 1024 };

typedef struct reader {
    lk_decoder *decoder;
    uint64_t at;
    char error[160];
    opj_stream_t *stream;
    opj_codec_t *codec;
    opj_image_t *image;
} reader;

static OPJ_SIZE_T supply(void *into, OPJ_SIZE_T size, void *context) {
    reader *self = context;
    lk_bytes file = self->decoder->file;
    if (self->at >= file.size) {
        return (OPJ_SIZE_T)-1;
    }
    size = size < file.size - self->at ? size : file.size - self->at;
    memcpy(into, file.data + self->at, size);
    self->at += size;
    return size;
}

static OPJ_OFF_T skip(OPJ_OFF_T size, void *context) {
    ((reader *)context)->at += (uint64_t)size;
    return size;
}

static OPJ_BOOL seek(OPJ_OFF_T at, void *context) {
    ((reader *)context)->at = (uint64_t)at;
    return OPJ_TRUE;
}

static void note_error(const char *message, void *context) {
    reader *self = context;
    if (!self->error[0]) {
        (void)snprintf(self->error, sizeof self->error, "%.*s", (int)strcspn(message, "\n"),
                       message);
    }
}

/* Coded data never holds the end marker. Without this, missing tiles would come out black. */
static bool is_cut_short(lk_bytes file) {
    const uint8_t *tile = memmem(file.data, file.size, "\xff\x90\0\x0a", 4);
    return !tile || !memmem(tile, file.size - (size_t)(tile - file.data), "\xff\xd9", 2);
}

static bool check(const reader *self, bool succeeded) {
    if (!succeeded) {
        lk_decoder_corrupt(self->decoder, "%s",
                           self->error[0] ? self->error : "it cannot be decoded");
    }
    return succeeded;
}

/* Reads the header. It fails if the file has too few resolutions for `halvings`. Either way, the
 * caller closes it. */
static bool open_file(reader *self, uint32_t halvings) {
    lk_bytes file = self->decoder->file;
    self->stream = library.opj_stream_create(STREAM_BYTES, OPJ_TRUE);
    self->codec = library.opj_create_decompress(file.data[0] ? OPJ_CODEC_J2K : OPJ_CODEC_JP2);
    if (!self->stream || !self->codec) {
        return false;
    }
    library.opj_stream_set_user_data(self->stream, self, NULL);
    library.opj_stream_set_user_data_length(self->stream, file.size);
    library.opj_stream_set_read_function(self->stream, supply);
    library.opj_stream_set_skip_function(self->stream, skip);
    library.opj_stream_set_seek_function(self->stream, seek);
    library.opj_set_error_handler(self->codec, note_error, self);
    opj_dparameters_t parameters;
    library.opj_set_default_decoder_parameters(&parameters);
    parameters.cp_reduce = halvings;
    if (!library.opj_setup_decoder(self->codec, &parameters)) {
        return false;
    }
    /* The environment can ask for threads. */
    library.opj_codec_set_threads(self->codec, 0);
    return library.opj_read_header(self->stream, self->codec, &self->image) && self->image;
}

static void close_file(reader *self) {
    library.opj_image_destroy(self->image);
    library.opj_destroy_codec(self->codec);
    library.opj_stream_destroy(self->stream);
    *self = (reader){.decoder = self->decoder};
}

/* ---- Pixels ---- */

/* The number of columns in a JP2 file's palette, or 0. OpenJPEG applies it only while decoding. */
static uint32_t palette_columns(lk_bytes file) {
    const uint8_t *header = file.data[0] ? NULL : memmem(file.data + 4, file.size - 4, "jp2h", 4);
    size_t at = header ? (size_t)(header - file.data) + 4 : file.size;
    for (; lk_holds(file, at, 11) && !lk_has_at(file, at + 4, "jp2c", 4);
         at += lk_big_32(file.data + at)) {
        if (lk_has_at(file, at + 4, "pclr", 4)) {
            return file.data[at + 10];
        }
        if (lk_big_32(file.data + at) < 8) {
            break;
        }
    }
    return 0;
}

static uint32_t samples_of(const reader *self) {
    uint32_t columns = palette_columns(self->decoder->file);
    uint32_t samples = columns ? columns : self->image->numcomps;
    return samples < MAX_SAMPLES ? samples : MAX_SAMPLES;
}

/* Subsampled components are chroma, even where the file does not say so. */
static bool is_ycc(const opj_image_t *image) {
    const opj_image_comp_t *parts = image->comps;
    return image->numcomps >= 3 &&
           (image->color_space == OPJ_CLRSPC_SYCC ||
            (image->color_space <= OPJ_CLRSPC_UNSPECIFIED && parts[1].dx > parts[0].dx));
}

/* Row `y` of one component, at the size of the first, in every `step`th place. Samples are scaled
 * to 0..`white`. */
static void spread_component(const opj_image_t *image, uint32_t index, uint32_t y, uint32_t white,
                             uint16_t *out, size_t step) {
    const opj_image_comp_t *first = image->comps;
    const opj_image_comp_t *part = first + index;
    uint64_t own_y = (uint64_t)y * first->dy / part->dy;
    const OPJ_INT32 *row = part->data + (own_y < part->h ? own_y : part->h - 1) * part->w;
    int64_t most = ((int64_t)1 << part->prec) - 1;
    int64_t offset = part->sgnd ? most / 2 + 1 : 0;
    for (size_t x = 0; x < first->w; x++) {
        size_t own_x = part->dx == first->dx ? x : x * first->dx / part->dx;
        int64_t value = row[own_x < part->w ? own_x : part->w - 1] + offset;
        value = value < 0 ? 0 : value > most ? most : value;
        out[x * step] = (uint16_t)(most == white ? value : (value * white + most / 2) / most);
    }
}

static void ycc_to_rgb(uint16_t *pixel, uint32_t white) {
    double neutral = (white + 1) / 2.0;
    double blue = pixel[1] - neutral;
    double red = pixel[2] - neutral;
    const double colours[] = {pixel[0] + 1.402 * red, pixel[0] - 0.344136 * blue - 0.714136 * red,
                              pixel[0] + 1.772 * blue};
    for (size_t channel = 0; channel < 3; channel++) {
        pixel[channel] = (uint16_t)fmin(fmax(colours[channel] + 0.5, 0), white);
    }
}

static void push_rows(const reader *self, const lk_decode_plan *plan) {
    const opj_image_t *image = self->image;
    uint8_t *row = self->decoder->workspace;
    uint16_t *wide = (uint16_t *)row;
    size_t step = plan->layout.samples;
    size_t count = step * plan->width;
    uint32_t white = (1U << plan->layout.bits) - 1;
    for (uint32_t y = 0; y < plan->height; y++) {
        for (uint32_t index = 0; index < step; index++) {
            spread_component(image, index, y, white, wide + index, step);
        }
        for (size_t at = 0; step >= 3 && is_ycc(image) && at < count; at += step) {
            ycc_to_rgb(wide + at, white);
        }
        for (size_t at = 0; plan->layout.bits == 8 && at < count; at++) {
            row[at] = (uint8_t)wide[at];
        }
        lk_decoder_push(self->decoder, row);
    }
}

static bool has_planned_shape(const opj_image_t *image, const lk_decode_plan *plan) {
    bool sound = image->numcomps >= plan->layout.samples && image->comps[0].w == plan->width &&
                 image->comps[0].h == plan->height;
    for (size_t index = 0; sound && index < plan->layout.samples; index++) {
        const opj_image_comp_t *part = &image->comps[index];
        sound = part->data && part->w > 0 && part->h > 0 && part->prec >= 1 && part->prec <= 31;
    }
    return sound;
}

/* A lower resolution lies up to half of its pixel off centre. That is too much for verification,
 * which wants colour, and is why a hash gets twice the side that it asks for. */
static uint32_t choose_halvings(const reader *self) {
    const lk_decoder *decoder = self->decoder;
    const lk_image_info *info = &decoder->info;
    uint32_t side = info->width < info->height ? info->width : info->height;
    bool may_halve = decoder->displayed && !decoder->reducer->wants_colour &&
                     palette_columns(decoder->file) == 0;
    uint32_t halvings = may_halve ? MAX_HALVINGS : 0;
    while (halvings > 0 && side >> halvings < 2 * decoder->reducer->least_side) {
        halvings--;
    }
    return halvings;
}

static bool reopen_reduced(reader *self) {
    uint32_t halvings = choose_halvings(self);
    bool opened = halvings == 0;
    for (uint32_t tries = halvings + 1; !opened && tries > 0; tries--) {
        close_file(self);
        opened = open_file(self, tries - 1);
    }
    return check(self, opened);
}

static bool read_picture(reader *self) {
    lk_decoder *decoder = self->decoder;
    if (!lk_decoder_admit(decoder, self->image->comps[0].w, self->image->comps[0].h,
                          (lk_orientation){0}) ||
        !reopen_reduced(self)) {
        return false;
    }
    const opj_image_t *image = self->image;
    lk_decode_plan plan = {.width = image->comps[0].w,
                           .height = image->comps[0].h,
                           .layout = lk_byte_layout(samples_of(self))};
    plan.layout.bits = image->comps[0].prec > 8 ? 16 : 8;
    plan.layout.big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    plan.workspace_bytes = sizeof(uint16_t) * plan.width * plan.layout.samples;
    /* A tile's 32-bit samples, the picture's, and the coded data. */
    plan.library_bytes = 8 * (uint64_t)plan.width * plan.height * (image->numcomps + 1) +
                         2 * decoder->file.size + 1024 * 1024;
    if (!lk_decoder_reserve(decoder, &plan) ||
        !check(self, library.opj_decode(self->codec, self->stream, self->image)) ||
        !check(self, has_planned_shape(image, &plan))) {
        return false;
    }
    /* Only now is the colour space known. */
    if (image->color_space == OPJ_CLRSPC_CMYK && plan.layout.samples == 4) {
        plan.layout.colours = LK_CMYK;
        plan.layout.alpha = LK_OPAQUE;
    }
    if (!lk_decoder_begin(decoder, &plan)) {
        return false;
    }
    push_rows(self, &plan);
    return true;
}

bool lk_read_jpeg2000(lk_decoder *decoder) {
    if (!lk_require_library(LK_LIBRARY_JPEG2000)) {
        return lk_decoder_lacks(decoder, LOOKALIKE_JPEG2000_FILE " to be installed");
    }
    if (is_cut_short(decoder->file)) {
        return lk_decoder_cut_short(decoder);
    }
    reader self = {.decoder = decoder};
    bool ok = check(&self, open_file(&self, 0)) && read_picture(&self);
    close_file(&self);
    return ok;
}

/* There are no frames, but components beyond the fourth are not compared. */
bool lk_read_jpeg2000_rest(lk_decoder *decoder) {
    reader self = {.decoder = decoder};
    bool whole = open_file(&self, 0) && self.image->numcomps <= MAX_SAMPLES;
    close_file(&self);
    return whole;
}

/* No header says whether the pixels are lossless, so the facts are never complete. */
bool lk_describe_jpeg2000(lk_survey *survey) {
    lk_decoder decoder = {.file = survey->file};
    reader self = {.decoder = &decoder};
    lk_image_facts *facts = survey->facts;
    facts->coding = LK_LOSSY_OTHER;
    if (open_file(&self, 0)) {
        facts->channels = samples_of(&self) < 3 ? 1 : 3;
        facts->bits = (uint8_t)self.image->comps[0].prec;
        facts->alpha = samples_of(&self) % 2 == 0;
    }
    close_file(&self);
    return false;
}
