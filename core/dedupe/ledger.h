/* Knows which pictures are kept, and turns a judge's answers into findings. */
#ifndef LOOKALIKE_DEDUPE_LEDGER_H
#define LOOKALIKE_DEDUPE_LEDGER_H

#include "dedupe/local_judge.h"
#include "dedupe/map.h"

/* A picture that duplicates may name. */
typedef struct lk_kept {
    lk_file_stamp stamp;
    /* How much of the path is the archive's; 0 for a plain file. */
    size_t archive_size;
    char path[];
} lk_kept;

/* One picture on its way to a verdict. It starts zeroed but for `file`, and owns its pointers. */
typedef struct lk_case {
    lk_file *file;
    lk_finding finding;
    /* What a duplicate names; NULL if this run has not met that picture. The ledger owns it. */
    const lk_kept *original;
    char *id;
    char *match_id;
    /* The other matches within the threshold, nearest first. */
    lk_match *farther;
    size_t farther_count;
    bool is_id_taken;
} lk_case;

typedef struct lk_ledger {
    lk_judge judge;
    /* NULL if the judge is someone else's. */
    lk_local_judge *local;
    uint32_t threshold;
    bool approximate;
    /* Pictures are compared with the references alone, and none joins them. */
    bool only_compares;
    /* To lk_kept, by id and by SHA-256. */
    lk_map kept;
    lk_map featureless;
    /* The digests of the references' hashes. */
    lk_map hashes;
    uint64_t last_id;
} lk_ledger;

/* `ledger` starts zeroed, and is released whether or not this succeeds. The options have
 * their defaults filled in. */
bool lk_ledger_open(lk_ledger *ledger, const lk_dedupe_options *options, lk_status *status);

/* Adds a picture of the `against` set. */
bool lk_ledger_add_reference(lk_ledger *ledger, const lk_file *file, lk_status *status);

/* Fills in each case's `finding` and `original`. */
bool lk_ledger_judge(lk_ledger *ledger, lk_case *cases, size_t count, lk_status *status);

void lk_ledger_release(lk_ledger *ledger);

/* Leaves it zeroed. */
void lk_case_release(lk_case *released);

#endif
