/* Watches over slow work: draws a progress bar if standard error is a terminal, and stops the work
 * on Ctrl-C. */
#ifndef LOOKALIKE_CLI_PROGRESS_H
#define LOOKALIKE_CLI_PROGRESS_H

#include <lookalike/bytes.h>
#include <lookalike/status.h>

#define LK_ERASE_LINE "\r\033[K"

typedef struct lk_progress lk_progress;

typedef struct lk_activity {
    /* Static: what is counted, such as "pictures". Another label starts the clock again. */
    const char *label;
    uint64_t count;
    /* In any unit. While `total` is 0, there is no bar and no time left. */
    uint64_t done;
    uint64_t total;
} lk_activity;

/* Both functions are called from another thread. `cancel` may be NULL if the work polls
 * lk_interrupted. Work that has not stopped two seconds after Ctrl-C is ended by the signal. */
lk_progress *lk_progress_start(lk_activity (*measure)(void *context), void (*cancel)(void *context),
                               void *context, lk_status *status);

/* Put these around each write of whole lines to standard output, which may be the same terminal.
 * They accept NULL. */
void lk_progress_hide(lk_progress *progress);
void lk_progress_show(lk_progress *progress);

/* Erases the bar. Accepts NULL. */
void lk_progress_stop(lk_progress *progress);

/* Whether standard error is a terminal that can show a bar. */
bool lk_progress_is_shown(void);

#endif
