/* What a format's `describe` fills a file's facts with. The file's header has been probed, and the
 * facts start as those of one lossless, opaque frame of 8-bit colour. */
#ifndef LOOKALIKE_IMAGE_SURVEY_H
#define LOOKALIKE_IMAGE_SURVEY_H

#include "image/directory.h"
#include "image/facts.h"

typedef struct lk_survey {
    lk_bytes file;
    lk_image_facts *facts;

    /* The rest is not for formats. Tags may point at the same bytes, so their reading is bounded.
     */
    uint64_t bytes_left;
    uint64_t overflow;
    uint64_t timing;
} lk_survey;

/* `colours` are red, green and blue. Called for each palette, it notes the richest. */
void lk_survey_palette(lk_survey *survey, lk_bytes colours, size_t entry_bytes);

/* With or without its "Exif" prefix. */
void lk_survey_exif(lk_survey *survey, lk_bytes exif);

/* The tags of a TIFF page, and of the EXIF and GPS directories that it points to. */
void lk_survey_tags(lk_survey *survey, const lk_directory *directory);

/* XMP, IPTC or a comment. */
void lk_survey_text(lk_survey *survey, lk_bytes text);

/* An ICC profile, or its start. */
void lk_survey_profile(lk_survey *survey, lk_bytes profile);

void lk_survey_extra(lk_survey *survey, lk_bytes extra);

/* Called for each frame of an animation, in order. */
void lk_survey_delay(lk_survey *survey, uint32_t milliseconds);

/* Whatever follows the picture, which ends at `end`. */
void lk_survey_trailer(lk_survey *survey, uint64_t end);

/* `step` is in levels of an orthonormal transform, as JPEG's are. `plane` is 0 for luma. */
void lk_survey_step(lk_survey *survey, size_t plane, double step);

#endif
