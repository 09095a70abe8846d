/* Tells a thread that has replaced a shared pointer when it may free what that pointed to. Readers
 * never wait, and those on different CPUs write to different cache lines. */
#ifndef LOOKALIKE_SERVICE_ACCESS_READERS_H
#define LOOKALIKE_SERVICE_ACCESS_READERS_H

#include <stdatomic.h>

enum { LK_READER_COUNTERS = 64 };

typedef struct lk_reader_counter {
    atomic_uint count;
    char rest_of_cache_line[64 - sizeof(atomic_uint)];
} lk_reader_counter;

/* Starts zeroed. */
typedef struct lk_readers {
    lk_reader_counter counters[LK_READER_COUNTERS];
} lk_readers;

/* Load the pointer after entering, and have done with it before leaving. */
lk_reader_counter *lk_readers_enter(lk_readers *readers);
void lk_readers_leave(lk_reader_counter *entered);

/* Returns once all who had entered before the call have left. */
void lk_readers_wait(lk_readers *readers);

#endif
