#include "image/formats.h"

#include "image/fields.h"

#ifndef LOOKALIKE_HAVE_JPEG
#define lk_read_jpeg NULL
#endif
#ifndef LOOKALIKE_HAVE_PNG
#define lk_read_png NULL
#endif
#ifndef LOOKALIKE_HAVE_WEBP
#define lk_read_webp NULL
#endif
#ifndef LOOKALIKE_HAVE_GIF
#define lk_read_gif NULL
#endif
#ifndef LOOKALIKE_HAVE_TIFF
#define lk_read_tiff NULL
#endif
#ifndef LOOKALIKE_HAVE_HEIF
#define lk_read_avif NULL
#define lk_read_heic NULL
#endif

/* Whether a file of the MP4 family claims one of `brands`, which are four letters each. */
static bool has_brand(lk_bytes start, const char *brands) {
    if (!lk_has_at(start, 4, "ftyp", 4)) {
        return false;
    }
    size_t end = lk_big_32(start.data);
    for (size_t at = 8; at + 4 <= end && at + 4 <= start.size; at += 4) {
        /* The second field is a version. */
        for (const char *brand = brands; at != 12 && *brand; brand += 4) {
            if (lk_has_at(start, at, brand, 4)) {
                return true;
            }
        }
    }
    return false;
}

static bool is_avif(lk_bytes start) {
    return has_brand(start, "avifavis");
}

static bool is_heic(lk_bytes start) {
    return has_brand(start, "heicheixheimheismif1");
}

static bool is_canon_3(lk_bytes start) {
    return has_brand(start, "crx ");
}

static bool is_canon_2(lk_bytes start) {
    return lk_has_at(start, 8, "CR\2", 3);
}

static bool is_webp(lk_bytes start) {
    return lk_has_at(start, 8, "WEBP", 4);
}

/* The magic is too common to go by, so the first entry must make sense too. */
static bool is_icon(lk_bytes start) {
    if (start.size < 22) {
        return false;
    }
    uint32_t count = lk_little_16(start.data + 4);
    return count > 0 && lk_little_16(start.data + 10) <= 1 &&
           lk_little_32(start.data + 18) == 6 + 16 * count;
}

#define MAGIC(text) .magic = (text), .magic_size = sizeof(text) - 1

static const lk_format formats[] = {
    {"JPEG", lk_read_jpeg, "libjpeg-turbo", MAGIC("\xff\xd8\xff")},
    {"PNG", lk_read_png, "libpng and libdeflate", MAGIC("\x89PNG")},
    {"WebP", lk_read_webp, "libwebp", MAGIC("RIFF"), .test = is_webp},
    {"GIF", lk_read_gif, "giflib", MAGIC("GIF87a")},
    {"GIF", lk_read_gif, "giflib", MAGIC("GIF89a")},
    {"Canon raw", MAGIC("II*\0"), .test = is_canon_2},
    {"TIFF", lk_read_tiff, "libtiff 4.5", MAGIC("II*\0")},
    {"TIFF", lk_read_tiff, "libtiff 4.5", MAGIC("MM\0*")},
    {"TIFF", lk_read_tiff, "libtiff 4.5", MAGIC("II+\0")},
    {"TIFF", lk_read_tiff, "libtiff 4.5", MAGIC("MM\0+")},
    {"BMP", lk_read_bmp, MAGIC("BM"), .test = lk_is_bmp},
    {"PNM", lk_read_pnm, MAGIC("P"), .test = lk_is_pnm},
    {"AVIF", lk_read_avif, "libheif 1.15", .test = is_avif},
    {"HEIC", lk_read_heic, "libheif 1.15", .test = is_heic},
    {"Canon raw", .test = is_canon_3},
    {"Fujifilm raw", MAGIC("FUJIFILMCCD-RAW")},
    {"Olympus raw", MAGIC("IIRO\x08\0")},
    {"Panasonic raw", MAGIC("IIU\0\x18\0")},
    {"JPEG XL", MAGIC("\xff\x0a")},
    {"JPEG XL", MAGIC("\0\0\0\x0cJXL \r\n\x87\n")},
    {"JPEG 2000", MAGIC("\0\0\0\x0cjP  \r\n\x87\n")},
    {"JPEG 2000", MAGIC("\xff\x4f\xff\x51")},
    {"JPEG XR", MAGIC("II\xbc\x01")},
    {"PSD", MAGIC("8BPS\0")},
    {"XCF", MAGIC("gimp xcf ")},
    {"ICO", MAGIC("\0\0\1\0"), .test = is_icon},
    {"ICNS", MAGIC("icns\0")},
    {"OpenEXR", MAGIC("v/1\x01")},
    {"Radiance HDR", MAGIC("#?RADIANCE\n")},
    {"DDS", MAGIC("DDS |\0\0\0")},
    {"QOI", MAGIC("qoif\0")},
    {"PAM", MAGIC("P7\nWIDTH ")},
};

static lk_bytes start_of(lk_bytes file) {
    return (lk_bytes){file.data,
                      file.size < LK_IMAGE_MAGIC_BYTES ? file.size : LK_IMAGE_MAGIC_BYTES};
}

const lk_format *lk_format_of(lk_bytes file) {
    lk_bytes start = start_of(file);
    for (size_t index = 0; index < sizeof formats / sizeof *formats; index++) {
        const lk_format *format = &formats[index];
        if ((!format->magic || lk_has_at(start, 0, format->magic, format->magic_size)) &&
            (!format->test || format->test(start))) {
            return format;
        }
    }
    return NULL;
}

const char *lk_image_format(lk_bytes start) {
    const lk_format *format = lk_format_of(start);
    return format ? format->name : NULL;
}

static const char *describe(lk_bytes start) {
    char text[LK_IMAGE_MAGIC_BYTES + 1] = {0};
    memcpy(text, start.data, start.size);
    if (strcasestr(text, "<!doctype html") || strcasestr(text, "<html") ||
        strcasestr(text, "<head") || strcasestr(text, "<body")) {
        return "a web page (HTML)";
    }
    if (strstr(text, "<svg")) {
        return "an SVG drawing";
    }
    if (lk_has_at(start, 0, "%PDF-", 5)) {
        return "a PDF document";
    }
    if (lk_has_at(start, 4, "ftyp", 4)) {
        return "video or sound";
    }
    if (strstr(text, "git-lfs.github.com/spec")) {
        return "a Git LFS pointer";
    }
    if (lk_has_at(start, 0, "data:image/", 11) || lk_has_at(start, 0, "/9j/", 4) ||
        lk_has_at(start, 0, "iVBORw0K", 8)) {
        return "base64 text";
    }
    return lk_bytes_are_text(start) ? "text" : "of an unknown kind";
}

bool lk_fail_not_image(lk_bytes file, lk_status *status) {
    if (file.size == 0) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "image_empty", "the file is empty (0 bytes)");
    }
    return lk_fail(status, LK_INVALID_ARGUMENT, "not_an_image",
                   "the file is %s, not a picture in JPEG, PNG, WebP, GIF, TIFF, BMP, PNM, HEIC or "
                   "AVIF format",
                   describe(start_of(file)));
}
