/* Where two pictures differ: a map of cells, and the connected places that they form. */
#ifndef LOOKALIKE_VERIFY_PLACES_H
#define LOOKALIKE_VERIFY_PLACES_H

#include <lookalike/verify.h>

/* Bits of a cell. A faint change is above the tolerance, and a clear one far above the noise. */
enum { LK_FAINT_CHANGE = 1, LK_CLEAR_CHANGE = 2 };

typedef struct lk_change_map {
    uint8_t *cells;
    size_t width;
    size_t height;
    /* The first cell's corner and a cell's size, across and down, as shares of the picture. */
    float origin[2];
    float cell[2];
} lk_change_map;

/* Its cells start unchanged, and its origin at 0. */
bool lk_change_map_begin(lk_change_map *map, size_t width, size_t height, lk_status *status);
void lk_change_map_release(lk_change_map *map);

typedef struct lk_places {
    size_t count;
    size_t cell_count;
    /* The largest, in falling order: how many cells each has, and its area. */
    size_t sizes[LK_MAX_AREAS];
    lk_area areas[LK_MAX_AREAS];
} lk_places;

/* Labels the connected components of the cells with a bit of `kind`. The words of a line of text
 * count as one. Areas are in pixels of a picture of this size. */
bool lk_find_places(const lk_change_map *map, uint8_t kind, uint32_t width, uint32_t height,
                    lk_places *places, lk_status *status);

/* From a left, top, right and bottom that are shares of the picture. */
lk_area lk_area_of(const float *box, uint32_t width, uint32_t height);

#endif
