/* Gathers duplicates, and writes them as text, each under the picture that is kept. */
#ifndef LOOKALIKE_CLI_GROUPS_H
#define LOOKALIKE_CLI_GROUPS_H

#include <lookalike/dedupe.h>

#include <stdio.h>

/* It starts zeroed. */
typedef struct lk_groups {
    struct lk_grouped **duplicates;
    size_t count;
    size_t capacity;
} lk_groups;

/* Takes every finding, whatever its verdict. */
bool lk_groups_add(lk_groups *groups, const lk_finding *finding, lk_status *status);

/* In byte order of the kept pictures' paths. It stops at the first write that fails. */
void lk_groups_print(lk_groups *groups, FILE *file);

void lk_groups_release(lk_groups *groups);

#endif
