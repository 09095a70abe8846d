/* The least that hashing a large JPEG can cost: its luma at 1/8 size, and nothing done with it. */
#include "exported.h"

#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>

/* Returns the number of pixels. The file must be sound: libjpeg's own handler exits on an error. */
EXPORTED size_t bench_bare_decode(const uint8_t *file, size_t size);

size_t bench_bare_decode(const uint8_t *file, size_t size) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors)};
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, file, size);
    jpeg_read_header(&decoder, TRUE);
    decoder.out_color_space = JCS_GRAYSCALE;
    decoder.scale_num = 1;
    decoder.scale_denom = 8;
    jpeg_start_decompress(&decoder);

    JDIMENSION height = (JDIMENSION)decoder.rec_outbuf_height;
    JSAMPARRAY rows = decoder.mem->alloc_sarray((j_common_ptr)&decoder, JPOOL_IMAGE,
                                                decoder.output_width, height);
    size_t pixels = 0;
    while (decoder.output_scanline < decoder.output_height) {
        pixels += (size_t)jpeg_read_scanlines(&decoder, rows, height) * decoder.output_width;
    }
    jpeg_finish_decompress(&decoder);
    jpeg_destroy_decompress(&decoder);
    return pixels;
}
