/* Measures, tile by tile, how well two registered pictures agree in detail and in colour. */
#ifndef LOOKALIKE_VERIFY_EVIDENCE_H
#define LOOKALIKE_VERIFY_EVIDENCE_H

#include "verify/places.h"
#include "verify/registration.h"

typedef struct lk_evidence {
    /* Over the tiles with detail, the median share of it that differs once colour and blur have
     * been allowed for: about 0.001 for a copy, and 0.5 for unrelated pictures. */
    float misfit;
    /* Half the variance, in pixels of the grid, of the blur that makes one look like the other. */
    float blur;
    size_t detailed_count;
    /* Tiles that show something else are clear changes, and those of another colour faint ones. */
    lk_change_map changes;

    /* Shares of the foreground: all of another colour that no filter explains, and the part of that
     * which lies away from any clear change. */
    float changed_share;
    float repainted_share;
    /* The mean change that the filter makes to the foreground, in levels: in all, in luma, and in
     * the part of chroma that no change of saturation gives. */
    float shift;
    float luma_shift;
    float hue_shift;

    /* One has lost the other's colour, which was then left out of all the above. */
    bool is_greyed;
    /* Both show an object on a plain ground. */
    bool is_cut_out;
} lk_evidence;

/* May change the registration's pixels. The caller releases `changes`. */
bool lk_weigh_evidence(const lk_registration *registration, lk_evidence *evidence,
                       lk_status *status);

#endif
