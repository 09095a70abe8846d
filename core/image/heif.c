/* HEIC and AVIF, which share a container. */
#include "image/fields.h"
#include "image/formats.h"
#include "image/loader.h"

#include <libheif/heif.h>
#include <pthread.h>

#define FUNCTIONS(EACH)                                                                            \
    EACH(heif_context_alloc)                                                                       \
    EACH(heif_context_free)                                                                        \
    EACH(heif_context_get_primary_image_handle)                                                    \
    EACH(heif_context_read_from_reader)                                                            \
    EACH(heif_context_set_max_decoding_threads)                                                    \
    EACH(heif_decode_image)                                                                        \
    EACH(heif_decoder_descriptor_get_id_name)                                                      \
    EACH(heif_decoding_options_alloc)                                                              \
    EACH(heif_decoding_options_free)                                                               \
    EACH(heif_get_decoder_descriptors)                                                             \
    EACH(heif_image_get_height)                                                                    \
    EACH(heif_image_get_plane_readonly)                                                            \
    EACH(heif_image_get_width)                                                                     \
    EACH(heif_image_handle_get_height)                                                             \
    EACH(heif_image_handle_get_ispe_height)                                                        \
    EACH(heif_image_handle_get_ispe_width)                                                         \
    EACH(heif_image_handle_get_luma_bits_per_pixel)                                                \
    EACH(heif_image_handle_get_width)                                                              \
    EACH(heif_image_handle_has_alpha_channel)                                                      \
    EACH(heif_image_handle_is_premultiplied_alpha)                                                 \
    EACH(heif_image_handle_release)                                                                \
    EACH(heif_image_release)                                                                       \
    EACH(heif_init)

/* Filled once. */
static struct {
    bool loaded;
    /* NULL leaves the choice to libheif. */
    const char *av1_decoder;
    FUNCTIONS(LK_FUNCTION_SLOT)
} library;

/* libheif prefers dav1d, which it lets print complaints and start a thread for each core. */
static const char *choose_av1_decoder(void) {
    enum { MOST = 16 };
    const struct heif_decoder_descriptor *decoders[MOST];
    int count = library.heif_get_decoder_descriptors(heif_compression_AV1, decoders, MOST);
    for (int index = 0; index < count; index++) {
        const char *name = library.heif_decoder_descriptor_get_id_name(decoders[index]);
        if (name && strcmp(name, "aom") == 0) {
            return name;
        }
    }
    return NULL;
}

static void load_library(void) {
    const lk_symbol symbols[] = {FUNCTIONS(LK_FUNCTION_SYMBOL)};
    library.loaded =
        lk_load_library(LOOKALIKE_HEIF_FILE, symbols, sizeof symbols / sizeof *symbols);
    if (library.loaded) {
        /* It fails if any plugin does; one that a file needs is reported with that file. */
        library.heif_init(NULL);
        library.av1_decoder = choose_av1_decoder();
    }
}

enum { HOLE_BYTES = 1024 };

typedef struct reader {
    lk_decoder *decoder;
    /* Whether to apply the container's crop, turn and mirroring. EXIF only repeats them. */
    bool transformed;
    bool av1;
    /* Where libheif reads next, and whether its reads have met a run of zeros. */
    uint64_t at;
    bool met_hole;
    struct heif_context *context;
    struct heif_image_handle *handle;
    struct heif_decoding_options *options;
    struct heif_image *image;
} reader;

static int64_t tell(void *context) {
    return (int64_t)((const reader *)context)->at;
}

static int seek(int64_t at, void *context) {
    ((reader *)context)->at = (uint64_t)at;
    return 0;
}

static int supply(void *into, size_t size, void *context) {
    static const uint8_t hole[HOLE_BYTES];
    reader *self = context;
    if (!lk_holds(self->decoder->file, self->at, size)) {
        return 1;
    }
    const uint8_t *bytes = self->decoder->file.data + self->at;
    self->at += size;
    if (size > 0) {
        memcpy(into, bytes, size);
        self->met_hole |= memmem(bytes, size, hole, sizeof hole) != NULL;
    }
    return 0;
}

static enum heif_reader_grow_status await_size(int64_t size, void *context) {
    return lk_holds(((const reader *)context)->decoder->file, 0, (uint64_t)size)
               ? heif_reader_grow_status_size_reached
               : heif_reader_grow_status_size_beyond_eof;
}

static const struct heif_reader source = {.reader_api_version = 1,
                                          .get_position = tell,
                                          .read = supply,
                                          .seek = seek,
                                          .wait_for_file_size = await_size};

/* The codecs would conceal the loss. Bytes that trail a whole file do not look like these boxes. */
static bool is_cut_short(lk_bytes file) {
    bool has_pixels = false;
    uint64_t at = 0;
    while (lk_holds(file, at, 8)) {
        uint64_t size = lk_big_32(file.data + at);
        if (size == 1 && lk_holds(file, at, 16)) {
            size = lk_field_64(file.data + at + 8, true);
        }
        bool pixels = lk_has_at(file, at + 4, "mdat", 4);
        if (!lk_holds(file, at, size)) {
            return !has_pixels || pixels || lk_has_at(file, at + 4, "meta", 4);
        }
        if (size < 8) {
            return false;
        }
        has_pixels |= pixels;
        at += size;
    }
    return !has_pixels && !memmem(file.data, file.size, "idat", 4);
}

static bool check(const reader *self, struct heif_error error) {
    if (error.code == heif_error_Ok) {
        return true;
    }
    if (error.subcode == heif_suberror_End_of_data) {
        return lk_decoder_cut_short(self->decoder);
    }
    if (error.subcode == heif_suberror_Unsupported_codec) {
        return lk_decoder_lacks(self->decoder, "libheif's decoder plugin for it");
    }
    if (error.code == heif_error_Unsupported_feature ||
        error.code == heif_error_Unsupported_filetype ||
        error.code == heif_error_Memory_allocation_error) {
        return lk_decoder_unsupported(self->decoder, "%s", error.message);
    }
    return lk_decoder_corrupt(self->decoder, "%s", error.message);
}

static lk_layout choose_layout(const reader *self) {
    bool premultiplied = library.heif_image_handle_is_premultiplied_alpha(self->handle);
    bool clear = library.heif_image_handle_has_alpha_channel(self->handle);
    lk_layout layout = lk_byte_layout(clear ? 4 : 3);
    if (clear && premultiplied) {
        layout.alpha = LK_PREMULTIPLIED_ALPHA;
    }
    return layout;
}

/* The codec's planes, of which aom keeps several sets; libheif's copy; planar and interleaved RGB.
 */
static uint64_t library_bytes(const reader *self, const lk_plan *plan) {
    bool deep = library.heif_image_handle_get_luma_bits_per_pixel(self->handle) > 8;
    uint64_t sample_bytes = self->av1 ? (deep ? 12 : 8) : (deep ? 7 : 4);
    return (uint64_t)plan->width * plan->height * plan->layout.samples * sample_bytes +
           2 * self->decoder->file.size + 4 * 1024 * 1024;
}

static bool read_pixels(reader *self, const lk_plan *plan) {
    self->options->ignore_transformations = !self->transformed;
    self->options->decoder_id = self->av1 ? library.av1_decoder : NULL;
    self->options->convert_hdr_to_8bit = true;
    enum heif_chroma chroma =
        plan->layout.samples == 4 ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
    self->met_hole = false;
    if (!check(self, library.heif_decode_image(self->handle, &self->image, heif_colorspace_RGB,
                                               chroma, self->options))) {
        return false;
    }
    /* HEVC data never has three zeros in a row, but its decoder makes up pixels for them. */
    lk_bytes file = self->decoder->file;
    if (self->met_hole && memmem(file.data, file.size, "hvcC", 4)) {
        return lk_decoder_corrupt(self->decoder,
                                  "part of it is zeros, as in an unfinished download");
    }
    int stride = 0;
    const uint8_t *rows =
        library.heif_image_get_plane_readonly(self->image, heif_channel_interleaved, &stride);
    if (!rows ||
        library.heif_image_get_width(self->image, heif_channel_interleaved) != (int)plan->width ||
        library.heif_image_get_height(self->image, heif_channel_interleaved) != (int)plan->height) {
        return lk_decoder_corrupt(self->decoder, "its pixels are not of the size that it declares");
    }
    lk_decoder_push_all(self->decoder, rows, (size_t)stride);
    return true;
}

static bool read_picture(reader *self) {
    lk_decoder *decoder = self->decoder;
    /* The caller has the other cores busy with other files. */
    library.heif_context_set_max_decoding_threads(self->context, 0);
    if (!check(self, library.heif_context_read_from_reader(self->context, &source, self, NULL)) ||
        !check(self, library.heif_context_get_primary_image_handle(self->context, &self->handle))) {
        return false;
    }
    lk_plan plan = {.width = (uint32_t)library.heif_image_handle_get_ispe_width(self->handle),
                    .height = (uint32_t)library.heif_image_handle_get_ispe_height(self->handle),
                    .layout = choose_layout(self)};
    plan.library_bytes = library_bytes(self, &plan);
    /* All the pixels are decoded, however few of them a crop leaves. */
    if (decoder->reducer &&
        !lk_decoder_admit(decoder, plan.width, plan.height, (lk_orientation){0})) {
        return false;
    }
    if (self->transformed) {
        plan.width = (uint32_t)library.heif_image_handle_get_width(self->handle);
        plan.height = (uint32_t)library.heif_image_handle_get_height(self->handle);
    }
    return lk_decoder_admit(decoder, plan.width, plan.height, (lk_orientation){0}) &&
           lk_decoder_begin(decoder, &plan) && read_pixels(self, &plan);
}

static bool read_container(lk_decoder *decoder, bool av1, bool transformed) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (!library.loaded) {
        return lk_decoder_lacks(decoder, LOOKALIKE_HEIF_FILE " to be installed");
    }
    if (is_cut_short(decoder->file)) {
        return lk_decoder_cut_short(decoder);
    }
    reader self = {.decoder = decoder,
                   .transformed = transformed,
                   .av1 = av1,
                   .context = library.heif_context_alloc(),
                   .options = library.heif_decoding_options_alloc()};
    bool sound =
        self.context && self.options ? read_picture(&self) : lk_fail_memory(decoder->status);
    if (self.image) {
        library.heif_image_release(self.image);
    }
    if (self.handle) {
        library.heif_image_handle_release(self.handle);
    }
    library.heif_decoding_options_free(self.options);
    library.heif_context_free(self.context);
    return sound;
}

/* Pillow leaves an AVIF picture as it is stored. */
bool lk_read_avif(lk_decoder *decoder) {
    return read_container(decoder, true, decoder->displayed);
}

/* Pillow reads HEIC through pillow-heif, which turns it. */
bool lk_read_heic(lk_decoder *decoder) {
    return read_container(decoder, false, true);
}
