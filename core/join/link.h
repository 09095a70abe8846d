/* What the tasks of a distributed dedupe tell each other. docs/spark.md describes the whole.
 *
 * A picture's place is its rank in the order of ids. Places rise, and may have gaps. */
#ifndef LOOKALIKE_JOIN_LINK_H
#define LOOKALIKE_JOIN_LINK_H

#include "base/buffer.h"

/* An entry is a tag, and then the words of a code. A tag is a place above these bits. */
enum {
    /* It looks for earlier pictures that are near it. */
    LK_ASKS = 1,
    /* Later pictures may find it. */
    LK_ANSWERS = 2,
    /* A search sets these two, and reports each as a link. */
    LK_IS_OPEN = 4,
    LK_IS_CROWDED = 8,
    LK_TAG_BITS = 8,
};

/* The kinds from LK_LINK_OPEN to LK_LINK_DROPPED speak of one picture, which is `later`. */
typedef enum lk_link_kind {
    /* The two are within the threshold, and the earlier has no verdict yet. */
    LK_LINK_NEAR,
    /* The same, but the earlier is kept. So the later is a duplicate. */
    LK_LINK_MATCH,
    /* The same, but the earlier is a duplicate. So it says nothing. */
    LK_LINK_VOID,
    /* It has more near pictures than have been listed. */
    LK_LINK_OPEN,
    /* It may be one of those that were not listed. */
    LK_LINK_CROWDED,
    /* Another task holds a link to it of the first kind, or of the second. */
    LK_LINK_WAITS,
    LK_LINK_DROPPED,
    /* Verification's answers. With these two, the later is a duplicate of the earlier. */
    LK_LINK_SAME,
    LK_LINK_EDITED,
    /* With these two it is new, and the earlier is its nearest candidate. */
    LK_LINK_REFUSED,
    LK_LINK_CUT_SHORT,
} lk_link_kind;

typedef struct lk_pair_link {
    uint64_t earlier;
    uint64_t later;
    uint32_t distance;
    uint32_t kind;
} lk_pair_link;

static inline uint64_t lk_tag_place(uint64_t tag) {
    return tag >> LK_TAG_BITS;
}

/* False when out of memory. */
static inline bool lk_links_add(lk_buffer *links, lk_link_kind kind, uint64_t earlier_tag,
                                uint64_t later_tag, uint32_t distance) {
    lk_pair_link link = {lk_tag_place(earlier_tag), lk_tag_place(later_tag), distance, kind};
    return lk_buffer_append(links, &link, sizeof link);
}

/* Adds the links that a search's bits in a tag stand for. False when out of memory. */
static inline bool lk_links_add_marks(lk_buffer *links, uint64_t tag) {
    return (!(tag & LK_IS_OPEN) || lk_links_add(links, LK_LINK_OPEN, tag, tag, 0)) &&
           (!(tag & LK_IS_CROWDED) || lk_links_add(links, LK_LINK_CROWDED, tag, tag, 0));
}

#endif
