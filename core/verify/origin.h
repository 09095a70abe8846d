/* Whether two pictures that are not the same were made from one: edited, or merely similar. */
#ifndef LOOKALIKE_VERIFY_ORIGIN_H
#define LOOKALIKE_VERIFY_ORIGIN_H

#include "verify/places.h"
#include "verify/subject.h"

/* What the coarse levels show, as the two lie. */
typedef enum lk_closeness {
    /* They might be the same. */
    LK_NEAR,
    /* They probably lie edge to edge. */
    LK_ALIGNED,
    LK_APART,
} lk_closeness;

/* Grades two levels. `changes` is from lk_find_changes, or zeroed, and is then filled if needed. */
bool lk_trace_origin(const lk_fine_level *levels, lk_closeness closeness, lk_change_map *changes,
                     lk_comparison *comparison, lk_status *status);

/* The same for two thumbnails, if the first-order model settles it. Returns whether it did. */
bool lk_trace_by_flow(const lk_fine_level *levels, lk_comparison *comparison);

#endif
