#include "index/block.h"
#include "index/part.h"
#include "kernels/ones.h"

#include <stdlib.h>
#include <string.h>

lk_view *lk_view_create(lk_shape shape) {
    lk_view *view = calloc(1, sizeof *view);
    lk_tables *tables = view != NULL ? lk_tables_create(shape.keying) : NULL;
    if (tables == NULL) {
        free(view);
        return NULL;
    }
    atomic_init(&view->holders, 1);
    view->shape = shape;
    view->tables = tables;
    return view;
}

lk_view *lk_view_retain(lk_view *view) {
    atomic_fetch_add(&view->holders, 1);
    return view;
}

void lk_view_release(lk_view *view) {
    if (view == NULL || atomic_fetch_sub(&view->holders, 1) != 1) {
        return;
    }
    for (size_t i = 0; i < view->part_count; i++) {
        lk_part_release(view->parts[i]);
    }
    lk_tables_release(view->tables);
    free(view);
}

uint64_t lk_view_count(const lk_view *view) {
    return view->live_count;
}

uint64_t lk_view_end(const lk_view *view) {
    return view->end;
}

size_t lk_view_seek(const lk_view *view, uint64_t position) {
    size_t low = 0;
    size_t high = view->part_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (view->parts[middle]->segment->first_position <= position) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

static uint64_t count_live_before(const lk_part *part, uint64_t position) {
    size_t slots = lk_part_seek(part, position);
    if (slots == part->count) {
        return part->live_count;
    }
    uint64_t count = lk_count_ones(part->live[slots / 64] & ((UINT64_C(1) << slots % 64) - 1));
    for (size_t word = 0; word < slots / 64; word++) {
        count += lk_count_ones(part->live[word]);
    }
    return count;
}

uint64_t lk_view_count_between(const lk_view *view, uint64_t from, uint64_t end) {
    if (view->part_count == 0) {
        return 0;
    }
    size_t first = lk_view_seek(view, from);
    size_t last = lk_view_seek(view, end);
    uint64_t count = count_live_before(view->parts[last], end);
    for (size_t i = first; i < last; i++) {
        count += view->parts[i]->live_count;
    }
    return count - count_live_before(view->parts[first], from);
}

bool lk_view_find(const lk_view *view, uint64_t position, lk_entry *entry) {
    if (view->part_count == 0) {
        return false;
    }
    const lk_part *part = view->parts[lk_view_seek(view, position)];
    size_t slot = lk_part_seek(part, position);
    if (slot == part->count || !lk_bit(part->live, slot)) {
        return false;
    }
    *entry = lk_part_entry(part, slot);
    return entry->position == position;
}

bool lk_view_next(const lk_view *view, uint64_t position, lk_entry *entry) {
    for (size_t i = lk_view_seek(view, position); i < view->part_count; i++) {
        const lk_part *part = view->parts[i];
        if (part->live_count == 0) {
            continue;
        }
        size_t slot = lk_part_next_live(part, lk_part_seek(part, position), part->count);
        if (slot < part->count) {
            *entry = lk_part_entry(part, slot);
            return true;
        }
    }
    return false;
}

bool lk_view_visit(const lk_view *view, bool (*visit)(void *context, const lk_entry *entry),
                   void *context) {
    for (size_t i = 0; i < view->part_count; i++) {
        const lk_part *part = view->parts[i];
        for (size_t slot = 0; slot < part->count; slot++) {
            lk_entry entry = lk_part_entry(part, slot);
            if (lk_bit(part->live, slot) && !visit(context, &entry)) {
                return false;
            }
        }
    }
    return true;
}

void lk_view_codes(const lk_view *view, uint64_t position, uint64_t *codes) {
    const lk_shape *shape = &view->shape;
    const lk_part *part = view->parts[lk_view_seek(view, position)];
    size_t slot = lk_part_seek(part, position);
    if (slot >= part->sealed_count) {
        size_t row_words = shape->code_words;
        memcpy(codes, part->rows + (slot % LK_LANES) * row_words, row_words * sizeof(uint64_t));
        return;
    }
    lk_block_read(lk_part_block(part, shape, slot / LK_LANES), shape, slot % LK_LANES, codes);
}
