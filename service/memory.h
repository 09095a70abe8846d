/* Keeps the server within --max-memory. Any thread may use it. */
#ifndef LOOKALIKE_SERVICE_MEMORY_H
#define LOOKALIKE_SERVICE_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum { LK_SMALL_REQUEST_BYTES = 16 * 1024 };

typedef struct lk_memory {
    /* The requests that the doors have read and not yet answered, and the most that they may be. */
    atomic_size_t request_bytes;
    size_t most_request_bytes;
    /* The process is so near its cap that it must store nothing more. */
    atomic_bool full;
} lk_memory;

/* Whether a request of this size may be taken on. The last to be may pass the limit. A small one
 * always may, so that large uploads cannot shut out thumbnails. */
bool lk_memory_has_room(const lk_memory *memory, size_t bytes);

void lk_memory_hold(lk_memory *memory, size_t bytes);
void lk_memory_let_go(lk_memory *memory, size_t bytes);

/* Without the pages of files, which the system can take back. 0 if it cannot be told. */
size_t lk_resident_bytes(void);

/* Sets or clears `full`, by the memory that the process has resident now. */
void lk_memory_measure(lk_memory *memory, size_t cap);

#endif
