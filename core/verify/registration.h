/* Lays one picture over another that was cut, turned or bordered. */
#ifndef LOOKALIKE_VERIFY_REGISTRATION_H
#define LOOKALIKE_VERIFY_REGISTRATION_H

#include "kernels/map.h"
#include "verify/subject.h"

enum { LK_LEAST_GRID_SIDE = 12 };

/* The part that two pictures share, on one grid of a few hundred pixels a side. On each axis a
 * whole picture runs from 0 to 1. */
typedef struct lk_registration {
    /* From the grid's pixels to the first picture, and from that to the second. */
    lk_affine grid;
    lk_affine affine;
    /* The left, top, right and bottom of the shared part, in each picture. */
    float boxes[2][4];
    /* Bits of lk_difference: mirrored, turned, cropped and bordered. */
    uint32_t differences;
    /* To within half a pixel of the grid. */
    bool is_edge_to_edge;
    bool has_colour[2];
    /* Chroma is at half size. There are no pixels if the two share too little. */
    lk_channel channels[2][LK_COLOUR_CHANNELS];
} lk_registration;

/* With `search`, it starts where the robust hash places them, and otherwise edge to edge. The grid
 * is halved `halvings` times. */
bool lk_register(const lk_fine_level *first, const lk_fine_level *second, bool search,
                 uint32_t halvings, lk_registration *registration, lk_status *status);

/* All but the grid and its pixels, for two lumas whose placement is known. */
lk_registration lk_registration_under(lk_affine map, const lk_channel *first,
                                      const lk_channel *second);

void lk_registration_release(lk_registration *registration);

/* A tilt leaves corners of the grid that the second picture does not reach. */
bool lk_is_in_both(const lk_registration *registration, float x, float y);

#endif
