#include <lookalike/thread.h>

#include <string.h>

bool lk_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                     lk_status *status) {
    int error = pthread_create(thread, NULL, run, argument);
    if (error != 0) {
        return lk_fail(status, LK_RESOURCE_EXHAUSTED, "no_threads", "cannot start thread %s: %s",
                       name, strerror(error));
    }
    (void)pthread_setname_np(*thread, name);
    return true;
}

void lk_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}
