/* A dedupe run. The caller's thread collects scanned pictures into batches and scores them. The
 * scan runs ahead meanwhile, so that hashing and searching together keep every core busy. */
#include "dedupe/internal.h"

#include <lookalike/dedupe.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { LEAST_BATCH = 256, BATCH_PER_JOB = 16 };

struct lk_dedupe {
    lk_dedupe_options options;
    lk_against against;
    lk_kept_set kept_set;
    lk_drops drops;
    lk_keep_order order;
    uint64_t scanned_count;
    lk_budget *own_budget;
    lk_file_cache *cache;
    lk_catalog *catalog;

    lk_batch_entry *batch;
    size_t batch_limit;
    size_t batch_count;
    size_t batch_returned;
    bool has_ended;
    lk_status failure;
    lk_status cache_failure;
    atomic_bool cancelled;

    /* Held to change these two, and by other threads to read them. */
    pthread_mutex_t lock;
    lk_scan *scan;
    lk_dedupe_progress progress;
};

static bool is_running(lk_dedupe *dedupe) {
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

static bool wants_drops(const lk_dedupe *dedupe) {
    return dedupe->options.list_drops || dedupe->options.assess_drops;
}

static void save_cache(lk_dedupe *dedupe) {
    if (dedupe->cache != NULL) {
        (void)lk_file_cache_flush(dedupe->cache, &dedupe->cache_failure);
    }
}

static void end_scan(lk_dedupe *dedupe) {
    lk_scan *scan = dedupe->scan;
    save_cache(dedupe);
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress = progress_of(dedupe);
    dedupe->scan = NULL;
    pthread_mutex_unlock(&dedupe->lock);
    lk_scan_destroy(scan);
}

static lk_hash_options hashing_of(const lk_dedupe_options *options) {
    return (lk_hash_options){options->settings.algorithm, options->settings.decoding,
                             options->limits};
}

static lk_scan *start_scan(lk_dedupe *dedupe, bool of_against) {
    const lk_dedupe_options *options = &dedupe->options;
    lk_scan_options scanning = {
        .paths = of_against ? dedupe->against.scanned.paths : options->paths,
        .path_count = of_against ? dedupe->against.scanned.count : options->path_count,
        .exclude = options->exclude,
        .exclude_count = options->exclude_count,
        .tables = of_against ? options->against_tables : options->tables,
        .inputs = options->paths,
        .input_count = of_against ? options->path_count : 0,
        .is_leak_check = lk_has_against(options),
        .skip_trash = true,
        .hashing = hashing_of(options),
        .jobs = options->jobs,
    };
    bool verifies = options->scorer != NULL || options->settings.accept != LK_GRADE_SIMILAR;
    lk_scan_extras extras = {
        .cache = dedupe->cache,
        .spill = verifies || wants_drops(dedupe) ? lk_catalog_spill(dedupe->catalog) : NULL,
        .with_facts = wants_drops(dedupe) || (options->keep == LK_KEEP_BEST && !of_against),
        .with_detail_hashes = true,
        /* Only verification tells whether two pictures share more than their middles. */
        .with_middle_hashes = lk_has_against(options) &&
                              options->settings.algorithm == LK_ALGORITHM_ROBUST &&
                              options->settings.accept == LK_GRADE_EDITED};
    return lk_scan_start_with(&scanning, &extras, &dedupe->failure);
}

static bool enter_stage(lk_dedupe *dedupe, lk_dedupe_stage stage) {
    end_scan(dedupe);
    lk_scan *scan =
        stage != LK_DEDUPE_COMPARING ? start_scan(dedupe, stage != LK_DEDUPE_READING) : NULL;
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress.stage = stage;
    dedupe->scan = scan;
    pthread_mutex_unlock(&dedupe->lock);
    return is_running(dedupe);
}

static bool read_against(lk_dedupe *dedupe) {
    const lk_dedupe_options *options = &dedupe->options;
    uint64_t references = 0;
    for (const lk_file *file;
         is_running(dedupe) &&
         (file = lk_against_next(&dedupe->against, dedupe->scan, &dedupe->failure)) != NULL;) {
        if (wants_drops(dedupe) && !lk_drops_add_reference(&dedupe->drops, file)) {
            lk_fail_memory(&dedupe->failure);
        } else if (file->status.code == LK_OK) {
            references += lk_kept_set_add_reference(&dedupe->kept_set, file, &dedupe->failure);
        } else if (options->unreadable != NULL) {
            options->unreadable(options->context, file->path, &file->status);
        }
    }
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress.references = references;
    pthread_mutex_unlock(&dedupe->lock);
    return is_running(dedupe) && enter_stage(dedupe, LK_DEDUPE_READING);
}

/* ---- The order of pictures ---- */

static lk_file *next_scanned(lk_dedupe *dedupe) {
    const lk_file *file = lk_against_next_input(&dedupe->against, dedupe->scan, &dedupe->failure);
    lk_file *copy = file != NULL ? lk_file_copy(file) : NULL;
    if (file != NULL && copy == NULL) {
        lk_fail_memory(&dedupe->failure);
    } else if (file == NULL && is_running(dedupe)) {
        enter_stage(dedupe, LK_DEDUPE_COMPARING);
    }
    return copy;
}

static lk_file *next_file(lk_dedupe *dedupe, uint64_t *scan_index) {
    lk_keep keep = dedupe->options.keep;
    while (dedupe->progress.stage == LK_DEDUPE_READING && is_running(dedupe)) {
        lk_file *file = next_scanned(dedupe);
        *scan_index = dedupe->scanned_count++;
        if (file == NULL) {
            lk_keep_order_sort(&dedupe->order, keep);
        } else if (keep == LK_KEEP_FIRST && !file->is_trash && !file->is_damaged) {
            return file;
        } else if (!lk_keep_order_add(&dedupe->order, file, *scan_index)) {
            lk_fail_memory(&dedupe->failure);
        }
    }
    return lk_keep_order_next(&dedupe->order, scan_index);
}

/* ---- Batches ---- */

static void clear_batch(lk_dedupe *dedupe) {
    for (size_t i = 0; i < dedupe->batch_count; i++) {
        lk_batch_entry_release(&dedupe->batch[i]);
    }
    dedupe->batch_count = dedupe->batch_returned = 0;
}

static void score_batch(lk_dedupe *dedupe) {
    clear_batch(dedupe);
    if (dedupe->progress.stage == LK_DEDUPE_READING_AGAINST && !read_against(dedupe)) {
        return;
    }
    for (lk_batch_entry *next = dedupe->batch;
         dedupe->batch_count < dedupe->batch_limit && is_running(dedupe) &&
         (next->file = next_file(dedupe, &next->scan_index)) != NULL;
         next++) {
        dedupe->batch_count++;
    }
    if (!is_running(dedupe) || !lk_kept_set_score(&dedupe->kept_set, dedupe->batch,
                                                  dedupe->batch_count, &dedupe->failure)) {
        return;
    }
    for (size_t i = 0; wants_drops(dedupe) && i < dedupe->batch_count; i++) {
        if (!lk_drops_add(&dedupe->drops, &dedupe->batch[i], dedupe->progress.compared + i)) {
            lk_fail_memory(&dedupe->failure);
        }
    }
    pthread_mutex_lock(&dedupe->lock);
    dedupe->progress.compared += dedupe->batch_count;
    dedupe->progress.moved = dedupe->kept_set.moved;
    pthread_mutex_unlock(&dedupe->lock);
    dedupe->has_ended = dedupe->batch_count == 0;
    if (dedupe->progress.stage == LK_DEDUPE_COMPARING &&
        dedupe->batch_count < dedupe->batch_limit) {
        save_cache(dedupe);
    }
}

const lk_finding *lk_dedupe_next(lk_dedupe *dedupe, lk_status *status) {
    if (is_running(dedupe) && dedupe->batch_returned == dedupe->batch_count) {
        score_batch(dedupe);
    }
    if (!is_running(dedupe)) {
        *status = dedupe->failure;
        return NULL;
    }
    return dedupe->has_ended ? NULL : &dedupe->batch[dedupe->batch_returned++].finding;
}

/* ---- The rest of the interface ---- */

const char *lk_cut_short_cause(const char *fault) {
    return fault != NULL ? fault : "too many pictures look like it";
}

/* Asking for drops does not change what a shared collection stores: drops verify their own pairs.
 */
static uint32_t accept_of(const lk_dedupe_options *options) {
    if (options->accept != 0) {
        return options->accept;
    }
    if (options->scorer == NULL) {
        return options->list_drops ? LK_GRADE_SAME : LK_GRADE_EDITED;
    }
    return options->settings.accept != 0 ? options->settings.accept : LK_GRADE_EDITED;
}

static bool apply_defaults(lk_dedupe *dedupe, lk_status *status) {
    lk_dedupe_options *options = &dedupe->options;
    if (options->scorer != NULL && lk_has_against(options)) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                       "pictures are compared with a collection or with another set, not both");
    }
    if ((options->tables != NULL || options->against_tables != NULL) &&
        (wants_drops(dedupe) || options->scorer != NULL)) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                       "rows of tables cannot be dropped, or stored in a collection");
    }
    if (options->approximate && options->exhaustive) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                       "a search is approximate or exhaustive, not both");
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
                      .has_threshold = true,
                      .accept = accept_of(options),
                      .no_sketches = options->scorer != NULL && given.no_sketches};
    if (options->keep == 0) {
        /* With `against`, the order changes no verdict, so no picture need be held back. */
        options->keep =
            options->list_drops && !lk_has_against(options) ? LK_KEEP_BEST : LK_KEEP_FIRST;
    }
    options->jobs = lk_scan_jobs(options->jobs);
    /* With a shared collection, batch boundaries can change which copy is kept, so they must not
     * depend on `jobs`. */
    bool grows = options->scorer == NULL && options->jobs * BATCH_PER_JOB > LEAST_BATCH;
    dedupe->batch_limit = grows ? options->jobs * BATCH_PER_JOB : LEAST_BATCH;
    dedupe->batch = calloc(dedupe->batch_limit, sizeof *dedupe->batch);
    return dedupe->batch != NULL || lk_fail_memory(status);
}

static bool open_parts(lk_dedupe *dedupe, lk_status *status) {
    lk_dedupe_options *options = &dedupe->options;
    if (options->limits.budget == NULL &&
        (options->limits.budget = dedupe->own_budget = lk_budget_create(0, status)) == NULL) {
        return false;
    }
    lk_hash_options hashing = hashing_of(options);
    if (options->cache != NULL &&
        (dedupe->cache = lk_file_cache_open(options->cache, &hashing, status)) == NULL) {
        return false;
    }
    dedupe->catalog = lk_catalog_create(dedupe->cache, &hashing, options->jobs, status);
    dedupe->kept_set.catalog = dedupe->catalog;
    dedupe->drops = (lk_drops){.catalog = dedupe->catalog,
                               .accept = options->accept != 0 ? options->accept : LK_GRADE_SAME,
                               .has_against = lk_has_against(options),
                               .choices = options->choices,
                               .choice_count = options->choice_count};
    return dedupe->catalog != NULL && (lk_drops_open(&dedupe->drops) || lk_fail_memory(status)) &&
           lk_kept_set_open(&dedupe->kept_set, options, status);
}

lk_dedupe *lk_dedupe_start(const lk_dedupe_options *options, lk_status *status) {
    lk_dedupe *dedupe = calloc(1, sizeof *dedupe);
    if (dedupe == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    dedupe->options = *options;
    pthread_mutex_init(&dedupe->lock, NULL);
    if (!apply_defaults(dedupe, &dedupe->failure) || !open_parts(dedupe, &dedupe->failure) ||
        !enter_stage(dedupe,
                     lk_has_against(options) ? LK_DEDUPE_READING_AGAINST : LK_DEDUPE_READING)) {
        *status = dedupe->failure;
        lk_dedupe_destroy(dedupe);
        return NULL;
    }
    return dedupe;
}

lk_settings lk_dedupe_settings(const lk_dedupe *dedupe) {
    return dedupe->options.settings;
}

bool lk_dedupe_drops(lk_dedupe *dedupe, const lk_drop **drops, size_t *count, lk_status *status) {
    if (!is_running(dedupe)) {
        *status = dedupe->failure;
        return false;
    }
    if (!dedupe->has_ended || !wants_drops(dedupe)) {
        return lk_fail(status, LK_FAILED_PRECONDITION, "usage",
                       "drops must be asked for at the start, and are known only at the end");
    }
    if (!lk_drops_decide(&dedupe->drops, status)) {
        return false;
    }
    save_cache(dedupe);
    *drops = dedupe->drops.decided;
    *count = dedupe->drops.count;
    return true;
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

lk_scan_progress lk_dedupe_left_out(const lk_dedupe_progress *progress) {
    const lk_scan_progress *one = &progress->pictures;
    const lk_scan_progress *other = &progress->against;
    return (lk_scan_progress){.skipped = one->skipped + other->skipped,
                              .folder_links = one->folder_links + other->folder_links,
                              .inner_archives = one->inner_archives + other->inner_archives,
                              .parquet_files = one->parquet_files + other->parquet_files,
                              .excluded = one->excluded + other->excluded,
                              .inputs = other->inputs,
                              .trash = one->trash + other->trash};
}

void lk_dedupe_cancel(lk_dedupe *dedupe) {
    pthread_mutex_lock(&dedupe->lock);
    atomic_store(&dedupe->cancelled, true);
    lk_catalog_cancel(dedupe->catalog);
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
    clear_batch(dedupe);
    lk_keep_order_release(&dedupe->order);
    lk_drops_release(&dedupe->drops);
    lk_kept_set_release(&dedupe->kept_set);
    lk_catalog_destroy(dedupe->catalog);
    lk_file_cache_close(dedupe->cache);
    lk_budget_destroy(dedupe->own_budget);
    lk_against_release(&dedupe->against);
    pthread_mutex_destroy(&dedupe->lock);
    free(dedupe->batch);
    free(dedupe);
}
