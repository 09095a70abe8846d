/* Stores any number of references, in order, a batch at a time. One that the server refuses is
 * reported on standard error, and costs no other. */
#ifndef LOOKALIKE_CLI_REMOTE_UPLOAD_H
#define LOOKALIKE_CLI_REMOTE_UPLOAD_H

#include "server.h"

typedef struct lk_upload {
    lk_remote *remote;
    /* The batch, and the bytes that it points to. */
    lk_reference *references;
    size_t count;
    uint8_t *bytes;
    size_t size;
    uint64_t sent_at_ns;
    /* How many references fill a batch. */
    size_t limit;

    uint64_t stored;
    uint64_t refused;
    /* What the collection held after the last batch. */
    uint64_t total;
} lk_upload;

/* Release `upload` even if this fails. */
bool lk_upload_start(lk_upload *upload, lk_remote *remote, lk_status *status);

/* Copies the reference. These two fail only when the upload cannot go on. */
bool lk_upload_add(lk_upload *upload, const lk_reference *reference, lk_status *status);
bool lk_upload_flush(lk_upload *upload, lk_status *status);

/* Says what has been stored, as in "added 2 pictures". */
void lk_upload_summarise(const lk_upload *upload, const char *verb, const char *one,
                         const char *several);

/* Accepts a zeroed one. */
void lk_upload_release(lk_upload *upload);

#endif
