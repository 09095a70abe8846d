/* Camera raw files, through LibRaw, which is loaded when a file first needs it. The picture is the
 * camera's own preview where that is large, since it looks like the camera's JPEG and costs a
 * fraction of developing the sensor's data. */
#include "image/internal.h"

#include <libraw/libraw.h>
#include <time.h>

#define FUNCTIONS(EACH)                                                                            \
    EACH(libraw_close)                                                                             \
    EACH(libraw_dcraw_clear_mem)                                                                   \
    EACH(libraw_dcraw_make_mem_image)                                                              \
    EACH(libraw_dcraw_process)                                                                     \
    EACH(libraw_init)                                                                              \
    EACH(libraw_open_buffer)                                                                       \
    EACH(libraw_set_dataerror_handler)                                                             \
    EACH(libraw_strerror)                                                                          \
    EACH(libraw_unpack)                                                                            \
    EACH(libraw_unpack_thumb)                                                                      \
    EACH(libraw_version)

/* Filled once. */
static struct {
    FUNCTIONS(LK_FUNCTION_SLOT)
    /* Only some builds of LibRaw use OpenMP. */
    bool has_openmp;
    int (*omp_get_max_threads)(void);
    void (*omp_set_num_threads)(int count);
} library;

bool lk_load_raw(void) {
    const lk_symbol symbols[] = {FUNCTIONS(LK_FUNCTION_SYMBOL)};
    const lk_symbol openmp[] = {LK_FUNCTION_SYMBOL(omp_get_max_threads)
                                    LK_FUNCTION_SYMBOL(omp_set_num_threads)};
    library.has_openmp = lk_load_library(LOOKALIKE_RAW_FILE, openmp, 2);
    /* LibRaw converts the date of each file, which would open the time zone's. */
    tzset();
    return lk_load_library(LOOKALIKE_RAW_FILE, symbols, sizeof symbols / sizeof *symbols);
}

enum { LARGE_PREVIEW_SIDE = 1024 };

typedef struct reader {
    lk_decoder *decoder;
    libraw_data_t *raw;
    /* Of the sensor's picture, as it is stored. */
    uint32_t width;
    uint32_t height;
    lk_orientation orientation;
    bool ran_out;
    bool met_damage;
} reader;

/* LibRaw would print these, and go on. Its releases differ in the type of the offset. */
#if LIBRAW_VERSION >= LIBRAW_MAKE_VERSION(0, 22, 0)
typedef INT64 data_offset;
#else
typedef int data_offset;
#endif

static void note_damage(void *context, const char *file, const data_offset offset) {
    (void)file;
    reader *self = context;
    self->ran_out |= offset < 0;
    self->met_damage = true;
}

static bool check(const reader *self, int code) {
    if (code == LIBRAW_SUCCESS && !self->met_damage) {
        return true;
    }
    if (self->ran_out || code == LIBRAW_IO_ERROR) {
        return lk_decoder_cut_short(self->decoder);
    }
    if (code == LIBRAW_UNSUFFICIENT_MEMORY) {
        return lk_fail_memory(self->decoder->status);
    }
    if (code == LIBRAW_FILE_UNSUPPORTED) {
        return lk_decoder_unsupported(self->decoder, "LibRaw %s does not know its layout",
                                      library.libraw_version());
    }
    return lk_decoder_corrupt(self->decoder, "%s",
                              code ? library.libraw_strerror(code) : "a sample is out of range");
}

/* Either way, the caller closes it. */
static bool open_file(reader *self) {
    lk_bytes file = self->decoder->file;
    if (!lk_require_library(LK_LIBRARY_RAW)) {
        return lk_decoder_lacks(self->decoder, LOOKALIKE_RAW_FILE " to be installed");
    }
    self->raw = library.libraw_init(0);
    if (!self->raw) {
        return lk_fail_memory(self->decoder->status);
    }
    library.libraw_set_dataerror_handler(self->raw, note_damage, self);
    /* It only reads the buffer. */
    if (!check(self, library.libraw_open_buffer(self->raw, (void *)file.data, file.size))) {
        return false;
    }
    const libraw_image_sizes_t *sizes = &self->raw->sizes;
    self->width = sizes->width;
    self->height = sizes->height;
    self->orientation = (lk_orientation){.mirror_left_right = sizes->flip & 1,
                                         .mirror_top_bottom = sizes->flip & 2,
                                         .transpose = sizes->flip & 4};
    return true;
}

static void close_file(reader *self) {
    if (self->raw) {
        library.libraw_close(self->raw);
    }
}

/* ---- Previews ---- */

static bool unpack_preview(reader *self) {
    const libraw_thumbnail_t *preview = &self->raw->thumbnail;
    if (preview->tlength > self->decoder->file.size ||
        library.libraw_unpack_thumb(self->raw) != LIBRAW_SUCCESS || !preview->thumb) {
        return false;
    }
    return preview->tformat == LIBRAW_THUMBNAIL_JPEG;
}

static lk_bytes preview_of(const reader *self) {
    const libraw_thumbnail_t *preview = &self->raw->thumbnail;
    return (lk_bytes){(const uint8_t *)preview->thumb, preview->tlength};
}

/* Not every maker's tags give the preview's size. */
static uint32_t longer_side_of_preview(const reader *self) {
    lk_status ignored = {0};
    lk_decoder header = {.file = preview_of(self), .status = &ignored, .info.format = "JPEG"};
    (void)lk_read_jpeg(&header);
    return header.info.width > header.info.height ? header.info.width : header.info.height;
}

/* ---- Developing ---- */

/* Each square of four sensor cells becomes a pixel, which spares demosaicing. */
static libraw_processed_image_t *develop(reader *self) {
    libraw_output_params_t *options = &self->raw->params;
    options->half_size = 1;
    options->use_camera_wb = 1;
    options->user_flip = 0;
    /* The curve of sRGB. */
    options->gamm[0] = 1 / 2.4;
    options->gamm[1] = 12.92;
    /* The caller has the other cores busy with other files. The setting is this thread's. */
    int threads = library.has_openmp ? library.omp_get_max_threads() : 0;
    if (threads > 0) {
        library.omp_set_num_threads(1);
    }
    int code = library.libraw_unpack(self->raw);
    code = code ? code : library.libraw_dcraw_process(self->raw);
    libraw_processed_image_t *image =
        code ? NULL : library.libraw_dcraw_make_mem_image(self->raw, &code);
    if (threads > 0) {
        library.omp_set_num_threads(threads);
    }
    if (!check(self, code)) {
        library.libraw_dcraw_clear_mem(image);
        return NULL;
    }
    return image;
}

static bool push_developed(lk_decoder *decoder, const libraw_processed_image_t *image) {
    lk_decode_plan plan = {.width = image->width,
                           .height = image->height,
                           .layout = lk_byte_layout(image->colors == 1 ? 1 : 3),
                           .always_turned = true};
    plan.layout.samples = image->colors;
    if (!lk_decoder_admit(decoder, plan.width, plan.height, decoder->frame.orientation) ||
        !lk_decoder_begin(decoder, &plan)) {
        return false;
    }
    lk_decoder_push_all(decoder, image->data, lk_row_bytes(&plan.layout, plan.width));
    return true;
}

static bool read_sensor(reader *self) {
    const libraw_image_sizes_t *sizes = &self->raw->sizes;
    /* The size of the result is not known ahead, so the two steps take their memory in turn. A
     * cell takes 2 bytes, and a developed pixel 8 and then 3. */
    uint64_t bytes =
        (uint64_t)sizes->raw_width * sizes->raw_height * (self->raw->idata.filters ? 6 : 24) +
        self->decoder->file.size;
    if (!lk_decoder_reserve_library(self->decoder, bytes)) {
        return false;
    }
    libraw_processed_image_t *image = develop(self);
    library.libraw_close(self->raw);
    self->raw = NULL;
    lk_decoder_release(self->decoder);
    bool ok = image && push_developed(self->decoder, image);
    library.libraw_dcraw_clear_mem(image);
    return ok;
}

static bool read_picture(reader *self) {
    lk_decoder *decoder = self->decoder;
    if (!lk_decoder_admit(decoder, self->width, self->height, self->orientation)) {
        return false;
    }
    lk_image_info whole = decoder->info;
    uint32_t side = unpack_preview(self) ? longer_side_of_preview(self) : 0;
    bool ok = side >= LARGE_PREVIEW_SIDE || 2 * side >= self->width
                  ? lk_read_jpeg_inside(decoder, preview_of(self), self->orientation)
                  : read_sensor(self);
    decoder->info.width = whole.width;
    decoder->info.height = whole.height;
    return ok;
}

bool lk_read_raw(lk_decoder *decoder) {
    reader self = {.decoder = decoder};
    bool ok = open_file(&self) && self.raw && read_picture(&self);
    close_file(&self);
    return ok;
}

/* The sensor's data is never compared in full, so only equal bytes are the same. */
bool lk_read_raw_rest(lk_decoder *decoder) {
    (void)decoder;
    return false;
}

bool lk_describe_raw(lk_survey *survey) {
    survey->facts->bits = 16;
    survey->facts->coding = LK_LOSSY_OTHER;
    return false;
}
