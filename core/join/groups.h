/* Verification in a distributed dedupe. A group is a connected component of the pictures whose
 * hashes are near each other. No verdict depends on a picture outside it, so one task can take a
 * group in order, with the engine, and each picture has to travel only once. */
#ifndef LOOKALIKE_JOIN_GROUPS_H
#define LOOKALIKE_JOIN_GROUPS_H

#include "join/link.h"

#include <lookalike/image.h>
#include <lookalike/request.h>

/* Union-find, with path halving. A root is its own parent. */
static inline uint32_t lk_root_of(uint32_t *parents, uint32_t node) {
    while (parents[node] != node) {
        node = parents[node] = parents[parents[node]];
    }
    return node;
}

/* Gives each of `count` nodes the least node that the pairs connect it to. */
void lk_find_groups(const uint32_t *pairs, size_t pair_count, uint32_t *roots, size_t count);

/* The members of any number of whole groups, in order of place. */
typedef struct lk_members {
    size_t count;
    /* So many at the start are references. If there are any, the rest are compared only with those,
     * and otherwise with the kept ones among themselves. */
    size_t reference_count;
    const uint64_t *signatures;
    /* Member i's image file, or its sketch, has `spans[2 i + 1]` bytes from `spans[2 i]` on. One
     * that cannot be opened matches nothing, and each verdict that needed it is cut short. */
    const uint8_t *pictures;
    const uint64_t *spans;
    lk_image_limits limits;
} lk_members;

/* Writes a link for each member, with members' numbers for places. Its kind is one of those from
 * LK_LINK_SAME on, or LK_LINK_VOID if there was no candidate. `settings.accept` is same or edited.
 */
bool lk_verify_groups(const lk_members *members, const lk_settings *settings, size_t workers,
                      lk_pair_link *links, lk_status *status);

#endif
