/* The one thread that writes. It takes all the rounds decided since its last sync, so the slower
 * the disk, the larger the groups. */
#include "engine/engine.h"
#include <lookalike/clock.h>
#include <lookalike/thread.h>

#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { SYNC_INTERVAL_NS = 4000000, NICENESS = 5, ERASING_INTERVAL_NS = 1000000000 };

struct lk_committer {
    lk_engine *engine;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t work_arrived;
    lk_job *first;
    lk_job *last;
    bool stopping;
    /* Why the last failed commit failed, for the rounds that were decided on top of it. */
    lk_status failure;
    bool failing;
    uint64_t erased_ns;
};

void lk_committer_enqueue(lk_committer *committer, lk_job *first, lk_changes *changes) {
    first->changes = changes;
    first->next_round = NULL;
    pthread_mutex_lock(&committer->lock);
    *(committer->first != NULL ? &committer->last->next_round : &committer->first) = first;
    committer->last = first;
    pthread_mutex_unlock(&committer->lock);
    pthread_cond_signal(&committer->work_arrived);
}

static void report(lk_committer *committer, bool committed) {
    if (!committed && !committer->failing) {
        lk_engine_warn(committer->engine, "writes are being refused: %s",
                       committer->failure.message);
    } else if (committed && committer->failing) {
        lk_engine_warn(committer->engine, "writes are succeeding again");
    }
    committer->failing = !committed;
}

static bool write_rounds(lk_committer *committer, lk_job *first, const lk_job *end) {
    lk_store *store = committer->engine->store;
    lk_status *status = &committer->failure;
    bool begun = false;
    bool sound = true;
    for (lk_job *round = first; sound && round != end; round = round->next_round) {
        const lk_changes *changes = round->changes;
        if (lk_changes_are_void(changes) || !lk_changes_need_store(changes)) {
            continue;
        }
        atomic_store(&changes->collection->committing, true);
        sound = (begun || lk_store_begin(store, status)) && lk_changes_write(changes, status);
        begun = true;
    }
    if (!begun) {
        return true;
    }
    sound = sound && lk_store_commit(store, status);
    if (!sound) {
        lk_store_rollback(store);
    }
    atomic_fetch_add(&committer->engine->commits, sound);
    report(committer, sound);
    return sound;
}

static bool changed_something(const lk_job *job) {
    const lk_score_result *score = &job->answer.result.score;
    return job->request.operation == LK_SCORE ? score->remembered && !score->replayed
                                              : job->writes && !job->tidies;
}

static void end_round(lk_committer *committer, lk_job *round, bool committed) {
    lk_collection *collection = round->collection;
    committed = committed && !lk_changes_are_void(round->changes);
    if (committed) {
        lk_catalog_check_size(committer->engine, collection, &round->changes->state);
    }
    lk_changes_end(round->changes, committed);
    round->undone = !committed;
    uint64_t writes = 0;
    for (lk_job *job = round; job != NULL; job = job->next) {
        if (committed) {
            writes += !lk_job_failed(job) && changed_something(job);
        } else if (atomic_load(&collection->deleted)) {
            lk_fail_no_collection(collection->name, lk_job_status(job));
        } else {
            *lk_job_status(job) = committer->failure;
        }
    }
    atomic_fetch_add(&committer->engine->writes, writes);
}

/* A read that only waited behind a failed write is no less good for it. It is done on this thread,
 * before the next commit, so that it cannot see a later write of its own stream. */
static void read_again(lk_engine *engine, lk_job *round) {
    for (lk_job *job = round; job != NULL; job = job->next) {
        if (!job->writes && !atomic_load(&job->collection->deleted)) {
            lk_read_again(engine, job);
        }
    }
}

static void erase(lk_committer *committer) {
    if (lk_store_needs_erasing(committer->engine->store)) {
        lk_store_erase(committer->engine->store);
        committer->erased_ns = lk_monotonic_ns();
    }
}

/* Commits a run of rounds, and returns what follows it. Void rounds make runs of their own, so that
 * their reads are answered before anything decided after them is published. */
static lk_job *commit_group(lk_committer *committer, lk_job *first) {
    lk_job *end = first;
    while (end != NULL && end->changes != NULL &&
           lk_changes_are_void(end->changes) == lk_changes_are_void(first->changes)) {
        end = end->next_round;
    }
    bool committed = write_rounds(committer, first, end);
    bool erases = false;
    for (lk_job *round = first; round != end; round = round->next_round) {
        erases |= round->changes->erases;
        end_round(committer, round, committed);
    }
    for (lk_job *round = first; round != end; round = round->next_round) {
        atomic_store(&round->collection->committing, false);
    }
    if (erases) {
        erase(committer);
    }
    while (first != end) {
        lk_job *round = first;
        first = round->next_round;
        if (round->undone) {
            read_again(committer->engine, round);
        }
        lk_jobs_finish(round);
    }
    return end;
}

/* A sync costs as much CPU as several requests, and a fast disk would be given one for almost every
 * write. Writes that arrived during the last commit show that more are coming, so they wait for
 * them a little. A writer that is alone never waits. */
static void wait_for_company(lk_committer *committer, uint64_t last_began_ns) {
    pthread_mutex_lock(&committer->lock);
    bool overlapped = committer->first != NULL;
    pthread_mutex_unlock(&committer->lock);
    uint64_t passed_ns = lk_monotonic_ns() - last_began_ns;
    if (overlapped && passed_ns < SYNC_INTERVAL_NS) {
        (void)nanosleep(&(struct timespec){.tv_nsec = (long)(SYNC_INTERVAL_NS - passed_ns)}, NULL);
    }
}

/* On a busy core, reads then go ahead of a checkpoint. A writer that falls behind only makes its
 * groups larger. Linux keeps a priority for each thread. */
static void yield_to_readers(void) {
    id_t self = (id_t)gettid();
    (void)setpriority(PRIO_PROCESS, self, getpriority(PRIO_PROCESS, self) + NICENESS);
}

/* Returns NULL when it is time to stop. Sketches that no caller waits to see erased, such as
 * expired ones, are erased here, at most once a second. */
static lk_job *await_rounds(lk_committer *committer) {
    for (;;) {
        if (lk_monotonic_ns() - committer->erased_ns >= ERASING_INTERVAL_NS) {
            erase(committer);
        }
        uint64_t until = committer->erased_ns + ERASING_INTERVAL_NS;
        struct timespec wake = {(time_t)(until / 1000000000), (long)(until % 1000000000)};
        bool owes_erasing = lk_store_needs_erasing(committer->engine->store);
        pthread_mutex_lock(&committer->lock);
        if (committer->first == NULL && !committer->stopping) {
            (void)(owes_erasing
                       ? pthread_cond_timedwait(&committer->work_arrived, &committer->lock, &wake)
                       : pthread_cond_wait(&committer->work_arrived, &committer->lock));
        }
        lk_job *first = committer->first;
        bool stopping = committer->stopping;
        committer->first = NULL;
        pthread_mutex_unlock(&committer->lock);
        if (first != NULL || stopping) {
            return first;
        }
    }
}

static void *run(void *argument) {
    lk_committer *committer = argument;
    if (committer->engine->durable) {
        yield_to_readers();
    }
    for (;;) {
        lk_job *round = await_rounds(committer);
        if (round == NULL) {
            return NULL;
        }
        uint64_t began_ns = lk_monotonic_ns();
        while (round != NULL) {
            if (round->changes != NULL) {
                round = commit_group(committer, round);
                continue;
            }
            lk_job *job = round;
            round = job->next_round;
            lk_catalog_change(committer->engine, job);
            if (job->request.operation == LK_DELETE_COLLECTION && !job->tidies) {
                erase(committer);
            }
            lk_jobs_finish(job);
        }
        if (committer->engine->durable) {
            wait_for_company(committer, began_ns);
        }
    }
}

static void destroy(lk_committer *committer) {
    pthread_cond_destroy(&committer->work_arrived);
    pthread_mutex_destroy(&committer->lock);
    free(committer);
}

lk_committer *lk_committer_start(lk_engine *engine, lk_status *status) {
    lk_committer *committer = calloc(1, sizeof *committer);
    if (committer == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    committer->engine = engine;
    pthread_mutex_init(&committer->lock, NULL);
    lk_condition_init(&committer->work_arrived);
    if (!lk_thread_start(&committer->thread, "lk-store", run, committer, status)) {
        destroy(committer);
        return NULL;
    }
    return committer;
}

void lk_committer_stop(lk_committer *committer) {
    if (committer == NULL) {
        return;
    }
    pthread_mutex_lock(&committer->lock);
    committer->stopping = true;
    pthread_mutex_unlock(&committer->lock);
    pthread_cond_signal(&committer->work_arrived);
    pthread_join(committer->thread, NULL);
    destroy(committer);
}
