/* The caller's thread gathers pictures into rounds for the judge. While it waits for the verdicts
 * the scan runs ahead, so neither hashing nor searching leaves a core idle. */
#include <lookalike/dedupe.h>

#include "base/buffer.h"
#include "dedupe/against.h"
#include "dedupe/drops.h"
#include "dedupe/file.h"

#include <lookalike/engine.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { LEAST_ROUND = 256, ROUND_PER_JOB = 16 };

typedef struct held_file {
    lk_file *file;
    uint64_t pixels;
    size_t arrival;
} held_file;

struct lk_dedupe {
    lk_dedupe_options options;
    lk_against against;
    lk_ledger ledger;
    lk_drops drops;
    /* Of held_file, with `keep_largest`. */
    lk_buffer held;
    size_t held_taken;

    lk_case *round;
    size_t round_limit;
    size_t round_count;
    size_t round_given;
    bool has_ended;
    lk_status failure;
    lk_status cache_failure;
    atomic_bool cancelled;

    /* Held to change these two, and by other threads to read them. */
    pthread_mutex_t lock;
    lk_scan *scan;
    lk_dedupe_progress progress;
};

static bool goes_on(lk_dedupe *dedupe) {
    if (dedupe->failure.code == LK_OK && atomic_load(&dedupe->cancelled)) {
        lk_fail(&dedupe->failure, LK_CANCELLED, "cancelled", "the run was cancelled");
    }
    return dedupe->failure.code == LK_OK;
}

/* ---- Stages ---- */

static lk_dedupe_progress progress_of(const lk_dedupe *dedupe) {
    lk_dedupe_progress progress = dedupe->progress;
    if (dedupe->scan != NULL) {
        *(progress.stage == LK_DEDUPE_READING ? &progress.pictures : &progress.against) =
            lk_scan_measure(dedupe->scan);
    }
    return progress;
}

static void end_scan(lk_dedupe *dedupe) {
    lk_scan *scan = dedupe->scan;
    if (scan != NULL) {
        (void)lk_scan_save(scan, &dedupe->cache_failure);
    }
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress = progress_of(dedupe);
    dedupe->scan = NULL;
    pthread_mutex_unlock(&dedupe->lock);
    lk_scan_destroy(scan);
}

static lk_scan *start_scan(lk_dedupe *dedupe, bool of_against) {
    const lk_dedupe_options *options = &dedupe->options;
    lk_scan_options scanning = {
        .paths = of_against ? dedupe->against.paths : options->paths,
        .path_count = of_against ? dedupe->against.path_count : options->path_count,
        .hashing = {options->settings.algorithm, options->settings.decoding, options->limits},
        .cache = dedupe->cache_failure.code == LK_OK ? options->cache : NULL,
        .jobs = options->jobs,
    };
    return lk_scan_start(&scanning, &dedupe->failure);
}

static bool enter(lk_dedupe *dedupe, lk_dedupe_stage stage) {
    end_scan(dedupe);
    lk_scan *scan =
        stage != LK_DEDUPE_COMPARING ? start_scan(dedupe, stage != LK_DEDUPE_READING) : NULL;
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress.stage = stage;
    dedupe->scan = scan;
    pthread_mutex_unlock(&dedupe->lock);
    return goes_on(dedupe);
}

static const lk_file *next_reference(lk_dedupe *dedupe) {
    const lk_file *row = lk_against_next_row(&dedupe->against, &dedupe->failure);
    return row != NULL || !goes_on(dedupe) ? row : lk_scan_next(dedupe->scan, &dedupe->failure);
}

static bool read_against(lk_dedupe *dedupe) {
    const lk_dedupe_options *options = &dedupe->options;
    uint64_t references = 0;
    for (const lk_file *file; goes_on(dedupe) && (file = next_reference(dedupe)) != NULL;) {
        if (options->list_drops && !lk_drops_guard(&dedupe->drops, file)) {
            lk_fail_memory(&dedupe->failure);
        } else if (file->status.code == LK_OK) {
            references += lk_ledger_add_reference(&dedupe->ledger, file, &dedupe->failure);
        } else if (options->unreadable != NULL) {
            options->unreadable(options->context, file->path, &file->status);
        }
    }
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress.references = references;
    pthread_mutex_unlock(&dedupe->lock);
    return goes_on(dedupe) && enter(dedupe, LK_DEDUPE_READING);
}

/* ---- The order of pictures ---- */

static lk_file *next_scanned(lk_dedupe *dedupe) {
    const lk_file *file = lk_scan_next(dedupe->scan, &dedupe->failure);
    lk_file *copy = file != NULL ? lk_file_copy(file) : NULL;
    if (file != NULL && copy == NULL) {
        lk_fail_memory(&dedupe->failure);
    } else if (file == NULL && goes_on(dedupe)) {
        enter(dedupe, LK_DEDUPE_COMPARING);
    }
    return copy;
}

static int compare_held(const void *left_held, const void *right_held) {
    const held_file *left = left_held;
    const held_file *right = right_held;
    if (left->pixels != right->pixels) {
        return left->pixels > right->pixels ? -1 : 1;
    }
    return (left->arrival > right->arrival) - (left->arrival < right->arrival);
}

static void hold_all(lk_dedupe *dedupe) {
    size_t count = 0;
    for (lk_file *file; (file = next_scanned(dedupe)) != NULL; count++) {
        held_file held = {file, (uint64_t)file->width * file->height, count};
        if (!lk_buffer_append(&dedupe->held, &held, sizeof held)) {
            free(file);
            lk_fail_memory(&dedupe->failure);
            return;
        }
    }
    if (count > 0) {
        qsort(dedupe->held.data, count, sizeof(held_file), compare_held);
    }
}

static lk_file *next_held(lk_dedupe *dedupe) {
    return dedupe->held_taken < dedupe->held.size / sizeof(held_file)
               ? ((held_file *)dedupe->held.data)[dedupe->held_taken++].file
               : NULL;
}

static lk_file *next_file(lk_dedupe *dedupe) {
    if (dedupe->progress.stage == LK_DEDUPE_READING) {
        if (dedupe->options.keep != LK_KEEP_LARGEST) {
            return next_scanned(dedupe);
        }
        hold_all(dedupe);
    }
    return next_held(dedupe);
}

/* ---- Rounds ---- */

static void clear_round(lk_dedupe *dedupe) {
    for (size_t i = 0; i < dedupe->round_count; i++) {
        lk_case_release(&dedupe->round[i]);
    }
    dedupe->round_count = dedupe->round_given = 0;
}

static void judge_round(lk_dedupe *dedupe) {
    clear_round(dedupe);
    if (dedupe->progress.stage == LK_DEDUPE_READING_AGAINST && !read_against(dedupe)) {
        return;
    }
    for (lk_file *file; dedupe->round_count < dedupe->round_limit && goes_on(dedupe) &&
                        (file = next_file(dedupe)) != NULL;) {
        dedupe->round[dedupe->round_count++].file = file;
    }
    if (!goes_on(dedupe) ||
        !lk_ledger_judge(&dedupe->ledger, dedupe->round, dedupe->round_count, &dedupe->failure)) {
        return;
    }
    for (size_t i = 0; dedupe->options.list_drops && i < dedupe->round_count; i++) {
        if (!lk_drops_note(&dedupe->drops, &dedupe->round[i], dedupe->options.against_count > 0)) {
            lk_fail_memory(&dedupe->failure);
        }
    }
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress.compared += dedupe->round_count;
    pthread_mutex_unlock(&dedupe->lock);
    dedupe->has_ended = dedupe->round_count == 0;
}

const lk_finding *lk_dedupe_next(lk_dedupe *dedupe, lk_status *status) {
    if (goes_on(dedupe) && dedupe->round_given == dedupe->round_count) {
        judge_round(dedupe);
    }
    if (!goes_on(dedupe)) {
        *status = dedupe->failure;
        return NULL;
    }
    return dedupe->has_ended ? NULL : &dedupe->round[dedupe->round_given++].finding;
}

/* ---- The rest of the interface ---- */

static bool settle_options(lk_dedupe *dedupe, lk_status *status) {
    lk_dedupe_options *options = &dedupe->options;
    if (options->judge != NULL && options->against_count > 0) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                       "pictures are compared with a collection or with another set, not both");
    }
    if (!lk_require_any_path(options->paths, options->path_count, status) ||
        !lk_against_open(&dedupe->against, options, status)) {
        return false;
    }
    lk_settings given = options->settings;
    uint32_t algorithm = given.algorithm != 0 ? given.algorithm : LK_DEDUPE_ALGORITHM;
    lk_algorithm_info info;
    if (!lk_algorithm_describe(algorithm, &info, status)) {
        return false;
    }
    options->settings =
        (lk_settings){.algorithm = algorithm,
                      .decoding = given.decoding != 0 ? given.decoding : LK_DECODING_DISPLAYED,
                      .threshold = given.has_threshold ? given.threshold : info.default_threshold,
                      .has_threshold = true};
    options->jobs = options->jobs != 0 ? options->jobs : lk_usable_cpus();
    options->jobs = options->jobs < LK_MAX_WORKERS ? options->jobs : LK_MAX_WORKERS;
    /* With a shared collection, where rounds end can change which copy is kept. */
    bool grows = options->judge == NULL && options->jobs * ROUND_PER_JOB > LEAST_ROUND;
    dedupe->round_limit = grows ? options->jobs * ROUND_PER_JOB : LEAST_ROUND;
    dedupe->round = calloc(dedupe->round_limit, sizeof *dedupe->round);
    return dedupe->round != NULL || lk_fail_memory(status);
}

lk_dedupe *lk_dedupe_start(const lk_dedupe_options *options, lk_status *status) {
    lk_dedupe *dedupe = calloc(1, sizeof *dedupe);
    if (dedupe == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    dedupe->options = *options;
    pthread_mutex_init(&dedupe->lock, NULL);
    if (!settle_options(dedupe, &dedupe->failure) ||
        !lk_ledger_open(&dedupe->ledger, &dedupe->options, &dedupe->failure) ||
        !enter(dedupe,
               options->against_count > 0 ? LK_DEDUPE_READING_AGAINST : LK_DEDUPE_READING)) {
        *status = dedupe->failure;
        lk_dedupe_destroy(dedupe);
        return NULL;
    }
    return dedupe;
}

lk_settings lk_dedupe_settings(const lk_dedupe *dedupe) {
    return dedupe->options.settings;
}

const char *lk_dedupe_next_drop(lk_dedupe *dedupe) {
    return dedupe->has_ended && dedupe->failure.code == LK_OK ? lk_drops_next(&dedupe->drops)
                                                              : NULL;
}

bool lk_dedupe_check_cache(const lk_dedupe *dedupe, lk_status *status) {
    if (dedupe->cache_failure.code != LK_OK) {
        *status = dedupe->cache_failure;
    }
    return dedupe->cache_failure.code == LK_OK;
}

lk_dedupe_progress lk_dedupe_measure(const lk_dedupe *dedupe) {
    pthread_mutex_t *lock = (pthread_mutex_t *)&dedupe->lock;
    pthread_mutex_lock(lock);
    lk_dedupe_progress progress = progress_of(dedupe);
    pthread_mutex_unlock(lock);
    return progress;
}

void lk_dedupe_cancel(lk_dedupe *dedupe) {
    pthread_mutex_lock(&dedupe->lock);
    atomic_store(&dedupe->cancelled, true);
    if (dedupe->scan != NULL) {
        lk_scan_cancel(dedupe->scan);
    }
    pthread_mutex_unlock(&dedupe->lock);
}

void lk_dedupe_destroy(lk_dedupe *dedupe) {
    if (dedupe == NULL) {
        return;
    }
    lk_scan_destroy(dedupe->scan);
    clear_round(dedupe);
    for (lk_file *file; (file = next_held(dedupe)) != NULL;) {
        free(file);
    }
    lk_buffer_release(&dedupe->held);
    lk_drops_release(&dedupe->drops);
    lk_ledger_release(&dedupe->ledger);
    lk_against_release(&dedupe->against);
    pthread_mutex_destroy(&dedupe->lock);
    free(dedupe->round);
    free(dedupe);
}
