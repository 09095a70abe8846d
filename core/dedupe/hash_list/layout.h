/* Works out from a list's first rows how it is laid out. */
#ifndef LOOKALIKE_DEDUPE_HASH_LIST_LAYOUT_H
#define LOOKALIKE_DEDUPE_HASH_LIST_LAYOUT_H

#include "dedupe/hash_list/names.h"
#include "dedupe/hash_list/rows.h"

#define LK_NO_COLUMN SIZE_MAX

typedef struct lk_layout {
    lk_syntax syntax;
    /* 0 if there is no header. */
    uint64_t header_line;
    /* The lines before this one hold no hashes. */
    uint64_t first_line;

    /* Each may be LK_NO_COLUMN; the hash's only if the list has no rows. */
    size_t columns[LK_ROLES];
    /* A row with more cells has a delimiter inside one of them. */
    size_t width;
    /* The header's name for the hash column, and the lk_algorithm_id that it implies or 0. */
    char hash_name[64];
    uint32_t named_algorithm;
    bool from_lookalike;
} lk_layout;

/* Fills `syntax`, `header_line` and `first_line`. */
bool lk_layout_find_syntax(lk_layout *layout, lk_rows *rows, const lk_hash_list_options *options,
                           lk_status *status);

/* Fills the rest. */
bool lk_layout_find_columns(lk_layout *layout, lk_rows *rows, const lk_hash_list_options *options,
                            lk_status *status);

/* Whether the row in hand is a comment, a rule, or a count such as "(3 rows)". */
bool lk_is_remark(const lk_rows *rows);

#endif
