#include "image/fields.h"
#include "image/formats.h"
#include "image/frames.h"
#include "image/vp8.h"

#include <webp/decode.h>
#include <webp/demux.h>

enum { LOSSLESS = 2, MAX_SPARE_BYTES = 256 };

static lk_bytes find_chunk(const WebPDemuxer *container, const char *type) {
    WebPChunkIterator found;
    lk_bytes body = {0};
    if (WebPDemuxGetChunk(container, type, 1, &found)) {
        body = (lk_bytes){found.chunk.bytes, found.chunk.size};
        WebPDemuxReleaseChunkIterator(&found);
    }
    return body;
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
    if (!lk_decoder_admit(decoder, plan.width, plan.height,
                          lk_orientation_of_exif(find_chunk(container, "EXIF")))) {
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

/* ---- Animations ---- */

static bool add_frame(lk_decoder *decoder, const WebPIterator *frame, lk_animation *animation) {
    lk_patch patch = {.left = (uint32_t)frame->x_offset,
                      .top = (uint32_t)frame->y_offset,
                      .width = (uint32_t)frame->width,
                      .height = (uint32_t)frame->height,
                      .blends = frame->blend_method == WEBP_MUX_BLEND,
                      .disposal = frame->dispose_method == WEBP_MUX_DISPOSE_BACKGROUND
                                      ? LK_DISPOSE_CLEAR
                                      : LK_DISPOSE_KEEP};
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config) || !lk_animation_fits(animation, &patch)) {
        return false;
    }
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){.rgba = animation->pixels,
                                            .stride = 4 * frame->width,
                                            .size = 4 * (size_t)patch.width * patch.height};
    return read_pixels(decoder, frame->fragment, &config) && lk_animation_add(animation, &patch);
}

static bool add_frames(lk_decoder *decoder, const WebPDemuxer *container) {
    if (WebPDemuxGetI(container, WEBP_FF_FRAME_COUNT) == 1) {
        return true;
    }
    lk_animation animation = {.width = WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                              .height = WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT),
                              .repeats_first = true};
    animation.library_bytes = library_bytes(&(WebPBitstreamFeatures){
        .width = (int)animation.width, .height = (int)animation.height, .has_alpha = true});
    WebPIterator frame;
    if (!lk_animation_begin(&animation, decoder) || !WebPDemuxGetFrame(container, 1, &frame)) {
        return false;
    }
    bool whole = add_frame(decoder, &frame, &animation);
    while (whole && WebPDemuxNextFrame(&frame)) {
        whole = add_frame(decoder, &frame, &animation);
    }
    WebPDemuxReleaseIterator(&frame);
    return whole;
}

bool lk_read_webp_rest(lk_decoder *decoder) {
    WebPDemuxer *container = WebPDemux(&(WebPData){decoder->file.data, decoder->file.size});
    bool whole = container && add_frames(decoder, container);
    WebPDemuxDelete(container);
    return whole;
}

/* ---- Facts ---- */

/* 0 for a lossless frame. A lossy one may begin with a chunk of alpha. */
static double step_of_frame(WebPData frame) {
    lk_bytes chunks = {frame.bytes, frame.size};
    for (uint64_t at = 0; lk_holds(chunks, at, 8);) {
        if (lk_has_at(chunks, at, "VP8 ", 4)) {
            return lk_vp8_step((lk_bytes){chunks.data + at + 8, chunks.size - at - 8});
        }
        at += 8 + ((uint64_t)lk_little_32(chunks.data + at + 4) + 1) / 2 * 2;
    }
    return 0;
}

/* Of the frames that are decoded: their timing, and the mean quality of the lossy ones. */
static void describe_frames(lk_survey *survey, const WebPDemuxer *container) {
    double sum = 0;
    uint32_t count = 0;
    WebPIterator frame;
    for (int number = 1; number <= LK_MAX_FRAMES && WebPDemuxGetFrame(container, number, &frame);
         number++) {
        double step = step_of_frame(frame.fragment);
        sum += step;
        count += step > 0;
        lk_survey_delay(survey, (uint32_t)frame.duration);
        survey->facts->alpha |= number == 1 && frame.has_alpha;
        WebPDemuxReleaseIterator(&frame);
    }
    if (count > 0) {
        survey->facts->coding = LK_LOSSY_WEBP;
        survey->facts->subsampling = 4;
        lk_survey_step(survey, 0, sum / count);
        lk_survey_step(survey, 1, sum / count);
    }
}

bool lk_describe_webp(lk_survey *survey) {
    WebPDemuxer *container = WebPDemux(&(WebPData){survey->file.data, survey->file.size});
    if (!container) {
        return false;
    }
    survey->facts->frame_count = WebPDemuxGetI(container, WEBP_FF_FRAME_COUNT);
    describe_frames(survey, container);
    lk_survey_exif(survey, find_chunk(container, "EXIF"));
    lk_survey_text(survey, find_chunk(container, "XMP "));
    lk_survey_profile(survey, find_chunk(container, "ICCP"));
    lk_survey_trailer(survey, 8 + (uint64_t)lk_little_32(survey->file.data + 4));
    WebPDemuxDelete(container);
    return true;
}
