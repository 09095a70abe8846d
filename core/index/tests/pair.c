#include "index/tests/pair.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

pair create_pair(lk_shape shape, size_t capacity, uint64_t seed) {
    return (pair){lk_view_create(shape), model_copy(&(model){.shape = shape}, capacity), capacity,
                  seed, 0};
}

pair copy_pair(const pair *source) {
    pair copy = *source;
    lk_view_retain(copy.index);
    copy.model = model_copy(&source->model, source->capacity);
    return copy;
}

void release_pair(pair *both) {
    lk_view_release(both->index);
    free(both->model.references);
}

uint64_t below(pair *both, uint64_t limit) {
    return next_random(&both->seed) % limit;
}

void append(pair *both, size_t count) {
    for (; count > 0 && both->model.count < both->capacity; count--) {
        uint64_t gap = below(both, 3000) == 0 ? UINT64_C(1) << 32 : below(both, 50) == 0;
        model_reference *added = &both->model.references[both->model.count++];
        *added = (model_reference){.position = lk_view_end(both->index) + gap, .live = true};
        added->due = below(both, 4) == 0 ? both->now + below(both, 20) : LK_NEVER;
        random_code(&both->seed, both->model.shape.code_words, added->codes);
        uint8_t label[MOST_LABEL_BYTES];
        assert_true(lk_index_append(&both->index, added->position, added->codes,
                                    label_of(added, label),
                                    (lk_lifetime){added->position, added->due}));
    }
}

static void remove_or_mark(pair *both, bool removing) {
    size_t stride = 1 + below(both, 3);
    size_t at = below(both, both->model.count + 1);
    for (size_t left = below(both, 1200); left > 0 && at < both->model.count; left--) {
        model_reference *reference = &both->model.references[at];
        at += stride;
        if (reference->live && removing) {
            assert_true(lk_index_remove(&both->index, reference->position));
            reference->live = false;
        } else if (reference->live) {
            assert_true(lk_index_mark(&both->index, reference->position));
            reference->marked = true;
        }
    }
}

static bool count_removal(void *context, const lk_entry *entry) {
    (void)entry;
    ++*(uint64_t *)context;
    return true;
}

static void expire(pair *both) {
    both->now += below(both, 8);
    uint64_t expected = 0;
    for (size_t i = 0; i < both->model.count; i++) {
        model_reference *reference = &both->model.references[i];
        expected += reference->live && reference->due <= both->now;
        reference->live &= reference->due > both->now;
    }
    if (below(both, 4) == 0) {
        assert_true(lk_index_reset_due(&both->index));
    }
    assert_int_equal(lk_view_count_due(both->index, both->now, due_in_label, NULL), expected);
    uint64_t removed = 0;
    while (lk_view_due(both->index) <= both->now) {
        assert_true(
            lk_index_expire(&both->index, both->now, 2, due_in_label, count_removal, &removed));
    }
    assert_int_equal(removed, expected);
}

void change_at_random(pair *both) {
    switch (below(both, 8)) {
    case 0:
    case 1:
        remove_or_mark(both, true);
        break;
    case 2:
        remove_or_mark(both, false);
        break;
    case 3:
        expire(both);
        break;
    case 4:
        assert_true(lk_index_compact(&both->index));
        break;
    default:
        append(both, below(both, 2) ? below(both, 900) : below(both, 5));
    }
}

void favour_tables(const lk_view *view) {
    *lk_tables_terms(lk_view_tables(view)) =
        (lk_terms){.least_references = 100, .most_references = 2500, .scan_weight = 3000};
}

lk_demand check(pair *both, size_t queries) {
    lk_demand demand;
    assert_true(holds_the_same(both->index, &both->model));
    assert_true(finds_the_same(both->index, &both->model, &both->seed, queries, &demand));
    return demand;
}
