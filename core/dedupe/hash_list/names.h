/* What people call the columns of a hash list. */
#ifndef LOOKALIKE_DEDUPE_HASH_LIST_NAMES_H
#define LOOKALIKE_DEDUPE_HASH_LIST_NAMES_H

#include <lookalike/bytes.h>

typedef enum lk_role {
    LK_ROLE_HASH,
    LK_ROLE_ID,
    /* Those from here to LK_ROLES have one name each. */
    LK_ROLE_PAYLOAD,
    LK_ROLE_SHA256,
    LK_ROLE_STORED_AT,
    LK_ROLE_ALGORITHM,
    LK_ROLE_DECODING,
    LK_ROLE_SKETCH,
    LK_ROLE_QUALITY,
    LK_ROLE_VERDICT,
    LK_ROLE_ERROR,
    LK_ROLES,
    /* A digest, or a perceptual hash that is not one of ours. */
    LK_ROLE_OTHER_HASH,
    LK_ROLE_UNKNOWN,
} lk_role;

typedef struct lk_column_name {
    lk_role role;
    /* Of a hash: the lk_algorithm_id that the name implies, or 0. Of an id: 0 is the best name. */
    uint32_t detail;
} lk_column_name;

lk_column_name lk_column_name_of(lk_bytes name);

/* The name of a role that has only one. */
const char *lk_role_name(lk_role role);

/* Equal but for case, spaces, hyphens and underscores. */
bool lk_same_name(lk_bytes name, const char *other);

#endif
