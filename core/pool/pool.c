#include "pool/pool.h"

#include <lookalike/thread.h>

#include <lookalike/clock.h>

#include <stdatomic.h>
#include <stdlib.h>

/* How long a batch may keep its first task, and the other lanes, waiting. At ten million
 * references it still holds enough queries to share the cost of reading them. */
static const uint64_t BATCH_COST_NS = 10000000;

typedef struct lane {
    lk_task *first;
    lk_task *last;
    size_t count;
    size_t bytes;
} lane;

typedef struct worker {
    lk_pool *pool;
    pthread_t thread;
    atomic_uint_least64_t tasks;
    atomic_uint_least64_t batches;
    atomic_uint_least64_t queued_ns;
} worker;

struct lk_pool {
    lk_pool_options options;
    atomic_uint_least64_t inline_tasks;
    pthread_mutex_t lock;
    pthread_cond_t work_arrived;
    lane lanes[LK_LANE_COUNT];
    size_t next_lane;
    size_t slow_workers;
    bool stopping;
    size_t started;
    worker workers[];
};

static bool can_serve(const lk_pool *pool, size_t number) {
    size_t slow_limit = pool->options.workers > 1 ? pool->options.workers - 1 : 1;
    return pool->lanes[number].count > 0 &&
           (number != LK_LANE_SLOW || pool->slow_workers < slow_limit);
}

/* Returns the lane whose turn it is, or LK_LANE_COUNT. */
static size_t lane_to_serve(const lk_pool *pool) {
    for (size_t i = 0; i < LK_LANE_COUNT; i++) {
        size_t number = (pool->next_lane + i) % LK_LANE_COUNT;
        if (can_serve(pool, number)) {
            return number;
        }
    }
    return LK_LANE_COUNT;
}

static size_t take_share(lk_pool *pool, lane *queue, lk_task **batch) {
    size_t share = (queue->count + pool->options.workers - 1) / pool->options.workers;
    share = share < pool->options.batch_limit ? share : pool->options.batch_limit;
    size_t count = 0;
    uint64_t cost = 0;
    do {
        lk_task *task = queue->first;
        batch[count++] = task;
        cost += task->cost_ns;
        queue->first = task->next;
        queue->bytes -= task->bytes;
    } while (count < share && cost + queue->first->cost_ns <= BATCH_COST_NS);
    queue->count -= count;
    return count;
}

static void run_batch(worker *self, lk_task *const *batch, size_t count) {
    uint64_t now = lk_monotonic_ns();
    uint64_t queued = 0;
    for (size_t i = 0; i < count; i++) {
        queued += now - batch[i]->arrival_ns;
    }
    atomic_fetch_add_explicit(&self->queued_ns, queued, memory_order_relaxed);
    atomic_fetch_add_explicit(&self->tasks, count, memory_order_relaxed);
    atomic_fetch_add_explicit(&self->batches, 1, memory_order_relaxed);
    self->pool->options.run(self->pool->options.context, batch, count);
}

static void *work(void *argument) {
    worker *self = argument;
    lk_pool *pool = self->pool;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        size_t number = lane_to_serve(pool);
        if (number == LK_LANE_COUNT) {
            if (pool->stopping) {
                break;
            }
            pthread_cond_wait(&pool->work_arrived, &pool->lock);
            continue;
        }
        lk_task *batch[LK_MAX_BATCH];
        size_t count = take_share(pool, &pool->lanes[number], batch);
        pool->next_lane = number + 1;
        pool->slow_workers += number == LK_LANE_SLOW;
        bool work_left = lane_to_serve(pool) != LK_LANE_COUNT;
        pthread_mutex_unlock(&pool->lock);
        /* Workers wake one another, so that whoever submits pays for one wake-up at most. */
        if (work_left) {
            pthread_cond_signal(&pool->work_arrived);
        }
        run_batch(self, batch, count);
        pthread_mutex_lock(&pool->lock);
        pool->slow_workers -= number == LK_LANE_SLOW;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

lk_pool *lk_pool_create(const lk_pool_options *options, lk_status *status) {
    lk_pool *pool = calloc(1, sizeof *pool + options->workers * sizeof(worker));
    if (pool == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    pool->options = *options;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work_arrived, NULL);
    for (; pool->started < options->workers; pool->started++) {
        worker *next = &pool->workers[pool->started];
        next->pool = pool;
        if (!lk_thread_start(&next->thread, options->thread_name, work, next, status)) {
            lk_pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void lk_pool_destroy(lk_pool *pool) {
    if (pool == NULL) {
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->work_arrived);
    for (size_t i = 0; i < pool->started; i++) {
        pthread_join(pool->workers[i].thread, NULL);
    }
    pthread_cond_destroy(&pool->work_arrived);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

static bool enqueue(lk_pool *pool, lk_task *task, uint64_t now) {
    lane *queue = &pool->lanes[task->lane];
    if (queue->count > 0 && (queue->count >= pool->options.lane_tasks ||
                             queue->bytes + task->bytes > pool->options.lane_bytes)) {
        return false;
    }
    task->arrival_ns = now;
    task->next = NULL;
    *(queue->count > 0 ? &queue->last->next : &queue->first) = task;
    queue->last = task;
    queue->count++;
    queue->bytes += task->bytes;
    return true;
}

size_t lk_pool_submit(lk_pool *pool, lk_task *const *tasks, size_t count) {
    uint64_t now = lk_monotonic_ns();
    size_t queued = 0;
    pthread_mutex_lock(&pool->lock);
    while (queued < count && enqueue(pool, tasks[queued], now)) {
        queued++;
    }
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->work_arrived);
    return queued;
}

void lk_pool_run_here(lk_pool *pool, lk_task *const *tasks, size_t count) {
    atomic_fetch_add_explicit(&pool->inline_tasks, count, memory_order_relaxed);
    size_t limit = pool->options.batch_limit;
    for (size_t done = 0; done < count; done += limit) {
        pool->options.run(pool->options.context, tasks + done,
                          count - done < limit ? count - done : limit);
    }
}

void lk_pool_count(const lk_pool *pool, lk_counters *counters) {
    counters->workers = pool->options.workers;
    counters->inline_jobs = atomic_load(&pool->inline_tasks);
    for (size_t i = 0; i < pool->options.workers; i++) {
        counters->jobs += atomic_load(&pool->workers[i].tasks);
        counters->batches += atomic_load(&pool->workers[i].batches);
        counters->queued_ns += atomic_load(&pool->workers[i].queued_ns);
    }
}

uint64_t lk_pool_worker_tasks(const lk_pool *pool, size_t number) {
    return number < pool->options.workers ? atomic_load(&pool->workers[number].tasks) : 0;
}
