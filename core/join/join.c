#include "join/join.h"

#include "join/bucket.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Each table is one more copy of every entry to shuffle. */
    MOST_TABLES = 128,
    LARGEST_USUAL_BUCKET = 1 << 20,
    /* More slots than keys, so that few keys share one. */
    SPARE_SLOT_BITS = 2,
};

uint32_t lk_join_degree(size_t words, uint32_t radius, uint64_t count) {
    uint32_t chosen = 0;
    for (uint32_t degree = 1; degree <= LK_MOST_DEGREE; degree++) {
        lk_masks_size size = lk_masks_measure(64 * words, radius, degree);
        if (size.masks <= MOST_TABLES && size.agreements <= 0.5) {
            chosen = degree;
            if ((double)count * size.agreements <= (double)size.masks * LARGEST_USUAL_BUCKET) {
                break;
            }
        }
    }
    return chosen;
}

size_t lk_join_tables(const lk_join *join) {
    return lk_masks_measure(64 * join->words, join->radius, join->degree).masks;
}

static void make_tables(const lk_join *join, lk_masks *cover) {
    uint64_t all[LK_MAX_CODE_WORDS];
    memset(all, 0xff, sizeof all);
    lk_masks_make(all, join->words, join->radius, join->degree, cover);
}

/* A stable counting sort, by the half of the masked hash that `shift` picks. */
static bool sort_entries(const uint64_t *entries, size_t count, size_t words, const uint64_t *mask,
                         unsigned shift, size_t slots, uint64_t *sorted, uint64_t *ends) {
    uint32_t *slot_of = malloc((count + 1) * sizeof *slot_of);
    if (slot_of == NULL) {
        return false;
    }
    size_t stride = words + 1;
    memset(ends, 0, slots * sizeof *ends);
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = lk_masked_hash(entries + i * stride + 1, mask, words);
        slot_of[i] = lk_scale_down((uint32_t)(hash >> shift), slots);
        ends[slot_of[i]]++;
    }
    for (size_t slot = 0, start = 0; slot < slots; slot++) {
        size_t size = ends[slot];
        ends[slot] = start;
        start += size;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t *entry = sorted + ends[slot_of[i]]++ * stride;
        entry[0] = entries[i * stride];
        lk_copy_code(entry + 1, entries + i * stride + 1, words);
    }
    free(slot_of);
    return true;
}

bool lk_join_deal(const lk_join *join, size_t table, const uint64_t *entries, size_t count,
                  size_t shards, uint64_t *dealt, uint64_t *ends, lk_status *status) {
    lk_masks *cover = malloc(sizeof *cover);
    if (cover != NULL) {
        make_tables(join, cover);
    }
    bool sorted = cover != NULL && sort_entries(entries, count, join->words, cover->masks[table], 0,
                                                shards, dealt, ends);
    free(cover);
    return sorted || lk_fail_memory(status);
}

static size_t count_slots(const uint64_t *mask, size_t words, size_t count) {
    uint32_t bits = SPARE_SLOT_BITS + lk_count_bits(mask, words);
    return bits < 32 && (size_t)1 << bits < count ? (size_t)1 << bits : count + 1;
}

static bool search_slots(lk_bucket_search *search, uint64_t *sorted, const uint64_t *ends,
                         size_t slots) {
    size_t stride = search->join->words + 1;
    for (size_t slot = 0, start = 0; slot < slots; start = ends[slot++]) {
        size_t size = ends[slot] - start;
        if (size > 1 && !lk_bucket_search_run(search, sorted + start * stride, size)) {
            return false;
        }
    }
    return true;
}

bool lk_join_search(const lk_join *join, size_t table, const uint64_t *entries, size_t count,
                    lk_joined *joined, lk_status *status) {
    lk_bucket_search *search = lk_bucket_search_create(join, joined);
    uint64_t *sorted = malloc((count + 1) * (join->words + 1) * sizeof *sorted);
    uint64_t *ends = malloc((count + 1) * sizeof *ends);
    bool searched = search != NULL && sorted != NULL && ends != NULL;
    if (searched) {
        lk_split *tables = &search->splits[0];
        make_tables(join, &tables->cover);
        tables->mask = table;
        const uint64_t *mask = tables->cover.masks[table];
        size_t slots = count_slots(mask, join->words, count);
        searched = sort_entries(entries, count, join->words, mask, 32, slots, sorted, ends) &&
                   search_slots(search, sorted, ends, slots);
    }
    free(ends);
    free(sorted);
    lk_bucket_search_destroy(search);
    return searched || lk_fail_memory(status);
}

void lk_joined_release(lk_joined *joined) {
    lk_buffer_release(&joined->links);
    lk_buffer_release(&joined->oversized);
    lk_buffer_release(&joined->oversized_entries);
}
