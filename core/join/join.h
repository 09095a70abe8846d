/* Finds the pairs of codes that are within a Hamming radius, in pieces that need nothing of each
 * other. Each mask of a cover makes a table, in which the entries that agree share a bucket. A
 * bucket is split again by covers of the bits that vary in it, until comparing is the cheaper. */
#ifndef LOOKALIKE_JOIN_JOIN_H
#define LOOKALIKE_JOIN_JOIN_H

#include "join/link.h"

#include <lookalike/status.h>

typedef struct lk_join {
    /* Of a code: 1 or 4. */
    size_t words;
    uint32_t radius;
    /* Of the cover that makes the tables. */
    uint32_t degree;
    /* An entry that finds more in one bucket lists only the earliest so many, and is open. That
     * keeps a clump of near codes from giving a link for each pair. 0 is for entries that ask of
     * pictures that are all kept: each bucket then gives an entry's nearest, as a match. */
    uint64_t most_links;
    /* A bucket that would take several times as many is handed back. 0 for no limit. */
    uint64_t most_comparisons;
    /* In place of what `most_links` says: each bucket lists only a spanning forest of its near
     * pairs. Over all tables, those connect what every near pair would. */
    bool spans;
} lk_join;

/* The degree with the fewest tables whose buckets, for so many codes, fit a task. */
uint32_t lk_join_degree(size_t words, uint32_t radius, uint64_t count);

size_t lk_join_tables(const lk_join *join);

/* Copies the entries to `dealt`, shard by shard, so that each of the table's buckets lies in one
 * shard and keeps its order. `ends` gets the count of entries up to each shard's end. */
bool lk_join_deal(const lk_join *join, size_t table, const uint64_t *entries, size_t count,
                  size_t shards, uint64_t *dealt, uint64_t *ends, lk_status *status);

typedef struct lk_oversized {
    uint64_t entry_count;
    /* How many tasks it would keep busy. Each needs all the entries that answer. */
    uint64_t tasks;
} lk_oversized;

/* Zeroed, it is empty. */
typedef struct lk_joined {
    /* Of lk_pair_link. Over all tables, no pair comes twice. */
    lk_buffer links;
    uint64_t comparisons;
    /* Of lk_oversized, for the buckets that were not searched; and their entries, back to back. */
    lk_buffer oversized;
    lk_buffer oversized_entries;
} lk_joined;

/* Searches whole buckets of a table. It takes fewer than 2^32 entries, in order of place. */
bool lk_join_search(const lk_join *join, size_t table, const uint64_t *entries, size_t count,
                    lk_joined *joined, lk_status *status);

void lk_joined_release(lk_joined *joined);

#endif
