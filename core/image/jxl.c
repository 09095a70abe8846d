/* JPEG XL, through libjxl, which is loaded when a file first needs it. */
#include "image/internal.h"

#include <jxl/decode.h>
#include <jxl/version.h>

#define FUNCTIONS(EACH)                                                                            \
    EACH(JxlDecoderCreate)                                                                         \
    EACH(JxlDecoderDestroy)                                                                        \
    EACH(JxlDecoderGetBasicInfo)                                                                   \
    EACH(JxlDecoderGetColorAsEncodedProfile)                                                       \
    EACH(JxlDecoderProcessInput)                                                                   \
    EACH(JxlDecoderSetImageOutBuffer)                                                              \
    EACH(JxlDecoderSetInput)                                                                       \
    EACH(JxlDecoderSetPreferredColorProfile)                                                       \
    EACH(JxlDecoderSetUnpremultiplyAlpha)                                                          \
    EACH(JxlDecoderSubscribeEvents)

/* Filled once. */
static struct { FUNCTIONS(LK_FUNCTION_SLOT) } library;

bool lk_load_jxl(void) {
    const lk_symbol symbols[] = {FUNCTIONS(LK_FUNCTION_SYMBOL)};
    return lk_load_library(LOOKALIKE_JXL_FILE, symbols, sizeof symbols / sizeof *symbols);
}

typedef struct reader {
    lk_decoder *decoder;
    JxlDecoder *jxl;
    /* Its size is that of the displayed picture, since libjxl turns the pixels. */
    JxlBasicInfo info;
} reader;

static bool check(const reader *self, JxlDecoderStatus found, JxlDecoderStatus expected) {
    if (found == expected) {
        return true;
    }
    /* libjxl gives no reason. */
    return found == JXL_DEC_NEED_MORE_INPUT
               ? lk_decoder_cut_short(self->decoder)
               : lk_decoder_corrupt(self->decoder, "libjxl cannot decode it");
}

static bool advance_to(const reader *self, JxlDecoderStatus event) {
    return check(self, library.JxlDecoderProcessInput(self->jxl), event);
}

/* Reads the header. Either way, the caller closes it. */
static bool open_file(reader *self, int events) {
    lk_bytes file = self->decoder->file;
    if (!lk_require_library(LK_LIBRARY_JXL)) {
        return lk_decoder_lacks(self->decoder, LOOKALIKE_JXL_FILE " to be installed");
    }
    self->jxl = library.JxlDecoderCreate(NULL);
    if (!self->jxl) {
        return lk_fail_memory(self->decoder->status);
    }
    library.JxlDecoderSubscribeEvents(self->jxl, JXL_DEC_BASIC_INFO | events);
    library.JxlDecoderSetUnpremultiplyAlpha(self->jxl, JXL_TRUE);
    library.JxlDecoderSetInput(self->jxl, file.data, file.size);
    return advance_to(self, JXL_DEC_BASIC_INFO) &&
           check(self, library.JxlDecoderGetBasicInfo(self->jxl, &self->info), JXL_DEC_SUCCESS);
}

static void close_file(reader *self) {
    if (self->jxl) {
        library.JxlDecoderDestroy(self->jxl);
    }
}

static bool has_profile(const reader *self) {
    JxlColorEncoding encoding;
    return library.JxlDecoderGetColorAsEncodedProfile(self->jxl,
#if JPEGXL_MAJOR_VERSION == 0 && JPEGXL_MINOR_VERSION < 9
                                                      NULL,
#endif
                                                      JXL_COLOR_PROFILE_TARGET_ORIGINAL,
                                                      &encoding) != JXL_DEC_SUCCESS;
}

/* A lossy picture with an ICC profile would come out in linear light. */
static bool choose_colours(const reader *self) {
    bool grey = self->info.num_color_channels == 1;
    const JxlColorEncoding srgb = {.color_space = grey ? JXL_COLOR_SPACE_GRAY : JXL_COLOR_SPACE_RGB,
                                   .white_point = JXL_WHITE_POINT_D65,
                                   .primaries = JXL_PRIMARIES_SRGB,
                                   .transfer_function = JXL_TRANSFER_FUNCTION_SRGB};
    return advance_to(self, JXL_DEC_COLOR_ENCODING) &&
           (self->info.uses_original_profile || !has_profile(self) ||
            check(self, library.JxlDecoderSetPreferredColorProfile(self->jxl, &srgb),
                  JXL_DEC_SUCCESS));
}

/* Planes of 32-bit samples, and as many again for the frames that later ones refer to. */
static uint64_t library_bytes(const JxlBasicInfo *info) {
    return (uint64_t)info->xsize * info->ysize * (3 + info->num_extra_channels) *
               (info->have_animation ? 16 : 8) +
           8 * 1024 * 1024;
}

/* libjxl must have asked for a buffer. */
static bool read_frame(const reader *self, const lk_pixel_layout *layout, uint8_t *pixels) {
    const JxlPixelFormat format = {.num_channels = layout->samples,
                                   .data_type =
                                       layout->bits == 8 ? JXL_TYPE_UINT8 : JXL_TYPE_UINT16,
                                   .endianness = JXL_LITTLE_ENDIAN};
    size_t size = lk_row_bytes(layout, self->info.xsize) * self->info.ysize;
    return check(self, library.JxlDecoderSetImageOutBuffer(self->jxl, &format, pixels, size),
                 JXL_DEC_SUCCESS) &&
           advance_to(self, JXL_DEC_FULL_IMAGE);
}

static bool read_picture(const reader *self) {
    lk_decoder *decoder = self->decoder;
    const JxlBasicInfo *info = &self->info;
    lk_decode_plan plan = {.width = info->xsize,
                           .height = info->ysize,
                           .layout =
                               lk_byte_layout(info->num_color_channels + (info->alpha_bits > 0)),
                           .library_bytes = library_bytes(info)};
    plan.layout.bits = decoder->displayed && info->bits_per_sample > 12 ? 16 : 8;
    size_t stride = lk_row_bytes(&plan.layout, plan.width);
    plan.workspace_bytes = stride * plan.height;
    if (!lk_decoder_admit(decoder, plan.width, plan.height, (lk_orientation){0}) ||
        !lk_decoder_begin(decoder, &plan) || !choose_colours(self) ||
        !advance_to(self, JXL_DEC_NEED_IMAGE_OUT_BUFFER) ||
        !read_frame(self, &plan.layout, decoder->workspace)) {
        return false;
    }
    lk_decoder_push_all(decoder, decoder->workspace, stride);
    return true;
}

bool lk_read_jxl(lk_decoder *decoder) {
    reader self = {.decoder = decoder};
    bool ok = open_file(&self, JXL_DEC_COLOR_ENCODING | JXL_DEC_FULL_IMAGE) && read_picture(&self);
    close_file(&self);
    return ok;
}

/* ---- Animations ---- */

/* libjxl composites the frames, so each patch is a whole canvas. */
static bool read_animation(const reader *self) {
    const lk_pixel_layout layout = lk_byte_layout(4);
    const lk_patch patch = {.width = self->info.xsize, .height = self->info.ysize};
    lk_animation animation = {.width = patch.width,
                              .height = patch.height,
                              .library_bytes = library_bytes(&self->info),
                              .repeats_first = true};
    if (!lk_animation_begin(&animation, self->decoder) || !choose_colours(self)) {
        return false;
    }
    JxlDecoderStatus event = JXL_DEC_ERROR;
    while ((event = library.JxlDecoderProcessInput(self->jxl)) == JXL_DEC_NEED_IMAGE_OUT_BUFFER) {
        if (!read_frame(self, &layout, animation.pixels) || !lk_animation_add(&animation, &patch)) {
            return false;
        }
    }
    return event == JXL_DEC_SUCCESS;
}

bool lk_read_jxl_rest(lk_decoder *decoder) {
    reader self = {.decoder = decoder};
    bool whole = open_file(&self, JXL_DEC_COLOR_ENCODING | JXL_DEC_FULL_IMAGE) &&
                 (!self.info.have_animation || read_animation(&self));
    close_file(&self);
    return whole;
}

/* ---- Facts ---- */

static uint32_t count_frames(const reader *self) {
    uint32_t count = 0;
    while (count < LK_MAX_FRAMES && library.JxlDecoderProcessInput(self->jxl) == JXL_DEC_FRAME) {
        count++;
    }
    return count ? count : 1;
}

/* Metadata may be compressed, and no header says whether the pixels are lossless. So the facts are
 * never complete. */
bool lk_describe_jxl(lk_survey *survey) {
    lk_status status = {0};
    lk_decoder decoder = {.file = survey->file, .status = &status, .info.format = "JPEG XL"};
    reader self = {.decoder = &decoder};
    lk_image_facts *facts = survey->facts;
    facts->coding = LK_LOSSY_OTHER;
    if (open_file(&self, JXL_DEC_FRAME)) {
        facts->channels = (uint8_t)self.info.num_color_channels;
        facts->bits = (uint8_t)self.info.bits_per_sample;
        facts->alpha = self.info.alpha_bits > 0;
        facts->frame_count = self.info.have_animation ? count_frames(&self) : 1;
    }
    close_file(&self);
    return false;
}
