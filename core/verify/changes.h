/* The places where two pictures that lie edge to edge differ by more than their noise. */
#ifndef LOOKALIKE_VERIFY_CHANGES_H
#define LOOKALIKE_VERIFY_CHANGES_H

#include "verify/places.h"
#include "verify/subject.h"

/* Compares at the size of the smaller. `map` may be NULL; otherwise the caller releases it. */
bool lk_find_changes(const lk_fine_level *first, const lk_fine_level *second, bool *changed,
                     lk_change_map *map, lk_status *status);

/* Whether one has text or small marks that the other has too few pixels to show. The two have one
 * shape. */
bool lk_is_too_coarse(const lk_fine_level *first, const lk_fine_level *second, bool *too_coarse,
                      lk_status *status);

#endif
