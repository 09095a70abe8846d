/* The storage under a view: a list of parts, each a segment as one version of the index sees it. */
#ifndef LOOKALIKE_INDEX_PART_H
#define LOOKALIKE_INDEX_PART_H

#include "index/tables.h"
#include "kernels/sheet.h"

#include <stdatomic.h>

/* Large enough that a view of ten million references is a short list, and small enough that one
 * segment is rewritten in about a millisecond. */
enum { LK_SEGMENT_REFERENCES = 64 * LK_LANES, LK_SEGMENT_LABEL_BYTES = 4 * 1024 * 1024 };

/* What never changes once it is written. Every version shares it, and reads only the slots that
 * its own part counts, so appending disturbs none of them. */
typedef struct lk_segment {
    atomic_size_t holders;
    uint64_t first_position;
    size_t capacity;
    size_t label_capacity;
    /* A sealed block for each LK_LANES slots. */
    lk_plane *sealed;
    /* For each slot, its position less `first_position`. */
    uint32_t *offsets;
    /* A slot's label runs from its own start to the next slot's. */
    uint32_t *label_starts;
    uint8_t *labels;
} lk_segment;

/* What changes. It is copied before a change if another view holds it. */
typedef struct lk_part {
    atomic_size_t holders;
    lk_segment *segment;
    size_t count;
    size_t live_count;
    /* The slots before this are in sealed blocks, and the rest in `rows`. */
    size_t sealed_count;
    /* The least of the blocks' `due`. */
    uint64_t due;
    /* A bit for each slot. */
    uint64_t *live;
    uint64_t *marked;
    /* For each block: none of its references was stored later, or expires earlier. */
    lk_lifetime *blocks;
    /* Plain codes, until they fill a block. NULL once the part is closed to appends. */
    uint64_t *rows;
    uint64_t storage[];
} lk_part;

struct lk_view {
    atomic_size_t holders;
    lk_shape shape;
    uint64_t end;
    uint64_t live_count;
    /* How many references have ever left. */
    uint64_t removals;
    lk_tables *tables;
    size_t part_count;
    size_t part_capacity;
    /* Oldest first. None is without slots, and only the last can be open. */
    lk_part *parts[];
};

static inline size_t lk_blocks_for(size_t slots) {
    return (slots + LK_LANES - 1) / LK_LANES;
}

static inline bool lk_bit(const uint64_t *bits, size_t slot) {
    return (bits[slot / 64] >> (slot % 64)) & 1U;
}

static inline void lk_set_bit(uint64_t *bits, size_t slot) {
    bits[slot / 64] |= UINT64_C(1) << (slot % 64);
}

static inline uint64_t lk_part_position(const lk_part *part, size_t slot) {
    return part->segment->first_position + part->segment->offsets[slot];
}

static inline lk_entry lk_part_entry(const lk_part *part, size_t slot) {
    const uint32_t *start = &part->segment->label_starts[slot];
    return (lk_entry){lk_part_position(part, slot),
                      {part->segment->labels + start[0], start[1] - start[0]},
                      lk_bit(part->marked, slot)};
}

static inline size_t lk_part_label_bytes(const lk_part *part) {
    return part->segment->label_starts[part->count];
}

/* An open, empty part on a new segment. NULL when out of memory. */
lk_part *lk_part_create(const lk_shape *shape, uint64_t first_position, size_t capacity,
                        size_t label_capacity);

void lk_part_release(lk_part *part);

/* Replaces `*part` by a copy if another view holds it. */
bool lk_part_unshare(lk_part **part, const lk_shape *shape);

bool lk_part_has_room(const lk_part *part, uint64_t position, size_t label_size);

void lk_part_append(lk_part *part, const lk_shape *shape, const lk_entry *entry,
                    const uint64_t *codes, lk_lifetime lifetime);

/* Replaces `*part` by a closed copy, with its last rows sealed. */
bool lk_part_close(lk_part **part, const lk_shape *shape);

void lk_part_remove(lk_part *part, size_t slot);

lk_plane *lk_part_block(const lk_part *part, const lk_shape *shape, size_t block);

/* The first slot whose position is at least `position`, or `count`. */
size_t lk_part_seek(const lk_part *part, uint64_t position);

/* The first live slot from `slot` up to `end`, or `end`. */
size_t lk_part_next_live(const lk_part *part, size_t slot, size_t end);

/* The number of the last part that starts at or before `position`, or 0. */
size_t lk_view_seek(const lk_view *view, uint64_t position);

/* How many live references lie from position `from` up to `end`. */
uint64_t lk_view_count_between(const lk_view *view, uint64_t from, uint64_t end);

/* NULL when out of memory. */
lk_tables *lk_tables_create(const lk_keying *keying);
lk_tables *lk_tables_retain(lk_tables *tables);
void lk_tables_release(lk_tables *tables);

/* Drops the tables if most of what they list has left. No search may come to renew them. */
void lk_view_drop_stale_tables(const lk_view *view);

/* Makes the index the only holder of its view, with room for one more part. */
bool lk_index_unshare(lk_view **index);

#endif
