/* Jobs take their turns at a collection's working state, on whichever worker found its queue
 * unowned. A round of them ends in one set of changes for the committer. */
#include "collection/operations.h"
#include "engine/engine.h"

enum { ROUND_JOBS = 256 };

typedef struct job_list {
    lk_job *first;
    lk_job *last;
} job_list;

static void append(lk_job **first, lk_job **last, lk_job *job) {
    job->next = NULL;
    *(*first != NULL ? &(*last)->next : first) = job;
    *last = job;
}

void lk_decide_enqueue(lk_job *job, lk_collection **owned) {
    lk_collection *collection = job->collection;
    pthread_mutex_lock(&collection->queue.lock);
    append(&collection->queue.first, &collection->queue.last, job);
    if (!collection->queue.owned) {
        collection->queue.owned = true;
        collection->queue.next_owned = *owned;
        *owned = lk_collection_retain(collection);
    }
    pthread_mutex_unlock(&collection->queue.lock);
}

/* Gives the queue up if it is empty. */
static lk_job *take_round(lk_collection *collection) {
    pthread_mutex_lock(&collection->queue.lock);
    lk_job *first = collection->queue.first;
    lk_job **rest = &collection->queue.first;
    for (size_t count = 0; *rest != NULL && count < ROUND_JOBS; count++) {
        rest = &(*rest)->next;
    }
    lk_job *later = *rest;
    *rest = NULL;
    collection->queue.first = later;
    collection->queue.owned = first != NULL;
    pthread_mutex_unlock(&collection->queue.lock);
    return first;
}

/* Returns whether the answer is true of the durable state, and so can go out at once. */
static bool decide(lk_job *job, lk_edit *edit) {
    if (atomic_load(&job->collection->deleted)) {
        return !lk_fail_no_collection(job->name, lk_job_status(job));
    }
    if (job->tidies) {
        (void)lk_edit_tidy(edit);
    } else if (job->request.operation == LK_SCORE) {
        return lk_scoring_decide(&job->scoring, edit);
    } else if (job->writes) {
        lk_operation_write(edit, &job->request, &job->answer, &job->scratch);
    } else {
        lk_operation_read(&edit->reader, &job->request, &job->answer);
    }
    return false;
}

static void fail_all(lk_job *first, const lk_status *status) {
    for (lk_job *job = first; job != NULL; job = job->next) {
        *lk_job_status(job) = *status;
    }
    lk_jobs_finish(first);
}

/* Returns the jobs that it did not reach, because the round had to be abandoned. */
static lk_job *decide_round(lk_engine *engine, lk_job *job) {
    lk_edit edit;
    if (!lk_edit_begin(&edit, job->collection, lk_engine_now(engine))) {
        fail_all(job, &edit.failure);
        return NULL;
    }
    job_list answered = {0};
    job_list waiting = {0};
    while (job != NULL && edit.failure.code == LK_OK) {
        lk_job *next = job->next;
        job_list *list = decide(job, &edit) ? &answered : &waiting;
        append(&list->first, &list->last, job);
        job = next;
    }
    if (waiting.first == NULL || edit.failure.code != LK_OK || !lk_edit_keep_up(&edit)) {
        lk_edit_abandon(&edit);
        fail_all(waiting.first, &edit.failure);
    } else {
        lk_changes *changes = lk_edit_finish(&edit);
        if (changes != NULL) {
            lk_committer_enqueue(engine->committer, waiting.first, changes);
        } else {
            lk_jobs_finish(waiting.first);
        }
    }
    lk_jobs_finish(answered.first);
    return job;
}

/* A round for each in turn, so that a busy collection does not hold up another. */
void lk_decide_all(lk_engine *engine, lk_collection *owned) {
    for (lk_collection **link = &owned; owned != NULL; link = *link != NULL ? link : &owned) {
        lk_collection *collection = *link;
        lk_collection *next = collection->queue.next_owned;
        lk_job *jobs = take_round(collection);
        if (jobs == NULL) {
            *link = next;
            lk_collection_release(collection);
            continue;
        }
        while (jobs != NULL) {
            jobs = decide_round(engine, jobs);
        }
        link = &collection->queue.next_owned;
    }
}
