/* Decides from a whole column how its hashes are written, and then reads each. */
#ifndef LOOKALIKE_DEDUPE_HASH_LIST_NOTATION_H
#define LOOKALIKE_DEDUPE_HASH_LIST_NOTATION_H

#include "dedupe/hash_list/value.h"

typedef enum lk_base { LK_BASE_UNKNOWN, LK_BASE_HEX, LK_BASE_DECIMAL, LK_BASE_MIXED } lk_base;

typedef struct lk_example {
    uint64_t line;
    char text[24];
} lk_example;

/* The case that every decimal of a column has been rounded in one way. */
typedef struct lk_rounding {
    bool disproved;
    /* How many digits or bits would otherwise be zeros by chance. */
    uint64_t evidence;
} lk_rounding;

enum { LK_WAYS_OF_ROUNDING = 3 };

typedef struct lk_notation {
    /* What the user said, if anything. */
    lk_base given;
    /* The list is this project's own, so hex unless it shows otherwise. */
    bool expect_hex;

    uint64_t counts[LK_VALUE_KINDS];
    lk_example first_unclear;
    lk_example first_long;
    lk_rounding roundings[LK_WAYS_OF_ROUNDING];

    /* What lk_notation_decide sets. */
    lk_base base;
    bool distrust_round;
    uint32_t algorithm;
    uint64_t good_rows;
} lk_notation;

void lk_notation_count(lk_notation *notation, const lk_value *value, uint64_t line);

/* Fails if the column is ambiguous, or ruined throughout. */
bool lk_notation_decide(lk_notation *notation, lk_status *status);

/* Writes lower-case hex, at most LK_MAX_HASH_DIGITS and a terminator, or says what is wrong. */
bool lk_notation_read(const lk_notation *notation, lk_list_cell cell, char *hex, lk_status *fault);

/* Such as "pHash". */
const char *lk_list_algorithm_name(uint32_t algorithm);

#endif
