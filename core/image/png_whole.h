/* A short cut for the commonest PNG files. Inflating all the data in one call is over twice as
 * fast as zlib's row by row, at the price of holding the picture. */
#ifndef LOOKALIKE_IMAGE_PNG_WHOLE_H
#define LOOKALIKE_IMAGE_PNG_WHOLE_H

#include "image/decoder.h"

/* The workspace that it needs for a picture that is not interlaced; 0 if that is too much. */
size_t lk_png_whole_bytes(const lk_decoder *decoder, const lk_plan *plan);

/* `chunks` starts at the first IDAT. If anything at all is amiss it pushes no row and returns
 * false, so that libpng can judge the file. */
bool lk_png_push_whole(lk_decoder *decoder, const lk_plan *plan, lk_bytes chunks);

#endif
