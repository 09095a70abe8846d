#include "index/block.h"
#include "index/part.h"

#include <stdlib.h>
#include <string.h>

lk_view *lk_view_create(lk_shape shape) {
    lk_view *view = calloc(1, sizeof *view);
    if (view != NULL) {
        atomic_init(&view->holders, 1);
        view->shape = shape;
    }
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
