#include "image/tiff_pages.h"

#include "image/formats.h"

#include <tiff.h>

static uint64_t number(const lk_directory *page, uint32_t id) {
    return lk_tag_number(lk_directory_find(page, id), 0);
}

static uint64_t pixels_of(const lk_directory *page) {
    return (uint64_t)(uint32_t)number(page, TIFFTAG_IMAGEWIDTH) *
           (uint32_t)number(page, TIFFTAG_IMAGELENGTH);
}

static bool is_reduced(const lk_directory *page) {
    return number(page, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE ||
           number(page, TIFFTAG_OSUBFILETYPE) == OFILETYPE_REDUCEDIMAGE;
}

/* In a raw file the page is only a preview, and the picture is in a directory below it. */
static bool hides_picture(const lk_directory *page) {
    return is_reduced(page) && number(page, TIFFTAG_SUBIFD) != 0;
}

lk_tiff_pages lk_tiff_first_page(lk_bytes file) {
    lk_directory first = lk_directory_first(file);
    return (lk_tiff_pages){.page = first,
                           .left_out = !first.whole || hides_picture(&first),
                           .entries_left = file.size / 12};
}

bool lk_tiff_next_page(lk_tiff_pages *pages) {
    /* Some writers call every page reduced. */
    uint64_t full_pixels = is_reduced(&pages->page) ? 0 : pixels_of(&pages->page);
    for (lk_directory next = pages->page; next.next != 0;) {
        uint64_t from = next.at;
        next = lk_directory_at(&next, next.next);
        if (!next.whole || next.at == from || next.count >= pages->entries_left) {
            pages->left_out = true;
            return false;
        }
        pages->entries_left -= next.count + 1;
        bool is_mask = number(&next, TIFFTAG_SUBFILETYPE) & FILETYPE_MASK;
        pages->has_masks |= is_mask;
        /* EXIF's thumbnail is a JPEG file, and its directory gives no size. */
        bool is_thumbnail = pixels_of(&next) == 0 && number(&next, TIFFTAG_JPEGIFOFFSET) != 0;
        if (!is_mask && !is_thumbnail && !(is_reduced(&next) && pixels_of(&next) < full_pixels)) {
            pages->page = next;
            pages->left_out |= hides_picture(&next);
            return true;
        }
    }
    return false;
}

static bool is_lossless(uint64_t compression) {
    return compression <= COMPRESSION_LZW || compression == COMPRESSION_ADOBE_DEFLATE ||
           compression == COMPRESSION_DEFLATE || compression == COMPRESSION_PACKBITS ||
           compression == COMPRESSION_JBIG || compression == COMPRESSION_LZMA ||
           compression == COMPRESSION_ZSTD;
}

static uint8_t larger(uint8_t known, uint64_t found) {
    return found <= known ? known : found < UINT8_MAX ? (uint8_t)found : UINT8_MAX;
}

/* A file counts as having its richest page's colour, and its poorest page's quality. False if the
 * page has content that the facts do not show. */
static bool describe_page(lk_survey *survey, const lk_directory *page, uint8_t *palette_bits) {
    lk_image_facts *facts = survey->facts;
    uint64_t colours = number(page, TIFFTAG_PHOTOMETRIC);
    uint64_t samples = number(page, TIFFTAG_SAMPLESPERPIXEL);
    uint64_t bits = number(page, TIFFTAG_BITSPERSAMPLE);
    bool indexed = colours == PHOTOMETRIC_PALETTE;
    uint64_t stored = colours == PHOTOMETRIC_SEPARATED                    ? 4
                      : colours <= PHOTOMETRIC_MINISBLACK || samples <= 2 ? 1
                                                                          : 3;
    bool alpha = number(page, TIFFTAG_EXTRASAMPLES) != EXTRASAMPLE_UNSPECIFIED;
    facts->frame_count++;
    facts->pixels += pixels_of(page);
    facts->channels = larger(facts->channels, indexed ? 3 : stored);
    facts->bits = larger(facts->bits, indexed ? 8 : bits);
    facts->alpha |= alpha;
    *palette_bits = larger(*palette_bits, indexed ? bits : UINT8_MAX);
    if (!is_lossless(number(page, TIFFTAG_COMPRESSION))) {
        facts->coding = LK_LOSSY_OTHER;
    }
    lk_survey_tags(survey, page);
    return samples <= stored + alpha && number(page, TIFFTAG_SUBIFD) == 0;
}

bool lk_describe_tiff(lk_survey *survey) {
    lk_tiff_pages pages = lk_tiff_first_page(survey->file);
    uint8_t palette_bits = 0;
    bool complete = true;
    *survey->facts = (lk_image_facts){.bits = 1, .subsampling = 1};
    do {
        complete &= describe_page(survey, &pages.page, &palette_bits);
    } while (lk_tiff_next_page(&pages));
    survey->facts->palette_bits = palette_bits <= 8 ? palette_bits : 0;
    return complete && !pages.left_out && !pages.has_masks;
}
