/* From links to verdicts. In order of place, a picture is kept unless it is near one that is kept
 * already, and is otherwise a duplicate of the nearest of those, and of equals the earliest. */
#ifndef LOOKALIKE_JOIN_VERDICTS_H
#define LOOKALIKE_JOIN_VERDICTS_H

#include "join/link.h"

#include <lookalike/status.h>

/* For each of fewer than 2^32 signatures, gives the number of the first and of the last that equal
 * it. Only the first can be kept, and the last finds all that those before it would. */
bool lk_find_copies(const uint64_t *signatures, size_t words, size_t count, uint32_t *firsts,
                    uint32_t *lasts, lk_status *status);

/* Turns each LK_LINK_NEAR into a match or a void, if the verdict of its earlier picture follows
 * from these links. They are in order of `later`, and hold all that is known of those earlier
 * pictures: one that no link leads to is kept. */
bool lk_settle_links(lk_pair_link *links, size_t count, lk_status *status);

/* For the pictures from `first_place` on, gives the number of the match that each is a duplicate
 * by, or -1. The matches are in order of `later`. A picture's are those of its last copy, which is
 * `lasts` places after the first place. */
void lk_choose_matches(const lk_pair_link *matches, size_t match_count, uint64_t first_place,
                       const uint32_t *lasts, size_t count, int64_t *chosen);

#endif
