/* Gathers duplicates, and writes them as text, each under the picture that is kept. */
#ifndef LOOKALIKE_CLI_LISTING_H
#define LOOKALIKE_CLI_LISTING_H

#include <lookalike/dedupe.h>

#include <stdio.h>

/* It starts zeroed. */
typedef struct lk_listing {
    struct lk_grouped **duplicates;
    size_t count;
    size_t capacity;
} lk_listing;

/* Takes every finding, whatever its verdict. */
bool lk_listing_add(lk_listing *listing, const lk_finding *finding, lk_status *status);

/* In byte order of the kept pictures' paths. It stops at the first write that fails. */
void lk_listing_print(lk_listing *listing, FILE *file);

void lk_listing_release(lk_listing *listing);

#endif
