/* The findings of a run, gathered into groups, and the part of them that fits in a page. */
#ifndef LOOKALIKE_CLI_REPORT_GROUPS_H
#define LOOKALIKE_CLI_REPORT_GROUPS_H

#include "base/buffer.h"

#include <lookalike/dedupe.h>

/* What a page may hold. A name costs its length and a little more. */
enum {
    LK_PAGE_GROUP_BYTES = 24 * 1024 * 1024,
    LK_PAGE_OTHER_BYTES = 2 * 1024 * 1024,
    LK_PAGE_PREVIEWS = 30000,
    LK_PAGE_PREVIEWS_A_GROUP = 200,
    LK_PAGE_FEATURELESS_PREVIEWS = 500,
};

typedef struct lk_entry {
    /* Set by lk_groups_arrange, from the offsets. A note is what a duplicate is a copy of, or the
     * message of an error. */
    lk_bytes name;
    lk_bytes note;
    size_t name_offset;
    size_t note_offset;

    uint64_t size;
    uint64_t device;
    uint64_t inode;
    uint32_t width;
    uint32_t height;
    uint32_t distance;
    uint32_t differences;
    /* From 1; 0 if it has none. */
    uint32_t preview;
    lk_verdict verdict;
    bool in_archive;
    /* It is known only by name: it belongs to --against, or to a server. */
    bool elsewhere;
    /* Dropping the duplicates gives back its bytes. */
    bool frees;
} lk_entry;

typedef struct lk_group {
    lk_entry kept;
    /* The furthest first, for those are the ones to check. */
    lk_entry *copies;
    size_t count;
    size_t listed;
    uint64_t freed_bytes;
} lk_group;

typedef struct lk_entry_list {
    lk_entry *entries;
    size_t count;
    size_t listed;
} lk_entry_list;

/* It starts zeroed. */
typedef struct lk_groups {
    lk_buffer entries;
    lk_buffer text;

    /* What lk_groups_arrange sets. The groups with most copies come first. */
    size_t pictures;
    lk_entry_list errors;
    lk_entry_list featureless;
    lk_entry_list copies;
    /* After the last is one with no copies. */
    lk_group *groups;
    size_t group_count;
    size_t groups_listed;
    uint64_t freed_bytes;
    uint64_t archived_bytes;
    /* The entries that want a preview, in byte order of their names. */
    lk_entry **previewed;
    size_t previewed_count;
} lk_groups;

/* These return false when out of memory. Nothing may be added once it is arranged. */
bool lk_groups_add(lk_groups *groups, const lk_finding *finding);
bool lk_groups_arrange(lk_groups *groups, bool against);

/* The first of `previewed` whose name is not before this one. */
size_t lk_groups_find_previewed(const lk_groups *groups, lk_bytes name);

void lk_groups_release(lk_groups *groups);

#endif
