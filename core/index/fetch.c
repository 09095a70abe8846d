#include "index/fetch.h"

#include "index/part.h"

#include <string.h>

static const lk_columns *columns_of(const lk_part *part, size_t slot) {
    return (const lk_columns *)part->segment->sealed + slot / LK_LANES;
}

static void read_code(const lk_part *part, size_t slot, uint64_t *code) {
    size_t lane = slot % LK_LANES;
    if (slot < part->sealed_count) {
        const lk_columns *columns = columns_of(part, slot);
        code[0] = columns->first[lane];
        memcpy(code + 1, columns->rest[lane], sizeof columns->rest[lane]);
    } else {
        memcpy(code, part->rows + lane * LK_MAX_CODE_WORDS, LK_MAX_CODE_WORDS * sizeof *code);
    }
}

/* Until a segment is compacted, a slot is its position's offset. */
void lk_view_fetch_code(const lk_view *view, uint64_t position) {
    if (view->part_count == 0) {
        return;
    }
    const lk_part *part = view->parts[lk_view_seek(view, position)];
    uint64_t slot = position - part->segment->first_position;
    if (slot < part->sealed_count) {
        __builtin_prefetch(&part->segment->offsets[slot]);
        __builtin_prefetch(&part->live[slot / 64]);
        __builtin_prefetch(&columns_of(part, slot)->first[slot % LK_LANES]);
        __builtin_prefetch(&columns_of(part, slot)->rest[slot % LK_LANES][1]);
    }
}

bool lk_view_live_code(const lk_view *view, uint64_t position, uint64_t *code) {
    if (view->part_count == 0) {
        return false;
    }
    const lk_part *part = view->parts[lk_view_seek(view, position)];
    size_t slot = lk_part_seek(part, position);
    if (slot == part->count || lk_part_position(part, slot) != position ||
        !lk_bit(part->live, slot)) {
        return false;
    }
    read_code(part, slot, code);
    return true;
}

size_t lk_view_next_codes(const lk_view *view, uint64_t from, size_t limit, uint64_t *codes,
                          uint64_t *positions) {
    size_t count = 0;
    for (size_t i = lk_view_seek(view, from); i < view->part_count && count < limit; i++) {
        const lk_part *part = view->parts[i];
        for (size_t slot = lk_part_seek(part, from); slot < part->count && count < limit; slot++) {
            if (lk_bit(part->live, slot)) {
                read_code(part, slot, codes + count * LK_MAX_CODE_WORDS);
                positions[count++] = lk_part_position(part, slot);
            }
        }
    }
    return count;
}
