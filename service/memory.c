#include "service/memory.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

bool lk_memory_has_room(const lk_memory *memory, size_t bytes) {
    size_t most = memory->most_request_bytes;
    return bytes <= LK_SMALL_REQUEST_BYTES ||
           atomic_load_explicit(&memory->request_bytes, memory_order_relaxed) <
               (atomic_load_explicit(&memory->full, memory_order_relaxed) ? most / 4 : most);
}

void lk_memory_hold(lk_memory *memory, size_t bytes) {
    atomic_fetch_add_explicit(&memory->request_bytes, bytes, memory_order_relaxed);
}

void lk_memory_let_go(lk_memory *memory, size_t bytes) {
    atomic_fetch_sub_explicit(&memory->request_bytes, bytes, memory_order_relaxed);
}

size_t lk_resident_bytes(void) {
    char text[128] = "";
    int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    char *at = text;
    (void)strtoul(at, &at, 10);
    size_t resident = strtoul(at, &at, 10);
    size_t of_files = strtoul(at, &at, 10);
    return length > 0 && resident > of_files ? (resident - of_files) * (size_t)getpagesize() : 0;
}

void lk_memory_measure(lk_memory *memory, size_t cap) {
    /* Two marks, so that it does not flicker. */
    size_t mark = cap / 100 * (atomic_load(&memory->full) ? 75 : 80);
    if (lk_resident_bytes() > mark) {
        (void)malloc_trim(0);
    }
    atomic_store(&memory->full, lk_resident_bytes() > mark);
}
