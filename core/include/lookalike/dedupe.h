/* Gives each picture of a scan its verdict. */
#ifndef LOOKALIKE_DEDUPE_H
#define LOOKALIKE_DEDUPE_H

#include <lookalike/scan.h>

/* A collection that someone else holds, such as a server. */
typedef struct lk_judge {
    /* Answers the requests as if one after another, and calls `answer` for each, in order. A bad
     * request fails in its result. Returns false only when it cannot go on. */
    bool (*score)(void *context, const lk_score_request *requests, size_t count,
                  void (*answer)(void *asker, size_t index, const lk_result *result), void *asker,
                  lk_status *status);
    void *context;
} lk_judge;

typedef struct lk_finding {
    const lk_file *file;
    /* 0 for an error, whose cause is the file's status. */
    lk_verdict verdict;
    /* For a duplicate: the path, or the id, of a picture that is kept. */
    lk_bytes duplicate_of;
    uint32_t distance;
    /* Bits of lk_difference. */
    uint32_t differences;
} lk_finding;

#endif
