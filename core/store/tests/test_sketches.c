/* Reading sketches in bulk, the space that they take, and erasing them from the files. */
#include <lookalike/backup.h>

#include "store/tests/faulty_disk.h"
#include "store/tests/random.h"
#include "store/tests/scratch.h"

#include <sqlite3.h>
#include <stdio.h>
#include <string.h>

enum { COARSE_BYTES = 4672, THUMBNAIL_BYTES = 4128, MOST_FINE_BYTES = 1 << 20, MOST_MARKS = 2048 };

/* A sketch repeats these and its mark, so that any eight bytes of it can be found and named. */
static const uint8_t magic[] = {0xfe, 0xed};

static void insert(lk_store *store, uint32_t key, uint16_t mark, size_t coarse_size,
                   size_t fine_size) {
    static uint8_t bytes[MOST_FINE_BYTES];
    const uint8_t word[] = {magic[0], magic[1], (uint8_t)(mark >> 6), mark & 63};
    for (size_t at = 0; at < coarse_size || at < fine_size; at += sizeof word) {
        memcpy(bytes + at, word, sizeof word);
    }
    lk_status status = {0};
    lk_stored_reference reference = {.position = mark,
                                     .id = lk_bytes_of("id"),
                                     .signature = lk_bytes_of("12345678"),
                                     .coarse = {bytes, coarse_size},
                                     .fine = {bytes, fine_size}};
    ASSERT_DONE(lk_store_insert(store, key, &reference, &status));
}

static uint16_t mark_at(const uint8_t *word) {
    return (uint16_t)(word[2] << 6 | word[3]);
}

static void find_marks(const char *path, bool *found) {
    size_t size = lk_file_size(path) > 0 ? (size_t)lk_file_size(path) : 0;
    if (size == 0) {
        return;
    }
    lk_buffer bytes = {0};
    FILE *file = fopen(path, "rb");
    assert_int_equal(fread(lk_buffer_extend(&bytes, size), size, 1, file), 1);
    (void)fclose(file);
    for (const uint8_t *at = bytes.data; at + 8 <= bytes.data + size; at++) {
        if (at[0] == magic[0] && at[1] == magic[1] && memcmp(at, at + 4, 4) == 0) {
            found[mark_at(at) % MOST_MARKS] = true;
        }
    }
    lk_buffer_release(&bytes);
}

static bool files_hold(uint16_t mark) {
    bool found[MOST_MARKS] = {0};
    find_marks(DATABASE, found);
    find_marks(LOG, found);
    return found[mark];
}

static void commit_sketch(lk_store *store, uint16_t mark) {
    lk_status status = {0};
    ASSERT_DONE(lk_store_begin(store, &status));
    insert(store, 1, mark, COARSE_BYTES, 20000);
    ASSERT_DONE(lk_store_commit(store, &status));
}

static void commit_removal(lk_store *store, uint16_t mark) {
    lk_status status = {0};
    ASSERT_DONE(lk_store_begin(store, &status) && lk_store_remove(store, 1, mark, 1, &status) &&
                lk_store_commit(store, &status));
}

typedef struct coarse_reading {
    const uint64_t *positions;
    size_t next_index;
    size_t visit_count;
} coarse_reading;

static void check_coarse(void *context, size_t index, lk_bytes coarse) {
    coarse_reading *reading = context;
    assert_true(index >= reading->next_index);
    assert_int_equal(coarse.size, 100);
    assert_int_equal(mark_at(coarse.data), reading->positions[index]);
    reading->next_index = index + 1;
    reading->visit_count++;
}

static void many_coarse_parts_are_read_in_the_order_asked(void **state) {
    (void)state;
    enum { COUNT = 513 };
    static const char *const folders[] = {NULL, DATA};
    for (size_t backend = 0; backend < 2; backend++) {
        lk_status status = {0};
        lk_store *store = lk_open_or_fail(folders[backend]);
        uint64_t positions[COUNT];
        ASSERT_DONE(lk_store_begin(store, &status));
        for (size_t index = 0; index < COUNT; index++) {
            positions[index] = index * 7 % COUNT;
            insert(store, index % 3 == 0 ? 2 : 1, (uint16_t)index, 100, index % 2 * 50);
        }
        ASSERT_DONE(lk_store_commit(store, &status));
        coarse_reading reading = {.positions = positions};
        ASSERT_DONE(
            lk_store_read_coarse(store, 1, positions, COUNT, check_coarse, &reading, &status));
        assert_int_equal(reading.visit_count, COUNT / 3 * 2);
        positions[1] = LK_STORE_POSITION_LIMIT;
        assert_false(lk_store_read_coarse(store, 1, positions, 2, check_coarse, &reading, &status));
        lk_store_close(store);
    }
}

static int64_t bytes_for_each(size_t coarse_size, size_t fine_size) {
    enum { COUNT = 400 };
    lk_status status = {0};
    lk_store *store = lk_open_or_fail(DATA);
    ASSERT_DONE(lk_store_begin(store, &status));
    for (size_t mark = 0; mark < COUNT; mark++) {
        insert(store, 1, (uint16_t)mark, coarse_size, fine_size > 0 ? fine_size + mark * 10 : 0);
    }
    ASSERT_DONE(lk_store_commit(store, &status));
    lk_store_close(store);
    int64_t size = lk_file_size(DATABASE) / COUNT;
    lk_remove_tree(DATA);
    return size;
}

static void sketches_take_little_more_than_their_size(void **state) {
    (void)state;
    assert_in_range(bytes_for_each(THUMBNAIL_BYTES, 0), THUMBNAIL_BYTES, 4750);
    /* These are 2,000 bytes larger on average. */
    assert_in_range(bytes_for_each(COARSE_BYTES, 10000), 16672, 16672 + 2750);
}

static void loading_reads_no_sketch(void **state) {
    (void)state;
    lk_status status = {0};
    lk_model model = lk_fill_store(20);
    lk_tamper("UPDATE sketch SET coarse = NULL, fine = NULL", false);
    lk_store *store = lk_open_or_fail(DATA);
    ASSERT_DONE(lk_model_matches_load(&model, store, &status));
    assert_false(lk_model_matches_reads(&model, store, &status));
    lk_store_close(store);
}

/* Collections grow side by side and thin out at random, so that SQLite moves rows between pages. */
static void removed_sketches_leave_no_trace(void **state) {
    (void)state;
    enum { KEYS = 3, ROUNDS = 12 / LK_SWEEP_STRIDE + 1, ROUND_LENGTH = 150 };
    lk_status status = {0};
    bool live[MOST_MARKS] = {0};
    uint64_t random = 1;
    uint16_t count = 0;
    lk_store *store = lk_open_or_fail(DATA);
    for (int round = 0; round < ROUNDS; round++) {
        ASSERT_DONE(lk_store_begin(store, &status));
        for (int step = 0; step < ROUND_LENGTH; step++) {
            insert(store, count % KEYS, count, COARSE_BYTES, 1 + lk_random_below(&random, 9000));
            live[count++] = true;
        }
        ASSERT_DONE(lk_store_commit(store, &status) && lk_store_begin(store, &status));
        for (uint16_t mark = 0; mark < count; mark++) {
            if (lk_random_below(&random, 3) == 0) {
                ASSERT_DONE(lk_store_remove(store, mark % KEYS, mark, 1, &status));
                live[mark] = false;
            }
            live[mark] = live[mark] && (round % 4 != 1 || mark % KEYS != 1);
        }
        ASSERT_DONE(round % 4 != 1 || lk_store_drop_collection(store, 1, &status));
        ASSERT_DONE(lk_store_commit(store, &status));
        lk_store_erase(store);
        assert_false(lk_store_needs_erasing(store));
        bool found[MOST_MARKS] = {0};
        find_marks(DATABASE, found);
        find_marks(LOG, found);
        assert_memory_equal(found, live, sizeof live);
    }
    lk_store_close(store);
}

static void removing_bare_hashes_needs_no_erasing(void **state) {
    (void)state;
    lk_status status = {0};
    lk_store *store = lk_open_or_fail(DATA);
    commit_sketch(store, 9);
    ASSERT_DONE(lk_commit_run(store, 0, 5, 100, &status));
    commit_removal(store, 3);
    assert_false(lk_store_needs_erasing(store));
    lk_store_close(store);
}

static void closing_erases_and_a_backup_takes_no_removed_sketch(void **state) {
    (void)state;
    lk_status status = {0};
    lk_store *store = lk_open_or_fail(DATA);
    commit_sketch(store, 1);
    commit_sketch(store, 2);
    commit_removal(store, 1);
    ASSERT_DONE(lk_backup(DATA, "copy", &status));
    bool found[MOST_MARKS] = {0};
    find_marks("copy/lookalike.db", found);
    assert_true(!found[1] && found[2]);
    assert_true(files_hold(1));
    lk_store_close(store);
    assert_true(!files_hold(1) && files_hold(2));
}

static void a_write_that_was_rolled_back_is_erased(void **state) {
    (void)state;
    lk_status status = {0};
    lk_store *store = lk_open_or_fail(DATA);
    ASSERT_DONE(lk_store_begin(store, &status));
    insert(store, 1, 1, COARSE_BYTES, MOST_FINE_BYTES);
    lk_store_rollback(store);
    assert_true(files_hold(1));
    lk_store_erase(store);
    assert_false(files_hold(1));
    lk_store_close(store);
}

static void a_long_read_only_postpones_erasing(void **state) {
    (void)state;
    lk_store *store = lk_open_or_fail(DATA);
    commit_sketch(store, 1);
    sqlite3 *reader = NULL;
    assert_int_equal(sqlite3_open(DATABASE, &reader), SQLITE_OK);
    assert_int_equal(sqlite3_exec(reader, "BEGIN; SELECT * FROM sketch", NULL, NULL, NULL),
                     SQLITE_OK);
    commit_removal(store, 1);
    lk_store_erase(store);
    assert_true(lk_store_needs_erasing(store));
    sqlite3_close(reader);
    lk_store_erase(store);
    assert_false(lk_store_needs_erasing(store) || files_hold(1));
    lk_store_close(store);
}

static void erasing_is_finished_after_a_power_cut_at_any_point(void **state) {
    (void)state;
    lk_fault fault = {.kind = LK_FAULT_POWER_CUT, .operations = LK_OPERATIONS_CHANGING};
    for (bool struck = true; struck; fault.after++) {
        lk_faulty_disk_install();
        lk_store *store = lk_open_or_fail(DATA);
        commit_sketch(store, 1);
        commit_sketch(store, 2);
        commit_removal(store, 1);
        lk_faulty_disk_fail(fault);
        lk_store_erase(store);
        struck = lk_faulty_disk_struck();
        lk_faulty_disk_cut_power(fault.after);
        lk_store_close(store);
        lk_faulty_disk_heal();
        store = lk_open_or_fail(DATA);
        lk_store_erase(store);
        assert_true(!files_hold(1) && files_hold(2));
        lk_store_close(store);
        lk_faulty_disk_uninstall();
        lk_remove_tree(DATA);
    }
    assert_true(fault.after > 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(many_coarse_parts_are_read_in_the_order_asked),
        SCRATCH_TEST(sketches_take_little_more_than_their_size),
        SCRATCH_TEST(loading_reads_no_sketch),
        SCRATCH_TEST(removed_sketches_leave_no_trace),
        SCRATCH_TEST(removing_bare_hashes_needs_no_erasing),
        SCRATCH_TEST(closing_erases_and_a_backup_takes_no_removed_sketch),
        SCRATCH_TEST(a_write_that_was_rolled_back_is_erased),
        SCRATCH_TEST(a_long_read_only_postpones_erasing),
        SCRATCH_TEST(erasing_is_finished_after_a_power_cut_at_any_point),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
