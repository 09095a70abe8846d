#include "service/access/readers.h"

#include <sched.h>
#include <time.h>

enum { PAUSE_NS = 50 * 1000 };

lk_reader_counter *lk_readers_enter(lk_readers *readers) {
    lk_reader_counter *counter = &readers->counters[(unsigned)sched_getcpu() % LK_READER_COUNTERS];
    atomic_fetch_add(&counter->count, 1);
    return counter;
}

void lk_readers_leave(lk_reader_counter *entered) {
    atomic_fetch_sub(&entered->count, 1);
}

/* Reading is a small part of any request, so even a busy CPU's counter is zero most of the time. */
void lk_readers_wait(lk_readers *readers) {
    for (size_t i = 0; i < LK_READER_COUNTERS; i++) {
        while (atomic_load(&readers->counters[i].count) != 0) {
            (void)nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
        }
    }
}
