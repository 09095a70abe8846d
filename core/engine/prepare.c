/* What any worker can do for a job, in parallel with all others: check, hash and search. */
#include "collection/operations.h"
#include "engine/engine.h"
#include "kernels/kernels.h"

/* So many jobs gain more from the widest kernels than the code after them loses. */
enum { SUSTAINED_JOBS = 16 };

static bool is_scoring(const lk_job *job) {
    return job->request.operation == LK_SCORE && !lk_job_failed(job);
}

/* Reads the published state, and a newer one for as long as that proves to be behind the store. */
void lk_read_published(lk_engine *engine, lk_job *job) {
    for (bool outdated = true; outdated;) {
        lk_state state = lk_collection_pin(job->collection);
        lk_reader reader = {job->collection, &state, lk_engine_now(engine), NULL, false};
        if (job->request.operation == LK_SCORE) {
            lk_scoring *scoring = &job->scoring;
            lk_scorings_search(&reader, &scoring, 1);
            (void)lk_scoring_answer(scoring, &reader);
        } else {
            lk_operation_read(&reader, &job->request, &job->answer);
        }
        lk_view_release(state.view);
        outdated = reader.outdated;
    }
}

static void begin(lk_engine *engine, lk_job *job) {
    const lk_request *request = &job->request;
    if (lk_job_failed(job) || lk_job_drop_if_unwanted(job)) {
        return;
    }
    if (job->task.shed) {
        lk_fail_overloaded(lk_job_status(job));
    } else if (request->operation == LK_SCORE) {
        (void)lk_scoring_begin(&job->scoring, job->collection, &engine->limits, &request->score,
                               &job->answer, &job->scratch);
    } else if (request->operation == LK_CALL) {
        request->call.function(request->call.argument);
    } else if (request->operation == LK_LIST_COLLECTIONS) {
        lk_catalog_list(engine, &job->answer);
    } else if (request->operation == LK_PUT_REFERENCES) {
        (void)lk_put_prepare(job->collection, &engine->limits, request, &job->prepared,
                             &job->scratch, lk_job_status(job));
    } else if (job->collection != NULL && lk_operation_check(request, lk_job_status(job)) &&
               !job->ordered) {
        lk_read_published(engine, job);
    }
}

static bool has_more_to_prepare(const lk_job *job) {
    return job->request.operation == LK_PUT_REFERENCES && !lk_job_failed(job) &&
           job->prepared < job->request.put.count;
}

/* A put goes to the back of the queue after each image file, so that it holds up no other, and
 * stops when its caller has gone. Returns whether it did; the job is then another thread's. */
static bool give_way(lk_engine *engine, lk_job *job) {
    lk_task *task = &job->task;
    task->sheddable = false;
    while (has_more_to_prepare(job)) {
        if (lk_pool_submit(engine->decoders, &task, 1) == 1) {
            return true;
        }
        begin(engine, job);
    }
    return false;
}

static void anticipate(lk_job *job, const lk_reader *reader) {
    const lk_score_request *request = &job->request.score;
    /* A large file's digest must not be left to the turn, where all writers would wait for it. */
    if (job->decodes && (request->remember || request->with_details || request->exact)) {
        (void)lk_scoring_digest(&job->scoring);
    }
    lk_scoring_anticipate(&job->scoring, reader);
}

static void score_together(lk_engine *engine, lk_job *const *jobs, size_t count) {
    lk_state state = lk_collection_pin(jobs[0]->collection);
    lk_reader reader = {jobs[0]->collection, &state, lk_engine_now(engine), NULL, false};
    lk_scoring *scorings[LK_MAX_BATCH];
    for (size_t i = 0; i < count; i++) {
        scorings[i] = &jobs[i]->scoring;
    }
    lk_scorings_search(&reader, scorings, count);
    for (size_t i = 0; i < count; i++) {
        reader.outdated = false;
        jobs[i]->answered_early = jobs[i]->ordered && !jobs[i]->follows_write &&
                                  lk_scoring_only_reads(scorings[i], &reader) &&
                                  lk_scoring_answer(scorings[i], &reader);
        if (jobs[i]->answered_early) {
            continue;
        }
        if (jobs[i]->ordered) {
            /* If the search was incomplete, deciding makes it again. */
            lk_answer_forget_failure(&jobs[i]->answer);
            anticipate(jobs[i], &reader);
        } else if (!lk_scoring_answer(scorings[i], &reader) &&
                   (reader.outdated || scorings[i]->incomplete)) {
            lk_read_published(engine, jobs[i]);
        }
    }
    lk_view_release(state.view);
}

void lk_prepare(void *engine, lk_task *const *tasks, size_t count) {
    lk_job *unscored[LK_MAX_BATCH];
    size_t unscored_count = 0;
    lk_kernels_sustain(count >= SUSTAINED_JOBS);
    for (size_t i = 0; i < count; i++) {
        lk_job *job = (lk_job *)tasks[i];

        begin(engine, job);
        /* Only decoders get such a job, and their batches are of one. */
        if (give_way(engine, job)) {
            return;
        }
        if (is_scoring(job)) {
            unscored[unscored_count++] = job;
        }
    }
    while (unscored_count > 0) {
        const lk_collection *collection = unscored[0]->collection;
        lk_job *group[LK_MAX_BATCH];
        size_t group_count = 0;
        size_t left = 0;
        for (size_t i = 0; i < unscored_count; i++) {
            if (unscored[i]->collection == collection) {
                group[group_count++] = unscored[i];
            } else {
                unscored[left++] = unscored[i];
            }
        }
        score_together(engine, group, group_count);
        unscored_count = left;
    }
    lk_kernels_sustain(false);
    lk_decide_all(engine, lk_jobs_prepared(tasks, count));
}
