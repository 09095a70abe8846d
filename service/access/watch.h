/* Files of secrets that are taken up together whenever what they hold changes. They are opened by
 * name and compared by content, so it makes no odds how they were replaced. */
#ifndef LOOKALIKE_SERVICE_ACCESS_WATCH_H
#define LOOKALIKE_SERVICE_ACCESS_WATCH_H

#include "service/access/digest.h"

#include <lookalike/status.h>

enum { LK_MAX_WATCHED_FILES = 3 };

typedef struct lk_watched_file {
    const char *flag;
    const char *path;
} lk_watched_file;

typedef struct lk_watch {
    /* What the log calls their contents. */
    const char *subject;
    lk_watched_file files[LK_MAX_WATCHED_FILES];
    size_t count;
    /* Borrows a text for each file. None is empty. If it fails, it must have changed nothing. */
    bool (*take_up)(void *owner, const lk_bytes *texts, lk_status *status);
    void *owner;
    /* Of the contents, or the error, that were last acted on. */
    lk_digest seen;
} lk_watch;

/* Takes the files up for the first time. */
bool lk_watch_start(lk_watch *watch, lk_status *status);

/* Takes them up again if they have changed, and logs how that went. */
void lk_watch_poll(lk_watch *watch);

/* Fails with the cause, after the file's flag and path. */
bool lk_refuse_file(const lk_watched_file *file, const char *cause, lk_status *status);

#endif
