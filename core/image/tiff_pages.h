/* A TIFF file's pages, found without the cost of having libtiff read each directory. */
#ifndef LOOKALIKE_IMAGE_TIFF_PAGES_H
#define LOOKALIKE_IMAGE_TIFF_PAGES_H

#include "image/directory.h"

typedef struct lk_tiff_pages {
    lk_directory page;
    /* Whether the file has a picture that the walk has not given or cannot reach. */
    bool left_out;
    bool has_masks;
    /* Directories do not overlap, so a chain with more entries than this has a loop. */
    uint64_t entries_left;
} lk_tiff_pages;

lk_tiff_pages lk_tiff_first_page(lk_bytes file);

/* Passes over masks, thumbnails and other reduced copies. False after the last page. */
bool lk_tiff_next_page(lk_tiff_pages *pages);

#endif
