/* Counts allocations on every thread, and fails one on request. SQLite's own are left out: the
 * store's tests sweep them, and whether the linker sees them depends on the build. */
#ifndef LOOKALIKE_ENGINE_TESTS_ALLOCATOR_H
#define LOOKALIKE_ENGINE_TESTS_ALLOCATOR_H

#include <stdbool.h>
#include <stdint.h>

/* Before the first use of SQLite. */
void lk_allocator_install(void);

/* Lets `after` allocations succeed, and fails the next. Only those made while armed count. */
void lk_allocator_plan_failure(int64_t after);
void lk_allocator_arm(bool armed);
bool lk_allocator_struck(void);

/* Since the program began. */
uint64_t lk_allocator_count(void);

/* Allocated and not yet freed. */
int64_t lk_allocator_live_bytes(void);

#endif
