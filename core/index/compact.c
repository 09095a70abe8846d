/* Rewrites one part without its removed references, or two neighbours as one. */
#include "index/block.h"
#include "index/part.h"

#include <stdlib.h>
#include <string.h>

typedef struct span {
    size_t first;
    size_t count;
} span;

/* At a quarter, each removal pays for copying three references at most. An open part is left
 * until a block's worth has gone, so that a tiny, busy collection is not rewritten all the time. */
static bool is_wasteful(const lk_part *part) {
    size_t removed = part->count - part->live_count;
    return 4 * removed >= part->count && (part->rows == NULL || removed >= LK_LANES);
}

/* Joining only an older part that is not much the larger keeps the copying logarithmic. */
static bool should_join(const lk_part *older, const lk_part *newer) {
    return newer->rows == NULL && older->live_count <= 2 * newer->live_count &&
           older->live_count + newer->live_count <= LK_SEGMENT_REFERENCES &&
           lk_part_label_bytes(older) + lk_part_label_bytes(newer) <= LK_SEGMENT_LABEL_BYTES &&
           lk_part_position(newer, newer->count - 1) - older->segment->first_position <= UINT32_MAX;
}

static span choose(const lk_view *view) {
    for (size_t i = 0; i < view->part_count; i++) {
        if (i + 1 < view->part_count && view->parts[i]->live_count > 0 &&
            should_join(view->parts[i], view->parts[i + 1])) {
            return (span){i, 2};
        }
        if (is_wasteful(view->parts[i])) {
            return (span){i, 1};
        }
    }
    return (span){0, 0};
}

bool lk_view_wants_compaction(const lk_view *view) {
    return choose(view).count > 0;
}

static size_t live_label_bytes(const lk_part *part) {
    size_t bytes = 0;
    for (size_t slot = 0; (slot = lk_part_next_live(part, slot, part->count)) < part->count;
         slot++) {
        bytes += lk_part_entry(part, slot).label.size;
    }
    return bytes;
}

static void copy_live(lk_part *target, const lk_part *source, const lk_shape *shape,
                      uint64_t *unpacked) {
    size_t row_words = shape->code_words;
    size_t unpacked_block = SIZE_MAX;
    for (size_t slot = 0; (slot = lk_part_next_live(source, slot, source->count)) < source->count;
         slot++) {
        size_t block = slot / LK_LANES;
        bool sealed = slot < source->sealed_count;
        if (sealed && block != unpacked_block) {
            lk_block_unpack(lk_part_block(source, shape, block), shape, unpacked);
            unpacked_block = block;
        }
        const uint64_t *codes = (sealed ? unpacked : source->rows) + (slot % LK_LANES) * row_words;
        lk_entry entry = lk_part_entry(source, slot);
        lk_part_append(target, shape, &entry, codes, source->blocks[block]);
    }
}

static lk_part *rewrite(lk_part *const *sources, size_t count, size_t live_count,
                        const lk_shape *shape) {
    size_t label_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        label_bytes += live_label_bytes(sources[i]);
    }
    size_t oldest = lk_part_next_live(sources[0], 0, sources[0]->count);
    lk_part *part =
        lk_part_create(shape, lk_part_position(sources[0], oldest), live_count, label_bytes);
    uint64_t *unpacked = malloc(LK_LANES * shape->code_words * sizeof(uint64_t));
    bool done = part != NULL && unpacked != NULL;
    for (size_t i = 0; done && i < count; i++) {
        copy_live(part, sources[i], shape, unpacked);
    }
    free(unpacked);
    if (!done || !lk_part_close(&part, shape)) {
        lk_part_release(part);
        return NULL;
    }
    return part;
}

bool lk_index_compact(lk_view **index) {
    span chosen = choose(*index);
    if (chosen.count == 0) {
        return true;
    }
    if (!lk_index_unshare(index)) {
        return false;
    }
    lk_view *view = *index;
    lk_view_drop_stale_tables(view);
    lk_part **sources = &view->parts[chosen.first];
    size_t live_count = sources[0]->live_count + (chosen.count == 2 ? sources[1]->live_count : 0);
    lk_part *part = NULL;
    if (live_count > 0) {
        part = rewrite(sources, chosen.count, live_count, &view->shape);
        if (part == NULL) {
            return false;
        }
    }
    for (size_t i = 0; i < chosen.count; i++) {
        lk_part_release(sources[i]);
    }
    sources[0] = part;
    size_t kept = part != NULL;
    size_t later = view->part_count - chosen.first - chosen.count;
    memmove(sources + kept, sources + chosen.count, later * sizeof(lk_part *));
    view->part_count -= chosen.count - kept;
    return true;
}
