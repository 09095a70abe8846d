/* HEIC and AVIF, which share a container. */
#include "image/internal.h"

#include <libheif/heif.h>
#include <stdlib.h>

#define FUNCTIONS(EACH)                                                                            \
    EACH(heif_context_alloc)                                                                       \
    EACH(heif_context_free)                                                                        \
    EACH(heif_context_get_image_handle)                                                            \
    EACH(heif_context_get_list_of_top_level_image_IDs)                                             \
    EACH(heif_context_get_number_of_top_level_images)                                              \
    EACH(heif_context_get_primary_image_ID)                                                        \
    EACH(heif_context_get_primary_image_handle)                                                    \
    EACH(heif_context_read_from_reader)                                                            \
    EACH(heif_context_set_max_decoding_threads)                                                    \
    EACH(heif_decode_image)                                                                        \
    EACH(heif_decoder_descriptor_get_id_name)                                                      \
    EACH(heif_decoding_options_alloc)                                                              \
    EACH(heif_decoding_options_free)                                                               \
    EACH(heif_get_decoder_descriptors)                                                             \
    EACH(heif_get_version)                                                                         \
    EACH(heif_get_version_number)                                                                  \
    EACH(heif_image_get_height)                                                                    \
    EACH(heif_image_get_plane_readonly)                                                            \
    EACH(heif_image_get_width)                                                                     \
    EACH(heif_image_handle_get_height)                                                             \
    EACH(heif_image_handle_get_ispe_height)                                                        \
    EACH(heif_image_handle_get_ispe_width)                                                         \
    EACH(heif_image_handle_get_list_of_metadata_block_IDs)                                         \
    EACH(heif_image_handle_get_luma_bits_per_pixel)                                                \
    EACH(heif_image_handle_get_metadata)                                                           \
    EACH(heif_image_handle_get_metadata_size)                                                      \
    EACH(heif_image_handle_get_metadata_type)                                                      \
    EACH(heif_image_handle_get_number_of_auxiliary_images)                                         \
    EACH(heif_image_handle_get_number_of_depth_images)                                             \
    EACH(heif_image_handle_get_raw_color_profile)                                                  \
    EACH(heif_image_handle_get_raw_color_profile_size)                                             \
    EACH(heif_image_handle_get_width)                                                              \
    EACH(heif_image_handle_has_alpha_channel)                                                      \
    EACH(heif_image_handle_is_premultiplied_alpha)                                                 \
    EACH(heif_image_handle_release)                                                                \
    EACH(heif_image_release)                                                                       \
    EACH(heif_init)

/* Filled once. */
static struct {
    bool loaded;
    /* NULL if libheif lacks it. */
    const char *aom;
    FUNCTIONS(LK_FUNCTION_SLOT)
#if LIBHEIF_HAVE_VERSION(1, 19, 0)
    /* NULL in an earlier release. */
    LK_FUNCTION_SLOT(heif_context_get_security_limits)
#endif
} library;

static const char *find_aom(void) {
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

bool lk_load_heif(void) {
    const lk_symbol symbols[] = {FUNCTIONS(LK_FUNCTION_SYMBOL)};
    library.loaded =
        lk_load_library(LOOKALIKE_HEIF_FILE, symbols, sizeof symbols / sizeof *symbols);
    if (library.loaded) {
        /* It fails if any plugin does; one that a file needs is reported with that file. */
        library.heif_init(NULL);
        library.aom = find_aom();
#if LIBHEIF_HAVE_VERSION(1, 19, 0)
        const lk_symbol limits[] = {LK_FUNCTION_SYMBOL(heif_context_get_security_limits)};
        (void)lk_load_library(LOOKALIKE_HEIF_FILE, limits, 1);
#endif
    }
    return library.loaded;
}

enum { HOLE_BYTES = 1024 };

/* Earlier releases take tone maps for damage, and cannot turn a picture with alpha. */
enum { CURRENT_RELEASE = 0x01120000 };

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
    struct heif_image *image;
    /* A picture other than the primary one. */
    heif_item_id page;
} reader;

static int64_t tell(void *context) {
    return (int64_t)((const reader *)context)->at;
}

static int seek(int64_t at, void *context) {
    ((reader *)context)->at = (uint64_t)at;
    return 0;
}

static bool has_hole(lk_bytes bytes) {
    static const uint8_t hole[HOLE_BYTES];
    return memmem(bytes.data, bytes.size, hole, sizeof hole) != NULL;
}

static int supply(void *into, size_t size, void *context) {
    reader *self = context;
    if (!lk_holds(self->decoder->file, self->at, size)) {
        return 1;
    }
    const uint8_t *bytes = self->decoder->file.data + self->at;
    self->at += size;
    if (size > 0) {
        memcpy(into, bytes, size);
        self->met_hole |= has_hole((lk_bytes){bytes, size});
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

static uint64_t box_size(lk_bytes file, uint64_t at) {
    uint64_t size = lk_big_32(file.data + at);
    return size == 1 && lk_holds(file, at, 16) ? lk_field_64(file.data + at + 8, true) : size;
}

/* The codecs would hide a truncation, so the box sizes are checked. Trailing bytes after a complete
 * file do not look like these boxes. */
static bool is_cut_short(lk_bytes file) {
    bool has_pixels = false;
    uint64_t at = 0;
    while (lk_holds(file, at, 8)) {
        uint64_t size = box_size(file, at);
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
    if (library.heif_get_version_number() < CURRENT_RELEASE &&
        error.code != heif_error_Decoder_plugin_error &&
        error.code != heif_error_Memory_allocation_error) {
        return lk_fail(self->decoder->status, LK_INVALID_ARGUMENT, "image_codec_missing",
                       "libheif %s is too old for current %s files; install 1.18 or later. It "
                       "reports: %s",
                       library.heif_get_version(), self->decoder->info.format, error.message);
    }
    if (error.code == heif_error_Unsupported_feature ||
        error.code == heif_error_Unsupported_filetype ||
        error.code == heif_error_Memory_allocation_error) {
        return lk_decoder_unsupported(self->decoder, "%s", error.message);
    }
    return lk_decoder_corrupt(self->decoder, "%s", error.message);
}

static lk_pixel_layout choose_layout(const reader *self) {
    bool premultiplied = library.heif_image_handle_is_premultiplied_alpha(self->handle);
    bool clear = library.heif_image_handle_has_alpha_channel(self->handle);
    lk_pixel_layout layout = lk_byte_layout(clear ? 4 : 3);
    if (clear && premultiplied) {
        layout.alpha = LK_PREMULTIPLIED_ALPHA;
    }
    return layout;
}

/* The codec's planes, of which aom keeps several sets; libheif's copy; planar and interleaved RGB.
 */
static uint64_t library_bytes(const reader *self, const lk_decode_plan *plan) {
    bool deep = library.heif_image_handle_get_luma_bits_per_pixel(self->handle) > 8;
    uint64_t sample_bytes = self->av1 ? (deep ? 12 : 8) : (deep ? 7 : 3);
    return (uint64_t)plan->width * plan->height * plan->layout.samples * sample_bytes +
           2 * self->decoder->file.size + 4 * 1024 * 1024;
}

/* libheif's limit of 512 MiB on a block would refuse a phone's 200 megapixels. */
static void allow_memory(const reader *self, uint64_t bytes) {
#if LIBHEIF_HAVE_VERSION(1, 19, 0)
    if (library.heif_context_get_security_limits) {
        struct heif_security_limits *limits =
            library.heif_context_get_security_limits(self->context);
        if (limits->max_memory_block_size != 0 && limits->max_memory_block_size < bytes) {
            limits->max_memory_block_size = bytes;
        }
    }
#else
    (void)self, (void)bytes;
#endif
}

/* NULL lets libheif take dav1d, which is twice as fast. But only a helper keeps that from printing
 * errors and starting a thread for each core. And it makes up pixels for damage that aom reports,
 * so it gets neither verification, which wants colour, nor what may be an unfinished download. */
static const char *choose_av1_decoder(const lk_decoder *decoder) {
    return lk_is_in_helper() && !decoder->reducer->wants_colour && !has_hole(decoder->file)
               ? NULL
               : library.aom;
}

static bool decode_image(reader *self, const lk_decode_plan *plan) {
    struct heif_decoding_options *options = library.heif_decoding_options_alloc();
    if (!options) {
        return lk_fail_memory(self->decoder->status);
    }
    allow_memory(self, plan->library_bytes);
    options->ignore_transformations = !self->transformed;
    options->decoder_id = self->av1 ? choose_av1_decoder(self->decoder) : NULL;
    options->convert_hdr_to_8bit = true;
    enum heif_chroma chroma =
        plan->layout.samples == 4 ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
    struct heif_error error =
        library.heif_decode_image(self->handle, &self->image, heif_colorspace_RGB, chroma, options);
    library.heif_decoding_options_free(options);
    return check(self, error);
}

static bool read_pixels(reader *self, const lk_decode_plan *plan) {
    self->met_hole = false;
    if (!decode_image(self, plan)) {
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
    lk_decode_plan plan = {
        .width = (uint32_t)library.heif_image_handle_get_ispe_width(self->handle),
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

/* Either way, the caller closes it. */
static bool open_container(reader *self) {
    if (!lk_require_library(LK_LIBRARY_HEIF)) {
        return lk_decoder_lacks(self->decoder, LOOKALIKE_HEIF_FILE " to be installed");
    }
    if (is_cut_short(self->decoder->file)) {
        return lk_decoder_cut_short(self->decoder);
    }
    self->context = library.heif_context_alloc();
    if (!self->context) {
        return lk_fail_memory(self->decoder->status);
    }
    /* The caller has the other cores busy with other files. */
    library.heif_context_set_max_decoding_threads(self->context, 0);
    return check(self, library.heif_context_read_from_reader(self->context, &source, self, NULL)) &&
           check(self, library.heif_context_get_primary_image_handle(self->context, &self->handle));
}

static void close_picture(reader *self) {
    if (self->image) {
        library.heif_image_release(self->image);
    }
    if (self->handle) {
        library.heif_image_handle_release(self->handle);
    }
    self->image = NULL;
    self->handle = NULL;
}

static void close_container(reader *self) {
    close_picture(self);
    if (library.loaded) {
        library.heif_context_free(self->context);
    }
}

static bool read_container(lk_decoder *decoder, bool av1, bool transformed) {
    reader self = {.decoder = decoder, .transformed = transformed, .av1 = av1};
    bool ok = open_container(&self) && read_picture(&self);
    close_container(&self);
    return ok;
}

/* Pillow leaves an AVIF picture as it is stored. */
bool lk_read_avif(lk_decoder *decoder) {
    return read_container(decoder, true, decoder->displayed);
}

/* Pillow reads HEIC through pillow-heif, which turns it. */
bool lk_read_heic(lk_decoder *decoder) {
    return read_container(decoder, false, true);
}

/* ---- Further pictures ---- */

enum { MAX_PICTURES = 1024, MAX_METADATA_BLOCKS = 16 };

/* The first top-level box of a type, or what the file has of it. */
static lk_bytes find_box(lk_bytes file, const char *type) {
    for (uint64_t at = 0; lk_holds(file, at, 8);) {
        uint64_t size = box_size(file, at);
        size = size >= 8 && lk_holds(file, at, size) ? size : file.size - at;
        if (lk_has_at(file, at + 4, type, 4)) {
            return (lk_bytes){file.data + at, size};
        }
        at += size;
    }
    return (lk_bytes){0};
}

/* The frames of a sequence are the samples of a video track, which are not decoded. The
 * count is that of the longest table of sample sizes, and 2 if there is none. */
static uint32_t count_samples(lk_bytes file) {
    lk_bytes rest = find_box(file, "moov");
    if (!rest.data) {
        return 0;
    }
    uint32_t most = 0;
    for (const uint8_t *table; (table = memmem(rest.data, rest.size, "stsz", 4));) {
        rest = (lk_bytes){table + 4, rest.size - (size_t)(table + 4 - rest.data)};
        uint32_t count = rest.size >= 12 ? lk_big_32(rest.data + 8) : 0;
        most = count > most ? count : most;
    }
    return most ? most : 2;
}

static bool read_page(void *context) {
    reader *self = context;
    close_picture(self);
    bool ok = check(self, library.heif_context_get_image_handle(self->context, self->page,
                                                                &self->handle)) &&
              read_picture(self);
    close_picture(self);
    return ok;
}

static bool read_pages(reader *self) {
    heif_item_id ids[MAX_PICTURES];
    heif_item_id primary = 0;
    int count =
        library.heif_context_get_list_of_top_level_image_IDs(self->context, ids, MAX_PICTURES);
    bool whole = check(self, library.heif_context_get_primary_image_ID(self->context, &primary));
    for (int index = 0; whole && index < count; index++) {
        self->page = ids[index];
        whole = self->page == primary || lk_frames_add_page(self->decoder, read_page, self);
    }
    return whole && count == library.heif_context_get_number_of_top_level_images(self->context);
}

static bool read_rest(lk_decoder *decoder, bool av1) {
    reader self = {.decoder = decoder, .transformed = true, .av1 = av1};
    bool whole = open_container(&self) && read_pages(&self) && count_samples(decoder->file) <= 1;
    close_container(&self);
    return whole;
}

bool lk_read_avif_rest(lk_decoder *decoder) {
    return read_rest(decoder, true);
}

bool lk_read_heic_rest(lk_decoder *decoder) {
    return read_rest(decoder, false);
}

/* ---- Facts ---- */

static bool describe_block(lk_survey *survey, const reader *self, heif_item_id id) {
    size_t size = library.heif_image_handle_get_metadata_size(self->handle, id);
    const char *type = library.heif_image_handle_get_metadata_type(self->handle, id);
    uint8_t *block = malloc(size + 1);
    bool ok = block && type &&
              check(self, library.heif_image_handle_get_metadata(self->handle, id, block));
    /* EXIF begins with the offset of its TIFF header. */
    uint64_t start = ok && size >= 4 ? 4 + (uint64_t)lk_big_32(block) : UINT64_MAX;
    if (ok && strcmp(type, "Exif") == 0 && start <= size) {
        lk_survey_exif(survey, (lk_bytes){block + start, size - start});
    } else if (ok) {
        lk_survey_text(survey, (lk_bytes){block, size});
    }
    free(block);
    return ok;
}

static bool describe_profile(lk_survey *survey, const reader *self) {
    size_t size = library.heif_image_handle_get_raw_color_profile_size(self->handle);
    if (size == 0) {
        return true;
    }
    uint8_t *profile = malloc(size);
    bool ok = profile &&
              check(self, library.heif_image_handle_get_raw_color_profile(self->handle, profile));
    if (ok) {
        lk_survey_profile(survey, (lk_bytes){profile, size});
    }
    free(profile);
    return ok;
}

/* Depth maps, gain maps and mattes, and the video of a motion photo. */
static bool has_extras(lk_bytes file, const reader *self) {
    lk_bytes items = find_box(file, "meta");
    return library.heif_image_handle_get_number_of_depth_images(self->handle) > 0 ||
           library.heif_image_handle_get_number_of_auxiliary_images(
               self->handle, LIBHEIF_AUX_IMAGE_FILTER_OMIT_ALPHA) > 0 ||
           (items.data && memmem(items.data, items.size, "tmap", 4)) ||
           find_box(file, "mpvd").data || find_box(file, "sefd").data;
}

static bool describe_container(lk_survey *survey, const reader *self) {
    lk_image_facts *facts = survey->facts;
    int bits = library.heif_image_handle_get_luma_bits_per_pixel(self->handle);
    uint32_t pictures =
        (uint32_t)library.heif_context_get_number_of_top_level_images(self->context);
    uint32_t samples = count_samples(survey->file);
    facts->bits = bits > 8 ? (uint8_t)bits : 8;
    facts->alpha = library.heif_image_handle_has_alpha_channel(self->handle) != 0;
    facts->frame_count = samples > pictures ? samples : pictures;
    heif_item_id ids[MAX_METADATA_BLOCKS];
    int count = library.heif_image_handle_get_list_of_metadata_block_IDs(self->handle, NULL, ids,
                                                                         MAX_METADATA_BLOCKS);
    bool complete = count < MAX_METADATA_BLOCKS && describe_profile(survey, self);
    for (int index = 0; index < count; index++) {
        complete &= describe_block(survey, self, ids[index]);
    }
    /* The sizes and tags of further pictures are not read. */
    return complete && facts->frame_count == 1 && !has_extras(survey->file, self);
}

bool lk_describe_heif(lk_survey *survey) {
    lk_status status = {0};
    lk_decoder decoder = {.file = survey->file, .status = &status, .info.format = "HEIF"};
    reader self = {.decoder = &decoder};
    survey->facts->coding = LK_LOSSY_OTHER;
    bool complete = open_container(&self) && describe_container(survey, &self);
    close_container(&self);
    return complete;
}
