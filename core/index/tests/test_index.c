#include "index/part.h"
#include "index/tests/model.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static const lk_shape SHORT_CODES = {.code_words = 1};
static const lk_shape LONG_CODES = {.code_words = 4};
static const lk_shape SIFTED_CODES = {.code_words = 4, .sifted = true};

/* An index and its model, changed together. */
typedef struct pair {
    lk_view *index;
    model model;
    size_t capacity;
    uint64_t seed;
    uint64_t now;
} pair;

static pair create_pair(lk_shape shape, size_t capacity, uint64_t seed) {
    return (pair){lk_view_create(shape), model_copy(&(model){.shape = shape}, capacity), capacity,
                  seed, 0};
}

static pair copy_pair(const pair *source) {
    pair copy = *source;
    lk_view_retain(copy.index);
    copy.model = model_copy(&source->model, source->capacity);
    return copy;
}

static void release_pair(pair *both) {
    lk_view_release(both->index);
    free(both->model.references);
}

static uint64_t below(pair *both, uint64_t limit) {
    return next_random(&both->seed) % limit;
}

static void append(pair *both, size_t count) {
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

static void change_at_random(pair *both) {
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

static void check(pair *both, size_t queries) {
    assert_true(holds_the_same(both->index, &both->model));
    assert_true(finds_the_same(both->index, &both->model, &both->seed, queries));
}

/* The saved view must stay as it was, and going back to it must undo all that came after. */
static void test_random_changes(void **state) {
    pair both = create_pair(*(const lk_shape *)*state, 6000, 1);
    pair saved = copy_pair(&both);
    for (size_t step = 0; step < 90; step++) {
        change_at_random(&both);
        check(&both, step % 30 == 29 ? 70 : 1 + below(&both, 4));
        uint64_t choice = below(&both, 10);
        if (choice < 3) {
            check(&saved, 2);
            saved.seed = both.seed;
            pair *replaced = choice == 0 ? &both : &saved;
            release_pair(replaced);
            *replaced = copy_pair(choice == 0 ? &saved : &both);
        }
    }
    assert_true(both.model.count > 4 * LK_LANES);
    release_pair(&both);
    release_pair(&saved);
}

static void test_search_carries_on_in_a_later_view(void **state) {
    pair both = create_pair(*(const lk_shape *)*state, 4000, 2);
    uint64_t codes[MOST_WORDS];
    random_code(&both.seed, both.model.shape.code_words, codes);
    lk_neighbour in_steps[20];
    lk_neighbour at_once[20];
    lk_query *stepwise =
        &(lk_query){.codes = codes, .radius = 256, .limit = 20, .nearest = in_steps};
    while (both.model.count < both.capacity) {
        uint64_t from = lk_view_end(both.index);
        append(&both, 1 + below(&both, both.model.count + 2));
        search_any(both.index, &both.model.shape, from, &stepwise, 1);
        lk_query *whole =
            &(lk_query){.codes = codes, .radius = 256, .limit = 20, .nearest = at_once};
        search_any(both.index, &both.model.shape, 0, &whole, 1);
        assert_int_equal(stepwise->count, whole->count);
        assert_memory_equal(in_steps, at_once, whole->count * sizeof *at_once);
    }
    release_pair(&both);
}

static size_t slots_held(const lk_view *view) {
    size_t slots = 0;
    for (size_t i = 0; i < view->part_count; i++) {
        slots += view->parts[i]->count;
    }
    return slots;
}

static void test_full_segments_and_their_compaction(void **state) {
    (void)state;
    enum { COUNT = 3 * LK_SEGMENT_REFERENCES + 77 };
    pair both = create_pair(SHORT_CODES, COUNT, 3);
    for (size_t i = 0; i < COUNT; i++) {
        model_reference *added = &both.model.references[both.model.count++];
        *added = (model_reference){.position = i, .due = LK_NEVER, .live = true};
        random_code(&both.seed, 1, added->codes);
        uint8_t label[MOST_LABEL_BYTES];
        assert_true(lk_index_append(&both.index, i, added->codes, label_of(added, label),
                                    (lk_lifetime){i, LK_NEVER}));
    }
    check(&both, 1);
    check(&both, 20);
    for (size_t i = 0; i < COUNT; i++) {
        both.model.references[i].live = i % 50 == 0;
        assert_true(i % 50 == 0 || lk_index_remove(&both.index, i));
    }
    while (lk_view_wants_compaction(both.index)) {
        assert_true(lk_index_compact(&both.index));
    }
    assert_in_range(slots_held(both.index), COUNT / 50, COUNT / 50 + LK_LANES);
    assert_in_range(both.index->part_count, 1, 4);
    check(&both, 20);
    release_pair(&both);
}

typedef struct bulletin {
    pthread_mutex_t lock;
    pair published;
    bool finished;
    atomic_size_t searches;
    atomic_size_t wrong;
} bulletin;

static void *search_what_is_published(void *argument) {
    bulletin *board = argument;
    for (bool finished = false; !finished;) {
        pthread_mutex_lock(&board->lock);
        pair pinned = copy_pair(&board->published);
        finished = board->finished;
        pthread_mutex_unlock(&board->lock);
        pinned.seed += board->searches;
        board->wrong += !finds_the_same(pinned.index, &pinned.model, &pinned.seed, 3);
        board->searches++;
        release_pair(&pinned);
    }
    return NULL;
}

static void test_searches_while_it_changes(void **state) {
    pair both = create_pair(*(const lk_shape *)*state, 8000, 4);
    bulletin board = {.lock = PTHREAD_MUTEX_INITIALIZER, .published = copy_pair(&both)};
    pthread_t readers[2];
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(pthread_create(&readers[i], NULL, search_what_is_published, &board), 0);
    }
    for (size_t step = 0; step < 60; step++) {
        change_at_random(&both);
        pair next = copy_pair(&both);
        pthread_mutex_lock(&board.lock);
        pair replaced = board.published;
        board.published = next;
        board.finished = step == 59;
        pthread_mutex_unlock(&board.lock);
        release_pair(&replaced);
        /* The readers must not all run before the changes, or after them. */
        for (size_t seen = board.searches; step < 59 && board.searches == seen;) {
            sched_yield();
        }
    }
    for (size_t i = 0; i < 2; i++) {
        pthread_join(readers[i], NULL);
    }
    assert_int_equal(board.wrong, 0);
    release_pair(&board.published);
    release_pair(&both);
}

#define FOR_SHAPE(test, shape)                                                                     \
    { #test " " #shape, test, NULL, NULL, (void *)&(shape) }

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_SHAPE(test_random_changes, SHORT_CODES),
        FOR_SHAPE(test_random_changes, LONG_CODES),

        FOR_SHAPE(test_random_changes, SIFTED_CODES),
        FOR_SHAPE(test_search_carries_on_in_a_later_view, SHORT_CODES),
        FOR_SHAPE(test_search_carries_on_in_a_later_view, SIFTED_CODES),
        FOR_SHAPE(test_searches_while_it_changes, SHORT_CODES),
        FOR_SHAPE(test_searches_while_it_changes, SIFTED_CODES),
        cmocka_unit_test(test_full_segments_and_their_compaction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
