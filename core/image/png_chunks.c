#include "image/png_chunks.h"

#include "image/fields.h"
#include "image/formats.h"

#include <png.h>
#include <zlib.h>

bool lk_png_is(const lk_png_chunk *chunk, const char *type) {
    return chunk->body.data && memcmp(chunk->body.data - 4, type, 4) == 0;
}

bool lk_png_next(lk_bytes file, lk_png_chunk *chunk) {
    size_t at = chunk->end ? chunk->end : LK_PNG_SIGNATURE_BYTES;
    if (lk_png_is(chunk, "IEND") || !lk_holds(file, at, LK_PNG_CHUNK_OVERHEAD)) {
        return false;
    }
    size_t size = lk_big_32(file.data + at);
    if (!lk_holds(file, at + LK_PNG_CHUNK_OVERHEAD, size)) {
        return false;
    }
    *chunk = (lk_png_chunk){{file.data + at + 8, size}, at + LK_PNG_CHUNK_OVERHEAD + size};
    return true;
}

lk_bytes lk_png_find(lk_bytes file, const char *type) {
    for (lk_png_chunk chunk = {0}; lk_png_next(file, &chunk);) {
        if (lk_png_is(&chunk, type)) {
            return chunk.body;
        }
    }
    return (lk_bytes){0};
}

uint32_t lk_png_count_frames(lk_bytes file) {
    uint32_t count = 1;
    bool after_default = false;
    for (lk_png_chunk chunk = {0}; lk_png_next(file, &chunk);) {
        after_default |= lk_png_is(&chunk, "IDAT");
        count += after_default && lk_png_is(&chunk, "fcTL");
    }
    return count;
}

/* Its description comes early, so the start is enough. */
static void describe_profile(lk_survey *survey, lk_bytes body) {
    uint8_t start[2048];
    uLongf size = sizeof start;
    size_t at = strnlen((const char *)body.data, body.size) + 2;
    if (at < body.size) {
        (void)uncompress(start, &size, body.data + at, body.size - at);
        lk_survey_profile(survey, (lk_bytes){start, size});
    }
}

/* Whether the chunk only says how to show the pixels, or when they were written. */
static bool is_about_storage(const lk_png_chunk *chunk) {
    static const char types[] = "IHDRIDATIENDacTLfcTLfdATgAMAcHRMsRGBsBITbKGDhISTpHYssPLTtIMEiDOT"
                                "oFFsvpAgcaNvorNTcICPmDCVcLLI";
    for (const char *type = types; *type; type += 4) {
        if (lk_png_is(chunk, type)) {
            return true;
        }
    }
    return false;
}

static void describe_chunk(lk_survey *survey, const lk_png_chunk *chunk, bool indexed) {
    static const char xmp[] = "XML:com.adobe.xmp";
    lk_bytes body = chunk->body;
    if (lk_png_is(chunk, "PLTE")) {
        if (indexed) {
            lk_survey_palette(survey, body, 3);
        }
    } else if (lk_png_is(chunk, "tRNS")) {
        survey->facts->alpha = true;
    } else if (lk_png_is(chunk, "fcTL") && body.size >= 24) {
        uint32_t denominator = lk_big_16(body.data + 22);
        lk_survey_delay(survey,
                        1000 * lk_big_16(body.data + 20) / (denominator ? denominator : 100));
    } else if (lk_png_is(chunk, "eXIf")) {
        lk_survey_exif(survey, body);
    } else if (lk_png_is(chunk, "iCCP")) {
        describe_profile(survey, body);
    } else if (lk_png_is(chunk, "iTXt") && lk_has_at(body, 0, xmp, sizeof xmp)) {
        lk_survey_text(survey, (lk_bytes){body.data + sizeof xmp, body.size - sizeof xmp});
    } else if (lk_png_is(chunk, "tEXt") || lk_png_is(chunk, "zTXt") || lk_png_is(chunk, "iTXt")) {
        lk_survey_text(survey, body);
    } else if (!is_about_storage(chunk)) {
        /* Such as an editor's layers. */
        lk_survey_extra(survey, body);
    }
}

bool lk_describe_png(lk_survey *survey) {
    lk_image_facts *facts = survey->facts;
    lk_bytes header = lk_png_find(survey->file, "IHDR");
    if (header.size < 10) {
        return false;
    }
    uint32_t type = header.data[9];
    bool indexed = type == PNG_COLOR_TYPE_PALETTE;
    facts->bits = indexed ? 8 : header.data[8];
    facts->channels = type & PNG_COLOR_MASK_COLOR ? 3 : 1;
    facts->alpha = (type & PNG_COLOR_MASK_ALPHA) != 0;
    facts->frame_count = lk_png_count_frames(survey->file);
    lk_png_chunk chunk = {0};
    while (lk_png_next(survey->file, &chunk)) {
        describe_chunk(survey, &chunk, indexed);
    }
    lk_survey_trailer(survey, chunk.end);
    return true;
}
