/* Counts the allocations of every object that is linked with --wrap for these functions. The count
 * lives in the 8-byte file that ALLOCATION_COUNT_FILE names, where another process can read it. */
#include "support.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic uint64_t *allocations;

__attribute__((constructor)) static void map_count(void) {
    const char *path = getenv("ALLOCATION_COUNT_FILE");
    int file = path ? open(path, O_RDWR) : -1;
    allocations = mmap(NULL, sizeof *allocations, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (allocations == MAP_FAILED) {
        bench_die("ALLOCATION_COUNT_FILE must name a writable file of 8 bytes");
    }
    close(file);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and two lists. */
#define COUNT(type, name, parameters, arguments)                                                   \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        atomic_fetch_add_explicit(allocations, 1, memory_order_relaxed);                           \
        return __real_##name arguments;                                                            \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

COUNT(void *, malloc, (size_t size), (size))
COUNT(void *, calloc, (size_t count, size_t size), (count, size))
COUNT(void *, realloc, (void *old, size_t size), (old, size))
COUNT(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNT(int, posix_memalign, (void **out, size_t alignment, size_t size), (out, alignment, size))
COUNT(char *, strdup, (const char *text), (text))
