/* The file that a page goes to. It is replaced all at once, and only if it is a page itself. */
#ifndef LOOKALIKE_CLI_REPORT_TARGET_H
#define LOOKALIKE_CLI_REPORT_TARGET_H

#include <lookalike/status.h>

#include <limits.h>
#include <stdio.h>

typedef struct lk_target {
    const char *given;
    /* Where a link leads. */
    char path[PATH_MAX];
    char temporary[PATH_MAX];
    FILE *stream;
} lk_target;

/* Makes a temporary file beside `path`, for the caller to write through `stream`. */
bool lk_target_begin(lk_target *target, const char *path, lk_status *status);

/* Fails if any write did. */
bool lk_target_commit(lk_target *target, lk_status *status);

/* Removes the temporary file, if it is still there. */
void lk_target_abandon(lk_target *target);

#endif
