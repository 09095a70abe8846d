#include "image/fields.h"
#include "image/formats.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

/* Encoders write about ten scans. Each costs a pass over the picture, however few its bytes. */
enum { MAX_SCANS = 100, CALL_ROWS = 4, BURST_BYTES = 256 * 1024, MAX_SPARE_BYTES = 1024 };

typedef struct reader {
    lk_decoder *decoder;
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_source_mgr source;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    lk_bytes exif;
    bool ran_out;
    /* A bit for each component that some scan has held. */
    uint32_t scanned;
} reader;

static void fail(j_common_ptr jpeg) {
    reader *self = jpeg->client_data;
    int code = jpeg->err->msg_code;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    if (code == JERR_OUT_OF_MEMORY) {
        lk_fail_memory(self->decoder->status);
    } else if (self->ran_out) {
        lk_decoder_cut_short(self->decoder);
    } else if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED ||
               code == JERR_IMAGE_TOO_BIG || code == JERR_FRACT_SAMPLE_NOTIMPL) {
        lk_decoder_unsupported(self->decoder, "%s", message);
    } else {
        const char *colon = strstr(message, ": ");
        lk_decoder_corrupt(self->decoder, "%s", colon ? colon + 2 : message);
    }
    longjmp(self->escape, 1);
}

/* Cameras leave a few bytes after a scan, or pad it with one value. More than that is the rest of
 * the picture, for which there was no room once a hole or a repeated stretch had been decoded. With
 * no marker after them, spare bytes are a download that stopped, padded with zeros. */
static bool spare_bytes_are_harmless(const reader *self) {
    if (self->ran_out) {
        return false;
    }
    const uint8_t *end = self->source.next_input_byte;
    return !self->scanned || self->errors.msg_parm.i[0] <= MAX_SPARE_BYTES ||
           end - self->decoder->file.data < MAX_SPARE_BYTES ||
           memcmp(end - MAX_SPARE_BYTES, end - MAX_SPARE_BYTES + 1, MAX_SPARE_BYTES - 1) == 0;
}

/* libjpeg only warns of damage, and fills the gap with grey. */
static void warn(j_common_ptr jpeg, int level) {
    const reader *self = jpeg->client_data;
    int code = jpeg->err->msg_code;
    bool harmless = (code == JWRN_EXTRANEOUS_DATA && spare_bytes_are_harmless(self)) ||
                    code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                    code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) {
        fail(jpeg);
    }
}

static void do_nothing(j_decompress_ptr jpeg) {
    (void)jpeg;
}

/* Supplies the end marker, which is all that some whole pictures lack. */
static boolean run_out(j_decompress_ptr jpeg) {
    static const JOCTET end[] = {0xff, JPEG_EOI};
    reader *self = jpeg->client_data;
    self->ran_out = true;
    self->source.next_input_byte = end;
    self->source.bytes_in_buffer = sizeof end;
    return TRUE;
}

static void skip(j_decompress_ptr jpeg, long count) {
    struct jpeg_source_mgr *source = jpeg->src;
    if (count > (long)source->bytes_in_buffer) {
        run_out(jpeg);
    } else if (count > 0) {
        source->next_input_byte += count;
        source->bytes_in_buffer -= (size_t)count;
    }
}

static boolean note_exif(j_decompress_ptr jpeg) {
    reader *self = jpeg->client_data;
    lk_bytes rest = {self->source.next_input_byte, self->source.bytes_in_buffer};
    size_t length = rest.size < 2 ? 0 : lk_big_16(rest.data);
    if (!self->exif.data && length >= 8 && length <= rest.size && lk_has_at(rest, 2, "Exif\0", 5)) {
        self->exif = (lk_bytes){rest.data + 8, length - 8};
    }
    skip(jpeg, length < 2 ? 2 : (long)length);
    return TRUE;
}

static void watch_scans(j_common_ptr jpeg) {
    reader *self = jpeg->client_data;
    if (self->jpeg.input_scan_number > MAX_SCANS) {
        lk_fail(self->decoder->status, LK_INVALID_ARGUMENT, "image_too_many_scans",
                "the JPEG file has %d scans or more; the limit is %d", self->jpeg.input_scan_number,
                MAX_SCANS);
        longjmp(self->escape, 1);
    }
    for (int index = 0; index < self->jpeg.comps_in_scan; index++) {
        self->scanned |= 1U << self->jpeg.cur_comp_info[index]->component_index;
    }
}

/* A file that is cut between two scans draws no warning, nor does one with arithmetic coding. */
static bool scans_are_whole(const reader *self) {
    const struct jpeg_decompress_struct *jpeg = &self->jpeg;
    if (self->scanned != (1U << jpeg->num_components) - 1) {
        return false;
    }
    if (!self->ran_out) {
        return true;
    }
    for (int index = 0; jpeg->progressive_mode && index < jpeg->num_components; index++) {
        for (int term = 0; term < DCTSIZE2; term++) {
            if (jpeg->coef_bits[index][term] != 0) {
                return false;
            }
        }
    }
    return !jpeg->arith_code;
}

static int next_marker(const reader *self) {
    const uint8_t *bytes = self->source.next_input_byte;
    int marker = self->jpeg.unread_marker;
    for (size_t at = 1; marker == 0 && at < self->source.bytes_in_buffer; at++) {
        marker = bytes[at - 1] == 0xff && bytes[at] != 0xff ? bytes[at] : 0;
    }
    return marker;
}

/* Samsung's panoramas have the maker's trailer, which may hold a video, in place of an end marker.
 */
static bool ends_in_trailer(const reader *self) {
    lk_bytes file = self->decoder->file;
    return lk_has_at(file, file.size - 4, "SEFT", 4) && next_marker(self) != JPEG_EOI;
}

static lk_layout choose_output(reader *self) {
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    const lk_reducer *reducer = self->decoder->reducer;
    if (self->decoder->displayed) {
        uint32_t side =
            jpeg->image_width < jpeg->image_height ? jpeg->image_width : jpeg->image_height;
        jpeg->scale_num = 1;
        jpeg->scale_denom = 8;
        while (jpeg->scale_denom > 1 && side / jpeg->scale_denom < reducer->least_side) {
            jpeg->scale_denom /= 2;
        }
        if (jpeg->jpeg_color_space == JCS_YCbCr && !reducer->wants_colour) {
            jpeg->out_color_space = JCS_GRAYSCALE;
        }
    }
    jpeg_calc_output_dimensions(jpeg);
    if (jpeg->out_color_space == JCS_CMYK) {
        return (lk_layout){.colours = LK_CMYK, .samples = 4, .bits = 8, .inverted = true};
    }
    return lk_byte_layout((uint32_t)jpeg->output_components);
}

/* Several scans need every coefficient in memory, at whatever size the picture comes out. */
static uint64_t library_bytes(struct jpeg_decompress_struct *jpeg) {
    uint64_t bytes = 64 * 1024;
    for (int index = 0; index < jpeg->num_components; index++) {
        const jpeg_component_info *component = &jpeg->comp_info[index];
        bytes += (uint64_t)jpeg->output_width * 12 * (uint64_t)jpeg->max_v_samp_factor;
        if (jpeg_has_multiple_scans(jpeg)) {
            bytes += sizeof(JBLOCK) * (component->width_in_blocks + 3) *
                     (component->height_in_blocks + 3);
        }
    }
    return bytes;
}

/* Rows are handed over in long bursts. On older Xeons the reducers' vector multiplications lower
 * the clock for a millisecond or so, and a steady trickle of them slows the decoding by a tenth. */
static size_t burst_rows(size_t stride, size_t height) {
    size_t rows = BURST_BYTES / stride;
    return rows > height ? height : rows < CALL_ROWS ? CALL_ROWS : rows;
}

static void push_rows(reader *self, size_t stride) {
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    uint8_t *workspace = self->decoder->workspace;
    size_t burst = burst_rows(stride, jpeg->output_height);
    while (jpeg->output_scanline < jpeg->output_height) {
        size_t held = 0;
        while (held < burst && jpeg->output_scanline < jpeg->output_height) {
            JSAMPROW rows[CALL_ROWS];
            JDIMENSION count = 0;
            for (; count < CALL_ROWS && held + count < burst; count++) {
                rows[count] = workspace + (held + count) * stride;
            }
            held += jpeg_read_scanlines(jpeg, rows, count);
        }
        for (size_t row = 0; row < held; row++) {
            lk_decoder_push(self->decoder, workspace + row * stride);
        }
    }
}

static bool read_picture(reader *self) {
    lk_decoder *decoder = self->decoder;
    struct jpeg_decompress_struct *jpeg = &self->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->src = &self->source;
    jpeg->progress = &self->progress;
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, note_exif);
    jpeg_read_header(jpeg, TRUE);
    if (!lk_decoder_admit(decoder, jpeg->image_width, jpeg->image_height,
                          lk_orientation_of_exif(self->exif))) {
        return false;
    }
    if (jpeg->jpeg_color_space == JCS_UNKNOWN) {
        return lk_decoder_unsupported(decoder, "it has %d components", jpeg->num_components);
    }
    lk_plan plan = {.layout = choose_output(self)};
    plan.width = jpeg->output_width;
    plan.height = jpeg->output_height;
    size_t stride = (lk_row_bytes(&plan.layout, plan.width) + 63) / 64 * 64;
    plan.workspace_bytes = stride * burst_rows(stride, plan.height);
    plan.library_bytes = library_bytes(jpeg);
    if (!lk_decoder_begin(decoder, &plan)) {
        return false;
    }
    jpeg_start_decompress(jpeg);
    push_rows(self, stride);
    if (!scans_are_whole(self)) {
        return lk_decoder_cut_short(decoder);
    }
    if (!ends_in_trailer(self)) {
        jpeg_finish_decompress(jpeg);
    }
    return true;
}

static bool read_or_escape(reader *self) {
    if (setjmp(self->escape)) {
        return false;
    }
    return read_picture(self);
}

bool lk_read_jpeg(lk_decoder *decoder) {
    reader self = {.decoder = decoder,
                   .source = {.next_input_byte = decoder->file.data,
                              .bytes_in_buffer = decoder->file.size,
                              .init_source = do_nothing,
                              .fill_input_buffer = run_out,
                              .skip_input_data = skip,
                              .resync_to_restart = jpeg_resync_to_restart,
                              .term_source = do_nothing},
                   .progress = {.progress_monitor = watch_scans}};
    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = fail;
    self.errors.emit_message = warn;
    bool sound = read_or_escape(&self);
    jpeg_destroy_decompress(&self.jpeg);
    return sound;
}
