#include "index/part.h"

#include <stdlib.h>

bool lk_index_unshare(lk_view **index) {
    lk_view *view = *index;
    if (atomic_load(&view->holders) == 1 && view->part_count < view->part_capacity) {
        return true;
    }
    size_t capacity = view->part_count + view->part_count / 8 + 2;
    lk_view *copy = malloc(sizeof *copy + capacity * sizeof(lk_part *));
    if (copy == NULL) {
        return false;
    }
    atomic_init(&copy->holders, 1);
    copy->shape = view->shape;
    copy->end = view->end;
    copy->live_count = view->live_count;
    copy->removals = view->removals;
    copy->tables = lk_tables_retain(view->tables);
    copy->part_count = view->part_count;
    copy->part_capacity = capacity;
    for (size_t i = 0; i < view->part_count; i++) {
        copy->parts[i] = view->parts[i];
        atomic_fetch_add(&copy->parts[i]->holders, 1);
    }
    lk_view_release(view);
    *index = copy;
    return true;
}

/* A new segment is as large as the collection, so that small collections stay small, and expects
 * labels like the last segment's. If they turn out longer, it is closed early. */
static lk_part *create_next_part(const lk_view *view, uint64_t position, size_t label_size) {
    size_t capacity =
        view->live_count < LK_SEGMENT_REFERENCES
            ? lk_blocks_for(view->live_count ? (size_t)view->live_count : 1) * LK_LANES
            : LK_SEGMENT_REFERENCES;
    size_t label_bytes = capacity * label_size;
    if (view->part_count > 0) {
        const lk_part *last = view->parts[view->part_count - 1];
        label_bytes = capacity * lk_part_label_bytes(last) / last->count;
    }
    label_bytes += label_bytes / 16;
    label_bytes = label_bytes < LK_SEGMENT_LABEL_BYTES ? label_bytes : LK_SEGMENT_LABEL_BYTES;
    return lk_part_create(&view->shape, position, capacity, label_bytes + 8 * label_size);
}

static bool open_next_part(lk_view *view, uint64_t position, size_t label_size) {
    if (view->part_count > 0) {
        lk_part **last = &view->parts[view->part_count - 1];
        if ((*last)->rows != NULL && !lk_part_close(last, &view->shape)) {
            return false;
        }
    }
    lk_part *part = create_next_part(view, position, label_size);
    if (part == NULL) {
        return false;
    }
    view->parts[view->part_count++] = part;
    return true;
}

bool lk_index_append(lk_view **index, uint64_t position, const uint64_t *codes, lk_bytes label,
                     lk_lifetime lifetime) {
    if (!lk_index_unshare(index)) {
        return false;
    }
    lk_view *view = *index;
    bool has_room = view->part_count > 0 &&
                    lk_part_has_room(view->parts[view->part_count - 1], position, label.size);
    if (!has_room && !open_next_part(view, position, label.size)) {
        return false;
    }
    lk_part **last = &view->parts[view->part_count - 1];
    if (!lk_part_unshare(last, &view->shape)) {
        return false;
    }
    lk_part_append(*last, &view->shape, &(lk_entry){position, label, false}, codes, lifetime);
    view->end = position + 1;
    view->live_count++;
    return true;
}

static lk_part *own_part_of(lk_view **index, uint64_t position) {
    if (!lk_index_unshare(index)) {
        return NULL;
    }
    lk_part **part = &(*index)->parts[lk_view_seek(*index, position)];
    return lk_part_unshare(part, &(*index)->shape) ? *part : NULL;
}

bool lk_index_remove(lk_view **index, uint64_t position) {
    lk_part *part = own_part_of(index, position);
    if (part == NULL) {
        return false;
    }
    lk_part_remove(part, lk_part_seek(part, position));
    (*index)->live_count--;
    (*index)->removals++;
    return true;
}

bool lk_index_mark(lk_view **index, uint64_t position) {
    lk_part *part = own_part_of(index, position);
    if (part != NULL) {
        lk_set_bit(part->marked, lk_part_seek(part, position));
    }
    return part != NULL;
}
