#include "image/fields.h"
#include "image/formats.h"

#include <webp/decode.h>
#include <webp/demux.h>

enum { LOSSLESS = 2, MAX_SPARE_BYTES = 256 };

static lk_orientation read_orientation(const WebPDemuxer *container) {
    WebPChunkIterator exif;
    lk_orientation orientation = {0};
    if (WebPDemuxGetChunk(container, "EXIF", 1, &exif)) {
        orientation = lk_orientation_of_exif((lk_bytes){exif.chunk.bytes, exif.chunk.size});
        WebPDemuxReleaseChunkIterator(&exif);
    }
    return orientation;
}

/* Lossless pixels, and the alpha of lossy ones, are unpacked whole to four bytes each. The rest is
 * for entropy tables and a few rows. */
static uint64_t library_bytes(const WebPBitstreamFeatures *features) {
    uint64_t width = (uint64_t)features->width;
    uint64_t pixel_bytes = features->format == LOSSLESS ? 5 : features->has_alpha ? 6 : 0;
    return width * (uint64_t)features->height * pixel_bytes + width * 128 + 1024 * 1024;
}

static bool check(lk_decoder *decoder, VP8StatusCode code) {
    if (code == VP8_STATUS_OUT_OF_MEMORY) {
        return lk_fail_memory(decoder->status);
    }
    return code == VP8_STATUS_OK || lk_decoder_corrupt(decoder, "its pixels cannot be decoded");
}

/* Damaged data decodes to noise without complaint, but then seldom ends where the picture does. So
 * its end is held back, to see whether it is needed. */
static bool read_pixels(lk_decoder *decoder, WebPData data, WebPDecoderConfig *config) {
    WebPIDecoder *steps = WebPIDecode(NULL, 0, config);
    if (!steps) {
        return lk_fail_memory(decoder->status);
    }
    VP8StatusCode code = data.size > MAX_SPARE_BYTES
                             ? WebPIUpdate(steps, data.bytes, data.size - MAX_SPARE_BYTES)
                             : VP8_STATUS_SUSPENDED;
    bool sound = code == VP8_STATUS_OK
                     ? lk_decoder_corrupt(decoder, "its data goes on after its last pixel")
                     : check(decoder, code == VP8_STATUS_SUSPENDED
                                          ? WebPIUpdate(steps, data.bytes, data.size)
                                          : code);
    WebPIDelete(steps);
    return sound;
}

/* The demuxer has checked that the frame lies within the canvas. */
static bool read_frame(lk_decoder *decoder, const WebPIterator *frame, lk_plan *plan) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config)) {
        return lk_decoder_lacks(decoder, "the version of libwebp that it was built with");
    }
    if (!check(decoder,
               WebPGetFeatures(frame->fragment.bytes, frame->fragment.size, &config.input))) {
        return false;
    }
    bool partial = (uint32_t)frame->width < plan->width || (uint32_t)frame->height < plan->height;
    bool clear = decoder->displayed && (partial || frame->has_alpha);
    plan->layout = lk_byte_layout(clear ? 4 : 3);
    size_t stride = lk_row_bytes(&plan->layout, plan->width);
    plan->workspace_bytes = stride * plan->height;
    plan->library_bytes = library_bytes(&config.input);
    if (!lk_decoder_begin(decoder, plan)) {
        return false;
    }
    if (partial) {
        memset(decoder->workspace, 0, plan->workspace_bytes);
    }
    size_t start =
        (size_t)frame->y_offset * stride + (size_t)frame->x_offset * plan->layout.samples;
    config.output.colorspace = clear ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){.rgba = decoder->workspace + start,
                                            .stride = (int)stride,
                                            .size = plan->workspace_bytes - start};
    if (!read_pixels(decoder, frame->fragment, &config)) {
        return false;
    }
    lk_decoder_push_all(decoder, decoder->workspace, stride);
    return true;
}

static bool read_first_frame(lk_decoder *decoder, const WebPDemuxer *container) {
    lk_plan plan = {.width = WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                    .height = WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT)};
    if (!lk_decoder_admit(decoder, plan.width, plan.height, read_orientation(container))) {
        return false;
    }
    WebPIterator frame;
    if (!WebPDemuxGetFrame(container, 1, &frame)) {
        return lk_decoder_corrupt(decoder, "it has no frame");
    }
    bool sound = read_frame(decoder, &frame, &plan);
    WebPDemuxReleaseIterator(&frame);
    return sound;
}

bool lk_read_webp(lk_decoder *decoder) {
    lk_bytes file = decoder->file;
    if (!lk_holds(file, 8, lk_little_32(file.data + 4))) {
        return lk_decoder_cut_short(decoder);
    }
    WebPDemuxer *container = WebPDemux(&(WebPData){file.data, file.size});
    if (!container) {
        return lk_decoder_corrupt(decoder, "its chunks do not fit together");
    }
    bool sound = read_first_frame(decoder, container);
    WebPDemuxDelete(container);
    return sound;
}
