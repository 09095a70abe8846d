/* Gives each picture of a scan its verdict. A picture that is near none of those kept so far is
 * kept, so a duplicate is always within the threshold of the picture that it names. */
#ifndef LOOKALIKE_DEDUPE_H
#define LOOKALIKE_DEDUPE_H

#include <lookalike/hash_list.h>
#include <lookalike/scan.h>

enum { LK_DEDUPE_ALGORITHM = LK_ALGORITHM_ROBUST };

typedef struct lk_dedupe lk_dedupe;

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

/* Zero gives each field its default. What it points to must outlast the run. */
typedef struct lk_dedupe_options {
    const char *const *paths;
    size_t path_count;
    /* Files, folders, archives and hash lists. With any, pictures are compared only with those. */
    const char *const *against;
    size_t against_count;
    lk_hash_list_options lists;
    /* The algorithm, the decoding and the threshold. The first two default to those of the hash
     * lists, or else to LK_DEDUPE_ALGORITHM and displayed. With a judge, give its collection's. */
    lk_settings settings;
    lk_image_limits limits;
    /* Takes pictures in falling order of pixel count, so no finding comes until all are read. */
    bool keep_largest;
    /* Readies lk_dedupe_next_drop. It cannot go with hash lists. */
    bool list_drops;
    const char *cache;
    size_t jobs;
    /* NULL for a collection in memory. A judge stores kept pictures under their `location`. It
     * cannot go with `against`. */
    const lk_judge *judge;
    /* If not NULL, lk_dedupe_next tells it of each thing in `against` that cannot be read. */
    void (*unreadable)(void *context, lk_bytes path, const lk_status *cause);
    void *context;
    /* As in a score request: the robust hash is searched faster, and a few copies are missed. */
    bool approximate;
} lk_dedupe_options;

typedef enum lk_dedupe_stage {
    LK_DEDUPE_READING_AGAINST,
    LK_DEDUPE_READING,
    /* With `keep_largest`, all the comparing is done now; otherwise, the last of it. */
    LK_DEDUPE_COMPARING,
} lk_dedupe_stage;

typedef struct lk_dedupe_progress {
    lk_dedupe_stage stage;
    lk_scan_progress against;
    lk_scan_progress pictures;
    uint64_t compared;
    /* The pictures and hashes that `against` gave, once it has been read. */
    uint64_t references;
} lk_dedupe_progress;

/* Fails if none of the paths exists, or if one of `against` does not. */
lk_dedupe *lk_dedupe_start(const lk_dedupe_options *options, lk_status *status);

/* With the defaults filled in. */
lk_settings lk_dedupe_settings(const lk_dedupe *dedupe);

/* Waits for the next finding, which lasts until the next call. NULL at the end, and also, with
 * `status` filled, when the run cannot go on. */
const lk_finding *lk_dedupe_next(lk_dedupe *dedupe, lk_status *status);

/* Once the findings have ended without a failure: the path of the next duplicate that is safe to
 * delete, which lasts as long as the run, or NULL. That is a plain file which no kept picture, and
 * nothing in `against`, is a link to, and whose kept copy was read in this run, and is a plain
 * file or in `against`. The first call checks that neither has changed since. */
const char *lk_dedupe_next_drop(lk_dedupe *dedupe);

/* A cache that fails does not stop the run. This tells of it, once the findings have ended. */
bool lk_dedupe_check_cache(const lk_dedupe *dedupe, lk_status *status);

/* These two may be called from any thread. After a cancel, lk_dedupe_next fails with
 * LK_CANCELLED. */
lk_dedupe_progress lk_dedupe_measure(const lk_dedupe *dedupe);
void lk_dedupe_cancel(lk_dedupe *dedupe);

/* Stops the threads, and saves the cache. Accepts NULL. */
void lk_dedupe_destroy(lk_dedupe *dedupe);

#endif
