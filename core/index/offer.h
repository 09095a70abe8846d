/* How a pass over a view keeps its finds. Positions are met in rising order, so a later reference
 * must be strictly nearer to displace an earlier one. */
#ifndef LOOKALIKE_INDEX_OFFER_H
#define LOOKALIKE_INDEX_OFFER_H

#include "index/nearest.h"
#include "index/part.h"

typedef struct lk_pass {
    lk_query *query;
    /* A reference must be nearer than this to be kept. At 0 the query is finished. */
    uint32_t ceiling;
} lk_pass;

static inline void lk_pass_lower_ceiling(lk_pass *pass) {
    const lk_query *query = pass->query;
    if (query->count == query->limit) {
        pass->ceiling = lk_neighbour_distance(query->nearest[0]);
    }
}

/* No distance is greater than `farthest`. End the pass with lk_nearest_end. */
static inline lk_pass lk_pass_begin(lk_query *query, uint32_t farthest) {
    lk_pass pass = {query, (query->radius < farthest ? query->radius : farthest) + 1};
    lk_nearest_begin(query);
    lk_pass_lower_ceiling(&pass);
    return pass;
}

/* `distance` is under the ceiling. */
static inline void lk_pass_offer(lk_pass *pass, const lk_part *part, size_t slot,
                                 uint32_t distance) {
    lk_query *query = pass->query;
    if (!lk_bit(part->live, slot)) {
        return;
    }
    if (query->accept != NULL) {
        lk_entry entry = lk_part_entry(part, slot);
        if (!query->accept(query->context, &entry)) {
            return;
        }
    }
    lk_nearest_keep(query, lk_neighbour_of(distance, lk_part_position(part, slot)));
    lk_pass_lower_ceiling(pass);
}

#endif
