#include "image/formats.h"

#include "image/fields.h"

#ifdef LOOKALIKE_HAVE_PNG
#define PNG_READERS lk_read_png, lk_read_png_rest, lk_describe_png
#else
#define PNG_READERS NULL, NULL, NULL
#endif
#ifdef LOOKALIKE_HAVE_WEBP
#define WEBP_READERS lk_read_webp, lk_read_webp_rest, lk_describe_webp
#else
#define WEBP_READERS NULL, NULL, NULL
#endif
#ifdef LOOKALIKE_HAVE_GIF
#define GIF_READERS lk_read_gif, lk_read_gif_rest, lk_describe_gif
#else
#define GIF_READERS NULL, NULL, NULL
#endif
#ifdef LOOKALIKE_HAVE_TIFF
#define TIFF_READERS lk_read_tiff, lk_read_tiff_rest, lk_describe_tiff
#else
#define TIFF_READERS NULL, NULL, NULL
#endif
#ifdef LOOKALIKE_HAVE_HEIF
#define AVIF_READERS lk_read_avif, lk_read_avif_rest, lk_describe_heif
#define HEIC_READERS lk_read_heic, lk_read_heic_rest, lk_describe_heif
#else
#define AVIF_READERS NULL, NULL, NULL
#define HEIC_READERS NULL, NULL, NULL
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
    {"JPEG", lk_read_jpeg, lk_read_jpeg_rest, lk_describe_jpeg, MAGIC("\xff\xd8\xff")},
    {"PNG", PNG_READERS, "libpng and libdeflate", MAGIC("\x89PNG")},
    {"WebP", WEBP_READERS, "libwebp", MAGIC("RIFF"), .test = is_webp},
    {"GIF", GIF_READERS, "giflib", MAGIC("GIF87a")},
    {"GIF", GIF_READERS, "giflib", MAGIC("GIF89a")},
    {"Canon raw", MAGIC("II*\0"), .test = is_canon_2},
    {"TIFF", TIFF_READERS, "libtiff 4.5", MAGIC("II*\0")},
    {"TIFF", TIFF_READERS, "libtiff 4.5", MAGIC("MM\0*")},
    {"TIFF", TIFF_READERS, "libtiff 4.5", MAGIC("II+\0")},
    {"TIFF", TIFF_READERS, "libtiff 4.5", MAGIC("MM\0+")},
    {"BMP", lk_read_bmp, NULL, lk_describe_bmp, MAGIC("BM"), .test = lk_is_bmp},
    {"PNM", lk_read_pnm, lk_read_pnm_rest, lk_describe_pnm, MAGIC("P"), .test = lk_is_pnm},
    {"AVIF", AVIF_READERS, "libheif 1.15", .test = is_avif},
    {"HEIC", HEIC_READERS, "libheif 1.15", .test = is_heic},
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
